"""What callers would notice if one catalog replaced another."""

from datetime import date
from decimal import Decimal
from typing import Any

from farebox.catalog import Catalog, Model
from farebox.money import decimal_text
from farebox.operations.catalog.check import figures


def changes_between(old: Catalog | None, new: Catalog) -> list[dict[str, Any]]:
    """Rates include the provider's surcharge. `starting` is None for what changes at once."""
    days = sorted({*new.later_days, *(old.later_days if old else ())})
    dated = {*new.timelines, *(old.timelines if old else ())}
    rows: list[dict[str, Any]] = []
    earlier: dict[tuple[str, str], tuple[str | None, str | None]] = {}
    for day in [None, *days]:
        before, after = (_facts(each, day, dated) if each else {} for each in (old, new))
        for name in after | before:
            was, becomes = before.get(name, {}), after.get(name, {})
            if was and not becomes:
                was = {key: was[key] for key in list(was)[:1] if day is None}  # One row says that it is gone.
            for key in becomes | was:
                pair = was.get(key), becomes.get(key)
                if pair[0] != pair[1] and earlier.get((name, key)) != pair:
                    starting = day.isoformat() if day else None
                    rows.append({"name": name, "key": key, "old": pair[0], "new": pair[1], "starting": starting})
                earlier[name, key] = pair
    return rows


def _facts(catalog: Catalog, day: date | None, dated: set[str]) -> dict[str, dict[str, str]]:
    if day:
        return {name: _model_facts(model) for name, model in catalog.on(day).models.items() if name in dated}
    return (
        {
            f"provider {name}": {"base_url": each.base_url, "billing": each.billing}
            for name, each in catalog.providers.items()
        }
        | {name: _model_facts(model) for name, model in catalog.models.items()}
        | {route: {"leads to": ", ".join(each.id for each in members)} for route, members in catalog.profiles.items()}
        | {alias: {"leads to": target} for alias, target in catalog.aliases.items()}
    )


def _model_facts(model: Model) -> dict[str, str]:
    entry = model.entry
    facts = {"status": entry.status + (", private" if entry.private else "")}
    facts["served by"] = f"{entry.provider}: {entry.upstream_model}"
    amounts = {("markup_percent",): model.markup_percent} | (figures(model.price) if model.price else {})
    return facts | {".".join(keys): decimal_text(Decimal(amount).normalize() + 0) for keys, amount in amounts.items()}
