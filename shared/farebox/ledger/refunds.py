"""Giving a charge back: a numbered change, which leaves a record in State so that it is made once."""

from farebox.ledger.changes import Change, commit, read_purse
from farebox.ledger.rules import layout
from farebox.ledger.rules.events import Charge, CreditRefunded, GenerationSettled, from_item
from farebox.ledger.rules.purse_updates import add_refund
from farebox.ledger.settlement import settle
from farebox.ledger.store import Store


async def refund_charge(store: Store, charge: Charge, reason: str | None) -> bool:
    """False if it had been refunded already."""
    if isinstance(charge, GenerationSettled):
        # The stream may lag, and a purse must have taken the charge before it gives it back.
        for purse_id in charge.purse_ids:
            await settle(store, await read_purse(store, *purse_id), [charge])

    async def plan(change: Change) -> None:
        if await read_refund(store, charge.account, charge.generation_id):
            return
        change.event = CreditRefunded(
            **change.header,
            amount_usd=charge.charge_usd,
            generation_id=charge.generation_id,
            resource=charge.resource,
            key_id=charge.key_id,
            reason=reason,
        )
        for purse_id in charge.purse_ids:
            purse = await change.purse(store, purse_id)
            add_refund(change.update(purse), purse, charge)

    return await commit(store, charge.account, plan)


async def read_refund(store: Store, account: str, generation_id: str) -> CreditRefunded | None:
    record = await store.get(store.state, layout.refund_key(account, generation_id))
    event = from_item(record["event"]) if record else None
    return event if isinstance(event, CreditRefunded) else None
