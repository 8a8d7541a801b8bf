"""Recording how a generation ended.

It has one end slot, and the first writer wins: its gateway with a settlement or a release, or the sweeper with an
expiry. A settlement that loses to an expiry is written beside it, as a late one, so that the charge is still made.
"""

import asyncio
from itertools import count

import msgspec

from farebox.dynamo.protocol import TableError
from farebox.errors import FareboxError
from farebox.ledger.changes import Change, commit
from farebox.ledger.rules.clock import HOLD_LIFETIME_MS, id_ms
from farebox.ledger.rules.events import (
    END_SLOT,
    GENERATION_PREFIX,
    HOLD_SLOT,
    LATE_SLOT,
    Event,
    GenerationSettled,
    GenerationSettledLate,
    HoldExpired,
    HoldPlaced,
    header,
)
from farebox.ledger.rules.purse_updates import add_settlement
from farebox.ledger.settlement import settle_now
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups
from farebox.money import to_usd
from farebox.telemetry import Metric, log, measured

# The log field that `farebox ledger recover` looks for.
UNRECORDED = "unrecorded_event"


async def record_end(store: Store, event: Event) -> bool:
    """Safe to repeat. Returns whether this call is known to have written something."""
    if not isinstance(event, GenerationSettled):
        return await store.append(event)
    if is_overdue(store, event.id):
        # A rebuild may have dropped the hold unseen, and then only a late settlement reaches the purses.
        await expire(store, event.account, event.id, event.hold_nanos)
    is_written = await store.append(event)
    winner = event if is_written else await store.event(event.account, event.entry)
    if isinstance(winner, HoldExpired):
        return await _settle_late(store, event)
    if isinstance(winner, GenerationSettled) and winner.charge_nanos > winner.hold_nanos:
        await settle_now(store, winner)  # Until it is applied, the purses show room that is spent.
    return is_written


async def record_end_by(store: Store, event: Event, deadline_ms: int) -> None:
    """Keep trying until the deadline. The event is logged whole, so that even then the charge is not lost."""
    try:
        await _keep_trying(store, event, deadline_ms)
    except (TableError, FareboxError) as error:
        _log_given_up(event, str(error))
    except asyncio.CancelledError:
        _log_given_up(event, "the gateway stopped first")
        raise


async def _keep_trying(store: Store, event: Event, deadline_ms: int) -> None:
    for attempt in count(1):
        try:
            await record_end(store, event)
            return
        except (TableError, FareboxError) as error:
            if store.now_ms() >= deadline_ms:
                raise
            if attempt == 1:  # The process may not live until the deadline.
                log.warning("an end event is not recorded yet", extra=_recoverable(event, str(error)))
        await store.back_off(attempt)


def _log_given_up(event: Event, cause: str) -> None:
    log.error(
        "an end event was not recorded", extra=_recoverable(event, cause) | measured({Metric.UNRECORDED_EVENTS: 1})
    )


def _recoverable(event: Event, cause: str) -> dict[str, object]:
    return {UNRECORDED: msgspec.to_builtins(event), "cause": cause}


def is_overdue(store: Store, hold_id: str) -> bool:
    """Whether the hold is older than any request can be."""
    return id_ms(hold_id) < store.now_ms() - HOLD_LIFETIME_MS


async def expire(store: Store, account: str, hold_id: str, nanos: int) -> bool:
    """End an abandoned hold at no charge, unless it has an end already."""
    placed = await store.event(account, f"{hold_id}#{HOLD_SLOT}")
    if not isinstance(placed, HoldPlaced):  # Its event is still in the stream, or was lost there.
        placed = HoldPlaced(
            **header(account, hold_id, HOLD_SLOT, store.now_ms()),
            generation_id=GENERATION_PREFIX + hold_id,
            hold_usd=to_usd(nanos),
        )
    return await expire_placed(store, placed)


async def expire_placed(store: Store, placed: HoldPlaced) -> bool:
    expiry = placed.as_a(HoldExpired, **header(placed.account, placed.id, END_SLOT, store.now_ms()))
    return await store.append(expiry)


async def _settle_late(store: Store, settled: GenerationSettled) -> bool:
    """One transaction of the event, the debit and the usage. The stream leaves the purses alone."""
    entry = f"{settled.id}#{LATE_SLOT}"

    async def plan(change: Change) -> None:
        if await store.event(settled.account, entry):
            return
        late = change.event = settled.as_a(GenerationSettledLate, entry=entry, number=change.number)
        for purse_id in late.purse_ids:
            purse = await change.purse(store, purse_id)
            add_settlement(change.update(purse), purse, [late])
        change.new_items.append(rollups.marker(late.id))
        change.other_updates += rollups.additions([late])

    is_written = await commit(store, settled.account, plan)
    if is_written:
        details = {"generation_id": settled.generation_id}
        log.warning("settled after expiry", extra=details | measured({Metric.LATE_SETTLEMENTS: 1}))
    return is_written
