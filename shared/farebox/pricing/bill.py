"""Turning usage into a charge, in lines that anyone can add up again."""

from collections.abc import Sequence
from decimal import Decimal, localcontext

import msgspec

from farebox.catalog.amounts import plus_percent, storable
from farebox.catalog.schema import Catalog, Model
from farebox.money import EXACT, to_nanos
from farebox.pricing import rates
from farebox.pricing.offer import with_markup
from farebox.wire.usage import Pass, Usage

MILLION = 1_000_000

_ZERO = Decimal(0)
_LONGEST_TIER = 24  # Its name is the provider's text.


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
    # Why token rates are not the listed ones. The lines have these in them already.
    tiers: dict[str, Decimal] = {}  # Each tier, speed or region that changed them, with its multiplier.
    long_context_above: int | None = None  # The size that the prompt passed.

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

    def counts(self) -> dict[str, int]:
        """Of each item, at whatever rates."""
        counts: dict[str, int] = {}
        for line in self.lines:
            counts[line.item] = counts.get(line.item, 0) + line.count
        return counts

    def reported_part(self) -> "Bill":
        """Of a bill that is partly an estimate."""
        return Bill(tuple(line for line in self.lines if line.reported), self.markup_percent)

    def markup_of(self, line: Line) -> Decimal:
        return self.markup_percent if line.markup_percent is None else line.markup_percent


def marked_up(usd: Decimal, markup_percent: Decimal) -> Decimal:
    return plus_percent(usd, markup_percent)


def _cost_usd(line: Line) -> Decimal:
    return line.count * line.rate_usd / line.per


def make_bill(catalog: Catalog, model: Model, usage: Usage, named: Sequence[Model] = ()) -> Bill:
    """`named` are the other models that the request's tools asked for."""
    assert model.price  # Admission refuses a model that has none.
    counts: dict[tuple[str, Decimal, Model, bool], int] = {}
    unpriced = False
    tiers: dict[str, Decimal] = {}
    long_context_above = None
    for run in usage.passes:
        runner = _runner(catalog, model, run, named)
        unpriced |= runner is None
        runner = runner or rates.dearest_model(named) or model
        assert runner.price
        amounts = [(kind, count, usage.estimated) for kind, count in run.tokens.items() if count]
        amounts += [(kind, count, False) for kind, count in run.estimated.items() if count]
        input_tokens = sum([count for kind, count, _ in amounts if kind in rates.INPUT_KINDS])
        is_long = rates.is_long(runner.price, input_tokens)
        token_rates = rates.model_rates(runner, is_long)
        multiplier = rates.multiplier(runner.price, () if run.is_tool else usage.tiers)
        if is_long and runner.price.long_context:
            long_context_above = runner.price.long_context.above_tokens
        if multiplier != 1:
            factors = {tier[:_LONGEST_TIER]: rates.multiplier(runner.price, [tier]) for tier in sorted(usage.tiers)}
            tiers |= {tier: storable(factor) for tier, factor in factors.items() if factor != 1}
        unpriced |= not all(rates.is_priced_tier(runner.price, tier) for tier in usage.tiers)
        for kind, count, is_marked in amounts:
            unpriced |= kind not in token_rates
            rate = rates.rate_of(token_rates, kind)
            key = (kind, rate if multiplier == 1 else storable(EXACT.multiply(rate, multiplier)), runner, is_marked)
            counts[key] = counts.get(key, 0) + count

    lines = []
    for (kind, rate, runner, is_marked), count in counts.items():
        line = Line(kind, count, rate, MILLION, reported=is_marked)
        lines.append(line if runner is model else _on_model(line, runner))
    if usage.calls or usage.estimated_calls:
        fees = rates.fees(model.price)
        unpriced |= not usage.calls.keys() <= fees.keys()
        for name, count in usage.calls.items():
            lines.append(Line(name, count, rates.rate_of(fees, name), 1, reported=usage.estimated))
        lines += [Line(name, count, fees[name], 1) for name, count in usage.estimated_calls.items()]
    if model.provider.billing == "reported" and not usage.estimated and (cost_usd := _reported_usd(model, usage)):
        return Bill(tuple(lines), model.markup_percent, storable(cost_usd))
    return Bill(tuple(lines), model.markup_percent, None, unpriced, tiers, long_context_above)


def with_failed_attempts(bill: Bill, failed: Sequence[tuple[Model, Bill]], *, estimated: bool) -> Bill:
    """One bill for a route whose earlier models reported usage before they failed."""
    lines = [_on_model(line, model) for model, earlier in failed for line in _as_lines(earlier)]
    lines = [msgspec.structs.replace(line, reported=estimated) for line in lines]
    unpriced = bill.unpriced or any(earlier.unpriced for _, earlier in failed)
    return msgspec.structs.replace(bill, lines=(*lines, *_as_lines(bill)), reported_cost_usd=None, unpriced=unpriced)


def _as_lines(bill: Bill) -> tuple[Line, ...]:
    return (Line("reported_cost", 1, bill.reported_cost_usd, 1),) if bill.reported_cost_usd else bill.lines


def _on_model(line: Line, model: Model) -> Line:
    return line if line.model else msgspec.structs.replace(line, model=model.id, markup_percent=model.markup_percent)


def _runner(catalog: Catalog, model: Model, run: Pass, named: Sequence[Model]) -> Model | None:
    if run.model is None:
        return model
    asked_for = (other for other in named if other.entry.upstream_model == run.model)
    if run.model == model.entry.upstream_model:
        return next(asked_for, model)
    sibling = catalog.sibling(model, run.model)
    return next(asked_for, sibling and with_markup(sibling, model.account_markup_percent))


def _reported_usd(model: Model, usage: Usage) -> Decimal:
    routers_usd = plus_percent(usage.cost_usd or _ZERO, model.provider.surcharge_percent)
    return EXACT.add(routers_usd, usage.own_key_cost_usd or _ZERO)
