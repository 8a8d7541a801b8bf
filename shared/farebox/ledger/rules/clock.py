"""Time as UTC milliseconds: calendar windows, ISO text, and ids that sort by it."""

import time
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from random import Random
from typing import Literal
from zoneinfo import ZoneInfo

Period = Literal["minute", "hour", "day", "week", "month"]
CALENDAR_PERIODS = ("day", "week", "month")  # Those that begin at a zone's midnight.

SECOND_MS = 1_000
DAY_MS = 86_400_000
# No host lets a request run longer, so a hold that is older by a margin has been abandoned.
LONGEST_REQUEST_MS = 900_000
HOLD_LIFETIME_MS = LONGEST_REQUEST_MS + 120_000

_LENGTHS_MS = {"minute": 60_000, "hour": 3_600_000, "day": DAY_MS, "week": 7 * DAY_MS}
_FIRST_MONDAY_MS = 4 * DAY_MS
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_TIME_DIGITS = 11
_QUARTER_HOUR_MS = 900_000  # Every zone is a whole number of these from UTC.
_CLOCK_CHANGE_MS = 3 * 3_600_000  # No zone puts its clocks back by more.


def system_ms() -> int:
    return time.time_ns() // 1_000_000


def iso(ms: int) -> str:
    return f"{_iso_second(ms // 1000)}.{ms % 1000:03}Z"


def day_of(ms: int) -> date:
    return date.fromisoformat(iso(ms)[:10])


@lru_cache(maxsize=16)
def _iso_second(second: int) -> str:
    return (_EPOCH + timedelta(seconds=second)).isoformat().removesuffix("+00:00")


def ms_of(moment: str | datetime) -> int:
    return ((datetime.fromisoformat(moment) if isinstance(moment, str) else moment) - _EPOCH) // _MILLISECOND


def window_start(period: Period | None, ms: int, zone: str | None = None) -> int:
    """A lifetime is one window, which starts at 0. With no zone, the calendar is UTC's."""
    if period is None:
        return 0
    if zone or period == "month":
        return _first_midnight(period, ms // _QUARTER_HOUR_MS, zone)
    return ms - (ms - _FIRST_MONDAY_MS) % _LENGTHS_MS[period]


@lru_cache(maxsize=256)
def _first_midnight(period: Period, quarter_hours: int, zone: str | None) -> int:
    local = (_EPOCH + quarter_hours * _QUARTER_HOUR_MS * _MILLISECOND).astimezone(ZoneInfo(zone) if zone else UTC)
    days_in = {"day": 0, "week": local.weekday(), "month": local.day - 1}[period]
    # A midnight that the clocks skip is the moment of the skip, and one that they repeat is the first.
    return ms_of((local - timedelta(days=days_in)).replace(hour=0, minute=0, second=0, fold=0))


def window_end(period: Period, ms: int, zone: str | None = None) -> int:
    """Of the window that has this moment."""
    longest_ms = _LENGTHS_MS.get(period, 32 * DAY_MS) + (_CLOCK_CHANGE_MS if zone else 0)
    return window_start(period, window_start(period, ms, zone) + longest_ms, zone)


def id_floor(ms: int) -> str:
    """Sorts before every id made at `ms` or later, and after every earlier one."""
    return f"{ms:0{_TIME_DIGITS}x}"


def new_id(ms: int, random: Random) -> str:
    """27 characters, which keeps a hold's map entry within 40 bytes."""
    return f"{id_floor(ms)}{random.getrandbits(64):016x}"


def id_ms(sortable_id: str) -> int:
    return int(sortable_id[:_TIME_DIGITS], 16)
