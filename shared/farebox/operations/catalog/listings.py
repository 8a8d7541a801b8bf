"""Finding a model in the data that is bundled with genai-prices. Nothing is fetched."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from functools import cache

from genai_prices import types as source
from genai_prices.data import providers as price_lists

from farebox.catalog.diagnostics import suggestion
from farebox.catalog.schema import Provider
from farebox.errors import NotFound
from farebox.operations.catalog.providers import KNOWN_PROVIDERS
from farebox.operations.catalog.retirements import SNAPSHOT_DATE, retirement

# What genai-prices lacks, at the prices in LiteLLM. Here `requests_kcount` is a thousand search units.
_IMAGE_RATES = {"input_mtok": "5", "input_image_mtok": "8", "output_mtok": "30"}
_UNLISTED = {
    "openai/gpt-image-2.6-flare": _IMAGE_RATES,
    "openai/gpt-image-2.6-sunburst": _IMAGE_RATES,
    "cohere/rerank-v3.5": {"requests_kcount": "2"},
    "cohere/rerank-v4.0-fast": {"requests_kcount": "2"},
    "cohere/rerank-v4.0-pro": {"requests_kcount": "2.5"},
    "voyageai/rerank-2.5": {"input_mtok": "0.05"},
    "voyageai/rerank-2.5-lite": {"input_mtok": "0.02"},
}

_MODERATION_MODELS = ("omni-moderation-latest", "omni-moderation-2024-09-26")  # One entry stands for them all.

_BY_ID = {price_list.id: price_list for price_list in price_lists}


@dataclass(frozen=True)
class Listing:
    price_list: source.Provider
    model: source.ModelInfo
    exact: bool = True  # False where only a prefix or a pattern fits, as it would any misspelt suffix.
    borrowed: bool = False  # From the maker's list, because the provider's own has no such entry.
    unlisted: bool = False  # From Farebox's own few prices.

    @property
    def name(self) -> str:
        return f"{self.price_list.id}/{self.model.id}"


def find_listing(provider_name: str, provider: Provider, upstream_model: str, priced_as: str | None = None) -> Listing:
    own = _price_list(provider_name, provider.base_url)
    if priced_as:
        list_id, _, name = priced_as.partition("/")
        for price_list, wanted in ((_BY_ID.get(list_id), name), (own, priced_as)):
            if price_list and (listing := _search(price_list, wanted)) and listing.exact:
                return listing
        names = (f"{price_list.id}/{model.id}" for price_list in price_lists for model in price_list.models)
        raise NotFound(f'genai-prices has no entry "{priced_as}"{suggestion(priced_as, names)}')
    if own is None:
        raise NotFound(f'genai-prices has no price list for the provider "{provider_name}"')
    if listing := _search(own, upstream_model):
        return listing
    near = suggestion(upstream_model, (model.id for model in own.models))
    raise NotFound(f'genai-prices has no "{upstream_model}" for {own.name}{near}')


def other_hosts(listing: Listing) -> list[Listing]:
    """The same model wherever else it is sold."""
    name = listing.model.id.lower()
    hosts = (host for each in (name, name.rpartition("/")[2]) for host in _by_name().get(each, ()))
    return [host for host in hosts if host.price_list is not listing.price_list]


def retires_on(provider_name: str, provider: Provider, upstream_model: str) -> date | None:
    own = _price_list(provider_name, provider.base_url)
    return retirement(own.id, upstream_model) if own else None


def image_tool_models(listing: Listing, day: date) -> list[source.ModelInfo]:
    """What the Responses `image_generation` tool may draw with. Only OpenAI's models have it, whoever hosts them."""
    if not is_made_by(listing, "openai"):
        return []
    listed = [model for model in _BY_ID["openai"].models if "gpt-image" in model.id]
    return [model for model in listed if not model.deprecated and day < (retirement("openai", model.id) or date.max)]


def is_made_by(listing: Listing, maker: str) -> bool:
    return any(host.price_list.id == maker for host in (listing, *other_hosts(listing)))


def _price_list(provider_name: str, base_url: str) -> source.Provider | None:
    known = KNOWN_PROVIDERS.get(provider_name)
    by_address = (price_list for price_list in price_lists if re.match(price_list.api_pattern, base_url))
    return next(by_address, _BY_ID.get(known.price_list if known else provider_name))


def _search(own: source.Provider, name: str) -> Listing | None:
    name = name.lower()
    searched = [own, *(_BY_ID[list_id] for list_id in own.fallback_model_providers or ())]
    for spelling in (name, SNAPSHOT_DATE.sub("", name)):
        for price_list in searched:
            for listing in _by_name().get(spelling, ()):
                if listing.price_list is price_list and (spelling == name or listing.model.is_match(name)):
                    return replace(listing, borrowed=price_list is not own)
    for price_list in searched:
        if model := price_list.find_model(name):
            is_exact = (price_list.id, model.id) == ("openai", "moderation") and name in _MODERATION_MODELS
            return Listing(price_list, model, exact=is_exact, borrowed=price_list is not own)
    return None


@cache
def _by_name() -> dict[str, list[Listing]]:
    """Under each name that an entry spells out in full."""
    listings: dict[str, list[Listing]] = {}
    for price_list in price_lists:
        for model in price_list.models:
            for name in {model.id.lower(), *_spellings(model.match)}:
                listings.setdefault(name, []).append(Listing(price_list, model))
    for full_name, rates in _UNLISTED.items():
        list_id, _, name = full_name.partition("/")
        prices = source.ModelPrice(**{unit: Decimal(rate) for unit, rate in rates.items()})
        model = source.ModelInfo(name, source.ClauseEquals(name), prices=prices)
        listings.setdefault(name, []).append(Listing(_BY_ID[list_id], model, unlisted=True))
    return listings


def _spellings(clause: source.MatchLogic) -> Iterator[str]:
    match clause:
        case source.ClauseOr(clauses):
            for inner in clauses:
                yield from _spellings(inner)
        case source.ClauseEquals(text) | source.ClauseStartsWith(text) | source.ClauseContains(text):
            yield text.lower()
