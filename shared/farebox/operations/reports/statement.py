"""A month's statement: opening balance + grants + adjustments - charges = closing balance.

A refund is an adjustment in the month when it is made, so that it never changes a month that has been closed. So is
an expiry, in the month when it is written off.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import Item
from farebox.errors import Conflict, Invalid, Unavailable
from farebox.ledger.repair.history import read_history
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import (
    CHANGE_SLOT,
    CreditAdjusted,
    CreditEvent,
    CreditExpired,
    CreditGranted,
    CreditRefunded,
    header,
)
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.settlement import current
from farebox.ledger.store import Store
from farebox.ledger.usage.reports import opening_days, usage_report, usage_totals
from farebox.ledger.usage.rows import Totals
from farebox.ledger.views import Json, plain
from farebox.money import to_usd, usd_text
from farebox.operations.checks import check_text
from farebox.operations.credit import movements
from farebox.operations.reports.usage import TIMEZONE


async def statement(store: Store, account: str, month: str) -> Json:
    """`month` is UTC, as in 2027-01. It holds retail figures only, so it can go to the customer."""
    check_text("an account's name", account)
    found = await _statements(store, account, month, lambda task, done, total: None)
    if not found:
        raise Invalid(f"account {account!r} was opened after {month}")
    return found[0]


async def all_statements(
    store: Store, month: str, progress: Callable[[str, int, int], None] = lambda task, done, total: None
) -> list[Json]:
    """For every account that had been opened by the month's end, by name."""
    return await _statements(store, None, month, progress)


async def _statements(
    store: Store, account: str | None, month: str, progress: Callable[[str, int, int], None]
) -> list[Json]:
    if not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
        raise Invalid("write the month like 2027-01")
    this_month = iso(store.now_ms())[:7]
    if month > this_month:
        raise Invalid(f"{month} has not begun")
    names = [name for name, day in (await opening_days(store, account)).items() if str(day)[:7] <= month]
    # Purses first: usage that is read later must cover at least what they have been charged.
    keys = [layout.purse_key(PurseId(name)) for name in names]
    items = {item["pk"]: item for item in await store.get_many(store.state, keys)}
    purses = await gather_bounded(_purse(store, items.get(layout.partition(name))) for name in names)
    usage: dict[str, Totals] = defaultdict(dict)
    for row, figures in (await usage_totals(store, account, None, None, None)).items():
        usage[row.account][row] = figures
    done = 0

    async def one(name: str, purse: Purse | None) -> Json:
        nonlocal done
        moved = await movements(store, name)
        is_short = purse is None or _charged(usage[name]) < _credited(moved, purse.last_change) - _booked(purse)
        lapsed = _not_written_off(purse, moved) if purse and month == this_month else []
        view = _view(name, month, moved + lapsed, await _replayed_usage(store, name) if is_short else usage[name])
        done += 1
        progress("adding up", done, len(names))
        return view | {"month_has_ended": month < this_month, "replayed": is_short}

    return await gather_bounded(one(name, purse) for name, purse in zip(names, purses, strict=True))


async def _purse(store: Store, item: Item | None) -> Purse | None:
    with suppress(Unavailable):
        return await current(store, Purse.from_item(item)) if item else None
    return None


def _booked(purse: Purse) -> int:
    """The Ledger's own sum, which has credit that has expired until that is written off."""
    return purse.credit.left - purse.credit.shift


def _not_written_off(purse: Purse, moved: list[CreditEvent]) -> list[CreditExpired]:
    """The events that the sweeper is about to write, so that the month so far closes on the balance."""
    if not purse.credit.shift:
        return []
    written = {event.reference for event in moved if isinstance(event, CreditExpired)}
    stretch_ms = purse.schedule.stretch_at(purse.at_ms)
    left = purse.spending(stretch_ms, whole=False).left
    return [
        CreditExpired(
            **header(purse.account, "", CHANGE_SLOT, purse.at_ms),
            number=0,
            amount_usd=to_usd(-left[lot.reference]),
            reference=lot.reference,
            expires_at=iso(lot.ends_ms),
        )
        for lot in purse.schedule.lots
        if lot.ends_ms <= stretch_ms and lot.reference not in written
    ]


async def _replayed_usage(store: Store, account: str) -> Totals:
    """The slow way, for an account whose rollups lack charges."""
    history = await read_history(store, account)
    if history.faults:
        raise Conflict(f"the statement of {account!r} cannot be added up: {history.faults[0]}")
    return history.usage


def _view(account: str, month: str, moved: list[CreditEvent], usage: Totals) -> Json:
    opening = _credited([event for event in moved if event.at[:7] < month])
    opening -= _charged({row: figures for row, figures in usage.items() if row.day[:7] < month})
    moved = [event for event in moved if event.at[:7] == month]
    usage = {row: figures for row, figures in usage.items() if row.day[:7] == month}
    grants = _credited([event for event in moved if isinstance(event, CreditGranted)])
    amounts = {
        "opening_balance": opening,
        "grants": grants,
        "adjustments": _credited(moved) - grants,
        "refunds": _credited(event for event in moved if isinstance(event, CreditRefunded)),  # Part of those.
        "expiries": _credited(event for event in moved if isinstance(event, CreditExpired)),  # Likewise.
        "charges": _charged(usage),
        "closing_balance": opening + _credited(moved) - _charged(usage),
    }
    report = usage_report(usage, ["model"], retail=True)
    return {
        "account": account,
        "month": month,
        "timezone": TIMEZONE,
        **{f"{name}_usd": usd_text(nanos) for name, nanos in amounts.items()},
        "requests": report["total"]["requests"],
        "movements": [_movement_view(event) for event in moved if not _was_used_up(event)],
        "models": report["rows"],
    }


def _was_used_up(event: CreditEvent) -> bool:
    return isinstance(event, CreditExpired) and not event.amount_usd


def _movement_view(event: CreditEvent) -> Json:
    assert isinstance(event, CreditGranted | CreditAdjusted | CreditRefunded | CreditExpired)
    return {
        "at": event.at,
        "type": event.type,
        "amount_usd": plain(event.amount_usd),
        "reference": event.generation_id if isinstance(event, CreditRefunded) else event.reference,
        "reason": event.reason,
        "expires_at": event.expires_at if isinstance(event, CreditGranted | CreditExpired) else None,
    }


def _credited(moved: Iterable[CreditEvent], last_change: int | None = None) -> int:
    counted = (event for event in moved if last_change is None or event.number <= last_change)
    return sum(event.amount_nanos for event in counted)


def _charged(usage: Totals) -> int:
    return sum(figures["charge_nanos"] for figures in usage.values())
