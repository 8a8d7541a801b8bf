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


def dollar_text(usd: Decimal | str, *, grouped: bool = False) -> str:
    """With every digit: $1.50, -$0.0002, or when `grouped`, $1,000.00."""
    text = decimal_text(Decimal(usd))
    whole, _, fraction = text.removeprefix("-").partition(".")
    sign = "-" if text.startswith("-") else ""
    return f"{sign}${int(whole):,}.{fraction}" if grouped else f"{sign}${whole}.{fraction}"


def dollars(nanos: int) -> str:
    return dollar_text(to_usd(nanos))


def percent_text(percent: Decimal | str) -> str:
    """20%, 12.50%."""
    return decimal_text(Decimal(percent)).removesuffix(".00") + "%"
