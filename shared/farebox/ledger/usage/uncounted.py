"""Charges that are in the Ledger but not yet in the rollups, found without reading an account's history.

Such a charge usually still has its hold in the account's purse. If a gateway or the sweeper has applied it, it is
among the account's newest events. One that is neither needs `ledger rebuild --usage`.
"""

from collections.abc import Sequence
from contextlib import suppress

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import Item
from farebox.errors import Unavailable
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import DAY_MS, id_floor
from farebox.ledger.rules.events import CHARGE_TYPES, Charge, from_item
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.settlement import ended
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups

MAX_BACKLOG = 20_000

_PAGE_EVENTS = 40
_MAX_PAGES_WITHOUT_CHARGE = 5
_RECENT_MS = 2 * DAY_MS  # A stream keeps a record for one day.


async def uncounted_charges(store: Store, accounts: Sequence[str], start_ms: int, end_ms: int) -> list[Charge]:
    """Those dated from `start_ms` to before `end_ms` that had no marker when looked at."""

    async def of_account(item: Item) -> list[Charge]:
        try:
            purse = Purse.from_item(item)
        except Unavailable:  # Damaged, or stopped for a rebuild.
            return await _backlog(store, layout.purse_owner(item).account, start_ms, end_ms)
        found = await unmarked(store, [event for event in await ended(store, purse) if isinstance(event, Charge)])
        if purse.last_charge_ms >= max(start_ms, store.now_ms() - _RECENT_MS):
            found += await _backlog(store, purse.account, start_ms, end_ms)
        return found

    items = await store.get_many(store.state, [layout.purse_key(PurseId(account)) for account in accounts])
    charges = {event.id: event for found in await gather_bounded(map(of_account, items)) for event in found}
    return [event for event in charges.values() if start_ms <= event.at_ms < end_ms]


async def unmarked(store: Store, charges: Sequence[Charge]) -> list[Charge]:
    keys = {event.id: rollups.marker(event.id) for event in charges}
    counted = {item["pk"] for item in await store.get_many(store.state, list(keys.values()))}
    return [event for event in charges if keys[event.id]["pk"] not in counted]


async def _backlog(store: Store, account: str, start_ms: int, end_ms: int) -> list[Charge]:
    """Settlement works oldest first, so go back until a page of charges has all been counted."""
    found: list[Charge] = []
    page: list[Item] = []
    pages_without_charge = 0
    first, last = id_floor(max(0, start_ms - DAY_MS)), id_floor(end_ms)
    async for item in store.query(store.ledger, account, first, last, backwards=True, page_size=_PAGE_EVENTS):
        page.append(item)
        if len(page) == _PAGE_EVENTS:
            charges, page = _charges_in(page), []
            behind = await unmarked(store, charges)
            found += behind
            pages_without_charge += not charges
            if (charges and not behind) or pages_without_charge == _MAX_PAGES_WITHOUT_CHARGE:
                break
            if len(found) > MAX_BACKLOG:
                cause = f"settlement is over {MAX_BACKLOG:,} charges behind for {account!r}"
                raise Unavailable(f"{cause}: run `farebox ledger rebuild --usage`, which stops nothing")
    return found + await unmarked(store, _charges_in(page))


def _charges_in(items: list[Item]) -> list[Charge]:
    charges: list[Charge] = []
    for item in items:
        with suppress(ValueError):  # Settlement skips it too, and `ledger verify` names it.
            if item.get("type") in CHARGE_TYPES and isinstance(event := from_item(item), Charge):
                charges.append(event)
    return charges
