"""A list's rows: what each cell asks for, and the cells that say how a resource stands."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from farebox.errors import Invalid
from farebox.ledger.rules.clock import Period
from farebox.ledger.rules.terms import Terms
from farebox.money import decimal_text
from farebox.operations.checks import check_text, quoted
from farebox.operations.csv_text import unescaped
from farebox.operations.parsing import parse_patterns
from farebox.operations.staff.amounts import decimal_mark, read_amount
from farebox.operations.staff.cells import Cell, Unreadable
from farebox.operations.staff.table import Findings, read_table
from farebox.operations.terms import UNCHANGED, Amendment, LimitChange

BUDGETS: dict[str, Period] = {"per_day": "day", "per_week": "week", "per_month": "month"}
NONE = "none"

_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|ERROR!)")

# By column: a team's name, a budget, a tuple of patterns or a status. None is no team, no budget or every model.
Settings = dict[str, Any]


@dataclass(frozen=True)
class Row:
    number: int
    name: str
    settings: Settings = field(default_factory=dict)  # Only those whose cells are filled in.
    empty: tuple[str, ...] = ()


def read_rows(data: bytes, findings: Findings) -> list[Row]:
    """Those that have a name. A cell with a mistake is left out of its row."""
    table = read_table(data, findings)
    amounts = (cell for row in table.rows.values() for column, cell in row.items() if column in BUDGETS)
    mark = decimal_mark(amounts, table.separator)
    rows = []
    for number, cells in table.rows.items():
        settings = {}
        for column, cell in cells.items():
            try:
                if cell != "" or column == "name":
                    settings[column] = _value(column, cell, mark)
            except Invalid as error:
                findings.mistakes.append((number, f"{column}: {error}"))
        if name := settings.pop("name", None):
            rows.append(Row(number, name, settings, tuple(column for column, cell in cells.items() if cell == "")))
    return rows


def _value(column: str, cell: Cell, mark: str | None) -> Any:
    if isinstance(cell, Unreadable):
        raise Invalid(cell.cause)
    text = cell if isinstance(cell, str) else format(cell, "f")
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise Invalid(f"{text} is a formula's error")
    if column in BUDGETS:
        return None if text.lower() == NONE else read_amount(cell, mark)
    return _READERS[column](unescaped(text))


def _name(text: str) -> str:
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    if not text:
        raise Invalid("it is empty")
    check_text(quoted(text), text)
    return text


def _models(text: str) -> tuple[str, ...] | None:
    if text.lower() == NONE:
        raise Invalid("write `all` for every model, or suspend the person to allow no model")
    return parse_patterns(split_patterns(text))


def split_patterns(text: str) -> list[str]:
    return re.findall(r"[^,;|\s]+", text)


def _status(text: str) -> str:
    if text.lower() not in ("active", "suspended", "closed"):
        raise Invalid(f"{quoted(text)} is not a status: write active or suspended")
    return text.lower()


_READERS: dict[str, Callable[[str], Any]] = {"name": _name, "team": _name, "models": _models, "status": _status}


def settings_of(terms: Terms) -> Settings:
    budgets = {limit.period: Decimal(decimal_text(limit.amount)) for limit in terms.limits if limit.kind == "budget"}
    amounts = {column: budgets.get(period) for column, period in BUDGETS.items()}
    return {"team": terms.parent, **amounts, "models": terms.models, "status": terms.status}


def amendment_of(settings: Settings) -> Amendment:
    budgets = [
        LimitChange("budget", settings[column], period) for column, period in BUDGETS.items() if column in settings
    ]
    return Amendment(
        limit_changes=budgets,
        parent=settings.get("team", UNCHANGED),
        models=settings.get("models", UNCHANGED),
        status=settings.get("status", UNCHANGED),
    )


def text_of(value: Any) -> str | None:
    """A setting, as a cell has it."""
    if isinstance(value, Decimal):
        return decimal_text(value)
    return ", ".join(value) if isinstance(value, tuple) else value
