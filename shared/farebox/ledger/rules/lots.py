"""Lots: amounts on a meter that end at an instant. Expiring grants are lots, and so are boosts.

A lot ends without any write. Whoever reads a meter, or holds against it, shifts it by what the time has done to it.

Expiring credit must also know what is left of each lot. The starts and ends of an account's lots cut time into
*stretches*, each named by its first millisecond. A hold is stamped with its stretch, and its charge is added to that
stretch's sum. Sums do not depend on the order of their charges, and what is left of each lot follows from the sums.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from farebox.money import to_nanos, to_usd

MAX_LOTS = 20  # Of one purse. They are in its item, whose size is the price of each hold.


class Lot(msgspec.Struct, frozen=True, omit_defaults=True):
    amount_usd: Decimal
    ends_ms: int
    starts_ms: int = 0
    reference: str = ""  # A grant's.

    @property
    def nanos(self) -> int:
        return to_nanos(self.amount_usd)


class Payment(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one grant paid of one stretch's charges. With no reference, it was credit that lasts."""

    stretch_ms: int
    amount_usd: Decimal
    reference: str = ""


class Schedule(msgspec.Struct, frozen=True, omit_defaults=True):
    """An account's expiring credit. Only a numbered change alters it, and that change's event has all of it."""

    lots: tuple[Lot, ...] = ()  # Soonest to end first.
    lasting_usd: dict[str, Decimal] = {}  # The other credit that came or went, by stretch.
    closed_ms: int = 0  # The end of the latest lot that has been written off.

    def lot(self, reference: str) -> Lot | None:
        return next((lot for lot in self.lots if lot.reference == reference), None)

    def is_live(self, reference: str, ms: int) -> bool:
        """Nothing goes back to a lot that has ended, where it could still pay a debt."""
        lot = self.lot(reference)
        return lot is not None and lot.ends_ms > self.stretch_at(ms)

    def has_stretch(self, stretch_ms: int) -> bool:
        """Whether a lot may still pay that stretch's charges, so that their sum is kept."""
        return any(lot.starts_ms <= stretch_ms for lot in self.lots)

    def stretch_at(self, ms: int) -> int:
        """0 with no lots. A slow clock does not go back before a grant that it knows of."""
        moments = [lot.starts_ms for lot in self.lots]
        ms = max([ms, *moments])
        return max(moments + [lot.ends_ms for lot in self.lots if lot.ends_ms <= ms], default=0)

    def next_start(self, ms: int) -> int:
        """A new lot begins a new stretch."""
        return max(ms, self.closed_ms + 1, self.stretch_at(ms) + 1)

    def with_lot(self, lot: Lot) -> "Schedule":
        return replace(self, lots=by_end([*self.lots, lot]))

    def with_amount(self, reference: str, nanos: int, ms: int) -> "Schedule":
        """With more or less of that lot, or with no reference, of the credit that lasts."""
        if reference:
            lots = (
                replace(lot, amount_usd=to_usd(lot.nanos + nanos)) if lot.reference == reference else lot
                for lot in self.lots
            )
            return replace(self, lots=tuple(lots))
        stretch = str(self.stretch_at(ms))
        total = to_usd(to_nanos(self.lasting_usd.get(stretch, Decimal(0))) + nanos)
        return replace(self, lasting_usd=self.lasting_usd | {stretch: total}) if self.lots else self

    def without_first(self, left: Mapping[str, int]) -> "Schedule":
        """Once the first lot is written off. The others start again from what was `left` of them at its end."""
        end_ms = self.lots[0].ends_ms
        lots = tuple(
            replace(lot, amount_usd=to_usd(left[lot.reference]), starts_ms=max(lot.starts_ms, end_ms))
            for lot in self.lots[1:]
        )
        kept = {stretch: usd for stretch, usd in self.lasting_usd.items() if Schedule(lots).has_stretch(int(stretch))}
        return Schedule(lots, kept, end_ms)


NO_SCHEDULE = Schedule()


def by_end(lots: Iterable[Lot]) -> tuple[Lot, ...]:
    return tuple(sorted(lots, key=lambda lot: lot.ends_ms))


@dataclass
class Spending:
    """Going through the stretches in order, to find which credit paid for what."""

    lots: tuple[Lot, ...]
    lasting: int
    left: dict[str, int]  # Of each lot, by its reference.
    payments: list[Payment] = field(default_factory=list)

    def _take(self, nanos: int, ms: int, ending_from_ms: int) -> dict[str, int]:
        taken = {}
        for lot in self.lots:
            is_live = lot.starts_ms <= ms and lot.ends_ms >= ending_from_ms
            if is_live and (part := min(nanos, self.left[lot.reference])) > 0:
                taken[lot.reference] = part
                self.left[lot.reference] -= part
                nanos -= part
        return taken

    def pay_debt(self, ms: int, ending_from_ms: int) -> None:
        """A lot pays what is owed before it ends, so that its end never makes a balance negative."""
        self.lasting += sum(self._take(-self.lasting, ms, ending_from_ms).values())

    def pay_charges(self, stretch_ms: int, nanos: int) -> None:
        taken = self._take(nanos, stretch_ms, stretch_ms + 1)
        rest = nanos - sum(taken.values())
        self.lasting -= rest
        if taken:
            parts = (taken | {"": rest}).items()
            self.payments += [Payment(stretch_ms, to_usd(part), reference) for reference, part in parts if part]


def spending(schedule: Schedule, spent: Mapping[int, int], balance: int, stretch_ms: int, *, whole: bool) -> Spending:
    """Up to the start of that stretch, or through the `whole` of it. `balance` has every lot and every charge in it."""
    left = {lot.reference: lot.nanos for lot in schedule.lots}
    added = {int(stretch): to_nanos(usd) for stretch, usd in schedule.lasting_usd.items()}
    at_first = balance + sum(spent.values()) - sum(added.values()) - sum(left.values())
    result = Spending(schedule.lots, at_first, left)
    moments = {ms for lot in schedule.lots for ms in (lot.starts_ms, lot.ends_ms)} | spent.keys() | added.keys()
    for ms in sorted(ms for ms in moments if ms <= stretch_ms):
        result.pay_debt(ms, ms)
        if whole or ms < stretch_ms:
            result.lasting += added.get(ms, 0)
            result.pay_charges(ms, spent.get(ms, 0))
    if whole:
        result.pay_debt(stretch_ms, stretch_ms + 1)
    return result
