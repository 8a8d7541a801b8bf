"""Putting money in, and correcting it. A reference is used once in an account, so a repeat is safe."""

from farebox.errors import Conflict, Invalid
from farebox.ledger.changes import Change, commit
from farebox.ledger.rules import layout
from farebox.ledger.rules.events import Event, from_item
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.money import dollars, to_nanos, to_usd, usd_text
from farebox.operations.accounts import show
from farebox.operations.checks import check_text, check_usd
from farebox.operations.terms import require_open

GRANTED = "credit.granted"
ADJUSTED = "credit.adjusted"


async def grant(store: Store, account: str, nanos: int, reference: str) -> Json:
    if nanos <= 0:
        raise Invalid("a grant must be above zero; `credit adjust` takes credit away")
    return await _move(store, account, GRANTED, nanos, reference, None)


async def adjust(store: Store, account: str, nanos: int, reference: str, reason: str) -> Json:
    """Works on a closed account too, and may take the balance below zero: a chargeback does both."""
    if nanos == 0:
        raise Invalid("an adjustment cannot be zero")
    check_text("the reason", reason, 500)
    return await _move(store, account, ADJUSTED, nanos, reference, reason)


async def movements(store: Store, account: str) -> list[Event]:
    """Every grant and adjustment in order, without reading the account's requests."""
    items = store.state_items(layout.partition(account), layout.CREDIT_PREFIX)
    return sorted([from_item(item["event"]) async for item in items], key=lambda event: event.number)


async def _move(store: Store, account: str, event_type: str, nanos: int, reference: str, reason: str | None) -> Json:
    check_text("the reference", reference, 200)
    check_usd("the amount", to_usd(nanos), signed=True)

    async def plan(change: Change) -> None:
        if used := await store.get(store.state, layout.reference_key(account, reference)):
            earlier = from_item(used["event"])
            assert earlier.amount_usd is not None
            if (earlier.type, to_nanos(earlier.amount_usd)) != (event_type, nanos):
                first_use = f"{earlier.type} of {dollars(to_nanos(earlier.amount_usd))}"
                raise Conflict(f"reference {reference!r} was already used for {first_use}: choose another")
            return
        if event_type == GRANTED:
            require_open(change.account)
        change.record(event_type, amount_usd=to_usd(nanos), reference=reference, reason=reason)
        update = change.update(change.account)
        update.increase("left_credit", nanos)
        update.increase("room_credit", nanos)

    event = await commit(store, account, plan)
    details = {"amount_usd": usd_text(nanos), "reference": reference, "applied": event is not None}
    return await show(store, account) | details
