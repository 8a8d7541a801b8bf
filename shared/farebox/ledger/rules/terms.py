"""What an operator sets on an account or a resource."""

from decimal import Decimal
from typing import Literal

import msgspec

from farebox.ledger.rules.clock import Period, window_end, window_start
from farebox.ledger.rules.lots import Lot

Status = Literal["active", "suspended", "closed"]
LimitKind = Literal["credit", "budget", "spend_cap", "requests"]

MAX_OPEN_HOLDS = 500
DEFAULT_RESOURCE = "default"


class Limit(msgspec.Struct, frozen=True, omit_defaults=True):
    """`amount` is dollars, or a number of requests. With no period it lasts for life."""

    kind: LimitKind
    amount: Decimal
    period: Period | None = None
    # Where it began. A charge counts if it was held under this version or later, or ended at this time or later.
    since_version: int = 0
    since_ms: int = 0
    zone: str | None = None  # Where its days, weeks or months begin, if not in UTC.
    bridge_ms: tuple[int, int] | None = None  # The start and the end of the window in which its zone last changed.

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.period}" if self.period else self.kind

    @property
    def first_window_ms(self) -> int:
        return self.bridge_ms[0] if self.bridge_ms else 0

    def window_start(self, ms: int) -> int:
        """0 for a moment before the bridge, whose window is over."""
        if self.bridge_ms is None:
            return window_start(self.period, ms, self.zone)
        start_ms, end_ms = self.bridge_ms
        if ms < end_ms:
            return start_ms if ms >= start_ms else 0
        return max(end_ms, window_start(self.period, ms, self.zone))

    def window_end(self, start_ms: int) -> int:
        assert self.period
        if self.bridge_ms and start_ms < self.bridge_ms[1]:
            return self.bridge_ms[1]
        return window_end(self.period, start_ms, self.zone)


class Terms(msgspec.Struct, frozen=True, omit_defaults=True):
    status: Status = "active"
    limits: tuple[Limit, ...] = ()
    overdraft_usd: Decimal = Decimal(0)
    max_open_holds: int = MAX_OPEN_HOLDS
    low_balance_usd: Decimal | None = None  # Falling below it is announced.
    fit_output: bool = False  # Lower a request's output ceiling to the money left, rather than refuse it.
    markup_percent: Decimal | None = None  # An account's, in place of the catalog's.
    models: tuple[str, ...] | None = None  # An account's patterns, which bound all of its keys.
    timezone: str | None = None  # An account's, if not UTC. Each limit has its own copy, which is what counts.
    parent: str | None = None  # A resource's team.
    boosts: tuple[Lot, ...] = ()  # Each raises all of a resource's budgets until it ends.

    @property
    def restricts(self) -> bool:
        return bool(self.limits) or self.max_open_holds < MAX_OPEN_HOLDS


# An account's credit is a lifetime limit whose amount moves with grants and adjustments.
CREDIT = Limit("credit", Decimal(0))
