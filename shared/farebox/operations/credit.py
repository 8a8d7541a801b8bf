"""Putting money in, correcting it, and giving a charge back. Each is safe to repeat."""

from collections.abc import Awaitable, Callable
from decimal import Decimal

from msgspec.structs import replace

from farebox.errors import Conflict, Invalid, NotFound
from farebox.ledger.changes import Change, commit
from farebox.ledger.movements import movements as movements
from farebox.ledger.refunds import read_refund, refund_charge
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import (
    Charge,
    CreditAdjusted,
    CreditEvent,
    CreditExpired,
    CreditGranted,
    HoldPlaced,
    from_item,
)
from farebox.ledger.rules.lots import MAX_LOTS, Lot
from farebox.ledger.settlement import current
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.money import dollars, to_nanos, to_usd, usd_text
from farebox.operations.accounts import show
from farebox.operations.checks import check_text, check_usd
from farebox.operations.reports.browse import find_generation
from farebox.operations.terms import check_not_too_far, require_open

_LONGEST_REASON = 500
_LONGEST_REFERENCE = 200


async def grant(store: Store, account: str, nanos: int, reference: str, expires_ms: int | None = None) -> Json:
    """With `expires_ms`, what is left of it then is lost."""
    if nanos <= 0:
        raise Invalid("a grant must be above zero; `credit adjust` takes credit away")
    check_usd("the amount", usd := to_usd(nanos))
    if expires_ms is not None:
        check_not_too_far(expires_ms, store.now_ms())
    expires_at = None if expires_ms is None else iso(expires_ms)

    async def plan(change: Change) -> CreditGranted:
        require_open(change.account)
        event = CreditGranted(**change.header, amount_usd=usd, reference=reference, expires_at=expires_at)
        schedule = change.account.schedule
        if expires_ms is None:
            change.move_credit(event, schedule.with_amount("", nanos, change.at_ms))
            return event
        lot = Lot(usd, expires_ms, schedule.next_start(store.now_ms()), reference)
        if lot.ends_ms <= lot.starts_ms:
            raise Invalid(f"the expiry {expires_at} has already passed")
        if len(schedule.lots) >= MAX_LOTS:
            raise Conflict(f"account {account!r} has {MAX_LOTS} expiring grants, the most: wait for one to end")
        change.move_credit(event, schedule.with_lot(lot))
        change.new_items += layout.reminders_of(account, lot)
        return event

    def is_same(earlier: CreditEvent) -> bool:
        return isinstance(earlier, CreditGranted) and (earlier.amount_usd, earlier.expires_at) == (usd, expires_at)

    return await _move_once(store, account, reference, is_same, plan)


async def adjust(store: Store, account: str, nanos: int, reference: str, reason: str, grant: str | None = None) -> Json:
    """Works on a closed account too, and may take the balance below zero: a chargeback does both.

    It moves lasting credit, unless `grant` is the reference of an expiring grant that it undoes.
    """
    if nanos == 0:
        raise Invalid("an adjustment cannot be zero")
    check_text("the reason", reason, _LONGEST_REASON)
    check_usd("the amount", usd := to_usd(nanos), signed=True)
    if grant is not None:
        check_text("the grant's reference", grant, _LONGEST_REFERENCE)

    async def plan(change: Change) -> CreditAdjusted:
        event = CreditAdjusted(**change.header, amount_usd=usd, reference=reference, reason=reason, grant=grant)
        schedule, lasting = change.account.schedule, nanos
        if grant is not None and await _is_expiring(store, account, grant):
            of_grant, lasting = await _parts(store, change, grant, nanos)
            schedule = schedule.with_amount(grant, of_grant, change.at_ms)
            event = replace(event, amount_usd=to_usd(lasting + of_grant), asked_usd=usd, lasting_usd=to_usd(lasting))
        change.move_credit(event, schedule.with_amount("", lasting, change.at_ms))
        return event

    def is_same(earlier: CreditEvent) -> bool:
        return isinstance(earlier, CreditAdjusted) and (earlier.asked_nanos, earlier.grant) == (nanos, grant)

    return await _move_once(store, account, reference, is_same, plan)


async def _is_expiring(store: Store, account: str, grant: str) -> bool:
    granted = await _movement(store, account, grant)
    if not isinstance(granted, CreditGranted):
        raise NotFound(f"account {account!r} has no grant with the reference {grant!r}")
    return granted.expires_at is not None


async def _parts(store: Store, change: Change, grant: str, nanos: int) -> tuple[int, int]:
    """The grant's, and that of lasting credit, which gives only what was spent and gets back only what it gave."""
    moved = await movements(store, change.account.account)
    earlier = [event for event in moved if isinstance(event, CreditAdjusted) and event.grant == grant]
    if nanos > 0:
        lasting = min(nanos, -sum(to_nanos(event.lasting_usd or Decimal(0)) for event in earlier))
        return nanos - lasting if change.account.schedule.is_live(grant, change.at_ms) else 0, lasting
    account = await current(store, change.account)
    left = account.spending(account.schedule.stretch_at(account.at_ms), whole=True).left.get(grant, 0)
    expired = (event for event in moved if isinstance(event, CreditExpired) and event.reference == grant)
    lost = sum(event.asked_nanos - event.amount_nanos for event in earlier) - sum(each.amount_nanos for each in expired)
    return max(nanos, -left), min(0, nanos + left + lost)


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
    if (made := await read_refund(store, latest.account, latest.generation_id)) and made.forfeited_usd:
        details |= {"amount_usd": usd_text(made.amount_nanos), "forfeited_usd": usd_text(to_nanos(made.forfeited_usd))}
    return await show(store, latest.account) | details


async def _movement(store: Store, account: str, reference: str) -> CreditEvent | None:
    record = await store.get(store.state, layout.reference_key(account, reference))
    event = from_item(record["event"]) if record else None
    return event if isinstance(event, CreditEvent) else None


async def _move_once(
    store: Store,
    account: str,
    reference: str,
    is_same: Callable[[CreditEvent], bool],
    plan: Callable[[Change], Awaitable[CreditEvent]],
) -> Json:
    """A reference is used once in an account."""
    check_text("the reference", reference, _LONGEST_REFERENCE)
    nanos = 0

    async def plan_unless_made(change: Change) -> None:
        nonlocal nanos
        earlier = await _movement(store, account, reference)
        if earlier and not is_same(earlier):
            first_use = f"{earlier.type} of {dollars(earlier.amount_nanos)}"
            if isinstance(earlier, CreditGranted) and earlier.expires_at:
                first_use += f" until {earlier.expires_at}"
            raise Conflict(f"reference {reference!r} was already used for {first_use}: choose another")
        nanos = (earlier or await plan(change)).amount_nanos

    applied = await commit(store, account, plan_unless_made)
    details = {"amount_usd": usd_text(nanos), "reference": reference, "applied": applied}
    return await show(store, account) | details
