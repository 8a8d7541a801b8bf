"""Applying end events to purses. The stream, the sweeper and a gateway about to refuse all use this one path."""

from collections.abc import Iterable
from contextlib import suppress

from farebox.dynamo.protocol import Busy, ConditionFailed, Item, TableError
from farebox.errors import Unavailable
from farebox.ledger.rules.events import END_SLOT, End, from_item
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_updates import add_settlement, purse_update
from farebox.ledger.store import Store
from farebox.telemetry import log

_EVENTS_PER_UPDATE = 25
_MAX_COLLISIONS = 50
_FEW_HOLDS = 8  # Their ends are read by key.
_EVENTS_PER_READ_UNIT = 6  # In a query. Reading by key costs a unit for each key, even one that has no item.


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
    events = []
    for item in await _end_items(store, purse):
        try:
            events.append(from_item(item))
        except ValueError:
            log.error("an end event is unreadable", extra={"account": purse.account, "entry": item["entry"]})
    return sorted((event for event in events if isinstance(event, End)), key=lambda event: event.entry)


async def _end_items(store: Store, purse: Purse) -> list[Item]:
    """Open holds are mostly among the newest entries. So read back from there while that is cheaper than by key."""
    unseen = sorted(f"{hold_id}#{END_SLOT}" for hold_id in purse.holds)
    items = []
    if len(unseen) > _FEW_HOLDS:
        page_size, read, unseen_before_page = 2 * len(unseen), 0, len(unseen)
        newest = store.query(store.ledger, purse.account, unseen[0], unseen[-1], backwards=True, page_size=page_size)
        async for item in newest:
            while unseen and unseen[-1] >= item["entry"]:
                if unseen.pop() == item["entry"]:
                    items.append(item)
            read += 1
            if read % page_size == 0:
                if min(len(unseen), unseen_before_page - len(unseen)) * _EVENTS_PER_READ_UNIT < page_size:
                    break
                unseen_before_page = len(unseen)
        else:
            unseen = []
    return items + await store.get_many(store.ledger, [{"account": purse.account, "entry": each} for each in unseen])


async def current(store: Store, purse: Purse) -> Purse:
    """The purse as it stands now that these requests have ended, however far the stream lags. Writes nothing."""
    return purse.settled(await ended(store, purse)).at(store.now_ms())
