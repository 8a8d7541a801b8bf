"""Amounts, limits and dates as people type them. What could mean two things is refused, with the cause."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import get_args
from zoneinfo import ZoneInfo

from farebox.errors import Invalid
from farebox.ledger.rules.clock import DAY_MS, Period, iso, ms_of, window_end, window_start
from farebox.ledger.rules.clock import day_of as day_of
from farebox.ledger.rules.terms import LimitKind
from farebox.money import decimal_text, to_nanos
from farebox.operations import Json
from farebox.operations.checks import check_markup, check_patterns, check_usd, quoted
from farebox.operations.terms import UNCHANGED, Amendment, LimitChange

EXACT_USD = r"^-?[0-9]{1,13}(\.[0-9]{1,9})?$"

_AMOUNT = re.compile(
    r"([-+]?)(?:(?:us)?\$|usd)? ?([-+]?)((?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+) ?(?:\$|usd)?", re.ASCII
)
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}\.\d00")
_AMOUNT_MISTAKES = {
    r"^$": "the amount is empty",
    r"[€£¥₹]|eur|gbp": "amounts are US dollars",
    r"\d\.\d{3}[.,]\d": "a point marks decimals here, and only a comma groups thousands",
    r"\d,\d": "a comma could mark decimals or thousands, and here it only groups thousands in threes",
    r"\d[\s']\d": "only a comma groups thousands",
}
_PERIODS: dict[str, Period] = {period + plural: period for period in get_args(Period) for plural in ("", "s")}
_PERIODS |= {"min": "minute", "h": "hour", "hr": "hour", "d": "day", "w": "week", "wk": "week", "mo": "month"}
_LIFETIME = ("life", "lifetime")
_LENGTHS_MS = {"minute": 60_000, "hour": DAY_MS // 24, "day": DAY_MS, "week": 7 * DAY_MS}
_DISTANCE = re.compile(r"(\d{1,6}) ?([a-z]+)", re.ASCII)
_NAMED: dict[str, tuple[Period, int]] = {  # The period, and whether it is the one before this or the one after.
    "today": ("day", 0),
    "yesterday": ("day", -1),
    "tomorrow": ("day", 1),
    "this-month": ("month", 0),
    "last-month": ("month", -1),
}
_FORMATS: dict[Period, tuple[str, ...]] = {
    "month": ("%Y-%m", "%Y/%m", "%b %Y", "%B %Y"),
    "day": ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
}
_LAST_MS = ms_of("9999-01-01T00:00Z")


def parse_usd(text: str) -> Decimal:
    plain = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    found = _AMOUNT.fullmatch(plain)
    if not found or (found[1] and found[2]):
        causes = (cause for pattern, cause in _AMOUNT_MISTAKES.items() if re.search(pattern, plain))
        cause = next(causes, "that is not an amount of dollars")
        raise Invalid(f"{quoted(text)}: {cause}; write it like 10, 10.50 or 1,000.00")
    if _THOUSANDS_OR_DECIMALS.fullmatch(digits := found[3]):
        either = f"{digits.replace('.', '')} or {digits[:-1]}"
        raise Invalid(f"{quoted(text)}: the point could mark thousands or decimals; write {either}")
    usd = Decimal(found[1] + found[2] + found[3].replace(",", ""))
    check_usd(quoted(text), usd, signed=True)
    return usd


def parse_exact_usd(text: str) -> Decimal:
    """As a program writes it, in JSON. A number will not do, since most clients have made it a float."""
    if not re.fullmatch(EXACT_USD, text):
        raise Invalid('dollars are a decimal string with at most nine decimals, such as "10.50"')
    check_usd("an amount", Decimal(text), signed=True)
    return Decimal(text)


def parse_nanos(text: str) -> int:
    return to_nanos(parse_usd(text))


def parse_markup(text: str) -> Decimal | None:
    """`20` or `20%`; `none` for the catalog's."""
    if _is_none(text):
        return None
    found = re.fullmatch(r"([-+]?\d+(?:\.\d+)?) ?%?", text.strip(), re.ASCII)
    if not found:
        raise Invalid(f"{quoted(text)}: a markup is a percentage, such as 20 or 12.5, or `none` for the catalog's")
    check_markup(Decimal(found[1]))
    return Decimal(found[1])


