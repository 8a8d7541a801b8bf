"""Windows, by the calendar."""

from calendar import timegm
from datetime import datetime
from functools import lru_cache
from time import gmtime, strftime
from zoneinfo import ZoneInfo

PERIODS = ("minute", "hour", "day", "week", "month")

_LONGEST_MINUTES = {"minute": 1, "hour": 60, "day": 1_440, "week": 7 * 1_440, "month": 31 * 1_440}
_STEP_MS = 900_000


def window(period, ms, zone=None):
    """When the window that has this moment began. A limit with no period has the one window 0."""
    if zone:
        return _local_start(period, ms // _STEP_MS, zone)
    return _start(period, ms // 60_000) if period else 0


def next_window(period, ms, zone=None):
    if zone:
        return window(period, window(period, ms, zone) + (_LONGEST_MINUTES[period] + 240) * 60_000, zone)
    return window(period, window(period, ms) + _LONGEST_MINUTES[period] * 60_000)


def day_of(ms):
    return strftime("%Y-%m-%d", gmtime(ms // 1000))


@lru_cache(4096)
def _start(period, minutes):
    year, month, day, hour, minute, _, weekday, *_ = gmtime(minutes * 60)
    fields = {
        "minute": (day, hour, minute),
        "hour": (day, hour, 0),
        "day": (day, 0, 0),
        "week": (day - weekday, 0, 0),
        "month": (1, 0, 0),
    }[period]
    return timegm((year, month, *fields, 0)) * 1000


@lru_cache(4096)
def _local_start(period, step, zone):
    """By searching for the first quarter of an hour that has the same date, week or month on the zone's clocks."""

    def name(step):
        day = datetime.fromtimestamp(step * _STEP_MS // 1000, ZoneInfo(zone)).date()
        return {"day": day, "week": day.isocalendar()[:2], "month": (day.year, day.month)}[period]

    before, first, wanted = step - 32 * 96, step, name(step)
    while first - before > 1:
        middle = (before + first) // 2
        before, first = (before, middle) if name(middle) == wanted else (middle, first)
    return first * _STEP_MS
