"""The visible sheets of an xlsx file. Its size is judged before any of it is parsed."""

import io
import re
import warnings
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from farebox.errors import Invalid
from farebox.operations.staff.cells import MAX_COLUMNS, MAX_ROWS, TOO_LARGE, Cell, Sheet, Unreadable

_MAX_UNPACKED_BYTES = 24 * 1024 * 1024
_MAX_ELEMENTS = 600_000  # Parsing costs by the element, and a cell is two to four of them.
_WEIGHTS = {"xl/styles.xml": 10, "xl/workbook.xml": 10}  # An element of these costs openpyxl far more.
_MAX_SHEETS = 30
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_NOT_DOLLARS = re.compile(r"[€£¥₹%]|\b(EUR|GBP|CHF)\b")
_MERGED = Unreadable("the cell is merged with the one above: unmerge it, and give each row its value")
_UNCOMPUTED = Unreadable("the formula has no saved result: open the file in a spreadsheet and save it")


def read_workbook(data: bytes) -> list[Sheet]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about formatting that saving would lose.
            return list(_sheets(_unpacked(data)))
    except Invalid:
        raise
    except Exception:  # A damaged file can raise nearly anything, from zipfile, the XML parser or openpyxl.
        raise Invalid("this is not a readable xlsx file: save it again as xlsx or as CSV UTF-8") from None


def _unpacked(data: bytes) -> bytes:
    """The same archive with no compression, so that no later reader can be made to unpack more than was measured."""
    copy, elements = io.BytesIO(), 0
    with ZipFile(io.BytesIO(data)) as packed, ZipFile(copy, "w") as unpacked:
        for part in packed.infolist():
            if part.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # The others cannot be unpacked bit by bit.
                raise ValueError(part.compress_type)
            with packed.open(part) as stream:
                content = stream.read(max(1, _MAX_UNPACKED_BYTES - copy.tell()))
            unpacked.writestr(part.filename, content)
            elements += (content.count(b"<") - content.count(b"</")) * _WEIGHTS.get(part.filename, 1)
            if elements > _MAX_ELEMENTS or copy.tell() >= _MAX_UNPACKED_BYTES:
                raise Invalid(TOO_LARGE)
    return copy.getvalue()


def _sheets(data: bytes) -> Iterator[Sheet]:
    formulas, results = _opened(data, results=False), None
    for sheet, part in formulas.parser.find_sheets():
        if sheet.state != "visible" or "chartsheet" in part.Type:
            continue
        rows = [[_cell(cell) for cell in row] for row in _rows(formulas, sheet.name)]
        if any(_UNCOMPUTED in row for row in rows):
            results = results or _opened(data, results=True)
            for row, computed in zip(rows, _rows(results, sheet.name), strict=True):
                for column, cell in enumerate(computed):
                    if row[column] is _UNCOMPUTED and (cell.value is not None or cell.data_type == "str"):
                        row[column] = _cell(cell)
        _mark_merged(rows, formulas.archive.read(part.target))
        yield Sheet(rows, sheet.name)


def _opened(data: bytes, *, results: bool) -> Any:
    """openpyxl gives either the formulas or their saved results, in which one that has none looks empty."""
    reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=results, keep_links=False)
    reader.read_manifest()
    reader.read_workbook()
    parts = [part.target for _, part in reader.parser.find_sheets()]
    if len(parts) > _MAX_SHEETS or len(set(parts)) < len(parts):
        raise Invalid(f"a workbook has at most {_MAX_SHEETS} sheets: copy the list alone into a new file")
    reader.read()
    return reader


def _rows(reader: Any, title: str) -> Iterator[Any]:
    sheet = reader.wb[title]
    sheet.reset_dimensions()  # Some programs state a size that would hide rows.
    for number, row in enumerate(sheet.rows, 1):
        if number > MAX_ROWS or len(row) > MAX_COLUMNS:
            raise Invalid(TOO_LARGE)
        yield row


def _cell(cell: Any) -> Cell:
    value = cell.value
    if cell.data_type == "f":
        return _UNCOMPUTED
    if value is None or isinstance(value, str):
        return value or ""
    if type(value) not in (int, float):
        return Unreadable("the spreadsheet made a date or a truth value of it: format the cell as text, and retype it")
    if _NOT_DOLLARS.search(cell.number_format):
        return Unreadable("the cell is formatted as a percentage or another currency, and amounts are US dollars")
    if type(value) is int:  # An id such as 007 is often the number 7 in the format 000.
        return str(value).zfill(0 if cell.number_format.strip("0") else len(cell.number_format))
    return Decimal(f"{value:.15g}")  # The digits that a spreadsheet shows.


def _mark_merged(rows: list[list[Cell]], sheet_xml: bytes) -> None:
    """Such cells look filled in but read as empty, which would leave people out of their team."""
    marked = 0
    for found in _MERGED_RANGE.finditer(sheet_xml):
        column, first_row, _, last_row = (int(bound or 0) for bound in range_boundaries(found[1].decode()))
        for row in rows[first_row:last_row]:
            if (marked := marked + 1) > _MAX_ELEMENTS or column > MAX_COLUMNS:
                raise Invalid(TOO_LARGE)
            row += [""] * (column - len(row))
            row[column - 1] = _MERGED
