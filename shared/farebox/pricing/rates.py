"""The rate of each kind of usage. What the catalog omits takes its usual list price, and is never free."""

from collections.abc import Iterable, Mapping
from decimal import ROUND_CEILING, Decimal, localcontext
from functools import lru_cache

from farebox.catalog.schema import Model, Price
from farebox.money import EXACT

LIST_FEES = {
    "web_search": Decimal("0.01"),
    "file_search": Decimal("0.0025"),
    # For each GB of a container.
    "code_interpreter": Decimal("0.03"),
    "shell": Decimal("0.03"),
    # For these, only the tokens that they add are billed.
    "web_fetch": Decimal(0),
    "mcp": Decimal(0),
}
LIST_MULTIPLIERS = {"priority": Decimal(2), "fast": Decimal(2), "ultrafast": Decimal(6), "us": Decimal("1.1")}
ORDINARY_TIERS = frozenset(
    {"default", "standard", "standard_only", "auto", "on_demand", "scale", "flex", "batch", "global", "not_available"}
)
INPUT_KINDS = ("input", "cache_read", "cache_write", "cache_write_1h", "audio_input", "image_input", "image_text_input")

_MEDIA_KINDS = ("audio_input", "audio_output", "image_input", "image_output")
_CACHE_FACTORS = {"cache_read": Decimal(1), "cache_write": Decimal("1.25"), "cache_write_1h": Decimal(2)}
_SMALLEST_RATE = Decimal("1e-18")


def is_long(price: Price, input_tokens: int) -> bool:
    return price.long_context is not None and input_tokens > price.long_context.above_tokens


def token_rates(price: Price, *, long: bool = False) -> dict[str, Decimal]:
    """Dollars per million tokens, for each kind that has a price."""
    tier = price.long_context if long and price.long_context else price
    rates = {"input": tier.input, "output": tier.input if tier.output is None else tier.output}
    with localcontext(EXACT):
        for kind, factor in _CACHE_FACTORS.items():
            rate = getattr(price, kind)
            if rate is None:
                rate = tier.input * factor
            elif tier is not price and price.input:
                rate = (rate * tier.input / price.input).quantize(_SMALLEST_RATE, ROUND_CEILING).normalize()
            rates[kind] = rate
    for kind in _MEDIA_KINDS:
        if (rate := getattr(price, kind)) is not None:
            # The catalog has no long-context rate for media, which then costs at least what text does.
            rates[kind] = rate if tier is price else max(rate, rates[kind.partition("_")[2]])
    if "image_input" in rates:
        rates["image_text_input"] = rates["image_input"] if price.image_text_input is None else price.image_text_input
    return rates


@lru_cache(maxsize=4096)
def model_rates(model: Model, long: bool) -> Mapping[str, Decimal]:
    """`token_rates` for the request path, worked out once."""
    assert model.price  # Admission refuses a model that has none.
    return token_rates(model.price, long=long)


def rate_of(table: Mapping[str, Decimal], name: str) -> Decimal:
    """Of a kind of token, or of a fee. What has no price takes the dearest that has."""
    return table[name] if name in table else max(table.values())


def dearest(model: Model, kinds: Iterable[str], may_be_long: bool) -> Decimal:
    tables = [model_rates(model, False), model_rates(model, True)] if may_be_long else [model_rates(model, False)]
    return max([rate_of(table, kind) for table in tables for kind in kinds])


def dearest_model(models: Iterable[Model]) -> Model | None:
    return max(models, key=lambda model: model_rates(model, False)["output"], default=None)


def input_kinds(*, long_cache: bool) -> list[str]:
    """What text in a prompt may be billed as."""
    return ["input", "cache_read", "cache_write", *(["cache_write_1h"] if long_cache else [])]


def fees(price: Price) -> dict[str, Decimal]:
    return LIST_FEES | price.fees


def is_priced_tier(price: Price, tier: str) -> bool:
    return tier in price.multipliers or tier in LIST_MULTIPLIERS or tier in ORDINARY_TIERS


def multiplier(price: Price, tiers: Iterable[str], *, at_least: int = 0) -> Decimal:
    """The product for a tier, speed and region. One that has no price takes the dearest that the model lists."""
    product = Decimal(1)
    for tier in tiers:
        if is_priced_tier(price, tier):
            factor = price.multipliers.get(tier, LIST_MULTIPLIERS.get(tier, Decimal(1)))
        else:
            factor = max([Decimal(1), *price.multipliers.values()])
        product = EXACT.multiply(product, max(factor, Decimal(at_least)))
    return product
