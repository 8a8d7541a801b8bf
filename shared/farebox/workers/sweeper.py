"""Ending what was abandoned, and applying whatever the stream has not."""

from contextlib import suppress
from dataclasses import dataclass, field

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import ConditionFailed, Item, TableError
from farebox.errors import Unavailable
from farebox.ledger.ending import expire, is_overdue
from farebox.ledger.rules import layout
from farebox.ledger.rules.events import Charge
from farebox.ledger.rules.purse_updates import unmark_update
from farebox.ledger.settlement import ended, settle
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups
from farebox.telemetry import Metric, log, measured
from farebox.workers.expiry import act_on_reminders


@dataclass
class Sweep:
    purses: int = 0
    expired: int = 0
    open_holds: int = 0
    failures: int = 0
    other_keys: list[Item] = field(default_factory=list)  # Marked items that are not purses.


async def sweep(store: Store) -> Sweep:
    """Its cost follows the purses that have had a hold since the last sweep, not the number of accounts."""
    result = Sweep()
    keys = [key async for key in store.marked_keys()]
    result.other_keys = [key for key in keys if not layout.is_purse(key)]
    store.random.shuffle(keys)  # If a run is cut short, the next one starts elsewhere.
    await gather_bounded(_sweep_purse(store, key, result) for key in keys if layout.is_purse(key))
    result.failures += await act_on_reminders(store)
    metrics = measured({Metric.EXPIRIES: result.expired, Metric.OPEN_HOLDS: result.open_holds}) if result.purses else {}
    log.info("swept", extra={"purses": result.purses, "failures": result.failures} | metrics)
    return result


async def _sweep_purse(store: Store, key: Item, result: Sweep) -> None:
    purse_id = layout.purse_owner(key)
    result.purses += 1
    try:
        purse = await store.purse_by_id(purse_id)
        if purse is None:
            return
        ends = await ended(store, purse)
        with suppress(TableError):  # Their stream records may be lost. Usage is no reason to hold up money, though.
            await rollups.count(store, [end for end in ends if isinstance(end, Charge)])
        purse = await settle(store, purse, ends)
        if abandoned := [hold_id for hold_id in purse.holds if is_overdue(store, hold_id)]:
            for hold_id in abandoned:
                if await expire(store, purse.account, hold_id, purse.holds[hold_id]):
                    result.expired += 1
            purse = await settle(store, purse, await ended(store, purse))
        if not purse.holds:
            with suppress(ConditionFailed):
                await store.update(unmark_update(purse.key))
        elif purse_id.is_account:
            result.open_holds += len(purse.holds)
    except (TableError, Unavailable, ValueError) as error:
        result.failures += 1
        log.error("a purse was not swept", extra={"account": purse_id.account, "cause": str(error)})
