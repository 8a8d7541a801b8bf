"""Amounts typed in a shell, which reads the start of an unquoted `$10` as a variable and drops it."""

import re
from decimal import Decimal

from farebox.errors import Invalid
from farebox.operations.checks import quoted
from farebox.operations.parsing import parse_usd

SHELL_ADVICE = "a shell drops an unquoted $ and the digit after it, so leave the $ out or use single quotes"

# What is left of $100, $1,000, $5.50, $5/day and $5.
_REMAINDER = re.compile(r"-?(0\d|[,./]|$)")


def check_whole(text: str) -> None:
    """Refuse an amount or a limit that the shell has likely cut."""
    if _REMAINDER.match(text):
        raise Invalid(f"{quoted(text)} looks cut short: {SHELL_ADVICE}; write it like 0.50, 10 or '$10'")


def typed_usd(text: str) -> Decimal:
    check_whole(text)
    return parse_usd(text)
