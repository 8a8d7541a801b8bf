"""Reading the Ledger: an account's events, and the story of one generation."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from farebox.dynamo.protocol import Item
from farebox.errors import Conflict, NotFound
from farebox.ledger.changes import read_purse
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import DAY_MS, id_floor, iso, ms_of
from farebox.ledger.rules.events import Event
from farebox.ledger.store import Store
from farebox.operations.accounts import account_names
from farebox.operations.checks import check_text

# The type of what stands in for an item that is not an event. Its `reason` says why, and no filter hides it.
UNREADABLE = "unreadable"

_LAST_ENTRY = "\U0010ffff"
_END_OF_IDS_MS = 16 ** len(id_floor(0))
_LIFECYCLE = ("created", "updated", "suspended", "resumed", "closed")
EVENT_TYPES = (
    *(f"{scope}.{action}" for scope in ("account", "resource") for action in _LIFECYCLE),
    *("credit.granted", "credit.adjusted", "key.created", "key.updated", "key.revoked"),
    *(events.PLACED, *events.END_TYPES, events.SETTLED_LATE, events.REBUILD_STARTED),
)


@dataclass(frozen=True)
class Filter:
    since_ms: int | None = None
    until_ms: int | None = None  # Not included.
    types: Sequence[str] = ()  # Each a type, half of one such as `credit` or `settled`, or a pattern.
    resource: str | None = None
    key_id: str | None = None
    generation_id: str | None = None

    def admits(self, event: Event) -> bool:
        return event.type == UNREADABLE or (
            (self.since_ms is None or event.at_ms >= self.since_ms)
            and (self.until_ms is None or event.at_ms < self.until_ms)
            and (not self.types or any(is_of_type(event.type, wanted) for wanted in self.types))
            and self.resource in (None, event.resource)
            and self.key_id in (None, event.key_id)
            and (self.generation_id is None or self.generation_id.removeprefix(events.GENERATION_PREFIX) == event.id)
        )

    def entries(self) -> tuple[str, str]:
        """The first and last sort keys that an admitted event can have."""
        if self.generation_id is not None:
            check_text("a generation's id", self.generation_id)
            hold_id = self.generation_id.removeprefix(events.GENERATION_PREFIX)
            return f"{hold_id}#{events.HOLD_SLOT}", f"{hold_id}#{events.LATE_SLOT}"
        # An entry is dated by its admission, and its end comes later: by a day or more only if the sweeper was down.
        first = id_floor(max(0, self.since_ms - DAY_MS)) if self.since_ms else ""
        if self.until_ms is None or self.until_ms + DAY_MS >= _END_OF_IDS_MS:
            return first, _LAST_ENTRY
        return first, id_floor(max(0, self.until_ms + DAY_MS))


def is_of_type(event_type: str, wanted: str) -> bool:
    return fnmatchcase(event_type, wanted) or wanted in event_type.split(".")


def readable(item: Item) -> Event:
    """The item's event, or a stand-in of type `unreadable`, so that one bad item hides no other."""
    try:
        event = events.from_item(item)
        ms_of(event.at)  # Refuses a time with no zone.
        return event
    except (ValueError, TypeError, ArithmeticError) as error:
        place = {"account": item["account"], "entry": item["entry"], "schema_version": events.SCHEMA_VERSION}
        return Event(**place, type=UNREADABLE, at=iso(0), reason=str(error))


async def read_events(
    store: Store,
    account: str,
    wanted: Filter = Filter(),
    *,
    after: str | None = None,
    backwards: bool = False,
    page_size: int | None = None,
) -> AsyncIterator[Event]:
    """In order of admission, or its reverse, from the entry that follows `after` in that direction."""
    check_text("an account's name", account)
    first, last = wanted.entries()
    if after:
        first, last = (first, min(last, after)) if backwards else (max(first, after), last)
    is_empty = True
    if first <= last:
        async for item in store.query(store.ledger, account, first, last, backwards=backwards, page_size=page_size):
            is_empty = False
            if item["entry"] != after and wanted.admits(event := readable(item)):
                yield event
    if is_empty:
        await read_purse(store, account)


async def find_generation(store: Store, generation_id: str, account: str | None = None) -> list[Event]:
    """Its events in order. Without its account, that costs one batched read for each 50 accounts."""
    check_text("a generation's id", generation_id)
    if account is None:
        hold_id = generation_id.removeprefix(events.GENERATION_PREFIX)
        slots = (events.HOLD_SLOT, events.END_SLOT)
        keys = [
            {"account": name, "entry": f"{hold_id}#{slot}"} for name in await account_names(store) for slot in slots
        ]
        account = next((item["account"] for item in await store.get_many(store.ledger, keys)), None)
    wanted = Filter(generation_id=generation_id)
    found = [event async for event in read_events(store, account, wanted)] if account is not None else []
    if damaged := next((event for event in found if event.type == UNREADABLE), None):
        raise Conflict(f"entry {damaged.entry} of {account!r} is not a readable event: {damaged.reason}")
    if not found:
        raise NotFound(f"there is no generation {generation_id!r}; a refused request has none")
    return found
