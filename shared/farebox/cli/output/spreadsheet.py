"""The `--csv` option."""

import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

import typer

from farebox.errors import Invalid
from farebox.operations.csv_text import write_csv

CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet, with no total row.")]


def one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise Invalid("give --json or --csv, not both")


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    write_csv(sys.stdout, columns, rows)
