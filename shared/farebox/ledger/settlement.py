"""Applying end events to purses. The stream, the sweeper and a gateway about to refuse all use this one path."""

from collections.abc import Iterable
from contextlib import suppress

from farebox.dynamo.protocol import Busy, ConditionFailed, TableError
from farebox.errors import Unavailable
from farebox.ledger.rules.events import END_SLOT, End, from_item
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_updates import add_settlement, purse_update
from farebox.ledger.store import Store
from farebox.telemetry import log

_EVENTS_PER_UPDATE = 25
_MAX_COLLISIONS = 50


async def settle(store: Store, purse: Purse, ends: Iterable[End]) -> Purse:
    """Apply those of the end events whose holds the purse still has, and return it as it then stands."""
    pending = list({end.id: end for end in ends}.values())  # A stream may repeat one within a batch.
    collisions = 0
    while pending := [end for end in pending if end.id in purse.holds]:
        batch = pending[:_EVENTS_PER_UPDATE]
        update = purse_update(purse)
        add_settlement(update, purse, batch)
        try:
            await store.update(update)
            purse = purse.settled(batch)
        except ConditionFailed as failure:
            if failure.item is None:
                break  # The purse is gone, and a rebuild will take these charges from their events.
            purse = Purse.from_item(failure.item)
            collisions += 1
            if collisions > _MAX_COLLISIONS:
                raise Busy("the purse keeps changing") from None
    return purse


async def settle_now(store: Store, end: End) -> None:
    """For an end that cannot wait for the stream. If this fails, the stream still applies it."""
    with suppress(TableError, Unavailable):
        for purse_id in end.stamps:
            if purse := await store.purse_by_id(purse_id):
                await settle(store, purse, [end])


async def ended(store: Store, purse: Purse) -> list[End]:
    """The end events that already exist for the purse's open holds."""
    keys = [{"account": purse.account, "entry": f"{hold_id}#{END_SLOT}"} for hold_id in purse.holds]
    events = []
    for item in await store.get_many(store.ledger, keys):
        try:
            events.append(from_item(item))
        except ValueError:
            log.error("an end event is unreadable", extra={"account": purse.account, "entry": item["entry"]})
    return sorted((event for event in events if isinstance(event, End)), key=lambda event: event.entry)


async def current(store: Store, purse: Purse) -> Purse:
    """The purse as it stands now that these requests have ended, however far the stream lags. Writes nothing."""
    return purse.settled(await ended(store, purse)).at(store.now_ms())
