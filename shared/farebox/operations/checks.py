"""What names and amounts must be, whichever face they come through."""

from decimal import Decimal

from farebox.errors import Invalid
from farebox.money import EXACT

MAX_USD = 10**12


def quoted(text: str) -> str:
    """What someone typed, fit for a one-line message."""
    return repr(text[:60]) + ("..." if len(text) > 60 else "")


def check_text(what: str, text: str, longest: int = 100) -> None:
    if any("\udc80" <= character <= "\udcff" for character in text[:longest]):  # How Python keeps stray bytes.
        raise Invalid(f"{what} is not UTF-8 text: check the terminal's or the script's encoding")
    if not (0 < len(text) <= longest and text.isprintable() and text == text.strip()):
        raise Invalid(f"{what} must be 1 to {longest} printable characters, with no space at either end")


def check_usd(what: str, usd: Decimal, *, signed: bool = False) -> None:
    if not usd.is_finite() or usd.copy_abs() > MAX_USD:
        raise Invalid(f"{what} must be at most ${MAX_USD:,}")
    if usd < 0 and not signed:
        raise Invalid(f"{what} cannot be negative")
    if EXACT.remainder(usd.scaleb(9, EXACT), 1):
        raise Invalid(f"{what} has more than nine decimals; a nanodollar is the smallest amount")
