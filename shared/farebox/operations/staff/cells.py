"""What a CSV file and a workbook are both read into, and how much of it there may be."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_ROWS = 25_000  # Empty ones included.
MAX_COLUMNS = 200
TOO_LARGE = (
    f"a staff list has at most {MAX_FILE_BYTES // 2**20} MB, {MAX_ROWS:,} rows and {MAX_COLUMNS} columns, "
    "empty ones included: copy the list alone into a new file"
)


class Unreadable(NamedTuple):
    """A cell that is a mistake if the list needs it."""

    cause: str


Cell = str | Decimal | Unreadable


@dataclass(frozen=True)
class Sheet:
    rows: list[list[Cell]]  # From row 1, as a spreadsheet numbers them.
    title: str = ""
    separator: str | None = None  # A CSV file's.
