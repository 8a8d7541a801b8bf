"""Moving a purse's limits to another time zone, in a way that refills none of them."""

from msgspec.structs import replace

from farebox.ledger.rules.clock import CALENDAR_PERIODS, window_end, window_start
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.rules.terms import Limit, Terms


def is_out_of_zone(limit: Limit, zone: str | None) -> bool:
    return limit.period in CALENDAR_PERIODS and limit.zone != zone


def in_zone(terms: Terms, zone: str | None, purse: Purse | None = None, now_ms: int = 0) -> Terms:
    """`purse` has the limits that these terms carry on from. Any other is new, and has no window yet."""
    running = {meter.limit.name: meter.rolled(now_ms, purse.held) for meter in purse.meters} if purse else {}
    latest_ms = max(now_ms, purse.last_charge_ms if purse else 0)
    limits = []
    for limit in terms.limits:
        if is_out_of_zone(limit, zone):
            meter = running.get(limit.name)
            limit = replace(limit, zone=zone, bridge_ms=_bridge(meter, zone, latest_ms) if meter else None)
        limits.append(limit)
    return replace(terms, limits=tuple(limits))


def _bridge(meter: Meter, zone: str | None, latest_ms: int) -> tuple[int, int]:
    """The present window carries on, and once anything has used it, it ends no sooner than it would have."""
    period, end_ms = meter.limit.period, meter.resets_ms
    assert period and end_ms
    if meter.room == meter.amount:
        return meter.window_ms, window_end(period, max(latest_ms, meter.window_ms), zone)
    # Of the new zone's two boundaries around that end, the nearer, so that no window is cut to a sliver or doubled.
    before_ms, after_ms = window_start(period, end_ms, zone), window_end(period, end_ms, zone)
    return meter.window_ms, after_ms if after_ms - end_ms < end_ms - before_ms else end_ms
