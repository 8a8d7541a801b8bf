"""Restoring State from the Ledger. Unlike verify it stops the account, since a running request would be lost."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

from farebox.concurrency import gather_bounded
from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Busy, ConditionFailed, Item
from farebox.errors import Conflict
from farebox.ledger.ending import expire, is_overdue
from farebox.ledger.repair.history import History, place_of, read_history
from farebox.ledger.repair.survey import read_state
from farebox.ledger.rules import events, layout
from farebox.ledger.rules.clock import HOLD_LIFETIME_MS, id_floor, id_ms
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.purse_updates import ANNOUNCEMENT
from farebox.ledger.store import ATTEMPTS, Store
from farebox.ledger.usage import rollups, rows

_LONGEST_POLL_SECONDS = 10
_LEAST_EPOCH = 2**60  # Of a rebuilt account. Counting changes never gets there.
_RECOUNT_BATCH = 1_000


@dataclass
class Stopped:
    """An account that admits nothing and takes no change."""

    account: str
    marker: events.RebuildStarted
    holds: dict[str, int] = field(default_factory=dict)

    @property
    def guard(self) -> Update:
        """On each write of this rebuild, so that one that is resent or lands late cannot undo live traffic."""
        guard = Update(layout.purse_key(PurseId(self.account)))
        guard.require("frozen", "=", self.marker.id)
        return guard


async def stop(store: Store, account: str) -> Stopped:
    """Safe to repeat, so a rebuild that was cut short is finished by the next."""
    key = layout.purse_key(PurseId(account))
    marker = events.RebuildStarted(**events.header(account, store.new_id(), events.CHANGE_SLOT, store.now_ms()))
    for _ in range(ATTEMPTS):
        item = await store.get(store.state, key) or {}
        if item.get("frozen") == marker.id:
            holds = item.get("holds")
            readable = holds.items() if isinstance(holds, dict) else ()
            return Stopped(account, marker, {name: nanos for name, nanos in readable if _is_hold(name, nanos)})
        update = Update(key)
        # A rebuild ends with a new epoch, so a stray copy of this write cannot stop the account again.
        if type(item.get("epoch")) in (int, Decimal):
            update.require("epoch", "=", item["epoch"])
        else:
            update.conditions.append(f"NOT epoch >= {update.value(_LEAST_EPOCH)}")
        update.set("frozen", marker.id)
        update.set(ANNOUNCEMENT, events.to_item(marker))
        with suppress(ConditionFailed):
            await store.update(update)
    raise Busy(f"account {account!r} keeps changing")


async def wait_out(store: Store, stopped: Stopped, on_wait: Callable[[str], None]) -> None:
    """Return once no request admitted before the stop can still be running.

    The marker follows every earlier `hold.placed` through the stream, so once it is in the Ledger all holds are
    known. If it never comes, only time tells.
    """
    account, stopped_ms = stopped.account, store.now_ms()
    running: set[str] | None = None
    while (waited_ms := store.now_ms() - stopped_ms) < HOLD_LIFETIME_MS:
        if running is None and await store.event(account, stopped.marker.entry):
            recent = store.query(store.ledger, account, id_floor(store.now_ms() - HOLD_LIFETIME_MS))
            entries = [item["entry"].partition("#") async for item in recent]
            running = {name for name, _, slot in entries if slot == events.HOLD_SLOT} | stopped.holds.keys()
            running -= {name for name, _, slot in entries if slot == events.END_SLOT}
        elif running:
            keys = [{"account": account, "entry": f"{name}#{events.END_SLOT}"} for name in sorted(running)]
            running -= {item["entry"].partition("#")[0] for item in await store.get_many(store.ledger, keys)}
        if running is None:
            on_wait("for settlement to catch up")
        elif running := {name for name in running if not is_overdue(store, name)}:
            on_wait(f"for {len(running)} running requests")
        else:
            return
        await asyncio.sleep(min(1 + waited_ms / 20_000, _LONGEST_POLL_SECONDS))


async def restore(store: Store, stopped: Stopped, key_items: list[Item], usage_items: list[Item]) -> History:
    """Write the account's State anew and start it again. `key_items` and `usage_items` are what a scan found."""
    account = stopped.account
    history = await read_history(store, account)
    abandoned = stopped.holds | {name: placed.hold_nanos for name, placed in history.open_holds.items()}
    written = await gather_bounded(expire(store, account, name, nanos) for name, nanos in abandoned.items())
    if not all(written):  # Some had ended, perhaps since the history was read.
        history = await read_history(store, account)

    last_change = max(history.change_numbers, default=0)
    items = {place: item for place in history.records if (item := history.record(place, last_change))}
    history.faults += history.wrong_refunds(last_change)
    for purse_id in history.purse_ids:
        purse = _rebuilt_purse(history, purse_id, last_change)
        purse.epoch = _LEAST_EPOCH + store.random.getrandbits(60)  # One that no gateway can have cached.
        items[place_of(purse.key)] = purse.to_item()
        items |= {place_of(each): each for lot in purse.schedule.lots for each in layout.reminders_of(account, lot)}

    # With every marker in place first, no redelivery can add to a row that is being replaced.
    await store.write_state(rollups.marker(debit.hold_id) for debit in history.purses[PurseId(account)].debits)
    items |= {place_of(item): item for item in rows.items_of(history.usage)}
    existing = {place_of(item): item for item in usage_items} | await read_state(store, account, key_items)
    head_place = place_of(stopped.guard.key)
    strays = [item for place, item in existing.items() if place not in items and place != head_place]
    head = items.pop(head_place, None)
    try:
        # Strays go first, or the sweeper could move a usage row of format 1 into one that already includes it.
        await store.write_state_if(stopped.guard, (), strays)
        await store.write_state_if(stopped.guard, items.values())
        # Last, because it lets the account run again.
        await (store.replace_if(stopped.guard, head) if head else store.write_state(deletes=[stopped.guard.key]))
    except ConditionFailed:
        # Unless it is still stopped, an earlier try of the last write landed, or another rebuild has finished.
        if (await store.get(store.state, stopped.guard.key) or {}).get("frozen"):
            raise Conflict(f"another rebuild of {account!r} has begun: let it finish, or run this again") from None
    return history


async def recount_usage(store: Store, account: str) -> int:
    """Add the charges whose stream records were lost to the rollups. This much is safe beside traffic."""
    added = 0
    batch: list[events.Charge] = []
    async for item in store.query(store.ledger, account):
        if item.get("type") in events.CHARGE_TYPES:
            try:
                if isinstance(event := events.from_item(item), events.Charge):
                    batch.append(event)
            except ValueError as error:
                raise Conflict(f"entry {item['entry']} of {account!r} is not a readable event: {error}") from None
        if len(batch) == _RECOUNT_BATCH:
            added += await rollups.count(store, batch)
            batch = []
    return added + await rollups.count(store, batch)


def _rebuilt_purse(history: History, purse_id: PurseId, last_change: int) -> Purse:
    """With every charge applied, and every money meter in the window of the latest."""
    past = history.purses[purse_id]
    latest_ms = max((debit.at_ms for debit in past.debits if debit.nanos), default=0)
    windows_ms = {limit.name: latest_ms for terms in past.terms.values() for limit in terms.limits}
    purse = history.purse(purse_id, last_change, lambda debit: True, windows_ms)
    assert purse
    purse.hold_count = past.last_hold_number
    purse.last_change = last_change
    return purse


def _is_hold(name: str, nanos: object) -> bool:
    try:
        return id_ms(name) > 0 and type(nanos) is int
    except ValueError:
        return False
