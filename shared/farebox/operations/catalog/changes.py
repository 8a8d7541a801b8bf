"""What callers would notice if one catalog replaced another."""

from datetime import date
from decimal import Decimal
from typing import Any

from farebox.catalog import Catalog, Model
from farebox.money import decimal_text
from farebox.operations.catalog.check import figures
from farebox.wire.protocols import UNIT_FEES

_Facts = dict[str, str]

_HEADLINE = ("base_url", "leads to", "input", "output", *(f"fees.{unit}" for unit in UNIT_FEES.values()))


def changes_between(old: Catalog | None, new: Catalog) -> list[dict[str, Any]]:
    """Rates include the provider's surcharge. `starting` is None for what changes at once."""
    before, after = _facts(old) if old else {}, _facts(new)
    rows = []
    for name in after | before:
        if name not in before:
            rows.append(_row(name, "added", None, _headline(after[name])))
        elif name not in after:
            rows.append(_row(name, "removed", _headline(before[name]), None))
        else:
            rows += [_row(name, *difference) for difference in _differences(before[name], after[name])]
    for name in new.models:
        if name in new.timelines or (old and name in old.timelines):
            rows += _later_rows(name, old if old and name in old.models else None, new)
    return rows


def _later_rows(name: str, old: Catalog | None, new: Catalog) -> list[dict[str, Any]]:
    """A model that is new is compared with what it is today."""
    olds, news = old.timelines.get(name, {}) if old else {}, new.timelines.get(name, {})
    was, becomes = (old or new).models[name], new.models[name]
    rows, known = [], _differences(_model_facts(was), _model_facts(becomes))
    for day in sorted(day for day in {*olds, *news} if day > new.day):
        was, becomes = olds.get(day, was), news.get(day, becomes)
        differences = _differences(_model_facts(was), _model_facts(becomes))
        rows += [_row(name, *difference, day) for difference in differences if difference not in known]
        known = differences
    return rows


def _differences(was: _Facts, becomes: _Facts) -> list[tuple[str, str | None, str | None]]:
    return [(key, was.get(key), becomes.get(key)) for key in becomes | was if was.get(key) != becomes.get(key)]


def _row(name: str, key: str, old: str | None, new: str | None, day: date | None = None) -> dict[str, Any]:
    return {"name": name, "key": key, "old": old, "new": new, "starting": day.isoformat() if day else None}


def _headline(facts: _Facts) -> str:
    return ", ".join(f"{key} {facts[key]}" for key in _HEADLINE if key in facts) or "no price"


def _facts(catalog: Catalog) -> dict[str, _Facts]:
    providers = catalog.providers.items()
    return (
        {f"provider {name}": {"base_url": each.base_url, "billing": each.billing} for name, each in providers}
        | {name: _model_facts(model) for name, model in catalog.models.items()}
        | {route: {"leads to": ", ".join(each.id for each in members)} for route, members in catalog.profiles.items()}
        | {alias: {"leads to": target} for alias, target in catalog.aliases.items()}
    )


def _model_facts(model: Model) -> _Facts:
    entry = model.entry
    facts = {"status": entry.status + (", private" if entry.private else "")}
    facts["served by"] = f"{entry.provider}: {entry.upstream_model}"
    amounts = {("markup_percent",): model.markup_percent} | (figures(model.price) if model.price else {})
    return facts | {
        ".".join(keys): decimal_text(amount) if isinstance(amount, Decimal) else str(amount)
        for keys, amount in amounts.items()
    }
