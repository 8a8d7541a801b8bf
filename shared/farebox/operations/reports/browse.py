"""Reading the Ledger: an account's events, and the story of one generation."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from farebox.dynamo.protocol import Item
from farebox.errors import Conflict, NotFound
from farebox.ledger.changes import read_purse
from farebox.ledger.refunds import read_refund
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import DAY_MS, id_floor, iso
from farebox.ledger.rules.events import GenerationEvent, LedgerItem
from farebox.ledger.store import Store
from farebox.operations.accounts import account_names
from farebox.operations.checks import check_text

_CLOCK_SKEW_MS = 300_000
_LAST_ENTRY = "\U0010ffff"
_END_OF_IDS_MS = 16 ** len(id_floor(0))


class Unreadable(LedgerItem, frozen=True, kw_only=True, tag="unreadable"):
    """Stands in for an item that is not an event. No filter hides it."""

    reason: str


@dataclass(frozen=True)
class Filter:
    since_ms: int | None = None
    until_ms: int | None = None  # Not included.
    types: Sequence[str] = ()  # Each a type, half of one such as `credit` or `settled`, or a pattern.
    resource: str | None = None
    key_id: str | None = None
    generation_id: str | None = None

    def admits(self, event: LedgerItem) -> bool:
        return isinstance(event, Unreadable) or (
            (self.since_ms is None or event.at_ms >= self.since_ms)
            and (self.until_ms is None or event.at_ms < self.until_ms)
            and (not self.types or any(is_of_type(event.type, wanted) for wanted in self.types))
            and self.resource in (None, getattr(event, "resource", None))
            and self.key_id in (None, getattr(event, "key_id", None))
            and (self.generation_id is None or self.full_generation_id == getattr(event, "generation_id", None))
        )

    @property
    def full_generation_id(self) -> str:
        """It may be given without its prefix."""
        return events.GENERATION_PREFIX + (self.generation_id or "").removeprefix(events.GENERATION_PREFIX)

    def entries(self) -> tuple[str, str]:
        """The first and last sort keys that an admitted event can have."""
        if self.generation_id is not None:
            check_text("a generation's id", self.generation_id)
            hold_id = self.generation_id.removeprefix(events.GENERATION_PREFIX)
            return f"{hold_id}#{events.HOLD_SLOT}", f"{hold_id}#{events.LATE_SLOT}"
        # An entry is dated by its admission, and its end comes later: by a day or more only if the sweeper was down.
        first = id_floor(max(0, self.since_ms - DAY_MS)) if self.since_ms else ""
        if self.until_ms is None or self.until_ms + _CLOCK_SKEW_MS >= _END_OF_IDS_MS:
            return first, _LAST_ENTRY
        return first, id_floor(max(0, self.until_ms + _CLOCK_SKEW_MS))


def is_of_type(event_type: str, wanted: str) -> bool:
    return fnmatchcase(event_type, wanted) or wanted in event_type.split(".")


def readable(item: Item) -> LedgerItem:
    """The item's event, or a stand-in, so that one bad item hides no other."""
    try:
        return events.from_item(item)
    except (ValueError, ArithmeticError) as error:
        return Unreadable(
            account=item["account"],
            entry=item["entry"],
            at=iso(0),
            schema_version=events.SCHEMA_VERSION,
            reason=str(error),
        )


async def read_events(
    store: Store, account: str, wanted: Filter = Filter(), *, backwards: bool = False, page_size: int | None = None
) -> AsyncIterator[LedgerItem]:
    """In order of admission, or its reverse."""
    async for event in read_stretch(store, account, wanted, backwards=backwards, page_size=page_size):
        if wanted.admits(event):
            yield event


async def read_stretch(
    store: Store, account: str, wanted: Filter, *, after: str = "", backwards: bool, page_size: int | None
) -> AsyncIterator[LedgerItem]:
    """Every item where the wanted ones may be, from the entry that follows `after` in that direction."""
    check_text("an account's name", account)
    first, last = wanted.entries()
    if after:
        first, last = (first, min(last, after)) if backwards else (max(first, after), last)
    is_empty = True
    if first <= last:
        async for item in store.query(store.ledger, account, first, last, backwards=backwards, page_size=page_size):
            is_empty = False
            if item["entry"] != after:
                yield readable(item)
    if is_empty:
        await read_purse(store, account)


async def read_refund_of(store: Store, account: str, wanted: Filter) -> list[LedgerItem]:
    """A refund sorts at its own time, so a generation's entries do not have it."""
    refund = await read_refund(store, account, wanted.full_generation_id) if wanted.generation_id else None
    return [refund] if refund and wanted.admits(refund) else []


async def find_generation(store: Store, generation_id: str, account: str | None = None) -> list[GenerationEvent]:
    """Its hold, end and late settlement, in order. Without its account, that costs a read for each 50 accounts."""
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
    if damaged := next((event for event in found if isinstance(event, Unreadable)), None):
        raise Conflict(f"entry {damaged.entry} of {account!r} is not a readable event: {damaged.reason}")
    story = [event for event in found if isinstance(event, GenerationEvent)]
    if not story:
        raise NotFound(f"there is no generation {generation_id!r}; a refused request has none")
    return story
