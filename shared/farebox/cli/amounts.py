"""Amounts typed in a shell, which reads the start of an unquoted `$10` as a variable and drops it."""

import re
from decimal import Decimal

from farebox.errors import Invalid
from farebox.operations.checks import quoted
from farebox.operations.parsing import parse_usd

SHELL_ADVICE = "a shell drops an unquoted $ and the digit after it, so leave the $ out or use single quotes"

# What is left of $100, $1,000, $5.50, $5/day and $5.
_REMAINDER = re.compile(r"-?(0\d|[,./]|$)")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+$]*[1-9]\d{0,2}\.\d00(/|$)")


def as_typed(text: str) -> str:
    """The text of an amount or a limit, unless it is likely not what was meant."""
    if _REMAINDER.match(text):
        raise Invalid(f"{quoted(text)} looks cut short: {SHELL_ADVICE}; write it like 0.50, 10 or '$10'")
    if _THOUSANDS_OR_DECIMALS.match(text):
        amount = text.partition("/")[0]
        either = f"{amount.replace('.', '')} or {amount[:-1]}"
        raise Invalid(f"{quoted(text)}: the point could mark thousands or decimals; write {either}")
    return text


def typed_usd(text: str) -> Decimal:
    return parse_usd(as_typed(text))
