"""What a provider's own tools can add to a request. Each use is a round, after which the model reads again."""

from dataclasses import dataclass
from decimal import Decimal

from farebox.catalog.schema import Model
from farebox.pricing import rates
from farebox.pricing.bill import MILLION, marked_up
from farebox.pricing.prompt import Known, context_window
from farebox.wire.demand import Demand
from farebox.wire.survey.findings import Tool
from farebox.wire.survey.table import CONTAINER_FEES, Kind


@dataclass(frozen=True, slots=True)
class Rounds:
    """Rounds of one tool, or of several that share a limit and are then each as dear as the dearest."""

    name: str
    count: int
    input_tokens: int  # What the request's model reads in all of them.
    other_usd: Decimal  # Fees, pictures and other models, with their markup.


def tool_rounds(model: Model, demand: Demand, known: Known, prompt_tokens: int) -> list[Rounds]:
    """Needs exact arithmetic to be in force."""
    window = context_window(model, demand)
    context = window if known.is_fed else min(window, prompt_tokens + model.allowances.round_tokens)

    def rounds_of(tools: list[Tool], count: int) -> Rounds:
        costs = [(_other_usd(model, demand, known, tool, count, context), tool) for tool in tools]
        # Another model's answers stay in the context, so the rounds read half of them on average.
        advice = max(_named_ceiling(known, tool) for tool in tools) * (count + 1) // 2
        _, culprit = max(costs, key=lambda cost: (cost[1].facts.kind is not Kind.CHOSEN, cost[0]))
        return Rounds(culprit.name, count, count * min(window, context + advice), max(usd for usd, _ in costs))

    limited = [(tool, _own_limit(model, demand, tool)) for tool in known.tools]
    found = [rounds_of([tool], count) for tool, count in limited if count]
    if sharing := [tool for tool, count in limited if not count]:
        found.append(rounds_of(sharing, _shared_limit(model, demand, sharing)))
    return found


def _own_limit(model: Model, demand: Demand, tool: Tool) -> int | None:
    """A limit lowers the rounds only where the provider is known to keep to it. Anywhere, it may raise them."""
    if tool.facts.rounds:
        return tool.facts.rounds
    is_kept = tool.facts.keeps_max_uses and demand.protocol.limits_rounds_by == "max_uses"
    return tool.max_uses if is_kept or (tool.max_uses or 0) > model.allowances.server_tool_calls else None


def _shared_limit(model: Model, demand: Demand, tools: list[Tool]) -> int:
    is_kept = demand.protocol.limits_rounds_by == "max_tool_calls" and not any(tool.is_field for tool in tools)
    if is_kept and demand.max_tool_calls:
        return demand.max_tool_calls
    return max(model.allowances.server_tool_calls, demand.max_tool_calls or 0)


def _other_usd(model: Model, demand: Demand, known: Known, tool: Tool, count: int, context: int) -> Decimal:
    assert model.price
    usd = Decimal(0)
    if tool.facts.fee:
        usd = rates.rate_of(rates.fees(model.price), tool.facts.fee)
        usd *= known.container_gb if tool.facts.fee in CONTAINER_FEES else 1
    if tool.images:
        token_rates = rates.model_rates(model, True)
        pictures = tool.images * rates.rate_of(token_rates, "image_output")
        pictures += (1 + demand.findings.media.images) * rates.rate_of(token_rates, "image_input")
        usd += pictures * model.allowances.image_tokens / MILLION
    usd = marked_up(usd, model.markup_percent)
    if tool.model in known.named:
        usd += _named_call_usd(known.named[tool.model], demand, context, _named_ceiling(known, tool), count)
    return usd * count


def _named_ceiling(known: Known, tool: Tool) -> int:
    if tool.model not in known.named:
        return 0
    entry = known.named[tool.model].entry
    return min(filter(None, (tool.max_tokens, entry.max_output_tokens)), default=entry.context_window)


def _named_call_usd(other: Model, demand: Demand, context: int, ceiling: int, count: int) -> Decimal:
    assert other.price
    input_tokens = min(other.entry.context_window, context + ceiling * (count - 1) // 2)
    is_long = rates.is_long(other.price, min(other.entry.context_window, context + ceiling * (count - 1)))
    input_rate = rates.dearest(other, rates.input_kinds(long_cache=demand.findings.long_cache), is_long)
    usd = input_tokens * input_rate + ceiling * rates.dearest(other, ["output"], is_long)
    return marked_up(usd * rates.multiplier(other.price, demand.tiers, at_least=1) / MILLION, other.markup_percent)
