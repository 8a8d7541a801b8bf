"""The most that a request could cost on a model."""

from dataclasses import dataclass, replace
from decimal import Decimal, localcontext

from farebox.catalog.schema import Model
from farebox.money import EXACT, to_nanos, to_usd
from farebox.pricing import rates
from farebox.pricing.bill import MILLION, marked_up
from farebox.pricing.prompt import Known, most_tokens
from farebox.pricing.rounds import tool_rounds
from farebox.pricing.tasks import most_usd
from farebox.wire.demand import Demand
from farebox.wire.protocols import EMBEDDINGS
from farebox.wire.usage import MAX_COUNT


@dataclass(frozen=True, slots=True)
class Quote:
    prompt_usd: Decimal
    tools_usd: dict[str, Decimal]  # By a description of the rounds.
    usd_per_ceiling_token: Decimal
    ceiling: int
    writes: int = 1  # How many times the model may write up to the ceiling.
    most_written: int = MAX_COUNT  # In all of them, since a request lasts about as long as the longest reply.

    @property
    def output_usd(self) -> Decimal:
        tokens = min(self.ceiling * self.writes, max(self.ceiling, self.most_written))
        return EXACT.multiply(self.usd_per_ceiling_token, tokens)

    @property
    def input_usd(self) -> Decimal:
        with localcontext(EXACT):
            return sum(self.tools_usd.values(), self.prompt_usd)

    @property
    def hold_nanos(self) -> int:
        return to_nanos(EXACT.add(self.input_usd if self.tools_usd else self.prompt_usd, self.output_usd))

    def with_ceiling(self, ceiling: int) -> "Quote":
        return replace(self, ceiling=ceiling)

    def ceiling_within(self, nanos: int) -> int:
        """The largest output ceiling, up to this one, whose hold is at most `nanos`; 0 if there is none."""
        spare_usd = EXACT.subtract(to_usd(nanos), self.input_usd)
        if spare_usd < 0:
            return 0
        if not self.usd_per_ceiling_token:
            return self.ceiling
        tokens = int(EXACT.divide_int(spare_usd, self.usd_per_ceiling_token))
        return min(self.ceiling, tokens if tokens >= self.most_written else tokens // self.writes)


def output_ceiling(model: Model, demand: Demand) -> int | None:
    """None when neither the request nor the catalog bounds the output."""
    if not demand.protocol.writes_text:
        return 0
    asked = max(demand.ceilings.values(), default=None)
    if model.ignored_ceilings and demand.ceilings.keys() <= set(model.ignored_ceilings):
        asked = None
    return min(filter(None, (asked, most_output(model, demand))), default=None)


def most_output(model: Model, demand: Demand) -> int | None:
    maximum = model.entry.max_output_tokens
    return maximum and max(maximum, demand.lifted.get("output", 0))


def asked_tiers(model: Model, demand: Demand) -> frozenset[str]:
    """A request that names no tier gets the one that the operator's project at the provider is set to."""
    default = model.provider.default_tier
    if default is None or demand.tiers & {"default", "standard_only", "flex", "priority"}:
        return demand.tiers
    return demand.tiers | {default.lower()}


def output_kinds(model: Model, demand: Demand) -> list[str]:
    kinds = ["output"]
    if "audio" in demand.modalities:
        kinds.append("audio_output")
    if "image" in demand.modalities or "image" in (model.entry.output_modalities or ()):  # It may draw unasked.
        kinds.append("image_output")
    return kinds


def quote(model: Model, demand: Demand, ceiling: int, known: Known | None = None) -> Quote:
    assert model.price  # Admission refuses a model that has none.
    if demand.task_size:
        return Quote(most_usd(model, demand.protocol, demand.task_size), {}, Decimal(0), 0)
    known, findings = known or Known(), demand.findings
    prompt_tokens = most_tokens(model, demand, known)
    input_kinds = ["input"] if demand.protocol is EMBEDDINGS else rates.input_kinds(long_cache=findings.long_cache)
    if findings.media.sounds or known.has_stored_sound:
        input_kinds.append("audio_input")

    with localcontext(EXACT):
        rounds = tool_rounds(model, demand, known, prompt_tokens) if known.tools else []
        # Providers that report one sum for all rounds are charged by that sum.
        is_long = rates.is_long(model.price, prompt_tokens + sum([each.input_tokens for each in rounds]))
        # A cheap tier may be full, and the request then served at the ordinary price.
        multiplier = rates.multiplier(model.price, asked_tiers(model, demand), at_least=1)
        per_token = marked_up(multiplier / MILLION, model.markup_percent)
        input_usd = rates.dearest(model, input_kinds, is_long) * per_token
        output_usd = rates.dearest(model, output_kinds(model, demand), is_long) * per_token * demand.choices

        tools_usd: dict[str, Decimal] = {}
        for each in rounds:
            description = f"{each.count:,} round{'s' * (each.count != 1)} of `{each.name[:80]}`"
            usd = (input_usd * each.input_tokens + each.other_usd) * demand.choices
            tools_usd[description] = tools_usd.get(description, 0) + usd
        return Quote(
            prompt_usd=input_usd * prompt_tokens + output_usd * demand.predicted_bytes,
            tools_usd=tools_usd,
            usd_per_ceiling_token=output_usd,
            ceiling=ceiling,
            writes=1 if demand.protocol.ceiling_spans_rounds else 1 + sum([each.count for each in rounds]),
            most_written=most_output(model, demand) or MAX_COUNT,
        )
