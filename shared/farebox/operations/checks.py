"""What names and amounts must be, whichever face they come through."""

import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from farebox.errors import Invalid
from farebox.money import EXACT

MAX_USD = 10**12
_MAX_PATTERNS = 200
_MAX_MARKUP_PERCENT = 10_000


def quoted(text: str) -> str:
    """What someone typed, fit for a one-line message."""
    return repr(text[:60]) + ("..." if len(text) > 60 else "")


def check_text(what: str, text: str, longest: int = 100) -> None:
    if any("\udc80" <= character <= "\udcff" for character in text[:longest]):  # How Python keeps stray bytes.
        raise Invalid(f"{what} is not UTF-8 text: check the terminal's or the script's encoding")
    if not (0 < len(text) <= longest and text.isprintable() and text == text.strip()):
        raise Invalid(f"{what} must be 1 to {longest} printable characters, with no space at either end")


def checked_text(what: str, text: str) -> str:
    check_text(what, text)
    return text


def check_usd(what: str, usd: Decimal, *, signed: bool = False) -> None:
    if not usd.is_finite() or usd.copy_abs() > MAX_USD:
        raise Invalid(f"{what} must be at most ${MAX_USD:,}")
    if usd < 0 and not signed:
        raise Invalid(f"{what} cannot be negative")
    if EXACT.remainder(usd.scaleb(9, EXACT), 1):
        raise Invalid(f"{what} has more than nine decimals; a nanodollar is the smallest amount")


def check_patterns(patterns: Sequence[str]) -> None:
    """An allowlist of models. What could match nothing in any catalog is refused; `advice` knows about the rest."""
    if not 0 < len(patterns) <= _MAX_PATTERNS:
        raise Invalid(f"an allowlist has 1 to {_MAX_PATTERNS} patterns, such as 'openai/*'")
    for pattern in patterns:
        check_text("a model pattern", pattern, 128)
        if pattern.startswith("!"):
            fix = "a pattern cannot exclude, so list the models that are allowed, such as 'openai/*'"
            raise Invalid(f"{quoted(pattern)} would match no model: {fix}")


def check_markup(percent: Decimal) -> None:
    if not (percent.is_finite() and -100 <= percent <= _MAX_MARKUP_PERCENT):
        raise Invalid(f"a markup is from -100 (free) to {_MAX_MARKUP_PERCENT:,} percent")
    if EXACT.remainder(percent.scaleb(6, EXACT), 1):
        raise Invalid("a markup has at most six decimals")


def folded(text: str) -> str:
    """For comparing what people typed: its letters and digits, with no case or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))
