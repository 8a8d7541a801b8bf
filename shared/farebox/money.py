"""Money is whole nanodollars in sums, and exact decimal dollars wherever people read it."""

from decimal import ROUND_CEILING, Context, Decimal

NANOS_PER_USD = 10**9

# Wide enough that no product of a count, a rate and a markup is rounded.
EXACT = Context(prec=120)


def to_usd(nanos: int) -> Decimal:
    return Decimal(nanos).scaleb(-9, EXACT)


def to_nanos(usd: Decimal) -> int:
    """Round up to a whole nanodollar."""
    return int(usd.scaleb(9, EXACT).to_integral_value(ROUND_CEILING))


def decimal_text(amount: Decimal) -> str:
    """Plain digits with at least two decimals, never an exponent: 10.00, 0.0002."""
    whole, _, fraction = format(amount, "f").partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"


def usd_text(nanos: int) -> str:
    return decimal_text(to_usd(nanos))


def dollars(nanos: int) -> str:
    """For messages: $1.50, -$0.0002."""
    return f"{'-' if nanos < 0 else ''}${usd_text(abs(nanos))}"
