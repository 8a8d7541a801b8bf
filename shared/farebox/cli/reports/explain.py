"""`farebox explain` and `farebox refusals`: what became of a call."""

from typing import Annotated

import typer

from farebox.cli.options import AnyAccount, InAccount, KeyFilter, Since, Until
from farebox.cli.output import JsonOption, interruptible, moment, print_facts, print_table, progress_bar, say, show
from farebox.cli.target import on_ledger
from farebox.money import dollar_text, percent_text
from farebox.operations import Json, accounts
from farebox.operations.keys import show_key
from farebox.operations.parsing import parse_range
from farebox.operations.reports import explain as explaining
from farebox.operations.reports.refusals import LOOK_BACK_DAYS, REQUEST_ID, REQUEST_PREFIX, recent_refusals
from farebox.operations.tables import Tables

_OUTCOMES = {
    "running": "Still running. The hold is not a charge: it returns when the request ends.",
    "released": "Nothing was charged, and the hold was returned.",
    "expired": "The request never reported its end, so the hold was returned and nothing was charged.",
}
_REMARKS = {
    "estimated": "The provider gave no final usage, so the counts are estimates, except any marked as reported.",
    "capped_at_hold": "An estimate never passes the hold, so the hold was charged in its place.",
    "unpriced": "The catalog had no price for part of this, so its dearest rate was used.",
    "reported_cost_usd": "This provider is billed by the cost that it reports, so the lines are for information.",
}


@on_ledger
async def explain(
    store: Tables,
    call_id: Annotated[str, typer.Argument(metavar="ID", help="A generation id (gen_...) or a request id (req_...).")],
    account: InAccount = None,
    as_json: JsonOption = False,
) -> None:
    """One call: how its charge adds up, or why it was refused.

    \b
    Examples:
      farebox explain gen_1a2d74248f5454534b7197cb2c4
      farebox explain req_1a2d742490b64d9112f503d911e
    """
    call_id = call_id.strip()
    if call_id.startswith(REQUEST_PREFIX):
        with progress_bar():
            request = await explaining.find_request(store, call_id)
        if not isinstance(request, tuple):
            return show({"status": "refused", "refusal": request}, as_json, lambda _: _print_refusals([request]))
        account, call_id = request
    with progress_bar():
        found = await explaining.explain(store, call_id, account)
        found["refusal"] = await explaining.failure_of(found)
    return show(found, as_json, _print_generation)


