"""An account's events, one generation's receipt, and finding a thing by its id."""

from collections import defaultdict
from decimal import Decimal, localcontext

from starlette.responses import Response

from farebox.console.pages.downloads import download, is_download
from farebox.console.pages.filters import check_names, time_range
from farebox.console.visit import PAGE_ROWS, Visit
from farebox.money import EXACT
from farebox.operations import Json, accounts
from farebox.operations.keys import name_of_key
from farebox.operations.reports.browse import Filter
from farebox.operations.reports.events import EventPage, all_events, event_page, parse_types
from farebox.operations.reports.explain import account_of_generation, cut_in_words, explain, failure_of, find_request
from farebox.operations.reports.refusals import REQUEST_PREFIX

_COLUMNS = (
    *("at", "type", "resource", "team", "key_id", "generation_id", "request_id", "model", "provider"),
    *("hold_usd", "charge_usd", "cost_usd", "amount_usd", "estimated", "reference", "reason", "tags"),
)


async def events(visit: Visit) -> Response:
    form, store = visit.form, visit.store
    account = await accounts.show(store, visit.account)
    since_ms, until_ms = time_range(visit)
    wanted = Filter(
        since_ms=since_ms,
        until_ms=until_ms,
        types=tuple(form.read("type", lambda text: parse_types(text.split())) or ()),
        resource=form.text("resource") or None,
        key_id=form.text("key") or None,
    )
    if is_download(visit):
        rows = [_row(event) async for event in all_events(store, visit.account, wanted)]
        return download(["ledger", visit.account], _COLUMNS, rows)
    found, cursor = EventPage([], None)
    if not form.errors:
        found, cursor = await event_page(
            store, visit.account, wanted, limit=PAGE_ROWS, after=visit.after, newest_first=True
        )
    if not found:
        await check_names(visit)
    return visit.render("ledger", account=account, events=found, next=cursor, is_cut_short=len(found) < PAGE_ROWS)


def _row(event: Json) -> Json:
    tags = ",".join(f"{name}={value}" for name, value in event.get("tags", {}).items())
    return {column: event.get(column) for column in _COLUMNS} | {"tags": tags or None}


async def receipt(visit: Visit) -> Response:
    call = await explain(visit.store, visit.form.text("id"), visit.query.get("account"))
    key_name = await name_of_key(visit.store, call["key_id"]) if call["key_id"] else None
    steps = _steps(call) if "lines" in call else None
    cut = call["cut"] and cut_in_words(call["cut"])
    return visit.render("receipt", call=call, key_name=key_name, steps=steps, cut=cut, failure=await failure_of(call))


def _steps(call: Json) -> Json:
    """From the provider's cost to the charge, unrounded, so that the column adds up as shown."""
    reported = {"cost_usd": call["reported_cost_usd"], "amount_usd": call["sum_usd"]}
    parts = [call | reported] if call["reported_cost_usd"] else call["lines"]
    markups: dict[str, Decimal] = defaultdict(Decimal)
    with localcontext(EXACT):
        for part in parts:
            markups[part["markup_percent"]] += Decimal(part["amount_usd"]) - Decimal(part["cost_usd"])
        return {
            "cost_usd": sum((Decimal(part["cost_usd"]) for part in parts), Decimal(0)),
            "markups": markups,
            "difference_usd": Decimal(call["charge_usd"]) - Decimal(call["sum_usd"]),
        }


async def find(visit: Visit) -> Response:
    text = visit.form.text("id")
    if text.startswith(REQUEST_PREFIX):
        request = await find_request(visit.store, text)
        if isinstance(request, tuple):
            return visit.redirect("generation", account=request[0], id=request[1])
        return visit.redirect("refusals", request=text)
    return visit.redirect("generation", account=await account_of_generation(visit.store, text), id=text)
