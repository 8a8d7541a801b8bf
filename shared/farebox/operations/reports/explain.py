"""One generation's charge, worked out again from what its events record."""

import asyncio
from contextlib import suppress
from decimal import Decimal, localcontext

from farebox.concurrency import gather_bounded
from farebox.errors import Invalid, NotFound, Unavailable
from farebox.ledger.refunds import read_refund
from farebox.ledger.rules.clock import id_floor
from farebox.ledger.rules.events import GENERATION_PREFIX, Charge
from farebox.ledger.store import Store
from farebox.ledger.views import Json, event_view, plain, receipt_view, status_of
from farebox.money import EXACT, decimal_text, to_nanos, usd_text
from farebox.operations.accounts import account_names
from farebox.operations.reports.browse import find_generation
from farebox.operations.reports.refusals import REQUEST_PREFIX, admitted_as, began_ms, recent_refusals, refusal_view
from farebox.operations.reports.remedies import CODES, code_of
from farebox.pricing.bill import Bill, marked_up

_FACTS = (
    *("generation_id", "request_id", "provider_request_id", "account", "resource", "key_id"),
    *("model", "provider", "team", "route", "protocol", "reason", "cut", "hold_usd"),
)
_CUTS = {
    "deadline": "it ran until its deadline",
    "silence": "the provider was silent for too long",
    "size": "the reply grew too large",
    "shutdown": "the gateway was shutting down",
    "cancelled": "the caller cancelled it",
    "hung_up": "the caller hung up",
}
# From a request's start to its hold: most take milliseconds, and one with a large body takes its upload.
_ADMISSION_WINDOWS_MS = ((-1_000, 3_000), (3_000, 120_000))


async def explain(store: Store, generation_id: str, account: str | None = None) -> Json:
    """For operators: it shows the provider's cost and the markup."""
    story = await find_generation(store, generation_id, account)
    latest = story[-1]
    refund = await read_refund(store, latest.account, latest.generation_id)
    recorded = event_view(latest)
    view: Json = {name: recorded.get(name) for name in _FACTS}
    view |= {
        "tags": recorded.get("tags", {}),
        "attempts": recorded.get("attempts", []),
        "status": status_of(latest),
        "events": [{"type": event.type, "at": event.at} for event in (*story, refund) if event],
        "charge_usd": recorded.get("charge_usd", usd_text(0)),
        "refund": refund and {"amount_usd": plain(refund.amount_usd), "at": refund.at, "reason": refund.reason},
    }
    return view | _arithmetic(latest) if isinstance(latest, Charge) else view


async def receipt(store: Store, generation_id: str, account: str) -> Json:
    """As its caller sees it, with the events behind it."""
    story = await find_generation(store, generation_id, account)
    refund = await read_refund(store, account, story[-1].generation_id)
    return receipt_view(story[-1], refund) | {"events": [event_view(event) for event in (*story, refund) if event]}


async def account_of_generation(store: Store, generation_id: str) -> str:
    if not generation_id.startswith(GENERATION_PREFIX):
        raise NotFound(f"an id starts with {GENERATION_PREFIX} for a generation, or {REQUEST_PREFIX} for a request")
    return (await find_generation(store, generation_id))[0].account


async def find_request(store: Store, request_id: str) -> tuple[str, str] | Json:
    """The account and generation id of a request that was admitted, or else its refusal."""
    began_ms(request_id)
    why = "the log has no line of it, so it has only just begun, was refused long ago, or went elsewhere"
    try:
        if admitted := await asyncio.to_thread(admitted_as, request_id):
            return admitted
        if refused := await asyncio.to_thread(recent_refusals, request_id=request_id):
            return refused[0]
    except (Invalid, Unavailable) as error:
        why = f"the log, which would have its refusal, cannot be read: {error}"
    if held := await _hold_of_request(store, request_id):
        return held
    raise NotFound(f"the ledger has no request {request_id}, and {why}")


async def _hold_of_request(store: Store, request_id: str) -> tuple[str, str] | None:
    """For a call that is running, or whose line has left the log. Its id begins with its time, as entries do."""

    async def among(account: str, first: str, last: str) -> tuple[str, str] | None:
        async for item in store.query(store.ledger, account, first, last):
            if item.get("request_id") == request_id:
                return account, item["generation_id"]
        return None

    names = await account_names(store)
    for window in _ADMISSION_WINDOWS_MS:
        first, last = (id_floor(max(0, began_ms(request_id) + ms)) for ms in window)
        found = await gather_bounded(among(name, first, last) for name in names if first < last)
        if held := next(filter(None, found), None):
            return held
    return None


async def failure_of(call: Json) -> Json | None:
    """What went wrong with an explained call. Without the log, its events still give the cause."""
    if call["status"] == "running" or not call["request_id"]:
        return None
    with suppress(Invalid, Unavailable):
        if logged := await asyncio.to_thread(recent_refusals, request_id=call["request_id"], limit=1):
            return logged[0]
    code, provider_status = code_of(call["reason"] or "")
    if code not in CODES:
        return None
    known = {name: call[name] for name in ("request_id", "generation_id", "account", "resource", "key_id", "provider")}
    return refusal_view(known | {"at": call["events"][-1]["at"], "code": code, "provider_status": provider_status})


def _rate_changes(bill: Bill) -> list[str]:
    changes = [
        f"It was served as {tier!r}, at {factor.normalize():f} times the listed token rates."
        for tier, factor in bill.tiers.items()
    ]
    if bill.long_context_above is not None:
        changes.append(f"Its prompt was over {bill.long_context_above:,} tokens, so long-context rates apply.")
    return changes


def _arithmetic(charge: Charge) -> Json:
    bill = charge.bill
    with localcontext(EXACT):
        costs = [line.count * line.rate_usd / line.per for line in bill.lines]
        amounts = [marked_up(cost, bill.markup_of(line)) for line, cost in zip(bill.lines, costs, strict=True)]
        reported_cost = bill.reported_cost_usd
        total = marked_up(reported_cost, bill.markup_percent) if reported_cost else sum(amounts, Decimal(0))
    lines = [
        plain(line) | plain({"cost_usd": cost, "markup_percent": bill.markup_of(line), "amount_usd": amount})
        for line, cost, amount in zip(bill.lines, costs, amounts, strict=True)
    ]
    reported_nanos = bill.reported_part().charge_nanos() if charge.estimated else charge.due_nanos
    return {
        "lines": lines,
        "rate_changes": _rate_changes(bill),
        "reported_cost_usd": plain(reported_cost),
        "markup_percent": plain(bill.markup_percent),
        "sum_usd": decimal_text(total),
        "reported_part_usd": usd_text(reported_nanos),
        "estimated_part_usd": usd_text(charge.due_nanos - reported_nanos),
        "cost_usd": plain(charge.cost_usd),
        "margin_usd": usd_text(charge.charge_nanos - to_nanos(charge.cost_usd)),
        "estimated": charge.estimated,
        "unpriced": bill.unpriced,
        "capped_at_hold": charge.due_nanos < bill.charge_nanos(),
        "adds_up": charge.due_nanos == charge.charge_nanos,
    }


def cut_in_words(cut: str) -> str:
    return f"Farebox cut this call short: {_CUTS.get(cut, cut)}."
