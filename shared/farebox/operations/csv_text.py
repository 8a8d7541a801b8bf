"""CSV that a spreadsheet opens right: accents survive, figures are numbers, and names stay text."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, TextIO

from farebox.terminal import visible

BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"  # Without it, Excel reads the system's code page.

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Of what starts with a letter, a spreadsheet converts truth values, dates such as MARCH1, and sums such as USD 5.
_CONVERTED = re.compile(rf"true|false|({_MONTHS})[a-z]*[\s./-]*\d[\d\s,./:-]*|(usd|eur|gbp|us\$)\s*[\d,.]+", re.I)


class _Amount(Decimal):
    def __str__(self) -> str:
        return format(self, "f")


def write_csv(file: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    file.write(BYTE_ORDER_MARK)
    csv.writer(file).writerow(columns)
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_cell(column, row[column]) for column in columns] for row in rows)


def _cell(column: str, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, Decimal) or (column.endswith("_usd") and not column.startswith("tag:")):
        return _Amount(value)
    if not isinstance(value, str) or column in ("day", "month"):
        return value
    return visible(escaped(value))


def escaped(text: str) -> str:
    return text if text[:1].isalpha() and not _CONVERTED.fullmatch(text) else f"'{text}"


def unescaped(cell: str) -> str:
    """A typed name such as 't Hooft keeps its apostrophe, since `escaped` would not have put it there."""
    return cell[1:] if escaped(cell[1:]) == cell else cell
