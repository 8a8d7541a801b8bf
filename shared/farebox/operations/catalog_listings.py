"""Finding a model in the data that is bundled with genai-prices. Nothing is fetched."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from genai_prices import types as source
from genai_prices.data import providers as price_lists

from farebox.catalog.explain import suggestion
from farebox.catalog.schema import Provider
from farebox.errors import NotFound
from farebox.operations.catalog_providers import KNOWN_PROVIDERS

_BY_ID = {price_list.id: price_list for price_list in price_lists}
_SNAPSHOT_DATE = re.compile(r"-20\d\d(-?)(0[1-9]|1[0-2])\1(0[1-9]|[12]\d|3[01])$")


@dataclass(frozen=True)
class Listing:
    price_list: source.Provider
    model: source.ModelInfo
    exact: bool = True  # False where only a prefix or a pattern fits, as it would any misspelt suffix.
    borrowed: bool = False  # From the maker's list, because the provider's own has no such entry.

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
    names = (listing.model.id, listing.model.id.rpartition("/")[2])
    return [
        Listing(price_list, model)
        for price_list in price_lists
        if price_list is not listing.price_list
        for model in price_list.models
        if any(_is_named(model, name.lower()) for name in names)
    ]


def _price_list(provider_name: str, base_url: str) -> source.Provider | None:
    known = KNOWN_PROVIDERS.get(provider_name)
    by_address = (price_list for price_list in price_lists if re.match(price_list.api_pattern, base_url))
    return next(by_address, _BY_ID.get(known.price_list if known else provider_name))


def _search(own: source.Provider, name: str) -> Listing | None:
    name = name.lower()
    searched = [own, *(_BY_ID[list_id] for list_id in own.fallback_model_providers or ())]
    candidates = [(price_list, model) for price_list in searched for model in price_list.models]
    undated = _SNAPSHOT_DATE.sub("", name)
    tests: tuple[tuple[bool, Callable[[source.ModelInfo], bool]], ...] = (
        (True, lambda model: _is_named(model, name)),
        (True, lambda model: model.is_match(name) and _is_named(model, undated)),
        (False, lambda model: model.is_match(name)),
    )
    for exact, fits in tests:
        for price_list, model in candidates:
            if fits(model):
                return Listing(price_list, model, exact, borrowed=price_list is not own)
    return None


def _is_named(model: source.ModelInfo, name: str) -> bool:
    return model.id.lower() == name or _spells_out(model.match, name)


def _spells_out(clause: source.MatchLogic, name: str) -> bool:
    match clause:
        case source.ClauseOr(clauses):
            return any(_spells_out(inner, name) for inner in clauses)
        case source.ClauseEquals(text) | source.ClauseStartsWith(text) | source.ClauseContains(text):
            return text.lower() == name
    return False
