"""Format 1's usage rows, which lie in a partition for each day. The sweeper moves them into their accounts' rows.

Until it has passed a day, reports read that day's partition too. It stays two days behind, since settlement may add
to a day for that long, and during a deploy an old function still does so here.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import date, timedelta
from urllib.parse import unquote

from farebox.concurrency import gather_bounded
from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import ConditionFailed, Item
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import day_of, id_floor, id_ms, ms_of
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups
from farebox.ledger.usage.rows import ROW_PREFIX, Row, escaped, figures_in, named_provider

ONE_DAY = timedelta(days=1)

_PROGRESS = {"pk": "moved", "sk": "usage"}
_ROWS_PER_TRANSACTION = 50
_MOVING_MS = 60_000
_CLOCK_SKEW_MS = 600_000
_MAX_PROBES = 8


def account_of(place: Item) -> str:
    """Whose a usage row of either format is."""
    _, is_an_accounts, account = place["pk"].removeprefix(ROW_PREFIX).partition("#")
    return str(account) if is_an_accounts else unquote(place["sk"].partition("#")[0])


def row_of(item: Item) -> Row:
    day, account, resource, key_id, model = item["usage_of"]
    return Row(day, account, resource, key_id, model, named_provider(model))


def items_on(store: Store, day: date, *within: str) -> AsyncIterator[Item]:
    """All of a day's rows, an account's, or an account's and resource's."""
    return store.state_items(f"{ROW_PREFIX}{day}", "".join(f"{escaped(name)}#" for name in within))


async def unmoved_days(store: Store, account: str | None, first: date, last: date) -> list[date]:
    """Those from `first` to `last` that may still have rows of this account, or of any."""
    first = max(first, await _next_to_move(store) or first)
    last = min(last, day_of(store.now_ms() + _CLOCK_SKEW_MS))
    days: list[date] = []
    # Before the first sweep that is an account's whole life, but most of it may have no events.
    for _ in range(_MAX_PROBES if account is not None else 0):
        if (last - first).days < 3:
            break
        assert account is not None
        since = id_floor(max(0, ms_of(f"{first}T00Z") - 2 * _CLOCK_SKEW_MS))  # A request may span midnight.
        item = await anext(store.query(store.ledger, account, since, page_size=1), None)
        if item is None:
            return days
        try:
            active = max(first, day_of(id_ms(item["entry"])))
        except (ValueError, OverflowError):
            break
        days += [active] if active <= last else []
        first = active + ONE_DAY
    return days + [first + offset * ONE_DAY for offset in range((last - first).days + 1)]


async def move(store: Store) -> None:
    """Move what there is time for. Once it has caught up, it costs one read, and one query a day."""
    stop_ms, last = store.now_ms() + _MOVING_MS, day_of(store.now_ms()) - 2 * ONE_DAY
    start = await _next_to_move(store)
    if start is None:
        opened = [item["created_at"][:10] async for item in store.state_items(layout.DIRECTORY)]
        if not opened:  # State may be empty only because it is about to be restored.
            return
        start = date.fromisoformat(min(opened)) - ONE_DAY
    day = start
    while day <= last and await _move_day(store, day, stop_ms):
        day += ONE_DAY
    if day > start:
        progress = Update(_PROGRESS)
        progress.set("next_day", str(day))
        await store.update(progress)


async def _next_to_move(store: Store) -> date | None:
    item = await store.get(store.state, _PROGRESS)
    return date.fromisoformat(item["next_day"]) if item else None


async def _move_day(store: Store, day: date, stop_ms: int) -> bool:
    """Whether the day was seen to be empty in time."""
    while store.now_ms() < stop_ms:
        items: list[Item] = []
        async for item in items_on(store, day):
            items.append(item)
            if len(items) == 40 * _ROWS_PER_TRANSACTION:
                break
        if not items:
            return True
        starts = range(0, len(items), _ROWS_PER_TRANSACTION)
        await gather_bounded(_move_rows(store, items[start : start + _ROWS_PER_TRANSACTION]) for start in starts)
    return False


async def _move_rows(store: Store, items: list[Item]) -> None:
    """A row leaves its day in the transaction that adds it to its account, so it is never in both, or in neither."""
    writes: list[Item] = []
    for item in items:
        unchanged = Update({"pk": item["pk"], "sk": item["sk"]})
        unchanged.require(unchanged.name("requests"), "=", item["requests"])
        deletion = unchanged.request(store.state)
        del deletion["UpdateExpression"]
        addition = rollups.addition(row_of(item), figures_in(item))
        writes += {"Delete": deletion}, {"Update": addition.request(store.state)}
    with suppress(ConditionFailed):  # Another sweep or a rebuild came first, and the day is read again.
        await store.call("TransactWriteItems", {"TransactItems": writes})
