"""A purse as last read, and its arithmetic.

Credit, budgets, spend caps and request rates are all meters: an amount, an optional period, and what is left.
- `left` is the amount less the window's charges. `room` is `left` less the open holds.
- A window rolls lazily and only forward, to the amount less the open holds.
- A charge counts in the window of its event's time. The hold always returns in full.
- A refund goes back to each meter that still counts its charge.
- A request meter has only `room`, and its unit comes back only if the request was never admitted.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import assert_never

import msgspec

from farebox.dynamo.protocol import Item
from farebox.errors import Unavailable
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import id_ms, window_end, window_start
from farebox.ledger.rules.events import (
    NOT_ADMITTED,
    Charge,
    End,
    GenerationSettled,
    GenerationSettledLate,
    HoldExpired,
    HoldReleased,
    Stamp,
    to_item,
)
from farebox.ledger.rules.purse_id import PurseId, Scope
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
        """A copy that is in the window of `ms`, unless it is in a later one already."""
        start_ms = window_start(self.limit.period, ms)
        if start_ms <= self.window_ms:
            return replace(self)
        room = self.amount - held if self.is_money else self.amount
        return Meter(self.limit, room, self.amount, start_ms)

    def counts(self, at_ms: int, stamp: Stamp | None) -> bool:
        """Whether a charge belongs to this meter's present window. The answer never depends on when it is applied."""
        limit = self.limit
        has_begun = at_ms >= limit.since_ms or (stamp is not None and stamp.version >= limit.since_version)
        return has_begun and window_start(limit.period, at_ms) == self.window_ms

    def counted_request(self, began_ms: int, stamp: Stamp) -> bool:
        """Whether a request took a unit from this meter's present window."""
        was_in_force = stamp.version >= self.limit.since_version
        return was_in_force and window_start(self.limit.period, began_ms) == self.window_ms


@dataclass(slots=True)
class Purse:
    id: PurseId
    terms: Terms
    version: int  # The number of the change that set these terms.
    meters: list[Meter]
    holds: dict[str, int]  # Each open hold's nanodollars, by id.
    held: int = 0  # Their sum.
    hold_count: int = 0  # How many holds it has ever taken, which numbers them.
    last_change: int = 0
    last_charge_ms: int = 0
    epoch: int = 0
    is_marked: bool = False  # Whether the sweeper's index lists it.

    @property
    def account(self) -> str:
        return self.id.account

    @property
    def scope(self) -> Scope:
        return self.id.scope

    @property
    def key(self) -> Item:
        return layout.purse_key(self.id)

    @property
    def overdraft(self) -> int:
        return to_nanos(self.terms.overdraft_usd) if self.terms.overdraft_usd else 0

    @property
    def credit(self) -> Meter:
        """Only the account's purse has it."""
        return self.meters[0]

    @property
    def money_meters(self) -> list[Meter]:
        return [meter for meter in self.meters if meter.is_money]

    @property
    def request_meters(self) -> list[Meter]:
        return [meter for meter in self.meters if not meter.is_money]

    def meters_counting(self, charge: Charge) -> list[Meter]:
        at_ms, stamp = charge.at_ms, charge.stamps.get(self.id)
        return [meter for meter in self.money_meters if meter.counts(at_ms, stamp)]

    def at(self, ms: int) -> "Purse":
        return replace(self, meters=[meter.rolled(ms, self.held) for meter in self.meters])

    def settled(self, events: Iterable[End | GenerationSettledLate]) -> "Purse":
        """A copy with these events applied."""
        after = replace(self, holds=dict(self.holds), meters=[replace(meter) for meter in self.meters])
        for event in events:
            match event:
                case GenerationSettled():
                    after._take_charge(event)
                    after._return_hold(event.id)
                case GenerationSettledLate():  # Returning its hold is the expiry's job.
                    after._take_charge(event)
                case HoldReleased():
                    after._return_hold(event.id)
                    if event.reason == NOT_ADMITTED:
                        after._return_request(event)
                case HoldExpired():
                    after._return_hold(event.id)
                case _:
                    assert_never(event)
        return after

    def _take_charge(self, charge: Charge) -> None:
        nanos, at_ms = charge.charge_nanos, charge.at_ms
        if nanos == 0:
            return
        self.meters = [meter.rolled(at_ms, self.held) if meter.is_money else meter for meter in self.meters]
        self.last_charge_ms = max(self.last_charge_ms, at_ms)
        for meter in self.meters_counting(charge):
            meter.left -= nanos
            meter.room -= nanos

    def _return_hold(self, hold_id: str) -> None:
        nanos = self.holds.pop(hold_id, 0)
        self.held -= nanos
        for meter in self.money_meters:
            meter.room += nanos

    def _return_request(self, release: HoldReleased) -> None:
        stamp = release.stamps.get(self.id)
        for meter in self.request_meters:
            if stamp and meter.counted_request(id_ms(release.id), stamp):
                meter.room += 1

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
        purse_id = layout.purse_owner(item)
        if item.get("frozen"):
            raise Frozen(purse_id.account)
        try:
            terms = msgspec.convert(item["terms"], Terms)
            return Purse(
                purse_id,
                terms,
                version=_whole(item["terms_version"]),
                meters=[_meter_in(item, limit) for limit in _limits_of(purse_id, terms)],
                holds={hold_id: _whole(nanos) for hold_id, nanos in item["holds"].items()},
                held=_whole(item["held"]),
                hold_count=_whole(item["hold_count"]),
                last_change=_whole(item["last_change"]),
                last_charge_ms=_whole(item["last_charge_ms"]),
                epoch=_whole(item["epoch"]),
                is_marked="sweep" in item,
            )
        except (AttributeError, KeyError, ValueError):
            raise Damaged(purse_id.account) from None

    @staticmethod
    def unused(purse_id: PurseId, terms: Terms, version: int) -> "Purse":
        """A purse with nothing spent or held."""
        meters = [Meter(limit, room=0, left=0) for limit in _limits_of(purse_id, terms)]
        for meter in meters:
            meter.room = meter.amount
            if meter.is_money:
                meter.left = meter.amount
        return Purse(purse_id, terms, version, meters, holds={}, last_change=version)


def _limits_of(purse_id: PurseId, terms: Terms) -> tuple[Limit, ...]:
    return (CREDIT, *terms.limits) if purse_id.is_account else terms.limits


def _meter_in(item: Item, limit: Limit) -> Meter:
    meter = Meter(limit, room=_whole(item[f"room_{limit.name}"]), left=0)
    if meter.is_money:
        meter.left = _whole(item[f"left_{limit.name}"])
    if limit.period:
        meter.window_ms = _whole(item[f"window_{limit.name}"])
    return meter


def _whole(value: object) -> int:
    if type(value) is int or (type(value) is Decimal and value == int(value)):
        return int(value)
    raise ValueError(value)
