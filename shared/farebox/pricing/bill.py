"""Turning usage into a charge, in lines that anyone can add up again."""

from decimal import ROUND_CEILING, Decimal, localcontext

import msgspec

from farebox.catalog.schema import Catalog, Model
from farebox.money import EXACT, to_nanos
from farebox.pricing import rates
from farebox.wire.usage import Usage

MILLION = 1_000_000

_ZERO = Decimal(0)
_FINEST_USD = Decimal("1e-18")


class Line(msgspec.Struct, frozen=True, omit_defaults=True):
    """`count` of `item` at `rate_usd` for each `per` of them, before markup."""

    item: str
    count: int
    rate_usd: Decimal
    per: int
    model: str | None = None  # With its markup, where the work ran on another model.
    markup_percent: Decimal | None = None
    reported: bool = False  # In a bill that is partly an estimate, this line is not.


class Bill(msgspec.Struct, frozen=True, omit_defaults=True):
    lines: tuple[Line, ...]
    markup_percent: Decimal
    reported_cost_usd: Decimal | None = None  # Where it is set, it stands in for the lines.
    unpriced: bool = False

    def cost_nanos(self) -> int:
        """What the provider charges the operator."""
        with localcontext(EXACT):
            return to_nanos(self.reported_cost_usd or sum(map(_cost_usd, self.lines), _ZERO))

    def charge_nanos(self) -> int:
        """What the caller pays, rounded once."""
        with localcontext(EXACT):
            if self.reported_cost_usd:
                return to_nanos(marked_up(self.reported_cost_usd, self.markup_percent))
            return to_nanos(sum((marked_up(_cost_usd(line), self.markup_of(line)) for line in self.lines), _ZERO))

    def reported_part(self) -> "Bill":
        """Of a bill that is partly an estimate."""
        return Bill(tuple(line for line in self.lines if line.reported), self.markup_percent)

    def markup_of(self, line: Line) -> Decimal:
        return self.markup_percent if line.markup_percent is None else line.markup_percent


def marked_up(usd: Decimal, markup_percent: Decimal) -> Decimal:
    return EXACT.multiply(usd, EXACT.add(markup_percent, 100)).scaleb(-2, EXACT) if markup_percent else usd


def _cost_usd(line: Line) -> Decimal:
    return line.count * line.rate_usd / line.per


def _storable(usd: Decimal) -> Decimal:
    """DynamoDB keeps 38 digits, and the sum must come out the same from what it keeps."""
    return usd.quantize(_FINEST_USD, ROUND_CEILING, EXACT).normalize(EXACT)


def make_bill(catalog: Catalog, model: Model, usage: Usage) -> Bill:
    assert model.entry.price  # Admission refuses a model that has none.
    counts: dict[tuple[str, Decimal, Model], int] = {}
    unpriced = False
    for run in usage.passes:
        runner = catalog.sibling(model, run.model) if run.model else model
        unpriced |= runner is None
        runner = runner or model
        price = runner.entry.price or model.entry.price
        input_tokens = sum(count for kind, count in run.tokens.items() if kind in rates.INPUT_KINDS)
        token_rates = rates.model_rates(runner, rates.is_long(price, input_tokens))
        multiplier = rates.multiplier(price, () if run.is_tool else usage.tiers)
        unpriced |= not all(rates.is_priced_tier(price, tier) for tier in usage.tiers)
        for kind, count in run.tokens.items():
            if count:
                unpriced |= kind not in token_rates
                rate = token_rates[kind] if kind in token_rates else max(token_rates.values())
                key = (kind, rate if multiplier == 1 else _storable(EXACT.multiply(rate, multiplier)), runner)
                counts[key] = counts.get(key, 0) + count

    lines = [
        Line(kind, count, rate, MILLION, *(() if runner is model else (runner.id, runner.markup_percent)))
        for (kind, rate, runner), count in counts.items()
    ]
    if usage.calls:
        fees = rates.fees(model.entry.price)
        unpriced |= not usage.calls.keys() <= fees.keys()
        lines += [Line(name, count, fees.get(name, max(fees.values())), 1) for name, count in usage.calls.items()]
    if model.provider.billing == "reported" and usage.cost_usd:
        return Bill(tuple(lines), model.markup_percent, _storable(usage.cost_usd))
    return Bill(tuple(lines), model.markup_percent, unpriced=unpriced)
