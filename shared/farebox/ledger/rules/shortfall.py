"""Why a purse cannot take a hold."""

from dataclasses import dataclass
from enum import IntEnum, auto

from farebox.ledger.rules.purse import Meter, Purse


class Cause(IntEnum):
    """In the order in which callers are told of them."""

    NO_CREDIT = auto()
    NO_BUDGET = auto()
    HELD = auto()
    SPEND_RATE = auto()
    REQUEST_RATE = auto()
    OPEN_HOLDS = auto()


@dataclass(eq=False)
class Shortfall(Exception):
    cause: Cause
    purse: Purse
    meter: Meter | None = None
    is_recalled: bool = False  # From a look at a crowded purse, which also showed that the caller is up to date.

    @property
    def passes(self) -> bool:
        """Whether it ends by itself, as running requests or windows do. These are the 429s."""
        return self.cause not in (Cause.NO_CREDIT, Cause.NO_BUDGET)

    @property
    def reach(self) -> int:
        """The largest hold that the meter would take if nothing else were running."""
        assert self.meter
        return reach(self.purse, self.meter)


def reach(purse: Purse, meter: Meter) -> int:
    """An overdraft serves only while charges alone have not used up the limit."""
    return meter.left + purse.overdraft if meter.left > 0 else meter.left


def shortfall_of(purse: Purse, nanos: int | None, now_ms: int) -> Shortfall | None:
    """`nanos` is None for a request that takes no hold and only counts against request rates."""
    found = []
    for meter in purse.at(now_ms).meters:
        if not meter.is_money:
            if meter.room < 1:
                found.append(Shortfall(Cause.REQUEST_RATE, purse, meter))
        elif nanos is not None and nanos > reach(purse, meter) - (meter.left - meter.room):
            found.append(Shortfall(_cause(meter, could_fit=nanos <= reach(purse, meter)), purse, meter))
    if nanos is not None and purse.open_holds >= purse.terms.max_open_holds:
        found.append(Shortfall(Cause.OPEN_HOLDS, purse))
    return min(found, key=rank, default=None)


def rank(shortfall: Shortfall) -> tuple[int, float]:
    """Of two limits of one kind, the caller needs to hear of the one that resets last."""
    resets_ms = shortfall.meter and shortfall.meter.resets_ms
    return shortfall.cause, -(resets_ms or float("inf"))


def _cause(meter: Meter, *, could_fit: bool) -> Cause:
    if meter.limit.kind == "spend_cap":
        return Cause.SPEND_RATE
    if could_fit:
        return Cause.HELD
    return Cause.NO_CREDIT if meter.limit.kind == "credit" else Cause.NO_BUDGET
