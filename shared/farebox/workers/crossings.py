"""Which lines one write to a purse has crossed. No I/O.

Holds are refused before an amount reaches zero, and a refusal writes nothing. So an amount has run out once it
would not cover another request like the one just charged. That also counts as passing the warning line, which
large holds could otherwise keep out of reach.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.rules.shortfall import reach
from farebox.ledger.views import Json
from farebox.money import to_nanos, usd_text

BALANCE_LOW = "balance.low"
BALANCE_EXHAUSTED = "balance.exhausted"
CREDIT_EXPIRING = "credit.expiring"
BUDGET_WARNING = "budget.warning"
BUDGET_EXHAUSTED = "budget.exhausted"

_WARNING_PERCENT = 80
_MOST_GROWTH_PERCENT = 5


@dataclass(frozen=True)
class Crossing:
    type: str
    purse: Purse
    line: tuple[object, ...]  # Tells it from the purse's other crossings of this type.
    detail: Json


def crossings(old: Purse, new: Purse, at_ms: int) -> Iterator[Crossing]:
    """Running out may be reported by several writes, each time with the same `line`."""
    # Credit that has expired crosses its lines when it is written off, as no write marks its instant.
    is_write_off = len(new.schedule.lots) < len(old.schedule.lots)
    old, new = old if is_write_off else old.shifted(at_ms), new.shifted(at_ms)
    if new.warning != old.warning:
        yield from _of_warning(new, at_ms)
    hold = max((nanos for hold_id, nanos in old.holds.items() if hold_id not in new.holds), default=0)
    is_amended = new.version != old.version
    earlier = {meter.limit.name: meter for meter in old.meters}
    for meter in new.meters:
        before = earlier.get(meter.limit.name)
        if before is None or not meter.is_money or before.window_ms > meter.window_ms:
            continue
        if is_amended and meter.resets_ms and meter.resets_ms <= at_ms:
            continue  # Windows roll lazily: these figures are of one that is over.
        before = before.rolled(meter.window_ms, 0)
        charge = (meter.amount - meter.left) - (before.amount - before.left)
        # A conversation's next request is a little larger than its last.
        next_hold = hold + min(charge, hold * _MOST_GROWTH_PERCENT // 100) if charge > 0 else 0
        has_run_out = before.left > 0 and reach(new, meter) < max(next_hold, 1)
        if meter.limit.kind == "credit":
            yield from _of_balance(old, new, has_run_out)
        else:
            yield from _of_budget(new, before, meter, has_run_out)


def _of_warning(account: Purse, at_ms: int) -> Iterator[Crossing]:
    for lot, nanos in account.expiring(at_ms):
        if lot.reference == account.warning:
            detail = {"reference": lot.reference, "amount_usd": usd_text(nanos), "expires_at": iso(lot.ends_ms)}
            detail["balance_usd"] = usd_text(account.credit.left)
            yield Crossing(CREDIT_EXPIRING, account, (lot.reference,), detail)


def _of_balance(old: Purse, new: Purse, has_run_out: bool) -> Iterator[Crossing]:
    threshold = _threshold(new)
    detail = {
        "balance_usd": usd_text(new.credit.left),
        "low_balance_usd": None if threshold is None else usd_text(threshold),
    }
    if threshold is not None and not _is_low(old) and (has_run_out or _is_low(new)):
        yield Crossing(BALANCE_LOW, new, (threshold,), detail)
    if has_run_out:
        yield Crossing(BALANCE_EXHAUSTED, new, (), detail)


def _of_budget(purse: Purse, before: Meter, meter: Meter, has_run_out: bool) -> Iterator[Crossing]:
    limit = meter.limit
    line = (limit.name, limit.since_version, meter.window_ms, meter.amount)
    detail = {
        "kind": limit.kind,
        "period": limit.period,
        "limit_usd": usd_text(meter.amount),
        "spent_usd": usd_text(meter.amount - meter.left),
        "resets_at": iso(meter.resets_ms) if meter.resets_ms else None,
    }
    if not _is_nearly_spent(before) and (has_run_out or _is_nearly_spent(meter)):
        yield Crossing(BUDGET_WARNING, purse, line, detail | {"percent": _WARNING_PERCENT})
    if has_run_out:
        yield Crossing(BUDGET_EXHAUSTED, purse, line, detail | {"percent": 100})


def _threshold(account: Purse) -> int | None:
    usd = account.terms.low_balance_usd
    return None if usd is None else to_nanos(usd)


def _is_low(account: Purse) -> bool:
    threshold = _threshold(account)
    return threshold is not None and account.credit.left < threshold


def _is_nearly_spent(meter: Meter) -> bool:
    return (meter.amount - meter.left) * 100 >= meter.amount * _WARNING_PERCENT
