"""A list's amounts, put into the form that `parse_usd` reads. The file as a whole says what marks decimals."""

import re
from collections.abc import Iterable
from decimal import Decimal

from farebox.errors import Invalid
from farebox.money import decimal_text
from farebox.operations.checks import check_usd, quoted
from farebox.operations.parsing import parse_usd
from farebox.operations.staff.cells import Cell

_FIGURE = re.compile(r"[\d.,](?:[\d.,\s'\N{RIGHT SINGLE QUOTATION MARK}]*\d)?")
_SPACED = re.compile(r"[1-9]\d{0,2}([\s'\N{RIGHT SINGLE QUOTATION MARK}]\d{3})+(?=[.,]\d|$)")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_BY_DECIMAL_MARK = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?e[-+]?\d\d?", re.ASCII | re.I)
_SWAP_MARKS = str.maketrans(".,", ",.")
_LONGEST = 60


def decimal_mark(cells: Iterable[Cell], separator: str | None) -> str | None:
    """The one that the unmistakable amounts all use. With no such amount, commas between cells suggest a point."""
    readings = [_readings(_figure(cell)) for cell in cells if isinstance(cell, str)]
    marks = {marks[0] for marks in readings if len(marks) == 1}
    if not marks and separator == ",":
        return "."
    return marks.pop() if len(marks) == 1 else None


def read_amount(cell: str | Decimal, mark: str | None) -> Decimal:
    if isinstance(cell, str) and _SCIENTIFIC.fullmatch(cell):
        cell = Decimal(cell.replace(",", "."))
    if isinstance(cell, Decimal):
        check_usd(quoted(str(cell)), cell)
        return Decimal(decimal_text(cell))
    figure = _figure(cell)
    if _EITHER.fullmatch(figure):
        whole, fraction = figure[:-4], figure[-3:]
        # Three decimals that end in 0 are likelier a slip for thousands than a price.
        if mark is None or (mark in figure and fraction.endswith("0")):
            either = f"{whole}{fraction} or {whole}{figure[-4]}{fraction[:2] if fraction[2] == '0' else fraction + '0'}"
            raise Invalid(f"{quoted(cell)} could have thousands or decimals: write {either}")
    elif readings := _readings(figure):
        mark = readings[0]
    else:
        figure = ""
    if figure:
        plain = (figure.translate(_SWAP_MARKS) if mark == "," else figure).replace(",", "")
        cell = _FIGURE.sub(plain, " ".join(cell.split()), count=1)
    usd = parse_usd(cell)
    check_usd(quoted(cell), usd)
    return usd


def _figure(text: str) -> str:
    """Its digits and marks, without the spaces or apostrophes that group thousands."""
    found = _FIGURE.search(text) if len(text) <= _LONGEST else None
    figure = found[0] if found else ""
    if spaced := _SPACED.match(figure):
        return re.sub(r"\D", "", spaced[0]) + figure[spaced.end() :]
    return figure


def _readings(figure: str) -> list[str]:
    """The decimal marks with which it is a number."""
    return [mark for mark, form in _BY_DECIMAL_MARK.items() if form.fullmatch(figure)]
