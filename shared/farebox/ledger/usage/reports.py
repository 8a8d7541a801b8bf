"""Usage reports from the rollups: one query for each day, however many requests there were."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Literal

from farebox.concurrency import gather_bounded
from farebox.errors import Invalid, NotFound
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import iso, ms_of
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups
from farebox.ledger.usage.uncounted import uncounted_charges, unmarked
from farebox.ledger.views import Json
from farebox.money import usd_text

Dimension = Literal["day", "account", "resource", "key", "model"]

_ONE_DAY = timedelta(days=1)


async def usage_totals(
    store: Store, account: str | None, resource: str | None, since: date | None, until: date | None
) -> rollups.Totals:
    """Both days are UTC and included. With none given, the report runs from the opening of the account to today.

    Charges that settlement has not reached yet are included, once. Nothing is written.
    """
    if since and until and since > until:
        raise Invalid(f"the report would end on {until}, before it starts on {since}")
    today = date.fromisoformat(iso(store.now_ms())[:10])
    opened = await opening_days(store, account)
    # A day either side, since charges are dated by the gateways' clocks.
    first = max(since or date.min, min([today, *opened.values()]) - _ONE_DAY)
    last = min(until or date.max, today + _ONE_DAY)
    if first > last:
        return {}
    within = [name for name in (account, resource) if name is not None]
    pending = await uncounted_charges(store, list(opened), ms_of(f"{first}T00Z"), ms_of(f"{last + _ONE_DAY}T00Z"))
    pending = [event for event in pending if resource in (None, event.resource)]

    by_day: dict[str, rollups.Totals] = {}
    days = [str(first + offset * _ONE_DAY) for offset in range((last - first).days + 1)]
    while days:
        by_day |= zip(days, await gather_bounded(rollups.read_day(store, day, *within) for day in days), strict=True)
        # A charge that was counted meanwhile may or may not be in the rows just read, so its day is read again.
        still = {event.id: event for event in await unmarked(store, pending)}
        days = sorted({event.at[:10] for event in pending if event.id not in still})
        pending = list(still.values())
    totals = {row: figures for rows in by_day.values() for row, figures in rows.items()}
    for event in pending:
        rollups.add_to(totals, event)
    return totals


def usage_report(totals: rollups.Totals, by: Sequence[Dimension], *, retail: bool = False) -> Json:
    """`retail` leaves out the provider's cost and the margin, for callers."""
    groups: dict[tuple[str, ...], Counter[str]] = {}
    total: Counter[str] = Counter()
    for row, figures in totals.items():
        names = tuple(row.key_id if dimension == "key" else getattr(row, dimension) for dimension in by)
        groups.setdefault(names, Counter()).update(figures)
        total.update(figures)
    rows = [dict(zip(by, names, strict=True)) | _figures(groups[names], retail) for names in sorted(groups)]
    return {"by": list(by), "rows": rows, "total": _figures(total, retail)}


def _figures(figures: Counter[str], retail: bool) -> Json:
    view: Json = {name: figures[name] for name in rollups.FIGURES if not name.endswith("_nanos")}
    cost, charge = figures["cost_nanos"], figures["charge_nanos"]
    if retail:
        return view | {"charge_usd": usd_text(charge)}
    return view | {"cost_usd": usd_text(cost), "charge_usd": usd_text(charge), "margin_usd": usd_text(charge - cost)}


async def opening_days(store: Store, account: str | None) -> dict[str, date]:
    """When this account was opened, or each of them."""
    if account is None:
        entries = [item async for item in store.state_items(layout.DIRECTORY)]
    elif entry := await store.get(store.state, layout.directory_key(account)):
        entries = [entry]
    else:
        raise NotFound(f"there is no account {account!r}: see `farebox account list`")
    return {entry["sk"]: date.fromisoformat(entry["created_at"][:10]) for entry in entries}
