"""What an operator sets on an account or a resource."""

from decimal import Decimal
from typing import Literal

import msgspec

from farebox.ledger.rules.clock import Period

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

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.period}" if self.period else self.kind


class Terms(msgspec.Struct, frozen=True, omit_defaults=True):
    status: Status = "active"
    limits: tuple[Limit, ...] = ()
    overdraft_usd: Decimal = Decimal(0)
    max_open_holds: int = MAX_OPEN_HOLDS
    low_balance_usd: Decimal | None = None  # Falling below it is announced.
    fit_output: bool = False  # Lower a request's output ceiling to the money left, rather than refuse it.
    markup_percent: Decimal | None = None  # An account's, in place of the catalog's.
    models: tuple[str, ...] | None = None  # An account's patterns, which bound all of its keys.

    @property
    def restricts(self) -> bool:
        return bool(self.limits) or self.max_open_holds < MAX_OPEN_HOLDS


# An account's credit is a lifetime limit whose amount moves with grants and adjustments.
CREDIT = Limit("credit", Decimal(0))
