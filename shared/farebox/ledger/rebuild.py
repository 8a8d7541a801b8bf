"""Restoring State from the Ledger. Unlike verify it stops the account, since a running request would be lost."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal

from farebox.errors import Conflict
from farebox.ledger import events, layout, rollups
from farebox.ledger.changes import blank_event
from farebox.ledger.clock import HOLD_LIFETIME_MS, id_floor, id_ms
from farebox.ledger.dynamo import Item
from farebox.ledger.ending import expire
from farebox.ledger.history import History, read_history, read_state
from farebox.ledger.purse_updates import ANNOUNCEMENT
from farebox.ledger.store import Store
from farebox.ledger.together import together
from farebox.ledger.update import Update
from farebox.money import to_nanos

_POLL_SECONDS = 1
_RECOUNT_BATCH = 1_000


@dataclass
class Stopped:
    """An account that admits nothing and takes no change."""

    account: str
    marker: events.Event
    holds: dict[str, int] = field(default_factory=dict)


async def stop(store: Store, account: str) -> Stopped:
    """Safe to repeat, so a rebuild that was cut short is finished by the next."""
    marker = blank_event(store, account, store.new_id(), 0).but(type=events.REBUILD_STARTED)
    update = Update(layout.purse_key(account))
    update.set("frozen", True)
    update.set(ANNOUNCEMENT, events.to_item(marker))
    await store.update(update)
    holds = (await store.get(store.state, update.key) or {}).get("holds")
    readable = holds.items() if isinstance(holds, dict) else ()
    return Stopped(account, marker, {name: nanos for name, nanos in readable if _is_hold(name, nanos)})


async def wait_out(store: Store, stopped: Stopped, on_wait: Callable[[str], None]) -> None:
    """Return once no request admitted before the stop can still be running.

    The marker follows every earlier `hold.placed` through the stream, so once it is in the Ledger all holds are
    known. If it never comes, only time tells.
    """
    stopped_ms = stopped.marker.at_ms
    while store.now_ms() < stopped_ms + HOLD_LIFETIME_MS:
        if await store.event(stopped.account, stopped.marker.entry) is None:
            on_wait("for settlement to catch up")
        else:
            oldest = id_floor(store.now_ms() - HOLD_LIFETIME_MS)
            entries = [
                item["entry"].partition("#") async for item in store.query(store.ledger, stopped.account, oldest)
            ]
            running = {name for name, _, slot in entries if slot == events.HOLD_SLOT}
            running |= {name for name in stopped.holds if name >= oldest}
            running -= {name for name, _, slot in entries if slot == events.END_SLOT}
            if not running:
                return
            on_wait(f"for {len(running)} running requests")
        await asyncio.sleep(_POLL_SECONDS)


async def restore(store: Store, stopped: Stopped, key_items: list[Item], usage_items: list[Item]) -> History:
    """Write the account's State anew and start it again. `key_items` and `usage_items` are what a scan found."""
    account = stopped.account
    history = await read_history(store, account)
    abandoned = stopped.holds | {
        name: to_nanos(placed.hold_usd or Decimal(0)) for name, placed in history.open_holds.items()
    }
    written = await together(expire(store, account, name, nanos) for name, nanos in abandoned.items())
    if not all(written):  # Some had ended, perhaps since the history was read.
        history = await read_history(store, account)

    last_change = max(history.change_numbers, default=0)
    items = {place: item for place in history.records if (item := history.record(place, last_change))}
    for resource in list(history.terms):
        purse = history.purse(resource, last_change, lambda _: True, lambda _: _latest_charge_ms(history, resource))  # noqa: B023
        assert purse
        numbers = [charge.stamp.number for charge in history.charges[resource]]
        purse.hold_count = history.last_hold_number if resource is None else max(numbers, default=0)
        purse.last_change = last_change
        purse.epoch = store.random.getrandbits(60)  # One that no gateway can have cached.
        items[purse.key["pk"], purse.key["sk"]] = purse.to_item()

    # With every marker in place first, no redelivery can add to a row that is being replaced.
    await store.write_state(rollups.marker(charge.id) for charge in history.charges[None])
    items |= {(row.key["pk"], row.key["sk"]): row.item(figures) for row, figures in history.usage.items()}
    existing = {(item["pk"], item["sk"]): item for item in usage_items} | await read_state(store, account, key_items)
    head = items.pop((layout.partition(account), layout.purse_key(account)["sk"]), None)
    strays = [item for place, item in existing.items() if place not in items and not (head and _same_key(item, head))]
    await store.write_state(items.values(), strays)
    await store.write_state([head] if head else [])  # Last, because it lets the account run again.
    return history


async def recount_usage(store: Store, account: str) -> int:
    """Add the charges whose stream records were lost to the rollups. This much is safe beside traffic."""
    added = 0
    batch = []
    async for item in store.query(store.ledger, account):
        if item.get("type") in events.CHARGE_TYPES:
            try:
                batch.append(events.from_item(item))
            except ValueError as error:
                raise Conflict(f"entry {item['entry']} of {account!r} is not a readable event: {error}") from None
        if len(batch) == _RECOUNT_BATCH:
            added += await rollups.count(store, batch)
            batch = []
    return added + await rollups.count(store, batch)


def _latest_charge_ms(history: History, resource: str | None) -> int:
    return max((charge.at_ms for charge in history.charges[resource] if charge.nanos), default=0)


def _same_key(one: Item, other: Item) -> bool:
    return bool(one["pk"] == other["pk"] and one["sk"] == other["sk"])


def _is_hold(name: str, nanos: object) -> bool:
    try:
        return id_ms(name) > 0 and type(nanos) is int
    except ValueError:
        return False
