"""Reading the Ledger: an account's events, and the story of one generation."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from farebox.errors import NotFound
from farebox.ledger import events
from farebox.ledger.changes import read_purse
from farebox.ledger.clock import DAY_MS, id_floor
from farebox.ledger.events import Event
from farebox.ledger.store import Store
from farebox.ledger.views import generation_events
from farebox.operations.accounts import account_names
from farebox.operations.checks import check_text


@dataclass(frozen=True)
class Filter:
    since_ms: int | None = None
    until_ms: int | None = None  # Not included.
    types: Sequence[str] = ()  # Each a type, a family such as `credit`, or a pattern.
    resource: str | None = None
    key_id: str | None = None
    generation_id: str | None = None

    def admits(self, event: Event) -> bool:
        return (
            (self.since_ms is None or event.at_ms >= self.since_ms)
            and (self.until_ms is None or event.at_ms < self.until_ms)
            and (
                not self.types or any(fnmatchcase(event.type, t) or event.type.startswith(f"{t}.") for t in self.types)
            )
            and self.resource in (None, event.resource)
            and self.key_id in (None, event.key_id)
        )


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
    # An entry is dated by its admission, and its end comes later: by a day or more only if the sweeper was down.
    first = id_floor(max(0, wanted.since_ms - DAY_MS)) if wanted.since_ms else "0"
    last = id_floor(max(0, wanted.until_ms + DAY_MS)) if wanted.until_ms is not None else "g"
    if wanted.generation_id is not None:
        check_text("a generation's id", wanted.generation_id)
        hold_id = wanted.generation_id.removeprefix(events.GENERATION_PREFIX)
        first, last = f"{hold_id}#{events.HOLD_SLOT}", f"{hold_id}#{events.LATE_SLOT}"
    if after:
        first, last = (first, min(last, after)) if backwards else (max(first, after), last)
    is_empty = True
    if first <= last:
        async for item in store.query(store.ledger, account, first, last, backwards=backwards, page_size=page_size):
            is_empty = False
            if item["entry"] != after and wanted.admits(event := events.from_item(item)):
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
    found = await generation_events(store, account, generation_id) if account else []
    if not found:
        raise NotFound(f"there is no generation {generation_id!r}; a refused request has none")
    return found
