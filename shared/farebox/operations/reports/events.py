"""An account's events as operators see them: all, the newest, or a page at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple

from farebox.errors import Invalid
from farebox.ledger.changes import read_purse
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import id_ms, iso
from farebox.ledger.rules.events import EVENT_TYPES, LedgerItem
from farebox.ledger.settlement import current
from farebox.ledger.store import Store
from farebox.ledger.views import event_view
from farebox.money import usd_text
from farebox.operations import Json
from farebox.operations.checks import quoted
from farebox.operations.credit import movements
from farebox.operations.reports.browse import Filter, is_of_type, read_events, read_refund_of, read_stretch
from farebox.operations.reports.follow import Follower

# A filter that matches little must not read a whole account for one page.
MOST_EVENTS_READ = 1_000

_EVENTS_PER_QUERY = 250


class EventPage(NamedTuple):
    events: list[Json]
    next: str | None  # The entry to go on after. A page may be short or empty and still have one.


def event_types() -> list[str]:
    return list(EVENT_TYPES)


def parse_types(texts: Sequence[str]) -> list[str]:
    names = [name.strip() for text in texts for name in text.split(",")]
    for name in names:
        if not any(is_of_type(known, name) for known in EVENT_TYPES):
            raise Invalid(f"{quoted(name)} is no type of event: choose from {', '.join(EVENT_TYPES)}")
    return names


async def all_events(store: Store, account: str, wanted: Filter) -> AsyncIterator[Json]:
    async for event in read_events(store, account, wanted):
        yield event_view(event)
    for event in await read_refund_of(store, account, wanted):
        yield event_view(event)


async def newest_events(store: Store, account: str, wanted: Filter, count: int) -> list[Json]:
    """Oldest first, however far back they are."""
    newest = await read_refund_of(store, account, wanted)
    async for event in read_events(store, account, wanted, backwards=True, page_size=min(max(count, 100), 1000)):
        newest.append(event)
        if len(newest) >= count:
            break
    return [event_view(event) for event in reversed(newest[:count])]


async def followed_events(
    store: Store, account: str, wanted: Filter, pause: Callable[[], Awaitable[None]]
) -> AsyncIterator[Json]:
    """Those there are, and then for ever the new ones after each `pause`."""
    follower = Follower(store, account, wanted)
    async for event in follower.history():
        yield event_view(event)
    while True:
        await pause()
        for event in await follower.poll():
            yield event_view(event)


async def event_page(
    store: Store, account: str, wanted: Filter, *, limit: int, after: str = "", newest_first: bool = False
) -> EventPage:
    if tuple(wanted.types) == ("credit",):
        candidates = _credit_events(store, account, after, newest_first)
    else:
        page_size = limit + 2 if wanted == Filter() else _EVENTS_PER_QUERY
        candidates = read_stretch(store, account, wanted, after=after, backwards=newest_first, page_size=page_size)
    found: list[Json] = []
    last_entry, read_count = None, 0
    async for event in candidates:
        is_match = wanted.admits(event)
        if read_count == MOST_EVENTS_READ or (is_match and len(found) == limit):
            return EventPage(found, last_entry)
        if is_match:
            found.append(event_view(event))
        last_entry, read_count = event.entry, read_count + 1
    return EventPage(found, None)


async def _credit_events(store: Store, account: str, after: str, newest_first: bool) -> AsyncIterator[LedgerItem]:
    """These are kept apart too, so no request is read to find them."""
    await read_purse(store, account)
    for event in sorted(await movements(store, account), key=lambda event: event.entry, reverse=newest_first):
        if not after or (event.entry < after if newest_first else event.entry > after):
            yield event


async def open_holds(store: Store, account: str, limit: int | None) -> list[Json]:
    """Oldest first. A hold is in the purse a moment before its event is written, so `placed` may be None."""
    holds = sorted((await current(store, await read_purse(store, account))).holds.items())[:limit]
    entries = [{"account": account, "entry": f"{hold_id}#{events.HOLD_SLOT}"} for hold_id, _ in holds]
    found = map(events.from_item, await store.get_many(store.ledger, entries))
    placed = {event.id: event_view(event) for event in found}
    return [
        {"at": iso(id_ms(hold_id)), "hold_usd": usd_text(nanos), "placed": placed.get(hold_id)}
        for hold_id, nanos in holds
    ]
