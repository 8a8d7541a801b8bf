"""The kinds of value that requests are made of."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Annotated, Literal
from urllib.parse import unquote

from fastapi import Depends, Path, Request
from pydantic import AfterValidator, PlainValidator, WithJsonSchema

from farebox.errors import Invalid
from farebox.operations import tables
from farebox.operations.checks import check_markup, check_patterns, check_text
from farebox.operations.parsing import EXACT_USD, parse_exact_usd, parse_instant

_PERCENT = r"^-?[0-9]{1,5}(\.[0-9]{1,6})?$"


def _usd(value: object) -> Decimal:
    with _blaming_the_field():
        return parse_exact_usd(value if isinstance(value, str) else "")


def _percent(value: object) -> Decimal:
    if not (isinstance(value, str) and re.fullmatch(_PERCENT, value)):
        raise ValueError('a percentage is a decimal string with at most six decimals, such as "12.5"')
    with _blaming_the_field():
        check_markup(Decimal(value))
    return Decimal(value)


def _patterns(patterns: list[str]) -> tuple[str, ...]:
    with _blaming_the_field():
        check_patterns(patterns)
    return tuple(patterns)


def _moment_ms(value: object) -> int:
    with _blaming_the_field():
        return parse_instant(value if isinstance(value, str) else "")


def _decoded(segment: str) -> str:
    try:
        return checked_name(unquote(segment, errors="strict"))
    except UnicodeError:
        raise ValueError("a name in a path is percent-encoded UTF-8") from None


def checked_name(text: str) -> str:
    with _blaming_the_field():
        check_text("a name", text)
    return text


@contextmanager
def _blaming_the_field() -> Iterator[None]:
    """Pydantic names the field of a ValueError."""
    try:
        yield
    except Invalid as error:
        raise ValueError(str(error)) from None


async def _store(request: Request) -> tables.Tables:
    store: tables.Tables = request.state.store
    return store


Period = Literal["minute", "hour", "day", "week", "month"]
Status = Literal["active", "suspended", "closed"]
Usd = Annotated[
    Decimal, PlainValidator(_usd), WithJsonSchema({"type": "string", "pattern": EXACT_USD, "examples": ["10.50"]})
]
Percent = Annotated[
    Decimal, PlainValidator(_percent), WithJsonSchema({"type": "string", "pattern": _PERCENT, "examples": ["20"]})
]
Patterns = Annotated[list[str], AfterValidator(_patterns)]
MomentMs = Annotated[int, PlainValidator(_moment_ms), WithJsonSchema({"type": "string", "format": "date-time"})]
Name = Annotated[str, AfterValidator(checked_name)]
PathName = Annotated[str, Path(description="Percent-encoded, slashes included."), AfterValidator(_decoded)]
Tables = Annotated[tables.Tables, Depends(_store)]
