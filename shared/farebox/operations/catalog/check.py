"""What a valid catalog holds, what in it will surprise, and how its prices differ from genai-prices."""

import json
from dataclasses import dataclass, replace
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
from farebox.wire.protocols import UNIT_FEES

if TYPE_CHECKING:
    from farebox.operations.catalog.listings import Listing
    from farebox.operations.catalog.prices import ListPrice

# No model is this cheap for a million tokens, and nearly all are cheaper than this for one.
_PER_TOKEN_BELOW_USD = Decimal("0.0005")
_DEAREST_UNIT_USD = Decimal("0.002")  # A price by the minute, or by the thousand characters, is above this.


@dataclass(frozen=True)
class Difference:
    keys: tuple[str, ...]  # Below the model's `price`, except for `retires_on`.
    catalog: Decimal | int | date | None
    listed: Decimal | int | date | None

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
        "warnings": warnings_about(catalog),
    }


def warnings_about(catalog: Catalog) -> list[str]:
    found = [] if catalog.models else ["there are no models; add one with `farebox catalog add PROVIDER/MODEL`"]
    for model in _served(catalog):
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


def price_drift(catalog: Catalog, today: date) -> dict[str, Any]:
    from genai_prices import __version__

    from farebox.operations.catalog.prices import list_price

    drift, not_compared, upcoming, compared = [], [], [], 0
    catalog = catalog.on(today)
    for model in _served(catalog):
        try:
            listing = _exact_listing(model)
            listed = list_price(listing, model.provider, today, model.protocols)
        except (Invalid, NotFound) as error:
            not_compared.append({"model": model.id, "reason": str(error)})
            continue
        compared += 1
        for difference in model_differences(catalog, model, listed):
            drift.append({"model": model.id, "matched": listing.name} | difference.as_json())
        upcoming += [{"model": model.id, "changes_on": day.isoformat()} for day in listed.later]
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


def model_differences(catalog: Catalog, model: Model, listed: "ListPrice") -> list[Difference]:
    """On the catalog's day, and what is new on each later day on which either side changes."""
    from farebox.operations.catalog.listings import retires_on

    entry, timeline = model.entry, catalog.timelines.get(model.id, {})
    ours, theirs = entry.price, listed.price
    found = known = differences(ours, theirs)
    for day in sorted({*listed.later, *(day for day in timeline if day > catalog.day)}):
        ours, theirs = timeline[day].entry.price if day in timeline else ours, listed.later.get(day, theirs)
        new = [each for each in differences(ours, theirs) if each not in known]
        found = found + [replace(each, keys=("starting", day.isoformat(), *each.keys)) for each in new]
        known = differences(ours, theirs)
    closes_on = retires_on(entry.provider, model.provider, entry.upstream_model)
    if closes_on and closes_on < (entry.retires_on or date.max):
        found.append(Difference(("retires_on",), entry.retires_on, closes_on))
    return found


def dated_changes(listed: "ListPrice") -> dict[str, dict[str, Any]]:
    """As `starting` has them."""
    starting: dict[str, dict[str, Any]] = {}
    before = listed.price
    for day, price in listed.later.items():
        table = price_table(price)
        if before.long_context and not price.long_context:  # A date cannot remove a key, but it can level the rates.
            output = price.input if price.output is None else price.output
            table["long_context"] = price_table(before)["long_context"] | {"input": price.input, "output": output}
        starting[day.isoformat()], before = _changed(price_table(before), table), price
    return {day: keys for day, keys in starting.items() if keys}


def _changed(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    changed = {
        key: _changed(old.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in new.items()
        if value != old.get(key)
    }
    return {key: value for key, value in changed.items() if value != {}}


def differences(ours: Price | None, listed: Price) -> list[Difference]:
    """Each listed figure that is not what the catalog charges, defaults counted. What the source omits is no drift."""
    charged: dict[tuple[str, ...], Decimal | int] = {}
    if ours:
        charged |= {(kind,): rate for kind, rate in rates.token_rates(ours).items()}
        charged |= {("fees", name): fee for name, fee in rates.fees(ours).items()}
        charged |= {("multipliers", tier): rates.multiplier(ours, [tier]) for tier in listed.multipliers}
        charged |= figures(ours)
    wanted = figures(listed)
    is_level = ours and rates.token_rates(ours, long=True) == rates.token_rates(ours)
    dropped = [keys for keys in charged if keys[0] == "long_context" and keys not in wanted and not is_level]
    compared = (Difference(keys, charged.get(keys), wanted.get(keys)) for keys in [*wanted, *dropped])
    return [difference for difference in compared if difference.catalog != difference.listed]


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


def _served(catalog: Catalog) -> list[Model]:
    return [model for model in catalog.models.values() if model.entry.status != "retired"]


def _text(figure: Decimal | int | date | None) -> str | int | None:
    if isinstance(figure, date):
        return figure.isoformat()
    return decimal_text(figure) if isinstance(figure, Decimal) else figure
