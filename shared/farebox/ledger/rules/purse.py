"""A purse as last read, and its arithmetic.

Credit, budgets, spend caps and request rates are all meters: an amount, an optional period, and what is left.
- `left` is the amount less the window's charges. `room` is `left` less the open holds.
- A window rolls lazily and only forward, to the amount less the open holds.
- A charge counts in the window of its event's time. The hold always returns in full.
- A refund goes back to each meter that still counts its charge.
- A request meter has only `room`, and its unit comes back only if the request was never admitted.
- What is stored leaves time out. A meter as it stands at some moment is shifted by its lots.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import assert_never

import msgspec

from farebox.dynamo.protocol import Item
from farebox.errors import Unavailable
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import id_ms
from farebox.ledger.rules.epochs import Touched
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
from farebox.ledger.rules.lots import NO_SCHEDULE, Lot, Schedule, Spending, spending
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
    shift: int = 0  # What is in these figures but is not stored: more for a boost, less for credit that has expired.

    @property
    def is_money(self) -> bool:
        return self.limit.kind != "requests"

    @property
    def amount(self) -> int:
        return to_nanos(self.limit.amount) + self.shift if self.is_money else int(self.limit.amount)

    @property
    def resets_ms(self) -> int | None:
        return self.limit.window_end(self.window_ms) if self.limit.period else None

    def rolled(self, ms: int, held: int) -> "Meter":
        """A copy that is in the window of `ms`, unless it is in a later one already."""
        start_ms = self.limit.window_start(ms)
        if start_ms <= self.window_ms:
            return self.shifted(self.shift)
        room = self.amount - held if self.is_money else self.amount
        return Meter(self.limit, room, self.amount, start_ms, self.shift)

    def shifted(self, shift: int) -> "Meter":
        more = shift - self.shift
        return Meter(self.limit, self.room + more, self.left + more, self.window_ms, shift)

    def counts(self, at_ms: int, stamp: Stamp | None) -> bool:
        """Whether a charge belongs to this meter's present window. The answer never depends on when it is applied."""
        limit = self.limit
        has_begun = at_ms >= limit.since_ms or (stamp is not None and stamp.version >= limit.since_version)
        return has_begun and limit.window_start(at_ms) == self.window_ms

    def counted_request(self, began_ms: int, stamp: Stamp) -> bool:
        """Whether a request took a unit from this meter's present window."""
        was_in_force = stamp.version >= self.limit.since_version
        return was_in_force and self.limit.window_start(began_ms) == self.window_ms


@dataclass(slots=True)
class Purse:
    id: PurseId
    terms: Terms
    version: int  # The number of the change that set these terms, or this schedule.
    meters: list[Meter]
    holds: dict[str, int]  # Each open hold's nanodollars, by id.
    held: int = 0  # Their sum.
    hold_count: int = 0  # How many holds it has ever taken, which numbers them.
    last_change: int = 0
    last_charge_ms: int = 0
    epoch: int = 0
    is_marked: bool = False  # Whether the sweeper's index lists it.
    touched: Touched = field(default_factory=Touched)
    schedule: Schedule = NO_SCHEDULE
    spent: dict[int, int] = field(default_factory=dict)  # The charges of each of the schedule's stretches.
    warning: str | None = None  # The grant whose coming end was last announced.
    members: int = 0  # How many resources have this one as their team.
    unlisted_holds: int = 0  # In a copy that leaves them out.
    at_ms: int = 0  # The moment that its meters have been brought to, if any.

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
    def open_holds(self) -> int:
        return len(self.holds) + self.unlisted_holds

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
        meters = [meter.rolled(ms, self.held).shifted(self.shift_of(meter, ms)) for meter in self.meters]
        return replace(self, meters=meters, at_ms=ms)

    def shifted(self, ms: int) -> "Purse":
        """Like `at`, but in the windows that it is in."""
        return replace(self, meters=[meter.shifted(self.shift_of(meter, ms)) for meter in self.meters])

    def shift_of(self, meter: Meter, ms: int) -> int:
        """Charges only ever raise it, so a hold may go by a copy of the purse that lacks some."""
        if meter.limit.kind == "budget":
            return sum(boost.nanos for boost in self.terms.boosts if boost.ends_ms > ms)
        if meter.limit.kind != "credit" or not self.schedule.lots:
            return 0
        stretch_ms = self.schedule.stretch_at(ms)
        if not (ended := [lot for lot in self.schedule.lots if lot.ends_ms <= stretch_ms]):
            return 0
        left = self.spending(stretch_ms, whole=False).left
        return -sum(left[lot.reference] for lot in ended)

    def spending(self, stretch_ms: int, *, whole: bool) -> Spending:
        return spending(self.schedule, self.spent, self.credit.left - self.credit.shift, stretch_ms, whole=whole)

    def expiring(self, ms: int) -> list[tuple[Lot, int]]:
        """The grants that have yet to end and are not used up, each with what is left of it."""
        stretch_ms = self.schedule.stretch_at(ms)
        left = self.spending(stretch_ms, whole=True).left
        live = [lot for lot in self.schedule.lots if lot.ends_ms > stretch_ms]
        return [(lot, left[lot.reference]) for lot in live if left[lot.reference]]

    def without_holds(self) -> "Purse":
        """A small copy, for keeping. Nothing can be settled on it."""
        meters = [replace(meter) for meter in self.meters]
        return replace(self, meters=meters, holds={}, unlisted_holds=self.open_holds)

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
        if stretch_ms := self.open_stretch_of(charge):
            self.spent = self.spent | {stretch_ms: self.spent.get(stretch_ms, 0) + nanos}

    def open_stretch_of(self, charge: Charge) -> int:
        """0 if no lot that the purse still has can pay the charge."""
        stretch_ms = charge.purses["account"].stretch_ms
        return stretch_ms if self.schedule.has_stretch(stretch_ms) else 0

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
        if self.schedule != NO_SCHEDULE:
            item |= {"schedule": to_item(self.schedule), "spent": {str(ms): nanos for ms, nanos in self.spent.items()}}
        if self.members:
            item["members"] = self.members
        if self.unlisted_holds:
            item["unlisted_holds"] = self.unlisted_holds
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
                touched=Touched.from_item(item),
                schedule=msgspec.convert(item["schedule"], Schedule) if "schedule" in item else NO_SCHEDULE,
                spent={int(ms): _whole(nanos) for ms, nanos in item["spent"].items()} if "schedule" in item else {},
                warning=item.get("warning"),
                members=_whole(item.get("members", 0)),
                unlisted_holds=_whole(item.get("unlisted_holds", 0)),
            )
        except (AttributeError, KeyError, TypeError, ValueError):
            raise Damaged(purse_id.account) from None

    @staticmethod
    def unused(purse_id: PurseId, terms: Terms, version: int) -> "Purse":
        """A purse with nothing spent or held."""
        meters = [Meter(limit, 0, 0, limit.first_window_ms) for limit in _limits_of(purse_id, terms)]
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