def parse_patterns(texts: Sequence[str]) -> tuple[str, ...] | None:
    """Patterns with commas between; `all` for no list."""
    patterns = tuple(dict.fromkeys(part.strip() for text in texts for part in text.split(",") if part.strip()))
    if [pattern.lower() for pattern in patterns] == ["all"]:
        return None
    check_patterns(patterns)
    return patterns


def parse_limits(kind: LimitKind, texts: Sequence[str]) -> list[LimitChange]:
    """`50/day`; `50` for a lifetime; `none/day` or `none/life` to remove one."""
    limits = []
    for text in texts:
        amount, slash, period = (part.strip() for part in text.lower().replace(" per ", "/").partition("/"))
        if slash and period not in (*_PERIODS, *_LIFETIME):
            cause = "m could be minute or month; " if period == "m" else ""
            raise Invalid(f"{quoted(text)}: {cause}the period is one of {', '.join(get_args(Period))}, as in 50/day")
        if kind == "requests" and not re.fullmatch(r"[0-9,]+|none", amount):
            raise Invalid(f"{quoted(text)}: a rate limit is a whole number of requests, as in 60/minute")
        limits.append(LimitChange(kind, None if amount == "none" else parse_usd(amount), _PERIODS.get(period)))
    return limits


def parse_amendment(
    *,
    spend_cap: Sequence[str] | None = None,
    budget: Sequence[str] | None = None,
    requests: Sequence[str] | None = None,
    overdraft: str | None = None,
    low_balance: str | None = None,
    markup: str | None = None,
    models: Sequence[str] | None = None,
    timezone: str | None = None,
    parent: str | None = None,
) -> Amendment:
    """What is not given stays as it is. A limit changes only its own period, and `none` removes all of its kind."""
    typed: dict[LimitKind, Sequence[str]] = {
        "spend_cap": spend_cap or (),
        "budget": budget or (),
        "requests": requests or (),
    }
    changes = []
    for kind, texts in typed.items():
        changes += parse_limits(kind, [text for text in texts if not _is_none(text)])
    return Amendment(
        limits={kind: () for kind, texts in typed.items() if any(map(_is_none, texts))},
        limit_changes=tuple(changes),
        overdraft_usd=UNCHANGED if overdraft is None else _usd_or_none(overdraft) or Decimal(0),
        low_balance_usd=UNCHANGED if low_balance is None else _usd_or_none(low_balance),
        markup_percent=UNCHANGED if markup is None else parse_markup(markup),
        models=parse_patterns(models) if models else UNCHANGED,
        timezone=UNCHANGED if timezone is None else _name_or_none(timezone),
        parent=UNCHANGED if parent is None else _name_or_none(parent),
    )


def settings_as_typed(purse: Json) -> dict[str, str]:
    """An account's or a resource's settings, by `parse_amendment`'s names. What is not set is empty."""
    limits: dict[str, list[str]] = {"spend_cap": [], "budget": [], "requests": []}
    for limit in purse["limits"]:
        if "limit_usd" in limit:
            amount = decimal_text(Decimal(limit["limit_usd"]) - Decimal(limit.get("boost_usd", 0)))
        else:
            amount = f"{limit['limit']}{'' if limit['period'] else '/life'}"
        limits[limit["kind"]].append(f"{amount}/{limit['period']}" if limit["period"] else amount)
    return {
        **{kind: ", ".join(texts) for kind, texts in limits.items()},
        "overdraft": purse["overdraft_usd"] if Decimal(purse["overdraft_usd"]) else "",
        "low_balance": purse.get("low_balance_usd") or "",
        "markup": (purse.get("markup_percent") or "").removesuffix(".00"),
        "models": ", ".join(purse.get("models") or ()),
        "timezone": purse.get("timezone") or "",
        "parent": purse.get("parent") or "",
    }


def _is_none(text: str) -> bool:
    return text.strip().lower() == "none"


def _name_or_none(text: str) -> str | None:
    return None if _is_none(text) else text


def _usd_or_none(text: str) -> Decimal | None:
    return None if _is_none(text) else parse_usd(text)


