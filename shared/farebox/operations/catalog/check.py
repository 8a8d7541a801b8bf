"""What a valid catalog holds, and what in it will surprise."""

import json
from decimal import Decimal
from typing import Any

from farebox.catalog import Catalog, Model
from farebox.catalog.diagnostics import suggestion
from farebox.catalog.schema import Price
from farebox.operations.catalog.providers import ignored_ceilings
from farebox.pricing import rates
from farebox.wire.protocols import UNIT_FEES

# No model is this cheap for a million tokens, and nearly all are cheaper than this for one.
_PER_TOKEN_BELOW_USD = Decimal("0.0005")
_DEAREST_UNIT_USD = Decimal("0.002")  # A price by the minute, or by the thousand characters, is above this.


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
        "warnings": warnings_about(catalog),
    }


def warnings_about(catalog: Catalog) -> list[str]:
    found = [] if catalog.models else ["there are no models; add one with `farebox catalog add PROVIDER/MODEL`"]
    for model in served(catalog):
        versions = [model, *(each for day, each in catalog.timelines.get(model.id, {}).items() if day > catalog.day)]
        found += dict.fromkeys(f"{model.id}: {warning}" for each in versions for warning in _model_warnings(each))
    # The alias of a model that retired on its date is meant to say so.
    undated = {name: model for name, model in catalog.models.items() if not model.entry.retires_on}
    routes = catalog.profiles | {
        alias: (undated[target],) for alias, target in catalog.aliases.items() if target in undated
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
    for unit in ("second", "character"):
        if price.fees.get(unit, 0) >= _DEAREST_UNIT_USD:
            found.append(f"fees.{unit} looks too high; it is read as dollars for one {unit}")
    for names, usual in (
        (price.fees, [*rates.LIST_FEES, *UNIT_FEES.values()]),
        (price.multipliers, [*rates.LIST_MULTIPLIERS, "flex"]),
    ):
        unusual = (name for name in names if name not in usual and name not in rates.ORDINARY_TIERS)
        found += [f'"{name}" is not a usual name{near}' for name in unusual if (near := suggestion(name, usual))]
    return found


def price_table(price: Price) -> dict[str, Any]:
    """As the file has it."""
    table = {key: getattr(price, key) for key in price.__struct_fields__}
    if price.long_context:
        table["long_context"] = {key: getattr(price.long_context, key) for key in price.long_context.__struct_fields__}
    if not price.input and not price.fees.keys().isdisjoint(UNIT_FEES.values()):
        del table["input"]
    return {key: value for key, value in table.items() if value not in (None, {})}


def figures(price: Price) -> dict[tuple[str, ...], Decimal | int]:
    found: dict[tuple[str, ...], Decimal | int] = {}
    for key, value in price_table(price).items():
        if isinstance(value, dict) and key != "starting":
            found |= {(key, name): figure for name, figure in value.items()}
        elif isinstance(value, Decimal):
            found[(key,)] = value
    return found


def served(catalog: Catalog) -> list[Model]:
    return [model for model in catalog.models.values() if model.entry.status != "retired"]
