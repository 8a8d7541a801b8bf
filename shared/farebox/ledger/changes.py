"""Rare changes: one transaction of the event and its effect, numbered in order within the account."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Busy, ConditionFailed, Item
from farebox.errors import NotFound, Unavailable
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import CHANGE_SLOT, SCHEMA_VERSION, Event
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_updates import purse_update
from farebox.ledger.store import Store

_MAX_TRIES = 40


@dataclass
class Change:
    """What a plan fills in. It starts from the account's purse as just read."""

    account: Purse
    attempt: int
    blank: Event
    event: Event | None = None
    new_items: list[Item] = field(default_factory=list)
    updates: dict[str | None, Update] = field(default_factory=dict)
    other_updates: list[Update] = field(default_factory=list)  # Of items that are not purses.

    @property
    def number(self) -> int:
        return self.blank.number

    def record(self, event_type: str, **details: Any) -> None:
        self.event = self.blank.but(type=event_type, **details)

    def update(self, purse: Purse) -> Update:
        if purse.resource not in self.updates:
            update = self.updates[purse.resource] = purse_update(purse)
            update.require("last_change", "=", purse.last_change)
            update.set("last_change", self.number)
        return self.updates[purse.resource]

    def bump_epoch(self) -> None:
        """Make every gateway read this account's keys and terms again before its next hold."""
        self.update(self.account).increase("epoch", 1)


def blank_event(store: Store, account: str, entry_id: str, number: int) -> Event:
    entry = f"{entry_id}#{CHANGE_SLOT}"
    return Event(
        account=account, entry=entry, type="", at=iso(store.now_ms()), schema_version=SCHEMA_VERSION, number=number
    )


async def read_purse(store: Store, account: str, resource: str | None = None) -> Purse:
    purse = await store.purse(account, resource)
    if purse:
        return purse
    if resource is None or await store.purse(account) is None:
        raise NotFound(f"there is no account {account!r}: see `farebox account list`")
    raise NotFound(f"account {account!r} has no resource {resource!r}: see `farebox resource list`")


async def commit(store: Store, account: str, plan: Callable[[Change], Awaitable[None]]) -> Event | None:
    """Run `plan` and write what it records, if anything.

    Every change is conditional on the account's last one, so whatever `plan` read still holds when it lands.
    """
    entry_id = store.new_id()
    for attempt in range(_MAX_TRIES):
        purse = await read_purse(store, account)
        change = Change(purse, attempt, blank_event(store, account, entry_id, purse.last_change + 1))
        await plan(change)
        if change.event is None:
            return None
        change.update(purse)
        try:
            records = layout.records_of(change.event)
            updates = [*change.updates.values(), *change.other_updates]
            await store.transact(event=change.event, new=change.new_items, puts=records, updates=updates)
            return change.event
        except (ConditionFailed, Busy):
            if landed := await store.event(account, change.event.entry):
                return landed
        await store.back_off(min(attempt, 5))
    raise Unavailable(f"account {account!r} is too busy for this change: try again")
