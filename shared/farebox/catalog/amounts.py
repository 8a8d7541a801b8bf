"""Exact arithmetic on prices."""

from decimal import ROUND_CEILING, Decimal

from farebox.money import EXACT

_FINEST_USD = Decimal("1e-18")


def plus_percent(usd: Decimal, percent: Decimal) -> Decimal:
    return EXACT.multiply(usd, EXACT.add(percent, 100)).scaleb(-2, EXACT) if percent else usd


def storable(usd: Decimal) -> Decimal:
    """DynamoDB keeps 38 digits, and a sum must come out the same from what it keeps."""
    return usd.quantize(_FINEST_USD, ROUND_CEILING, EXACT).normalize(EXACT)
