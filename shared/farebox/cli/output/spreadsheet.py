"""CSV that a spreadsheet opens right: accents survive, figures are numbers, and names stay text."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any

import typer

from farebox.errors import Invalid
from farebox.terminal import visible

CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet, with no total row.")]

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# Of what starts with a letter, a spreadsheet converts truth values, dates such as MARCH1, and sums such as USD 5.
_CONVERTED = re.compile(rf"true|false|({_MONTHS})[a-z]*[\s./-]*\d[\d\s,./:-]*|(usd|eur|gbp|us\$)\s*[\d,.]+", re.I)


class _Amount(Decimal):
    def __str__(self) -> str:
        return format(self, "f")


def one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise Invalid("give --json or --csv, not both")


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    sys.stdout.write("\N{BYTE ORDER MARK}")  # Without it, Excel reads the system's code page.
    csv.writer(sys.stdout).writerow(columns)
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_cell(column, row[column]) for column in columns] for row in rows)


def _cell(column: str, value: Any) -> Any:
    if column.endswith("_usd") and not column.startswith("tag:"):
        return _Amount(value)
    if not isinstance(value, str) or column in ("day", "month"):
        return value
    return visible(value if value[:1].isalpha() and not _CONVERTED.fullmatch(value) else f"'{value}")
