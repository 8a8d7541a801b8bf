"""How a catalog's prices differ from those of genai-prices."""

from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Any

from genai_prices import __version__

from farebox.catalog import Catalog, Model
from farebox.catalog.schema import Price
from farebox.errors import Invalid, NotFound
from farebox.money import decimal_text
from farebox.operations.catalog.check import figures, price_table, served
from farebox.operations.catalog.listings import Listing, find_listing, retires_on
from farebox.operations.catalog.prices import ListPrice, list_price
from farebox.pricing import rates


@dataclass(frozen=True)
class Difference:
    keys: tuple[str, ...]  # Below the model's `price`, except for `retires_on`.
    catalog: Decimal | int | date | None
    listed: Decimal | int | date | None

    def as_json(self) -> dict[str, Any]:
        return {"key": ".".join(self.keys), "catalog": _text(self.catalog), "listed": _text(self.listed)}


def price_drift(catalog: Catalog, today: date) -> dict[str, Any]:
    drift, not_compared, upcoming, compared = [], [], [], 0
    catalog = catalog.on(today)
    for model in served(catalog):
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


def _exact_listing(model: Model) -> Listing:
    entry = model.entry
    priced_as = entry.price.priced_as if entry.price else None
    listing = find_listing(entry.provider, model.provider, entry.upstream_model, priced_as)
    if not listing.exact:
        raise NotFound(
            f'it only resembles {listing.name}; if that is its price, set price.priced_as = "{listing.name}"'
        )
    return listing


def model_differences(catalog: Catalog, model: Model, listed: ListPrice) -> list[Difference]:
    """On the catalog's day, and what is new on each later day on which either side changes."""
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


def dated_changes(listed: ListPrice) -> dict[str, dict[str, Any]]:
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


def _text(figure: Decimal | int | date | None) -> str | int | None:
    if isinstance(figure, date):
        return figure.isoformat()
    return decimal_text(figure) if isinstance(figure, Decimal) else figure
