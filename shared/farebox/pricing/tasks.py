"""The hold and the usage of a task: pictures, audio, moderation or reranking."""

from collections import Counter
from decimal import Decimal, localcontext

from farebox.catalog.schema import Model
from farebox.money import EXACT
from farebox.pricing import rates
from farebox.pricing.bill import MILLION, marked_up
from farebox.wire.protocols import UNIT_FEES, Protocol
from farebox.wire.tasks import TASKS
from farebox.wire.tasks.task import Result, Size, Work
from farebox.wire.usage import Pass, Usage, reported_costs


def most_usd(model: Model, protocol: Protocol, size: Size) -> Decimal:
    with localcontext(EXACT):
        by_token = [count * rates.dearest(model, [kind], True) for kind, count in _tokens(model, size.most).items()]
        by_unit = size.most.units * (_unit_fee(model, protocol) or 0)
        return marked_up(sum(by_token, Decimal(0)) / MILLION + by_unit, model.markup_percent)


def task_usage(model: Model, protocol: Protocol, size: Size, result: Result, *, is_cut: bool = False) -> Usage:
    """What the reply reports, and for what it leaves out, what the request says."""
    task = TASKS[protocol.name]
    reported, estimated = task.reported(result), task.estimated(size.likely, result)
    run = Pass(_tokens(model, reported), estimated={} if reported.tokens else _tokens(model, estimated))
    usage = Usage([run])
    if _unit_fee(model, protocol):
        unit = UNIT_FEES[protocol.name]
        if reported.units or size.has_exact_units:
            usage.calls[unit] = reported.units or estimated.units
        else:
            usage.estimated_calls[unit] = estimated.units
    if is_cut and task.comes_in_units and 0 < reported.units < estimated.units:
        _add_undelivered(usage, model, protocol, estimated, estimated.units - reported.units)
    elif model.provider.billing == "reported":
        costs = [reported_costs(each) for each in result.usages[0 if task.comes_in_units else -1 :]]
        with localcontext(EXACT):
            usage.cost_usd = sum((cost for cost, _ in costs if cost), Decimal(0))
            usage.own_key_cost_usd = sum((cost for _, cost in costs if cost), Decimal(0))
    usage.estimated = bool(run.estimated or usage.estimated_calls) and not (usage.cost_usd or usage.own_key_cost_usd)
    return usage


def _add_undelivered(usage: Usage, model: Model, protocol: Protocol, whole: Work, missing: int) -> None:
    """The provider goes on to finish a call that is cut."""
    (run,) = usage.passes
    if run.tokens:  # Otherwise they are estimated already, for the whole.
        run.estimated = {kind: count * missing // whole.units for kind, count in _tokens(model, whole).items()}
    if _unit_fee(model, protocol):
        usage.estimated_calls[UNIT_FEES[protocol.name]] = missing


def _unit_fee(model: Model, protocol: Protocol) -> Decimal | None:
    assert model.price
    return model.price.fees.get(UNIT_FEES.get(protocol.name, ""))


def _tokens(model: Model, work: Work) -> dict[str, int]:
    """Those that cost something. Media with no rate of its own takes the plain `input` or `output` rate."""
    assert model.price
    table = rates.model_rates(model, False)
    tokens: Counter[str] = Counter()
    pictured = [(kind, count * model.allowances.image_tokens) for kind, count in work.pictures.items()]
    for kind, count in (*work.tokens.items(), *pictured):
        priced_kind = kind if kind in table else kind.rpartition("_")[2]
        tokens[priced_kind] += count if table[priced_kind] else 0
    return dict(+tokens)
