"""Which accounts are running dry, and which limits are refusing calls.

A limit refuses a call whose hold is more than what is left, which can be long before it is used up. So one counts as
refusing if the log shows that it refused a call which still would not fit.
"""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import Item
from farebox.errors import Unavailable
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import DAY_MS, day_of
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.store import Store
from farebox.ledger.views import Json, names_view
from farebox.operations.reports.usage import read_usage
from farebox.operations.terms import describe

PACE_DAYS = 7
SHORT_RUNWAY_DAYS = 3
# From the gravest.
WARNINGS = ("refusing calls", "no credit", "running low", "low balance")

_FEW_ACCOUNTS = 20  # The usage of more is read together.


def mark_limits(purse: Json, refused: Sequence[Json]) -> Json:
    """A described purse, with `refusing` on each limit. `refused` are the log's lines about limits, newest first."""
    if "trouble" in purse:
        return purse
    limits = []
    for limit in purse["limits"]:
        if "limit_usd" in limit:
            left_usd = Decimal(limit["limit_usd"]) - Decimal(limit["spent_usd"])
            refusing = _refusing(purse, limit["kind"], limit["period"], left_usd, refused)
        else:
            lines = _lines_of(purse, "requests", limit["period"], refused)
            refusing = None if limit["available"] > 0 else _summary(lines)
        limits.append(limit | {"refusing": refusing})
    return purse | {"limits": limits}


def _refusing(purse: Json, kind: str, period: str | None, left_usd: Decimal, refused: Sequence[Json]) -> Json | None:
    reach_usd = left_usd + Decimal(purse["overdraft_usd"]) if left_usd > 0 else left_usd
    # Once output is fitted, a hold that was refused whole would be cut down. One refused since is already as small.
    lines = [line for line in _lines_of(purse, kind, period, refused) if line.get("fitted") or not purse["fit_output"]]
    lines = [line for line in lines if Decimal(line.get("hold_usd", 0)) > reach_usd]
    return _summary(lines) if lines or left_usd <= 0 else None


def _lines_of(purse: Json, kind: str, period: str | None, refused: Sequence[Json]) -> list[Json]:
    wanted = {"account": purse["account"], "limit_resource": purse.get("resource"), "limit_kind": kind}
    wanted["limit_period"] = period
    return [line for line in refused if all(line.get(name) == value for name, value in wanted.items())]


def _summary(lines: Sequence[Json]) -> Json:
    latest = lines[0] if lines else {}
    return {"calls": len(lines), "at": latest.get("at"), "hold_usd": latest.get("hold_usd"), "code": latest.get("code")}


async def standings(store: Store, names: Sequence[str], refused: Sequence[Json]) -> list[Json]:
    """Each account described, with any `warning`, the `days_left` at its recent pace, and whether it `is_in_use`."""
    keys = [layout.purse_key(PurseId(name)) for name in names]
    items = {item["pk"]: item for item in await store.get_many(store.state, keys)}
    accounts = await gather_bounded(_described(store, items.get(key["pk"], key)) for key in keys)
    pace = await _daily_charges(store, [account["account"] for account in accounts if account.get("is_in_use")])
    by_account: dict[str, list[Json]] = {}
    for line in refused:
        by_account.setdefault(line["account"], []).append(line)
    return [_warned(each, pace.get(each["account"]), by_account.get(each["account"], [])) for each in accounts]


async def standing(store: Store, account: Json, refused: Sequence[Json]) -> Json:
    """Of one account that has been described."""
    return _warned(account, (await _daily_charges(store, [account["account"]])).get(account["account"]), refused)


async def _described(store: Store, item: Item) -> Json:
    try:
        purse = Purse.from_item(item)
    except Unavailable as error:
        return names_view(layout.purse_owner(item)) | {"trouble": str(error)}
    is_in_use = bool(purse.holds) or purse.last_charge_ms > store.now_ms() - PACE_DAYS * DAY_MS
    return await describe(store, purse) | {"is_in_use": is_in_use}


async def _daily_charges(store: Store, names: Sequence[str]) -> dict[str, Decimal]:
    today = day_of(store.now_ms())
    whose: Sequence[str | None] = names if len(names) <= _FEW_ACCOUNTS else [None]
    found = await gather_bounded(read_usage(store, name, today - timedelta(PACE_DAYS - 1), today) for name in whose)
    rows = (row for usage in found for row in usage.by("account")["rows"])
    return {row["account"]: Decimal(row["charge_usd"]) / PACE_DAYS for row in rows}


def _warned(account: Json, daily_usd: Decimal | None, refused: Sequence[Json]) -> Json:
    if "trouble" in account or account["status"] != "active":
        return mark_limits(account, refused) | {"warning": None}
    balance_usd, threshold = Decimal(account["balance_usd"]), account["low_balance_usd"]
    refusing = _refusing(account, "credit", None, balance_usd, refused)
    days_left = balance_usd / daily_usd if daily_usd and balance_usd > 0 else None
    applies = (
        refusing and refusing["calls"],
        balance_usd <= 0,
        days_left is not None and days_left < SHORT_RUNWAY_DAYS,
        threshold and balance_usd < Decimal(threshold),
    )
    warning = next((warning for warning, holds in zip(WARNINGS, applies, strict=True) if holds), None)
    about = {"warning": warning, "refusing": refusing, "days_left": None if days_left is None else int(days_left)}
    return mark_limits(account, refused) | about
