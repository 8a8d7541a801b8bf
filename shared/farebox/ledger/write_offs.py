"""Taking what was left of the grants that have ended, each as a numbered change."""

from farebox.ledger.changes import Change, commit, read_purse
from farebox.ledger.rules.clock import id_ms, iso
from farebox.ledger.rules.events import CreditExpired
from farebox.ledger.settlement import ended, settle
from farebox.ledger.store import Store
from farebox.money import to_usd


async def write_off(store: Store, account: str) -> None:
    """A grant is left for later while a request that it may have admitted is open."""
    purse = await read_purse(store, account)
    if any(lot.ends_ms <= store.now_ms() for lot in purse.schedule.lots):
        await settle(store, purse, await ended(store, purse))
        while await _write_off_first(store, account):
            pass


async def _write_off_first(store: Store, account: str) -> bool:
    async def plan(change: Change) -> None:
        purse = change.account
        if not purse.schedule.lots or (lot := purse.schedule.lots[0]).ends_ms > store.now_ms():
            return
        if any(id_ms(hold_id) < lot.ends_ms for hold_id in purse.holds):
            return
        spending = purse.spending(lot.ends_ms, whole=False)
        expired = CreditExpired(
            **change.header,
            amount_usd=to_usd(-spending.left[lot.reference]),
            reference=lot.reference,
            expires_at=iso(lot.ends_ms),
            payments=tuple(spending.payments),
        )
        change.move_credit(expired, purse.schedule.without_first(spending.left))
        # A gateway whose clock is slow may be drawing on the grant even now.
        change.update(purse).require("hold_count", "=", purse.hold_count)

    return await commit(store, account, plan)
