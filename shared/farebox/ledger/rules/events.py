"""The Ledger's items. An event is written once, if absent, and never changed."""

from decimal import Decimal
from typing import Any, Literal

import msgspec

from farebox.dynamo.protocol import Item
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.rules.keys import Key
from farebox.ledger.rules.terms import Terms
from farebox.money import to_nanos
from farebox.pricing.bill import Bill

SCHEMA_VERSION = 1

PLACED = "hold.placed"
RELEASED = "hold.released"
EXPIRED = "hold.expired"
SETTLED = "generation.settled"
SETTLED_LATE = "generation.settled_late"
REBUILD_STARTED = "rebuild.started"
END_TYPES = (SETTLED, RELEASED, EXPIRED)
CHARGE_TYPES = (SETTLED, SETTLED_LATE)

# An entry is `{id}#{slot}`, so a generation's events sit side by side, and its three kinds of end share one place.
CHANGE_SLOT = "0-change"
HOLD_SLOT = "1-hold"
END_SLOT = "2-end"
LATE_SLOT = "3-late"

GENERATION_PREFIX = "gen_"
NOT_ADMITTED = "not_admitted"  # A release's reason when no provider was called.

Scope = Literal["account", "resource"]


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    """A hold's place in one purse: the version of its terms, and the count of its holds (0 if never learned)."""

    version: int
    number: int = 0


class Attempt(msgspec.Struct, frozen=True):
    model: str
    outcome: str


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    account: str
    entry: str
    type: str
    at: str
    schema_version: int
    resource: str | None = None
    key_id: str | None = None
    reason: str | None = None
    # A transaction's place among its account's, from 1. Holds and their ends have none.
    number: int = 0

    generation_id: str | None = None
    request_id: str | None = None
    model: str | None = None
    route: str | None = None  # What the caller asked for, where that was not the model itself.
    protocol: str | None = None
    hold_usd: Decimal | None = None
    purses: dict[Scope, Stamp] = {}
    charge_usd: Decimal | None = None
    cost_usd: Decimal | None = None
    estimated: bool | None = None
    bill: Bill | None = None
    attempts: tuple[Attempt, ...] = ()
    cut: str | None = None  # Why Farebox cut the call short, if it did.
    provider_request_id: str | None = None

    amount_usd: Decimal | None = None
    reference: str | None = None
    terms: Terms | None = None
    key: Key | None = None

    @property
    def id(self) -> str:
        return self.entry.partition("#")[0]

    @property
    def at_ms(self) -> int:
        return ms_of(self.at)

    @property
    def charge_nanos(self) -> int:
        return to_nanos(self.charge_usd) if self.charge_usd else 0

    def but(self, **changes: Any) -> "Event":
        return msgspec.structs.replace(self, **changes)


def charge_of(bill: Bill, hold_usd: Decimal, *, estimated: bool) -> int:
    """Reported usage is charged in full; the part that is an estimate never passes the hold."""
    if not estimated:
        return bill.charge_nanos()
    reported_nanos = bill.reported_part().charge_nanos()
    return reported_nanos + min(bill.charge_nanos() - reported_nanos, to_nanos(hold_usd))


def to_item(record: msgspec.Struct) -> Item:
    item: Item = msgspec.to_builtins(record, builtin_types=(Decimal,))
    return item


def from_item(item: Item) -> Event:
    """Raises ValueError for anything that is not a whole event of this schema."""
    event = msgspec.convert(item, Event)
    if event.schema_version != SCHEMA_VERSION:
        raise ValueError(f"schema version {event.schema_version} is not one that this release reads")
    ms_of(event.at.removesuffix("Z") + "Z")
    if event.type in CHARGE_TYPES:
        amounts = (event.charge_usd, event.cost_usd, event.hold_usd)
        if any(amount is None or not amount.is_finite() or amount < 0 for amount in amounts):
            raise ValueError("a settlement needs its charge, cost and hold")
        if not (event.bill and event.resource and event.key_id and event.model and "account" in event.purses):
            raise ValueError("a settlement needs its bill, resource, key, model and purses")
    return event
