"""Amounts, limits and dates as people type them."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farebox.cli.manage.amounts import typed_usd
from farebox.errors import Invalid
from farebox.ledger.rules.clock import iso, ms_of
from farebox.money import usd_text
from farebox.operations.parsing import parse_days, parse_limits, parse_month, parse_nanos, parse_span

NOW_MS = ms_of("2027-03-10T12:00Z")


@pytest.mark.parametrize(
    ("text", "usd"),
    {"$10": 10, "10.50": "10.5", "1,000.00": 1000, " 10 USD": 10, "10$": 10, "-$1.5": "-1.5", "0.001": "0.001"}.items(),
)
def test_an_amount_is_read_exactly(text, usd):
    assert typed_usd(text) == Decimal(usd)


@given(st.integers(-(10**21), 10**21))
def test_every_amount_that_is_printed_can_be_typed(nanos):
    assert typed_usd(usd_text(nanos)) == Decimal(usd_text(nanos))
    assert parse_nanos(usd_text(nanos)) == nanos


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.000,00", "point marks decimals"),
        ("10,50", "comma could mark decimals"),
        ("2.500", "write 2500 or 2.50"),
        ("1.000 USD", "write 1000 or 1.00"),
        ("1 000", "only a comma"),
        ("€10", "US dollars"),
        ("1e3", "not an amount"),
        ("NaN", "not an amount"),
        ("0.0000000001", "nine decimals"),
        ("9" * 5000, "at most"),
        *((rest, "shell") for rest in ("00", ",000", ".50", "05", "")),  # Of $100, $1,000, $5.50, $105 and "$5".
    ],
    ids=lambda value: value[:20],
)
def test_an_unclear_amount_is_refused_with_the_cause(text, cause):
    with pytest.raises(Invalid, match=cause):
        typed_usd(text)


def test_a_limit_takes_the_usual_words_for_its_period():
    limits = parse_limits("budget", ["$50/Day", "1,000 per month", "5/hr", "7"])
    assert [(limit.amount, limit.period) for limit in limits] == [(50, "day"), (1000, "month"), (5, "hour"), (7, None)]
    with pytest.raises(Invalid, match="minute or month"):
        parse_limits("budget", ["5/m"])
    with pytest.raises(Invalid, match="whole number of requests"):
        parse_limits("requests", ["$5/day"])


@pytest.mark.parametrize(
    ("texts", "start", "end"),
    [
        (["2027-02", "2027/2", "Feb 2027", "last-month", "last month"], "2027-02-01T00", "2027-03-01T00"),
        (["2027-03-09", "2027/3/9", "9 March 2027", "Mar 9, 2027", "yesterday"], "2027-03-09T00", "2027-03-10T00"),
        (["7d", "1w", "7 days", "2027-03-03 12:00", "2027-03-03T14:00+02:00"], "2027-03-03T12", "2027-03-03T12"),
    ],
)
def test_a_date_names_a_span_in_utc(texts, start, end):
    for text in texts:
        assert [iso(ms)[:13] for ms in parse_span(text, NOW_MS)] == [start, end], text


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_span, "01/02/2027", "either way round"),
        (parse_span, "1.2.2027", "either way round"),
        (parse_span, "2027-02-30", "no such date"),
        (parse_span, "3m", "minutes or months"),
        (parse_span, "999999w", "1970"),
        (parse_span, "9999-12-31", "9998"),
        (parse_days, "2h", "whole UTC days"),
        (parse_month, "2027-01-15", "not a month"),
    ],
)
def test_an_unclear_date_is_refused_with_the_cause(parse, text, cause):
    with pytest.raises(Invalid, match=cause):
        parse(text, NOW_MS)


@pytest.mark.parametrize(
    ("text", "end"),
    [
        ("today", "2027-03-11T08:00"),
        ("tomorrow", "2027-03-12T08:00"),
        ("2027-03-14", "2027-03-15T07:00"),  # The clocks go forward on that day.
        ("this-month", "2027-04-01T07:00"),
        ("2027-03-12 17:00", "2027-03-13T01:00"),
        ("2027-03-12 17:00 UTC", "2027-03-12T17:00"),
        ("2027-03-12T17:00+01:00", "2027-03-12T16:00"),
        ("2d", "2027-03-12T12:00"),
    ],
)
def test_a_date_can_be_read_in_another_zone(text, end):
    assert iso(parse_span(text, NOW_MS, ahead=True, zone="America/Los_Angeles")[1])[:16] == end
