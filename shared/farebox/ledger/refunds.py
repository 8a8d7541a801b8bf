"""Giving a charge back: a numbered change, which leaves a record in State so that it is made once."""

from farebox.ledger.changes import Change, commit, read_purse
from farebox.ledger.movements import movements
from farebox.ledger.rules import layout
from farebox.ledger.rules.events import (
    Charge,
    CreditExpired,
    CreditRefunded,
    GenerationSettled,
    GenerationSettledLate,
    from_item,
)
from farebox.ledger.rules.purse_updates import add_refund
from farebox.ledger.settlement import settle
from farebox.ledger.store import Store
from farebox.ledger.write_offs import write_off
from farebox.money import to_nanos, to_usd


async def refund_charge(store: Store, charge: Charge, reason: str | None) -> bool:
    """False if it had been refunded already."""
    if isinstance(charge, GenerationSettled):
        # The stream may lag, and a purse must have taken the charge before it gives it back.
        for purse_id in charge.purse_ids:
            await settle(store, await read_purse(store, *purse_id), [charge])
    await write_off(store, charge.account)  # So that what comes back does not depend on when the sweeper runs.

    async def plan(change: Change) -> None:
        if await read_refund(store, charge.account, charge.generation_id):
            return
        account = change.account
        # Taking a charge out of an open stretch's sum gives each lot its part.
        closed_ms, payers = (0, []) if account.open_stretch_of(charge) else await _payers(store, charge)
        schedule, forfeited = account.schedule, 0
        for reference, nanos in payers:
            if reference and not schedule.is_live(reference, change.at_ms):
                forfeited += nanos
            else:
                schedule = schedule.with_amount(reference, nanos, change.at_ms)
        refund = CreditRefunded(
            **change.header,
            amount_usd=to_usd(charge.charge_nanos - forfeited),
            forfeited_usd=to_usd(forfeited) if forfeited else None,
            stretch_ms=closed_ms,
            generation_id=charge.generation_id,
            resource=charge.resource,
            key_id=charge.key_id,
            reason=reason,
        )
        change.reschedule(refund, schedule)
        for purse_id in charge.purse_ids:
            purse = await change.purse(store, purse_id)
            add_refund(change.update(purse), purse, charge, refund.amount_nanos)

    return await commit(store, charge.account, plan)


async def _payers(store: Store, charge: Charge) -> tuple[int, list[tuple[str, int]]]:
    """The closed stretch whose grants paid the charge, or 0, and each payer's part, with "" for lasting credit.

    Whichever paid last is repaid first.
    """
    closed_ms = charge.purses["account"].stretch_ms
    moved = await movements(store, charge.account) if closed_ms else []
    # No grant paid a late charge that came after its stretch had closed.
    charged_at = charge.number if isinstance(charge, GenerationSettledLate) else 0
    closings = [event for event in moved if isinstance(event, CreditExpired) and event.number > charged_at]
    paid = [each for event in closings for each in event.payments if each.stretch_ms == closed_ms]
    repaid = sum(
        event.charge_nanos for event in moved if isinstance(event, CreditRefunded) and event.stretch_ms == closed_ms
    )
    payers, due = [], charge.charge_nanos
    for payment in reversed(paid):
        nanos = to_nanos(payment.amount_usd)
        part = min(due, max(0, nanos - repaid))
        repaid, due = max(0, repaid - nanos), due - part
        payers.append((payment.reference, part))
    return closed_ms if paid else 0, [*payers, ("", due)]


async def read_refund(store: Store, account: str, generation_id: str) -> CreditRefunded | None:
    record = await store.get(store.state, layout.refund_key(account, generation_id))
    event = from_item(record["event"]) if record else None
    return event if isinstance(event, CreditRefunded) else None
