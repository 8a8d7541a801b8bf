"""An account's resources as they stand, and as a list that applies cleanly."""

from farebox.ledger.changes import read_purse
from farebox.ledger.rules import layout
from farebox.ledger.rules.purse import Purse
from farebox.ledger.store import Store
from farebox.operations import Json
from farebox.operations.staff.rows import BUDGETS, settings_of, text_of


async def read_roster(store: Store, account: str) -> dict[str, Purse]:
    purses = [Purse.from_item(item) async for item in store.state_items(layout.partition(account), layout.RESOURCE_PREFIX)]
    return {str(purse.id.resource): purse for purse in purses}


async def export_rows(store: Store, account: str) -> list[Json]:
    """Each team is followed by its members. A budget is a Decimal, and leaves out boosts."""
    await read_purse(store, account)
    rows = []
    for name, purse in (await read_roster(store, account)).items():
        settings = settings_of(purse.terms).items()
        rows.append({"name": name} | {column: value if column in BUDGETS else text_of(value) for column, value in settings})
    return sorted(rows, key=lambda row: (row["team"] or row["name"], row["team"] is not None, row["name"]))
