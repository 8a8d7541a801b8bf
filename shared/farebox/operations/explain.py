"""One generation's charge, worked out again from what its events record."""

from decimal import Decimal, localcontext

from farebox.ledger.rules.events import Event, charge_of
from farebox.ledger.store import Store
from farebox.ledger.views import Json, plain, receipt_view
from farebox.money import EXACT, decimal_text, to_nanos, usd_text
from farebox.operations.browse import find_generation
from farebox.pricing.bill import Bill, marked_up

_FACTS = ("generation_id", "request_id", "account", "resource", "key_id", "model", "route", "protocol", "reason")


async def explain(store: Store, generation_id: str, account: str | None = None) -> Json:
    """For operators: it shows the provider's cost and the markup."""
    story = await find_generation(store, generation_id, account)
    last = story[-1]
    view: Json = {name: plain(getattr(last, name)) for name in (*_FACTS, "hold_usd", "attempts")}
    view |= {
        "status": receipt_view(last)["status"],
        "events": [{"type": event.type, "at": event.at} for event in story],
        "charge_usd": usd_text(last.charge_nanos),
    }
    return view | (_arithmetic(last, last.bill) if last.bill else {})


def _arithmetic(event: Event, bill: Bill) -> Json:
    assert event.hold_usd is not None and event.cost_usd is not None
    with localcontext(EXACT):
        costs = [line.count * line.rate_usd / line.per for line in bill.lines]
        amounts = [marked_up(cost, bill.markup_of(line)) for line, cost in zip(bill.lines, costs, strict=True)]
        reported = bill.reported_cost_usd
        total = marked_up(reported, bill.markup_percent) if reported else sum(amounts, Decimal(0))
    lines = [
        plain(line) | plain({"cost_usd": cost, "markup_percent": bill.markup_of(line), "amount_usd": amount})
        for line, cost, amount in zip(bill.lines, costs, amounts, strict=True)
    ]
    due = charge_of(bill, event.hold_usd, estimated=bool(event.estimated))
    return {
        "lines": lines,
        "reported_cost_usd": plain(reported),
        "markup_percent": plain(bill.markup_percent),
        "sum_usd": decimal_text(total),
        "cost_usd": plain(event.cost_usd),
        "margin_usd": usd_text(event.charge_nanos - to_nanos(event.cost_usd)),
        "estimated": bool(event.estimated),
        "unpriced": bill.unpriced,
        "capped_at_hold": due < bill.charge_nanos(),
        "adds_up": due == event.charge_nanos,
    }
