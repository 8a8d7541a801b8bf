"""Recording how a generation ended. It has one end event, and the first writer wins."""

import msgspec

from farebox.dynamo.protocol import TableError
from farebox.errors import FareboxError
from farebox.ledger.changes import Change, commit, read_purse
from farebox.ledger.rules.clock import HOLD_LIFETIME_MS, id_ms, iso
from farebox.ledger.rules.events import (
    END_SLOT,
    EXPIRED,
    GENERATION_PREFIX,
    HOLD_SLOT,
    LATE_SLOT,
    SCHEMA_VERSION,
    SETTLED,
    SETTLED_LATE,
    Event,
)
from farebox.ledger.rules.purse_updates import add_settlement
from farebox.ledger.settlement import settle_now
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups
from farebox.money import to_nanos, to_usd
from farebox.telemetry import Metric, log, measured

# The log field that `farebox ledger recover` looks for.
UNRECORDED = "unrecorded_event"


async def record_end(store: Store, event: Event) -> bool:
    """Safe to repeat. Returns whether this call is known to have written something."""
    hold_nanos = to_nanos(event.hold_usd) if event.hold_usd else 0
    if event.type == SETTLED and is_overdue(store, event.id):
        # A rebuild may have dropped the hold unseen, and then only a late settlement reaches the purses.
        await expire(store, event.account, event.id, hold_nanos)
    is_written = await store.append(event)
    if event.type != SETTLED:
        return is_written
    winner = event if is_written else await store.event(event.account, event.entry)
    if winner and winner.type == EXPIRED:
        return await _settle_late(store, event)
    if winner and winner.charge_nanos > hold_nanos:
        await settle_now(store, winner)  # Until it is applied, the purses show room that is spent.
    return is_written


async def record_end_by(store: Store, event: Event, deadline_ms: int) -> None:
    """Keep trying until the deadline. The event is logged whole, so that even then the charge is not lost."""
    attempt = 0
    while True:
        try:
            await record_end(store, event)
            return
        except (TableError, FareboxError) as error:
            details = {UNRECORDED: msgspec.to_builtins(event), "cause": str(error)}
            if store.now_ms() >= deadline_ms:
                log.error("an end event was not recorded", extra=details | measured({Metric.UNRECORDED_EVENTS: 1}))
                return
            if attempt == 0:  # The process may not live until the deadline.
                log.warning("an end event is not recorded yet", extra=details)
        attempt += 1
        await store.back_off(attempt)


def is_overdue(store: Store, hold_id: str) -> bool:
    """Whether the hold is older than any request can be."""
    return id_ms(hold_id) < store.now_ms() - HOLD_LIFETIME_MS


async def expire(store: Store, account: str, hold_id: str, nanos: int) -> bool:
    """End an abandoned hold at no charge, unless it has an end already."""
    placed = await store.event(account, f"{hold_id}#{HOLD_SLOT}") or Event(
        account=account,
        entry=f"{hold_id}#{HOLD_SLOT}",
        type="",
        at="",
        schema_version=SCHEMA_VERSION,
        generation_id=GENERATION_PREFIX + hold_id,
        hold_usd=to_usd(nanos),
    )
    return await expire_placed(store, placed)


async def expire_placed(store: Store, placed: Event) -> bool:
    return await store.append(placed.but(type=EXPIRED, entry=f"{placed.id}#{END_SLOT}", at=iso(store.now_ms())))


async def _settle_late(store: Store, event: Event) -> bool:
    """The hold has been returned, or will be, so this only debits. The stream leaves the event alone."""
    late = event.but(type=SETTLED_LATE, entry=f"{event.id}#{LATE_SLOT}")

    async def plan(change: Change) -> None:
        if await store.event(late.account, late.entry):
            return
        change.event = late.but(number=change.number)
        purses = [change.account]
        if "resource" in late.purses:
            purses.append(await read_purse(store, late.account, late.resource))
        for purse in purses:
            purse.holds.pop(late.id, None)  # Returning it is the expiry's job.
            add_settlement(change.update(purse), purse, [late])
        change.new_items.append(rollups.marker(late.id))
        change.other_updates += rollups.additions([late])

    if await commit(store, late.account, plan) is None:
        return False
    log.warning(
        "settled after expiry", extra={"generation_id": late.generation_id} | measured({Metric.LATE_SETTLEMENTS: 1})
    )
    return True
