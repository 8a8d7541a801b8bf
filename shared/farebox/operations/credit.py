"""Putting money in, correcting it, and giving a charge back. Each is safe to repeat."""

from farebox.errors import Conflict, Invalid
from farebox.ledger.changes import Change, commit
from farebox.ledger.refunds import refund_charge
from farebox.ledger.rules import layout
from farebox.ledger.rules.events import Charge, CreditAdjusted, CreditEvent, CreditGranted, HoldPlaced, from_item
from farebox.ledger.rules.purse_updates import add_amount
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.money import dollars, to_usd, usd_text
from farebox.operations.accounts import show
from farebox.operations.checks import check_text, check_usd
from farebox.operations.reports.browse import find_generation
from farebox.operations.terms import require_open

_LONGEST_REASON = 500


async def grant(store: Store, account: str, nanos: int, reference: str) -> Json:
    if nanos <= 0:
        raise Invalid("a grant must be above zero; `credit adjust` takes credit away")
    return await _move(store, account, CreditGranted, nanos, reference, None)


async def adjust(store: Store, account: str, nanos: int, reference: str, reason: str) -> Json:
    """Works on a closed account too, and may take the balance below zero: a chargeback does both."""
    if nanos == 0:
        raise Invalid("an adjustment cannot be zero")
    check_text("the reason", reason, _LONGEST_REASON)
    return await _move(store, account, CreditAdjusted, nanos, reference, reason)


async def refund(store: Store, generation_id: str, account: str | None = None, reason: str | None = None) -> Json:
    """Gives the whole charge back, to the credit and to each limit that still counts it. Works on a closed account."""
    if reason is not None:
        check_text("the reason", reason, _LONGEST_REASON)
    latest = (await find_generation(store, generation_id, account))[-1]
    if isinstance(latest, HoldPlaced):
        raise Conflict(f"{latest.generation_id} is still running: refund it once it has been charged")
    if not isinstance(latest, Charge) or latest.charge_nanos == 0:
        raise Conflict(f"{latest.generation_id} was charged nothing, so there is nothing to refund")
    applied = await refund_charge(store, latest, reason)
    details = {"amount_usd": usd_text(latest.charge_nanos), "generation_id": latest.generation_id, "applied": applied}
    return await show(store, latest.account) | details


async def movements(store: Store, account: str) -> list[CreditEvent]:
    """Every grant, adjustment and refund in order, without reading the account's requests."""
    found = [
        from_item(record["event"])
        for prefix in (layout.CREDIT_PREFIX, layout.REFUND_PREFIX)
        async for record in store.state_items(layout.partition(account), prefix)
    ]
    return sorted((event for event in found if isinstance(event, CreditEvent)), key=lambda event: event.number)


async def _move(
    store: Store,
    account: str,
    event_class: type[CreditGranted | CreditAdjusted],
    nanos: int,
    reference: str,
    reason: str | None,
) -> Json:
    """A reference is used once in an account."""
    check_text("the reference", reference, 200)
    check_usd("the amount", to_usd(nanos), signed=True)

    async def plan(change: Change) -> None:
        if used := await store.get(store.state, layout.reference_key(account, reference)):
            earlier = from_item(used["event"])
            assert isinstance(earlier, CreditEvent)
            if not isinstance(earlier, event_class) or earlier.amount_nanos != nanos:
                first_use = f"{earlier.type} of {dollars(earlier.amount_nanos)}"
                raise Conflict(f"reference {reference!r} was already used for {first_use}: choose another")
            return
        if event_class is CreditGranted:
            require_open(change.account)
        change.event = event_class(**change.header, amount_usd=to_usd(nanos), reference=reference, reason=reason)
        add_amount(change.update(change.account), change.account.credit, nanos)

    applied = await commit(store, account, plan)
    details = {"amount_usd": usd_text(nanos), "reference": reference, "applied": applied}
    return await show(store, account) | details
