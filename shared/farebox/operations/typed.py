"""Amounts, limits and dates as people type them. What could mean two things is refused, with the cause."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import cast, get_args

from farebox.errors import Invalid
from farebox.ledger.clock import DAY_MS, Period, ms_of, window_end
from farebox.ledger.terms import Limit, LimitKind
from farebox.money import to_nanos
from farebox.operations.checks import check_usd

_AMOUNT = re.compile(r"([-+]?)\$?([-+]?)((?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)", re.ASCII)
_SPAN = re.compile(r"(\d{1,6})([hdw])", re.ASCII)
_SPANS_MS = {"h": DAY_MS // 24, "d": DAY_MS, "w": 7 * DAY_MS}


def parse_usd(text: str) -> Decimal:
    found = _AMOUNT.fullmatch(text.strip())
    if not found or (found[1] and found[2]):
        cause = "a comma may only group thousands" if "," in text else "that is not an amount of dollars"
        raise Invalid(f"{text!r}: {cause}; write it like 10, '$10.50' or 1,000.00")
    usd = Decimal(found[1] + found[2] + found[3].replace(",", ""))
    check_usd(repr(text), usd, signed=True)
    return usd


def parse_nanos(text: str) -> int:
    return to_nanos(parse_usd(text))


def parse_limits(kind: LimitKind, texts: Sequence[str]) -> list[Limit]:
    """`50/day`; `50` for a lifetime; `none` for no limit of this kind."""
    if [text.strip().lower() for text in texts] == ["none"]:
        return []
    limits = []
    for text in texts:
        amount, slash, period = (part.strip().lower() for part in text.partition("/"))
        if slash and period not in get_args(Period):
            raise Invalid(f"{text!r}: the period is one of {', '.join(get_args(Period))}, as in 50/day")
        limits.append(Limit(kind, parse_usd(amount), cast(Period, period) if slash else None))
    return limits


def parse_span(text: str, now_ms: int, *, ahead: bool = False) -> tuple[int, int]:
    """The start and end, in UTC, of a month (`2027-01`), a day, a moment, or a moment `7d` ago (or `ahead`)."""
    text = text.strip()
    if span := _SPAN.fullmatch(text):
        moment_ms = now_ms + int(span[1]) * _SPANS_MS[span[2]] * (1 if ahead else -1)
        return moment_ms, moment_ms
    is_month = re.fullmatch(r"\d{4}-\d\d", text)
    try:
        moment = datetime.fromisoformat(f"{text}-01" if is_month else text)
    except ValueError:
        cause = "day and month could be either way round" if "/" in text else "that is not a date"
        raise Invalid(f"{text!r}: {cause}; write it like 2027-06-30, 2027-06, 2027-06-30T12:00Z or 7d") from None
    start_ms = ms_of(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    if is_month or len(text) <= len("2027-06-30"):
        return start_ms, window_end("month" if is_month else "day", start_ms)
    return start_ms, start_ms
