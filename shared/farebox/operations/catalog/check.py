"""What a valid catalog holds, what in it will surprise, and how its prices differ from genai-prices."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from farebox.catalog import Catalog, Model
from farebox.catalog.diagnostics import suggestion
from farebox.catalog.schema import Price
from farebox.errors import Invalid, NotFound
from farebox.money import decimal_text
from farebox.operations.catalog.providers import ignored_ceilings
from farebox.pricing import rates

if TYPE_CHECKING:
    from farebox.operations.catalog.listings import Listing

# No model is this cheap for a million tokens, and nearly all are cheaper than this for one.
_PER_TOKEN_BELOW_USD = Decimal("0.0005")


@dataclass(frozen=True)
class Difference:
    keys: tuple[str, ...]  # Below the model's `price`.
    catalog: Decimal | int | None
    listed: Decimal | int | None

    def as_json(self) -> dict[str, Any]:
        return {"key": ".".join(self.keys), "catalog": _text(self.catalog), "listed": _text(self.listed)}


def summarise(catalog: Catalog) -> dict[str, Any]:
    providers = {
        name: {"base_url": provider.base_url, "protocols": provider.protocols, "billing": provider.billing, "models": 0}
        for name, provider in catalog.providers.items()
    }
    for model in catalog.models.values():
        providers[model.entry.provider]["models"] += 1  # type: ignore[operator]
    return {
        "providers": providers,
        "models": len(catalog.models),
        "profiles": {route: [model.id for model in members] for route, members in catalog.profiles.items()},
        "aliases": len(catalog.aliases),
        "warnings": _warnings(catalog),
    }


def _warnings(catalog: Catalog) -> list[str]:
    found = [] if catalog.models else ["there are no models; add one with `farebox catalog add PROVIDER/MODEL`"]
    for model in _served(catalog):
        found += [f"{model.id}: {warning}" for warning in _model_warnings(model)]
    routes = catalog.profiles | {
        alias: (catalog.models[target],) for alias, target in catalog.aliases.items() if target in catalog.models
    }
    for route, members in routes.items():
        if all(model.entry.status == "retired" for model in members):
            found.append(f"{route}: it leads only to retired models, so every call is refused")
    return found


def _model_warnings(model: Model) -> list[str]:
    found = []
    if model.entry.max_output_tokens is None and model.writes_text:
        found.append("no max_output_tokens, so a call that sets no output ceiling is refused")
    if model.markup_percent < 0:
        found.append("markup_percent is negative, so calls are sold below cost")
    ignored = ignored_ceilings(model.entry.provider, model.entry.upstream_model)
    if model.writes_text and not set(ignored) <= set(model.ignored_ceilings):
        found.append(f"its output can pass the ceiling that is held for; set ignored_ceilings = {json.dumps(ignored)}")
    price = model.entry.price
    if price is None:
        return [*found, "no price, so every call is refused"]
    if 0 < price.input < _PER_TOKEN_BELOW_USD:
        found.append("the price looks like dollars per token; it is read as dollars per million tokens")
    for names, usual in ((price.fees, rates.LIST_FEES), (price.multipliers, [*rates.LIST_MULTIPLIERS, "flex"])):
        unusual = (name for name in names if name not in usual and name not in rates.ORDINARY_TIERS)
        found += [f'"{name}" is not a usual name{near}' for name in unusual if (near := suggestion(name, usual))]
    return found


def price_drift(catalog: Catalog, today: date) -> dict[str, Any]:
    from genai_prices import __version__

    from farebox.operations.catalog.prices import list_price

    drift, not_compared, upcoming, compared = [], [], [], 0
    for model in _served(catalog):
        try:
            listing = _exact_listing(model)
            listed = list_price(listing, model.provider, today, model.protocols)
        except (Invalid, NotFound) as error:
            not_compared.append({"model": model.id, "reason": str(error)})
            continue
        compared += 1
        for difference in differences(model.entry.price, listed.price):
            drift.append({"model": model.id, "matched": listing.name} | difference.as_json())
        if listed.changes_on:
            upcoming.append({"model": model.id, "changes_on": listed.changes_on.isoformat()})
    return {
        "version": __version__,
        "compared": compared,
        "drift": drift,
        "upcoming": upcoming,
        "not_compared": not_compared,
    }


def _exact_listing(model: Model) -> "Listing":
    from farebox.operations.catalog.listings import find_listing

    entry = model.entry
    priced_as = entry.price.priced_as if entry.price else None
    listing = find_listing(entry.provider, model.provider, entry.upstream_model, priced_as)
    if not listing.exact:
        raise NotFound(
            f'it only resembles {listing.name}; if that is its price, set price.priced_as = "{listing.name}"'
        )
    return listing


def differences(ours: Price | None, listed: Price) -> list[Difference]:
    """Each listed figure that is not what the catalog charges, defaults counted. What the source omits is no drift."""
    charged: dict[tuple[str, ...], Decimal | int] = {}
    if ours:
        charged |= {(kind,): rate for kind, rate in rates.token_rates(ours).items()}
        charged |= {("fees", name): fee for name, fee in rates.fees(ours).items()}
        charged |= {("multipliers", tier): rates.multiplier(ours, [tier]) for tier in listed.multipliers}
        charged |= _figures(ours)
    wanted = _figures(listed)
    dropped = [keys for keys in charged if keys[0] == "long_context" and keys not in wanted]
    compared = (Difference(keys, charged.get(keys), wanted.get(keys)) for keys in [*wanted, *dropped])
    return [difference for difference in compared if difference.catalog != difference.listed]


def price_table(price: Price) -> dict[str, Any]:
    """As the file has it."""
    table = {key: getattr(price, key) for key in price.__struct_fields__}
    if price.long_context:
        table["long_context"] = {key: getattr(price.long_context, key) for key in price.long_context.__struct_fields__}
    return {key: value for key, value in table.items() if value not in (None, {})}


def _figures(price: Price) -> dict[tuple[str, ...], Decimal | int]:
    figures: dict[tuple[str, ...], Decimal | int] = {}
    for key, value in price_table(price).items():
        if isinstance(value, dict):
            figures |= {(key, name): figure for name, figure in value.items()}
        elif isinstance(value, Decimal):
            figures[(key,)] = value
    return figures


def _served(catalog: Catalog) -> list[Model]:
    return [model for model in catalog.models.values() if model.entry.status != "retired"]


def _text(figure: Decimal | int | None) -> str | int | None:
    return decimal_text(figure) if isinstance(figure, Decimal) else figure