@on_ledger
async def refusals(
    store: Tables,
    account: AnyAccount = None,
    request: Annotated[str | None, typer.Option(metavar="ID", help="The x-request-id of one call.")] = None,
    key: KeyFilter = None,
    code: Annotated[str | None, typer.Option("--code", metavar="CODE", help="Such as 402 or credit_held.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="The most to show.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Why calls were refused, newest first, from the gateway's log of the last week.

    \b
    Examples:
      farebox refusals acme
      farebox refusals --request req_1a2d742490b64d9112f503d911e
      farebox refusals --code invalid_api_key --since 2h
    """
    since_ms, until_ms = parse_range(since, until, store.now_ms())
    if account is not None and REQUEST_ID.fullmatch(account):
        account, request = None, account
    with interruptible(), progress_bar():
        found = recent_refusals(
            account, request_id=request, key_id=key, code=code, since_ms=since_ms, until_ms=until_ms, limit=limit
        )
    if not found:  # Only now are the tables asked about the names, since the refusals may be that they are down.
        if account is not None:
            await accounts.show(store, account)
        if key is not None:
            await show_key(store, key)
    show(found, as_json, _print_refusals)
    if as_json:
        return
    if len(found) == limit:
        say(f"These are the newest {limit}; --limit shows more.")
    elif not found and request:
        say(f"The log has no refusal of it. If it was admitted, `farebox explain {request}` shows how it ended.")
    elif not found:
        say(f"No such refusal is in the log{'' if since or until else f' of the last {LOOK_BACK_DAYS} days'}.")
        if account or key:
            say("A call with an unknown key has no account: try `farebox refusals --code invalid_api_key`.")


def _print_refusals(found: list[Json]) -> None:
    for refusal in found:
        answer = " ".join(str(part) for part in (refusal["status"], refusal["code"]) if part)
        facts: Json = {"Refused": f"{moment(refusal['at'])} UTC  {answer}"}
        facts |= {"Request": refusal["request_id"], "Caller": _caller(refusal), "Model": refusal["route"]}
        facts |= {"Told": refusal["reason"], "Note": refusal["note"], "Cause": refusal["cause"]}
        if status := refusal["provider_status"]:
            facts["Provider"] = f"{refusal['provider'] or 'It'} answered {status}"
        print_facts(facts | {"Why": refusal["why"], "Fix": refusal["fix"]})
        print()


def _caller(call: Json) -> str | None:
    names = {"account": call["account"], "team": call.get("team"), "resource": call["resource"], "key": call["key_id"]}
    return ", ".join(f"{kind} {name}" for kind, name in names.items() if name) or None


def _print_generation(call: Json) -> None:
    route = f", asked for as {call['route']}" if call["route"] else ""
    print_facts(
        {
            "Generation": call["generation_id"],
            "Request": call["request_id"],
            "Provider's id": call["provider_request_id"],
            "Caller": _caller(call),
            "Model": call["model"] and f"{call['model']} ({call['protocol']}){route}",
            "Provider": call["provider"],
            "Tags": ", ".join(f"{name}={value}" for name, value in call["tags"].items()) or None,
            "Attempts": ", then ".join(f"{one['model']} ({one['outcome']})" for one in call["attempts"]) or None,
            "Hold": call["hold_usd"] and dollar_text(call["hold_usd"]),
            "Reason": call["reason"],
        }
    )
    print()
    print_table(["Event", "At (UTC)"], [[event["type"], event["at"]] for event in call["events"]])
    print()
    if call["refusal"]:
        _print_refusals([call["refusal"]])
    if "lines" in call:
        _print_arithmetic(call)
    else:
        say(_OUTCOMES[call["status"]])
    if call["cut"]:
        say(explaining.cut_in_words(call["cut"]))
    if refund := call["refund"]:
        reason = f": {refund['reason']}" if refund["reason"] else "."
        say(f"The charge was refunded at {moment(refund['at'])} UTC{reason}")
    elif call["cut"] and call.get("estimated"):
        say(f"To give the charge back: farebox credit refund {call['generation_id']}")


def _item(line: Json) -> str:
    model = f" on {line['model']}" if "model" in line else ""
    return f"{line['item']}{model}{' (reported)' if line.get('reported') else ''}"


def _print_arithmetic(call: Json) -> None:
    rows = [
        [
            _item(line),
            f"{line['count']:,}",
            dollar_text(line["rate_usd"]),
            f"{line['per']:,}",
            dollar_text(line["cost_usd"]),
            percent_text(line["markup_percent"]),
            dollar_text(line["amount_usd"]),
        ]
        for line in call["lines"]
    ]
    print_table(["Item", "Count", "Rate", "Per", "Cost", "Markup", "Amount"], rows)
    print()
    reported = call["reported_cost_usd"]
    is_rounded = call["adds_up"] and call["sum_usd"] != call["charge_usd"] and not call["capped_at_hold"]
    has_both_parts = call["estimated"] and any(line.get("reported") for line in call["lines"])
    print_facts(
        {
            "Reported cost": reported and f"{dollar_text(reported)}, plus {percent_text(call['markup_percent'])}",
            "Sum": dollar_text(call["sum_usd"]),
            "Reported part": dollar_text(call["reported_part_usd"]) if has_both_parts else None,
            "Estimated part": dollar_text(call["estimated_part_usd"]) if has_both_parts else None,
            "Charge": dollar_text(call["charge_usd"]) + (", rounded up to a nanodollar" if is_rounded else ""),
            "Provider cost": dollar_text(call["cost_usd"]),
            "Margin": dollar_text(call["margin_usd"]),
        }
    )
    for change in call["rate_changes"]:
        say(change)
    for flag, remark in _REMARKS.items():
        if call[flag]:
            say(remark)
    if not call["adds_up"]:
        say("The charge is not what its counts and rates give: run `farebox ledger verify`.")
