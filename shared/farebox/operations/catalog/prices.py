"""A genai-prices entry as a catalog price. Where the catalog cannot say it exactly, the dearer reading is taken."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import ROUND_CEILING, Decimal
from typing import Any

import msgspec
from genai_prices import types as source

from farebox.catalog.load import MAX_DECIMALS
from farebox.catalog.schema import LongContext, Price, Provider
from farebox.errors import Invalid
from farebox.money import EXACT
from farebox.operations.catalog.corrections import corrected
from farebox.operations.catalog.endpoints import MODALITIES, endpoint_price, protocol_of
from farebox.operations.catalog.listings import Listing, image_tool_models, other_hosts
from farebox.pricing import rates

_TOKEN_UNITS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_output": "output_audio_mtok",
    "image_output": "output_image_mtok",
}
_FEE_UNITS = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}
# Tokens that the gateway does not count apart, and the rate at which it therefore charges them.
_COUNTED_AS = {
    "input_image_mtok": "input",
    "input_video_mtok": "input",
    "cache_image_read_mtok": "cache_read",
    "cache_audio_read_mtok": "audio_input",
    "output_video_mtok": "output",
    "output_reasoning_mtok": "output",
    "output_citation_mtok": "output",
}
# The image tool's output is one count, of text and image together.
_IMAGE_TOOL_UNITS = {
    "image_input": ("input_mtok", "input_image_mtok"),
    "image_text_input": ("input_mtok",),
    "image_output": ("output_mtok", "output_image_mtok"),
}
_TIER_FIELDS = ("service_tier", "speed", "inference_geo")
_LONGEST_PROMPT = 10**12
_RATIO_DECIMALS = 6

_Sheets = list[source.ModelPrice]


@dataclass(frozen=True)
class ListPrice:
    price: Price
    notes: list[str]  # Each way in which the price is not simply what the source lists.
    later: dict[date, Price]  # From each day on which it changes, in order.


def list_price(listing: Listing, provider: Provider, today: date, protocols: Sequence[str] = ()) -> ListPrice:
    price, notes = _price_on(listing, provider, today, protocols)
    hosts = [listing, *(other_hosts(listing) if provider.billing == "reported" else ())]
    later, last = {}, price
    for day in sorted({day for host in hosts for day in _start_dates(host.model) if day > today}):
        if (changed := _price_on(listing, provider, day, protocols)[0]) != last:
            later[day] = last = changed
    return ListPrice(msgspec.structs.replace(price, as_of=today), notes, later)


def endpoint_of(listing: Listing, today: date) -> str | None:
    """The protocol of a model that neither writes nor embeds."""
    return protocol_of(listing, _listed_rates(_through_the_day(listing.model, today)))


def _price_on(listing: Listing, provider: Provider, today: date, protocols: Sequence[str]) -> tuple[Price, list[str]]:
    notes = ["genai-prices lacks this model, so the price is LiteLLM's"] if listing.unlisted else []
    own = sheets = _through_the_day(listing.model, today)
    if any(sheet != own[0] for sheet in own):
        notes.append("the price varies by time of day; the peak rates apply at all hours")
    if listing.borrowed:
        notes.append(f"this is {listing.price_list.name}'s own price; your provider may ask more")
    if protocols and set(protocols) <= MODALITIES.keys():
        if len(protocols) > 1:
            raise Invalid(f"one listed price cannot cover both {protocols[0]} and {protocols[1]}; price it by hand")
        return endpoint_price(listing, protocols[0], _listed_rates(own)), notes
    _check_expressible(listing, own)
    if provider.billing == "reported":
        # A router may send the call to any host, and the hold must cover what it then reports.
        sheets = own + [sheet for host in other_hosts(listing) for sheet in _through_the_day(host.model, today)]
        if _token_rates(sheets, _LONGEST_PROMPT) != _token_rates(own, _LONGEST_PROMPT):
            notes.append("rates are those of the model's dearest listed host, so that holds cover the reported cost")

    price = _token_price(sheets, notes)
    if "responses" in protocols:
        price = _with_image_tool(price, listing, today, notes)
    fees = {name: fee / 1000 for name, unit in _FEE_UNITS.items() if (fee := _rate(own, unit, 0)) is not None}
    multipliers = _multipliers(listing, own, today, notes)
    return corrected(msgspec.structs.replace(price, fees=fees, multipliers=multipliers), listing, notes), notes


def _listed_rates(sheets: _Sheets) -> dict[str, Decimal]:
    units = {unit for sheet in sheets for unit in vars(sheet)}
    return {unit: _round_up(rate) for unit in units if (rate := _rate(sheets, unit, _LONGEST_PROMPT)) is not None}


def _token_price(sheets: _Sheets, notes: list[str]) -> Price:
    base: dict[str, Any] = _token_rates(sheets, 0) or {"input": Decimal(0), "output": Decimal(0)}
    starts = sorted({tier.start for sheet in sheets for rate in vars(sheet).values() for tier in _tiers(rate)})
    if not starts:
        return Price(**base)
    steps = [_token_rates(sheets, start + 1) for start in starts]
    long = {kind: max(step[kind] for step in steps) for kind in base}
    if len(starts) > 1:
        notes.append(f"there are {len(starts)} long-context steps; the dearest applies from the first")
    base["long_context"] = LongContext(starts[0], long["input"], long.get("output", long["input"]))
    derived = rates.token_rates(Price(**base), long=True)
    for kind in long:
        if derived[kind] < long[kind]:
            base[kind] = _round_up(base[kind] * long[kind] / derived[kind] if derived[kind] else long[kind])
            notes.append(f"{kind} is raised to cover its long-context rate")
    return Price(**base)


def _with_image_tool(price: Price, listing: Listing, today: date, notes: list[str]) -> Price:
    """The caller chooses the model that draws, and the usage does not name it."""
    sheets = [sheet for model in image_tool_models(listing, today) for sheet in _through_the_day(model, today)]
    if not sheets:
        return price
    notes.append("image rates are for the image_generation tool, at OpenAI's dearest image model")
    dearest = {
        kind: max(filter(None, [getattr(price, kind), *(_rate(sheets, unit, 0) for unit in units)]))
        for kind, units in _IMAGE_TOOL_UNITS.items()
    }
    return msgspec.structs.replace(price, **dearest)


def _multipliers(listing: Listing, ordinary: _Sheets, today: date, notes: list[str]) -> dict[str, Decimal]:
    multipliers = {}
    contexts = {pair for variant in listing.model.price_variants or () for pair in variant.when.items()}
    for field, tier in sorted(pair for pair in contexts if pair[0] in _TIER_FIELDS):
        sheets = _through_the_day(listing.model, today, {field: tier})
        has_long_rates = any(_tiers(rate) for sheet in sheets for rate in vars(sheet).values())
        ratios = {
            _round_up(_token_rates(sheets, tokens)[kind] / rate, _RATIO_DECIMALS)
            for tokens in ((0, _LONGEST_PROMPT) if has_long_rates else (0,))
            for kind, rate in _token_rates(ordinary, tokens).items()
            if rate
        }
        if ratios <= {1} or (listing.borrowed and max(ratios) < 1):
            continue
        multipliers[tier] = max(ratios)
        if len(ratios) > 1:
            notes.append(f"{tier} costs {min(ratios):f} to {max(ratios):f} times as much; the dearest applies")
    return multipliers


def _check_expressible(listing: Listing, sheets: _Sheets) -> None:
    base = _token_rates(sheets, 0)
    units = {unit for sheet in sheets for unit in vars(sheet)}
    for unit in sorted(units - {*_TOKEN_UNITS.values(), *_FEE_UNITS.values()}):
        charged = base.get(_COUNTED_AS[unit], base.get("input", 0)) if unit in _COUNTED_AS else 0
        if (_rate(sheets, unit, 0) or 0) > charged:
            raise Invalid(f"{listing.name} is also billed by {unit}, which a catalog cannot say; price it by hand")
    # An entry with no rates may be free, or merely unknown.
    if "input" not in base and (base or not listing.model.id.endswith(":free")):
        raise Invalid(f"genai-prices has no input price for {listing.name}; price it by hand")


def _through_the_day(model: source.ModelInfo, day: date, context: dict[str, str] | None = None) -> _Sheets:
    moments = {time(0, tzinfo=UTC)}
    for constraint in _constraints(model):
        if isinstance(constraint, source.TimeOfDateConstraint):
            moments |= {constraint.start_time, constraint.end_time}
    return [model.get_prices(datetime.combine(day, moment), context) for moment in moments]


def _constraints(model: source.ModelInfo) -> list[object]:
    conditional = model.prices if isinstance(model.prices, list) else []
    variants = [variant for variant in model.price_variants or () if variant.when.keys() & set(_TIER_FIELDS)]
    return [*(price.constraint for price in conditional), *(variant.constraint for variant in variants)]


def _start_dates(model: source.ModelInfo) -> list[date]:
    return [each.start_date for each in _constraints(model) if isinstance(each, source.StartDateConstraint)]


def _token_rates(sheets: _Sheets, prompt_tokens: int) -> dict[str, Decimal]:
    found = {kind: _rate(sheets, unit, prompt_tokens) for kind, unit in _TOKEN_UNITS.items()}
    listed = {kind: _round_up(rate) for kind, rate in found.items() if rate is not None}
    # A write that is listed below the input rate is a storage fee, paid on top of that rate.
    if "input" in listed and listed.get("cache_write", listed["input"]) < listed["input"]:
        listed["cache_write"] += listed["input"]
    return listed


def _rate(sheets: _Sheets, unit: str, prompt_tokens: int) -> Decimal | None:
    """The dearest on any sheet."""
    listed = (rate for sheet in sheets if (rate := vars(sheet).get(unit)) is not None)
    return max((source.calc_unit_price(rate, 1, prompt_tokens, per=1) for rate in listed), default=None)


def _tiers(rate: object) -> list[source.Tier]:
    return rate.tiers if isinstance(rate, source.TieredPrices) else []


def _round_up(amount: Decimal, decimals: int = MAX_DECIMALS) -> Decimal:
    return Decimal(f"{amount.quantize(Decimal(1).scaleb(-decimals), ROUND_CEILING, EXACT).normalize(EXACT):f}")
