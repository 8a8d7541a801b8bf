"""The kinds of value that requests are made of."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Request
from pydantic import AfterValidator, PlainValidator, WithJsonSchema

from farebox.errors import Invalid
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.store import Store
from farebox.operations.checks import check_text, check_usd

_USD = r"^-?[0-9]{1,13}(\.[0-9]{1,9})?$"


def _usd(value: object) -> Decimal:
    # A JSON number has been a float in most clients, and may no longer be what was meant.
    if not (isinstance(value, str) and re.fullmatch(_USD, value)):
        raise ValueError('dollars are a decimal string with at most nine decimals, such as "10.50"')
    check_usd("an amount", Decimal(value), signed=True)
    return Decimal(value)


def _moment_ms(value: object) -> int:
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else None
    except ValueError:
        moment = None
    if not (moment and moment.tzinfo and 1970 <= moment.year < 2500):
        raise ValueError("a time has a zone and lies between 1970 and 2500, such as 2027-06-30T12:00:00Z")
    return ms_of(moment)


def _decoded(segment: str) -> str:
    try:
        return checked_name(unquote(segment, errors="strict"))
    except UnicodeError:
        raise ValueError("a name in a path is percent-encoded UTF-8") from None


def checked_name(text: str) -> str:
    try:
        check_text("a name", text)
    except Invalid as error:
        raise ValueError(str(error)) from None
    return text


async def _store(request: Request) -> Store:
    store: Store = request.state.store
    return store


Usd = Annotated[
    Decimal, PlainValidator(_usd), WithJsonSchema({"type": "string", "pattern": _USD, "examples": ["10.50"]})
]
MomentMs = Annotated[int, PlainValidator(_moment_ms), WithJsonSchema({"type": "string", "format": "date-time"})]
Name = Annotated[str, AfterValidator(checked_name)]
PathName = Annotated[str, Path(description="Percent-encoded, slashes included."), AfterValidator(_decoded)]
Tables = Annotated[Store, Depends(_store)]
