"""Finding the list in a file: its sheet or separator, its header, and what each column is."""

import csv
import io
import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import islice

from farebox.errors import Invalid
from farebox.operations.checks import quoted
from farebox.operations.staff.cells import MAX_COLUMNS, MAX_FILE_BYTES, MAX_ROWS, TOO_LARGE, Cell, Sheet

COLUMNS = ("name", "team", "per_day", "per_week", "per_month", "models", "status")

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_BY_LETTERS = {column.replace("_", ""): column for column in COLUMNS}
# A column with one of these words was probably meant to limit someone, so ignoring it would give them more.
_LIMITING = re.compile(r"\b(budgets?|limits?|caps?|day|daily|week|weekly|month|monthly|per|models?|teams?|parent)\b")


@dataclass
class Findings:
    """Mistakes stop the list, and notes do not. A mistake has its row's number."""

    mistakes: list[tuple[int, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Table:
    rows: dict[int, dict[str, Cell]]  # By number, and then by column.
    separator: str | None


def read_table(data: bytes, findings: Findings) -> Table:
    sheet, header_index = _find_list(data)
    header = sheet.rows[header_index]
    places = _places(header, header_index + 1, findings)
    body = {
        number: row
        for number, row in enumerate(sheet.rows[header_index + 1 :], header_index + 2)
        if any(map(_is_filled, row)) and row != header
    }
    if not body:
        raise Invalid("the list has a header but nobody below it")
    # A stray separator moves every later cell along. Only padding that all of the rows share is harmless.
    width = max(len(header), min(map(len, body.values())) if len(body) > 1 else 0)
    for number, row in list(body.items()):
        if sheet.separator and (len(row) > width or any(map(_is_filled, row[len(header) :]))):
            fix = f"put a cell that contains {sheet.separator!r} in double quotes"
            findings.mistakes.append((number, f"it has {len(row)} cells and the header has {len(header)}: {fix}"))
            del body[number]
    rows = {
        number: {column: _trimmed(row[place]) if place < len(row) else "" for column, place in places.items()}
        for number, row in body.items()
    }
    return Table({number: row for number, row in rows.items() if any(map(_is_filled, row.values()))}, sheet.separator)


def _find_list(data: bytes) -> tuple[Sheet, int]:
    if len(data) > MAX_FILE_BYTES:
        raise Invalid(TOO_LARGE)
    if data.startswith(b"PK\3\4"):
        from farebox.operations.staff.workbook import read_workbook  # openpyxl is slow to import.

        sheets = [sheet for sheet in read_workbook(data) if _header_of(sheet.rows)[0]]
        if len(sheets) > 1:
            titles = " and ".join(quoted(sheet.title) for sheet in sheets[:2])
            raise Invalid(f"sheets {titles} both have a `name` column: hide or remove all but the list")
    else:
        sheets = [_read_csv(data)]
    for sheet in sheets:
        known, index = _header_of(sheet.rows)
        if known:
            return sheet, index
    raise Invalid(
        f"none of the first {_HEADER_WITHIN} rows is a header with `name`; the columns are {', '.join(COLUMNS)}"
    )


def _read_csv(data: bytes) -> Sheet:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(f"line {line} is not UTF-8 text: save the file as CSV UTF-8 or as xlsx") from None

    def known_columns(separator: str) -> int:
        lines = islice(io.StringIO(text, newline=None), _HEADER_WITHIN)
        return _header_of([list(line.split(separator, MAX_COLUMNS)) for line in lines])[0]

    separator = max(_SEPARATORS, key=known_columns)
    rows: list[list[Cell]] = []
    try:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True):
            if len(rows) == MAX_ROWS or len(row) > MAX_COLUMNS:
                raise Invalid(TOO_LARGE)
            rows.append(list(row))
    except csv.Error as error:
        raise Invalid(f"row {len(rows) + 1} is not CSV ({error}): check its double quotes") from None
    return Sheet(rows, separator=separator)


def _header_of(rows: list[list[Cell]]) -> tuple[int, int]:
    """How many known columns the likeliest header has, or 0 if no row has `name`, and its index."""
    columns = [set(map(_column_of, row)) - {None} for row in rows[:_HEADER_WITHIN]]
    counts = [len(known) if "name" in known else 0 for known in columns] or [0]
    return max(counts), counts.index(max(counts))


def _column_of(heading: Cell) -> str | None:
    """`Per day`, `PER_DAY` and `Per day ($)` are all `per_day`."""
    if not isinstance(heading, str) or heading.lstrip().startswith("#"):
        return None
    return _BY_LETTERS.get(re.sub(r"usd|us\$|[\s_\-$()\[\]\"':*]", "", heading[:100].lower()))


def _places(header: list[Cell], number: int, findings: Findings) -> dict[str, int]:
    places: dict[str, int] = {}
    ignored = []
    for place, heading in enumerate(header):
        if column := _column_of(heading):
            if places.setdefault(column, place) != place:
                findings.mistakes.append((number, f"there are two {column} columns: remove one"))
        elif isinstance(heading, str) and heading.strip() and not heading.lstrip().startswith("#"):
            words = heading[:100].lower().replace("_", " ")
            if _LIMITING.search(words) or get_close_matches(words.replace(" ", ""), [*_BY_LETTERS][1:], 1, 0.8):
                fix = f"call it one of {', '.join(COLUMNS)}, or put # in front to have it ignored"
                findings.mistakes.append((number, f"the column {quoted(heading)} is not known: {fix}"))
            else:
                ignored.append(quoted(heading))
    if ignored:
        findings.notes.append(f"these columns are ignored: {', '.join(ignored)}")
    return places


def _trimmed(cell: Cell) -> Cell:
    return cell.strip() if isinstance(cell, str) else cell


def _is_filled(cell: Cell) -> bool:
    return _trimmed(cell) != ""
