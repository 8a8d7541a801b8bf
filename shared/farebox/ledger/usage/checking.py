"""Comparing an account's usage rows with what its events give."""

from datetime import date

from farebox.ledger.store import Store
from farebox.ledger.usage.reading import Selection, read_stored
from farebox.ledger.usage.rows import Totals, as_stored


async def wrong_days(store: Store, account: str, replayed: Totals, before_day: str) -> list[str]:
    expected = {row: figures for row, figures in as_stored(replayed).items() if row.day < before_day}
    if not expected:
        return []
    days = [date.fromisoformat(row.day) for row in expected]
    try:
        stored = await read_stored(store, Selection([account], None, min(days), max(days)), tag_values=True)
    except (KeyError, TypeError, ValueError):  # A row is not even readable.
        stored = {}
    return sorted({row.day for row in expected.keys() | stored.keys() if expected.get(row) != stored.get(row)})
