"""Reading the usage rows of a span of days, in a few queries however long it is."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import date

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import Item
from farebox.ledger.store import Store
from farebox.ledger.throttle import OnRead, unmetered
from farebox.ledger.usage import day_rows
from farebox.ledger.usage.rows import SOME_TAGS, Row, Totals, day_prefix, figures_in, partition

_AFTER = "\U0010ffff"
_FEW_MONTHS = 3
_MAX_PASSED_OVER = 2_500  # About one page.


@dataclass(frozen=True)
class Selection:
    accounts: Sequence[str]
    resource: str | None
    first: date
    last: date
    on_read: OnRead = unmetered


async def read_rows(store: Store, wanted: Selection, *, tag_values: bool) -> Totals:
    """Each charge once, with its tags or without."""
    totals = await read_stored(store, wanted, tag_values=tag_values)
    return {row: figures for row, figures in totals.items() if not (tag_values and row.tags == SOME_TAGS)}


async def read_stored(store: Store, wanted: Selection, *, tag_values: bool) -> Totals:
    """With `tag_values`, a tagged charge is in two rows."""
    kinds = (False, True) if tag_values else (False,)
    partitions = [partition(account, tag_values=kind) for account in wanted.accounts for kind in kinds]
    only = wanted.accounts[0] if len(wanted.accounts) == 1 else None
    unmoved = await _read_days(store, wanted, await day_rows.unmoved_days(store, only, wanted.first, wanted.last))
    while True:
        found = await gather_bounded(_read_partition(store, wanted, name) for name in partitions)
        # A row that the sweeper has moved meanwhile may have been read in both places.
        days = sorted({date.fromisoformat(row.day) for row in unmoved})
        before, unmoved = unmoved, await _read_days(store, wanted, days)
        if all(row in unmoved for row in before):
            break
    totals = {row: figures for rows in found for row, figures in rows.items()}
    for row, figures in unmoved.items():
        totals.setdefault(row, Counter()).update(figures)
    return totals


async def _read_days(store: Store, wanted: Selection, days: list[date]) -> Totals:
    within = [name for name in (*wanted.accounts, wanted.resource) if name] if len(wanted.accounts) == 1 else []
    accounts = set(wanted.accounts)
    totals: Totals = {}

    async def read(day: date) -> None:
        async for item in day_rows.items_on(store, day, *within):
            await wanted.on_read(1)
            row = day_rows.row_of(item)
            if row.account in accounts and wanted.resource in (None, row.resource):
                totals[row] = figures_in(item)

    await gather_bounded(map(read, days))
    return totals


async def _read_partition(store: Store, wanted: Selection, name: str) -> Totals:
    first, last, resource = str(wanted.first), str(wanted.last), wanted.resource
    totals: Totals = {}

    async def take(items: AsyncIterator[Item]) -> bool:
        """False if it gave up, among too many rows of other resources."""
        passed_over = 0
        async for item in items:
            await wanted.on_read(1)
            row = Row(*item["usage_of"])
            if resource not in (None, row.resource):
                if (passed_over := passed_over + 1) > _MAX_PASSED_OVER:
                    return False
            elif first <= row.day <= last:
                totals[row] = figures_in(item)
        return True

    if resource is None:
        await take(store.query(store.state, name, first[:7], last[:7] + _AFTER))
        return totals

    def span(start: str, end: str) -> AsyncIterator[Item]:
        return store.query(store.state, name, day_prefix(start, resource), day_prefix(end, resource) + _AFTER)

    # Other resources' rows lie between its months. One query is best if they are few, and one a month if not.
    months = _months(wanted.first, wanted.last)
    if len(months) <= _FEW_MONTHS or not await take(span(first, last)):
        await gather_bounded(take(span(max(first, f"{month}-01"), min(last, f"{month}-31"))) for month in months)
    return totals


def _months(first: date, last: date) -> list[str]:
    numbers = range(first.year * 12 + first.month - 1, last.year * 12 + last.month)
    return [f"{number // 12:04}-{number % 12 + 1:02}" for number in numbers]
