"""The most that a request could cost on a model."""

from dataclasses import dataclass
from decimal import Decimal, localcontext

from farebox.catalog.schema import Model
from farebox.money import EXACT, to_nanos, to_usd
from farebox.pricing import rates
from farebox.pricing.bill import MILLION, marked_up
from farebox.wire.demand import Demand
from farebox.wire.protocols import EMBEDDINGS

# Covers the provider's own chat template, since no token is shorter than a byte.
TEMPLATE_TOKENS = 1_000


@dataclass(frozen=True, slots=True)
class Quote:
    input_usd: Decimal
    usd_per_ceiling_token: Decimal
    ceiling: int

    @property
    def hold_nanos(self) -> int:
        return to_nanos(EXACT.fma(self.usd_per_ceiling_token, self.ceiling, self.input_usd))

    def ceiling_within(self, nanos: int) -> int:
        """The largest output ceiling, up to this one, whose hold is at most `nanos`; 0 if there is none."""
        spare_usd = EXACT.subtract(to_usd(nanos), self.input_usd)
        if spare_usd < 0:
            return 0
        rate = self.usd_per_ceiling_token
        return min(self.ceiling, int(EXACT.divide_int(spare_usd, rate))) if rate else self.ceiling


def output_ceiling(model: Model, demand: Demand) -> int | None:
    """None when neither the request nor the catalog bounds the output."""
    if not demand.protocol.ceiling_fields:
        return 0
    return min(filter(None, (demand.ceiling, model.entry.max_output_tokens)), default=None)


def quote(model: Model, demand: Demand, ceiling: int) -> Quote:
    price, prompt, allowances = model.entry.price, demand.prompt, model.allowances
    assert price  # Admission refuses a model that has none.
    window = model.entry.context_window * demand.inputs
    tokens = demand.text_bytes + TEMPLATE_TOKENS
    tokens += prompt.images * allowances.image_tokens + prompt.files * allowances.file_tokens
    tokens += prompt.sounds * allowances.audio_tokens + prompt.builtin_tools * allowances.builtin_tool_tokens
    tokens = window if prompt.unread else min(tokens, window)
    if prompt.server_tools:
        tokens += allowances.server_tool_tokens  # Each tool round is a model call, so the window is no cap.

    tables = [rates.model_rates(model, False)]
    if rates.is_long(price, tokens):
        tables.append(rates.model_rates(model, True))

    def dearest(*kinds: str) -> Decimal:
        return max([table[kind] if kind in table else max(table.values()) for table in tables for kind in kinds])

    input_kinds = ["input"] if demand.protocol is EMBEDDINGS else ["input", "cache_read", "cache_write"]
    if prompt.long_cache or prompt.unread:
        input_kinds.append("cache_write_1h")
    if prompt.sounds:
        input_kinds.append("audio_input")
    output_kinds = ["output", *(f"{kind}_output" for kind in ("audio", "image") if kind in demand.modalities)]
    if "image" in (model.entry.output_modalities or ()):
        output_kinds.append("image_output")  # Such a model may draw unasked.

    with localcontext(EXACT):
        # A cheap tier may be full, and the request then served at the ordinary price.
        per_token = rates.multiplier(price, demand.tiers, at_least=1) / MILLION
        output_usd = dearest(*output_kinds) * per_token * demand.choices
        input_usd = dearest(*input_kinds) * per_token * tokens + output_usd * demand.predicted_bytes
        if prompt.server_tools:
            calls = max(prompt.server_tool_uses, prompt.server_tools * allowances.server_tool_calls)
            input_usd += calls * max([rates.fees(price)["web_search"], *price.fees.values()])
        if prompt.draws:
            input_usd += dearest("image_output") * per_token * allowances.image_tokens * allowances.server_tool_calls
        return Quote(marked_up(input_usd, model.markup_percent), marked_up(output_usd, model.markup_percent), ceiling)
