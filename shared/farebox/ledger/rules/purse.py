"""A purse as last read, and its arithmetic.

Credit, budgets, spend caps and request rates are all meters: an amount, an optional period, and what is left.
- `left` is the amount less the window's charges. `room` is `left` less the open holds.
- A window rolls lazily and only forward, to the amount less the open holds.
- A charge counts in the window of its event's time. The hold always returns in full.
- A request meter has only `room`, and its unit comes back only if the request was never admitted.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

import msgspec

from farebox.dynamo.protocol import Item
from farebox.errors import Unavailable
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import id_ms, window_end, window_start
from farebox.ledger.rules.events import NOT_ADMITTED, Event, Scope, Stamp, to_item
from farebox.ledger.rules.terms import CREDIT, Limit, Terms
from farebox.money import to_nanos


class Damaged(Unavailable):
    def __init__(self, account: str) -> None:
        super().__init__(f"the state of account {account!r} is damaged: run `farebox ledger rebuild`")


class Frozen(Unavailable):
    def __init__(self, account: str) -> None:
        super().__init__(f"account {account!r} is stopped until `farebox ledger rebuild` finishes")


@dataclass(slots=True)
class Meter:
    limit: Limit
    room: int
    left: int
    window_ms: int = 0

    @property
    def is_money(self) -> bool:
        return self.limit.kind != "requests"

    @property
    def amount(self) -> int:
        return to_nanos(self.limit.amount) if self.is_money else int(self.limit.amount)

    @property
    def resets_ms(self) -> int | None:
        return window_end(self.limit.period, self.window_ms) if self.limit.period else None

    def rolled(self, ms: int, held: int) -> "Meter":
        start_ms = window_start(self.limit.period, ms)
        if start_ms <= self.window_ms:
            return replace(self)
        return Meter(self.limit, self.amount - held * self.is_money, self.amount, start_ms)

    def counts(self, at_ms: int, stamp: Stamp | None) -> bool:
        """Whether a charge belongs to this meter's present window. The answer never depends on when it is applied."""
        limit = self.limit
        has_begun = at_ms >= limit.since_ms or (stamp is not None and stamp.version >= limit.since_version)
        return has_begun and window_start(limit.period, at_ms) == self.window_ms


@dataclass(slots=True)
class Purse:
    account: str
    resource: str | None
    terms: Terms
    version: int  # The number of the change that set these terms.
    meters: list[Meter]
    holds: dict[str, int]
    held: int = 0
    hold_count: int = 0
    last_change: int = 0
    last_charge_ms: int = 0
    epoch: int = 0
    is_marked: bool = False

    @property
    def key(self) -> Item:
        return layout.purse_key(self.account, self.resource)

    @property
    def scope(self) -> Scope:
        return "account" if self.resource is None else "resource"

    @property
    def overdraft(self) -> int:
        return to_nanos(self.terms.overdraft_usd) if self.terms.overdraft_usd else 0

    @property
    def credit(self) -> Meter:
        return self.meters[0]

    def at(self, ms: int) -> "Purse":
        return replace(self, meters=[meter.rolled(ms, self.held) for meter in self.meters])

    def settled(self, events: Iterable[Event]) -> "Purse":
        """The purse once these events have returned their holds, if it has them, and made their charges."""
        after = replace(self, holds=dict(self.holds), meters=[replace(meter) for meter in self.meters])
        for event in events:
            charge, at_ms, stamp = event.charge_nanos, event.at_ms, event.purses.get(self.scope)
            if charge:
                after.meters = [meter.rolled(at_ms, after.held) if meter.is_money else meter for meter in after.meters]
                after.last_charge_ms = max(after.last_charge_ms, at_ms)
            hold = after.holds.pop(event.id, 0)
            after.held -= hold
            for meter in after.meters:
                if meter.is_money:
                    counted = charge if charge and meter.counts(at_ms, stamp) else 0
                    meter.left -= counted
                    meter.room += hold - counted
                elif event.reason == NOT_ADMITTED and stamp and stamp.version >= meter.limit.since_version:
                    meter.room += window_start(meter.limit.period, id_ms(event.id)) == meter.window_ms
        return after

    def to_item(self) -> Item:
        item = self.key | {
            "terms": to_item(self.terms),
            "terms_version": self.version,
            "holds": self.holds,
            "held": self.held,
            "hold_count": self.hold_count,
            "last_change": self.last_change,
            "last_charge_ms": self.last_charge_ms,
            "epoch": self.epoch,
        }
        for meter in self.meters:
            name = meter.limit.name
            item[f"room_{name}"] = meter.room
            if meter.is_money:
                item[f"left_{name}"] = meter.left
            if meter.limit.period:
                item[f"window_{name}"] = meter.window_ms
        return item

    @staticmethod
    def from_item(item: Item) -> "Purse":
        account, resource = layout.purse_owner(item)
        if item.get("frozen"):
            raise Frozen(account)
        try:
            terms = msgspec.convert(item["terms"], Terms)
            meters = [
                Meter(
                    limit,
                    _whole(item[f"room_{limit.name}"]),
                    0 if limit.kind == "requests" else _whole(item[f"left_{limit.name}"]),
                    _whole(item[f"window_{limit.name}"]) if limit.period else 0,
                )
                for limit in limits_of(terms, resource)
            ]
            holds = {hold_id: _whole(nanos) for hold_id, nanos in item["holds"].items()}
            counters = (_whole(item[name]) for name in ("held", "hold_count", "last_change", "last_charge_ms", "epoch"))
            purse = Purse(account, resource, terms, _whole(item["terms_version"]), meters, holds)
            purse.held, purse.hold_count, purse.last_change, purse.last_charge_ms, purse.epoch = counters
        except (AttributeError, KeyError, ValueError):
            raise Damaged(account) from None
        purse.is_marked = "sweep" in item
        return purse

    @staticmethod
    def opened(account: str, resource: str | None, terms: Terms, version: int) -> "Purse":
        """A purse with nothing spent or held."""
        meters = [Meter(limit, 0, 0) for limit in limits_of(terms, resource)]
        for meter in meters:
            meter.room = meter.amount
            meter.left = meter.amount * meter.is_money
        return Purse(account, resource, terms, version, meters, {}, last_change=version)


def limits_of(terms: Terms, resource: str | None) -> tuple[Limit, ...]:
    return (CREDIT, *terms.limits) if resource is None else terms.limits


def _whole(value: object) -> int:
    if type(value) is int or (type(value) is Decimal and value == int(value)):
        return int(value)
    raise ValueError(value)
