"""An account's resources as they stand, and as a list that applies cleanly."""

import io

from farebox.ledger.changes import read_purse
from farebox.ledger.rules import layout
from farebox.ledger.rules.purse import Purse
from farebox.ledger.store import Store
from farebox.operations import Json
from farebox.operations.csv_text import write_csv
from farebox.operations.staff.rows import settings_of, text_of
from farebox.operations.staff.table import COLUMNS


async def read_roster(store: Store, account: str) -> dict[str, Purse]:
    purses = [
        Purse.from_item(item) async for item in store.state_items(layout.partition(account), layout.RESOURCE_PREFIX)
    ]
    return {str(purse.id.resource): purse for purse in purses}


async def export_rows(store: Store, account: str) -> list[Json]:
    """Each team is followed by its members. A budget is a Decimal, and leaves out boosts."""
    await read_purse(store, account)
    rows = []
    for name, purse in (await read_roster(store, account)).items():
        rows.append({"name": name} | settings_of(purse.terms) | {"models": text_of(purse.terms.models)})
    return sorted(rows, key=lambda row: (row["team"] or row["name"], row["team"] is not None, row["name"]))


async def export_csv(store: Store, account: str) -> str:
    text = io.StringIO()
    write_csv(text, COLUMNS, await export_rows(store, account))
    return text.getvalue()
