"""UTC windows, by the calendar."""

from calendar import timegm
from functools import lru_cache
from time import gmtime, strftime

PERIODS = ("minute", "hour", "day", "week", "month")

_LONGEST_MINUTES = {"minute": 1, "hour": 60, "day": 1_440, "week": 7 * 1_440, "month": 31 * 1_440}


def window(period, ms):
    """When the window that has this moment began. A limit with no period has the one window 0."""
    return _start(period, ms // 60_000) if period else 0


def next_window(period, ms):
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