def parse_span(text: str, now_ms: int, *, ahead: bool = False, zone: str = "UTC") -> tuple[int, int]:
    """The start and end of a month (`2027-01`), a day, a moment, or a moment `7d` ago (or `ahead`)."""
    try:
        start_ms, period = _start(text.strip(), now_ms, ahead, zone)
    except ValueError as error:
        raise Invalid(f"{quoted(text)}: {error}; write it like 2027-06-30, 2027-06, 2027-06-30T12:00Z or 7d") from None
    if not 0 <= start_ms < _LAST_MS:
        raise Invalid(f"{quoted(text)}: a date is from 1970 to 9998")
    return start_ms, window_end(period, start_ms, zone) if period else start_ms


def parse_range(since: str | None, until: str | None, now_ms: int) -> tuple[int | None, int | None]:
    """From the start of one span to the end of the other."""
    since_ms = None if since is None else parse_span(since, now_ms)[0]
    until_ms = None if until is None else parse_span(until, now_ms)[1]
    if since_ms is not None and until_ms is not None and since_ms >= until_ms:
        raise Invalid(f"the end, {until}, is not after the start, {since}")
    return since_ms, until_ms


def parse_expiry(text: str, now_ms: int) -> int | None:
    """The end of a day or month, a moment, or `30d` from now; `never` for none."""
    return None if text.strip().lower() in ("never", "none") else parse_span(text, now_ms, ahead=True)[1]


def parse_instant(text: str) -> int:
    """As a program writes one: ISO 8601, with a zone."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        if moment.tzinfo and 1970 <= moment.year < 2500:
            return ms_of(moment)
    raise Invalid("a time has a zone and lies between 1970 and 2500, such as 2027-06-30T12:00:00Z")


def parse_days(text: str, now_ms: int) -> tuple[date, date]:
    """The first and last UTC day of a month, of a day, or of the day `7d` ago."""
    start_ms, end_ms = parse_span(text, now_ms)
    if start_ms == end_ms and start_ms % DAY_MS and (now_ms - start_ms) % DAY_MS:
        raise Invalid(f"{quoted(text)}: usage is kept by whole UTC days; give a day, a month, today or 7d")
    return day_of(start_ms), day_of(max(start_ms, end_ms - 1))


def parse_month(text: str, now_ms: int) -> str:
    """As in 2027-01."""
    start_ms, end_ms = parse_span(text, now_ms)
    if end_ms - start_ms <= DAY_MS:
        raise Invalid(f"{quoted(text)}: that is not a month; write it like 2027-01, this-month or last-month")
    return iso(start_ms)[:7]


def _start(text: str, now_ms: int, ahead: bool, zone: str) -> tuple[int, Period | None]:
    word = text.lower()
    if word == "now":
        return now_ms, None
    if named := _NAMED.get(word.replace(" ", "-")):
        period, step = named
        inside_ms = {-1: window_start(period, now_ms, zone) - 1, 0: now_ms, 1: window_end(period, now_ms, zone)}[step]
        return window_start(period, inside_ms, zone), period
    if distance := _DISTANCE.fullmatch(word):
        if distance[2] == "m":
            raise ValueError("m could be minutes or months, so use min or d")
        if length_ms := _LENGTHS_MS.get(_PERIODS.get(distance[2], "")):
            return now_ms + int(distance[1]) * length_ms * (1 if ahead else -1), None
    for period, formats in _FORMATS.items():
        for form in formats:
            with suppress(ValueError):
                return ms_of(datetime.strptime(text.replace(",", ""), form).replace(tzinfo=ZoneInfo(zone))), period
    if re.match(r"\d\d?[/.-]\d", text):
        raise ValueError("day and month could be either way round, so put the year first")
    try:
        moment = datetime.fromisoformat(re.sub(r"(:\d\d) UTC$", r"\1Z", text).removesuffix(" UTC"))
    except ValueError:
        is_dated = re.fullmatch(r"\d{4}(-\d\d?){1,2}", text)
        raise ValueError("the calendar has no such date" if is_dated else "that is not a date") from None
    return ms_of(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))), "day" if len(text) <= 10 else None
