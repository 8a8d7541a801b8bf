"""Usage by tag and provider, what a long history costs to read, and the rows that format 1 wrote."""

from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from farebox.ledger.rules import events
from farebox.ledger.usage import day_rows, rollups, rows
from farebox.ledger.usage.reports import usage_report, usage_totals
from farebox.operations import repair
from farebox.operations.terms import Amendment, amend

NOW = datetime.now(UTC)
FEW_CALLS = 10


def report(books, *by, account="acme", resource=None, since=None, until=None, **options):
    books.calls.clear()
    books.items_read = 0
    return usage_report(books.run(usage_totals, account, resource, since, until, by), by, **options)


def requests_by(books, *by, **options):
    return {tuple(row[name] for name in by): row["requests"] for row in report(books, *by, **options)["rows"]}


def charge(books, key, tags=None, **details):
    return books.charge(key, tags=tags or {}, **details)


def differences(books):
    return [each for verdict in books.run(repair.verify) for each in verdict.differences]


def put(books, items):
    books.run(lambda store: store.write_state(items))


def as_format_1(books, charges):
    """What that release's settlement leaves: a marker for each charge, and rows in a partition for each day."""
    totals = {}
    for event in charges:
        rows.add_to(totals, event)
    put(books, [rollups.marker(event.id) for event in charges])
    put(books, [old_item(row, figures) for row, figures in totals.items()])
    books.deliver()


def old_item(row, figures):
    place = {"pk": f"usage#{row.day}", "sk": "#".join(map(rows.escaped, row[1:5]))}
    return place | {"usage_of": list(row[:5])} | {name: figures[name] for name in rows.FIGURES}


def daily(days, resource="default"):
    names = "acme", resource, "key_1", "m/one", "m"
    figures = Counter(requests=1, charge_nanos=7)
    return {rows.Row(str((NOW - timedelta(days=age)).date()), *names): figures for age in range(days)}


def open_two_years_ago(books, name="acme"):
    books.set_clock(NOW - timedelta(days=730))
    key = books.open(name)
    books.set_clock()
    return key


@pytest.mark.parametrize("is_settled", [True, False])
def test_usage_goes_by_tags_alone_or_together_and_untagged_usage_is_the_last_row(books, is_settled):
    key = books.open("acme")
    charge(books, key)
    charge(books, key, {"user": "ann", "feature": "search"})
    charge(books, key, {"feature": "search", "user": "ann"}, model="m/two")
    charge(books, key, {"user": "a=b #1", "superuser": "x"})
    charge(books, key, {"superuser": "x"})
    if is_settled:
        books.deliver()
    assert list(requests_by(books, "tag:user").items()) == [(("a=b #1",), 1), (("ann",), 2), ((None,), 2)]
    assert requests_by(books, "tag:feature", "model", "tag:user") == {
        ("search", "m/one", "ann"): 1,
        ("search", "m/two", "ann"): 1,
        (None, "m/one", "a=b #1"): 1,
        (None, "m/one", None): 2,
    }
    assert report(books, "tag:user")["total"] == report(books, "day")["total"]


def test_a_provider_is_the_one_recorded_or_else_the_one_in_the_id_which_is_all_that_callers_see(books):
    key = books.open("acme")
    charge(books, key, provider="wholesaler")
    charge(books, key)
    books.deliver()
    assert requests_by(books, "provider") == {("m",): 1, ("wholesaler",): 1}
    assert requests_by(books, "provider", retail=True) == {("m",): 2}


def test_past_usage_stays_with_the_team_that_paid(books):
    key = books.open("acme", "ann")
    for team, requests in ((None, 1), ("red", 2), ("blue", 3)):
        if team:
            books.open("acme", team)
            books.run(amend, "acme", "ann", Amendment(parent=team))
        for _ in range(requests):
            charge(books, key)
    books.deliver()
    assert requests_by(books, "team") == {("blue",): 3, ("red",): 2, (None,): 1}
    books.run(repair.rebuild_state, wait=False)
    assert requests_by(books, "team") == {("blue",): 3, ("red",): 2, (None,): 1}


def test_ten_thousand_values_add_up_and_slow_no_other_report(books):
    first = charge(books, books.open("acme"))
    books.deliver()
    report(books, "model")
    plain_cost = books.calls.total(), books.items_read

    def copy(number):
        entry, usd = f"{first.id[:11]}{number:016x}#{events.END_SLOT}", Decimal(number + 1).scaleb(-9)
        return replace(first, entry=entry, charge_usd=usd, tags={"user": f"u{number}"})

    totals = {}
    for number in range(200, 10_000):
        rows.add_to(totals, copy(number))
    put(books, rows.items_of(totals))
    assert books.run(rollups.count, map(copy, range(200))) == 200

    by_user = report(books, "tag:user")
    assert len(by_user["rows"]) == 10_001
    expected = first.charge_usd + Decimal(10_000 * 10_001 // 2).scaleb(-9)
    assert sum(Decimal(row["charge_usd"]) for row in by_user["rows"]) == expected
    assert Decimal(report(books, "model")["total"]["charge_usd"]) == expected
    assert (books.calls.total(), books.items_read) == (plain_cost[0], plain_cost[1] + 1)


def test_an_untagged_charge_writes_one_row_and_five_tags_write_one_more(books):
    key = books.open("acme")
    assert len(rollups.additions([charge(books, key)])) == 1
    assert len(rollups.additions([charge(books, key, dict.fromkeys("abcde", "x"))])) == 2


def test_verify_and_both_rebuilds_cover_tags(books):
    books.set_clock(NOW - timedelta(days=5))
    key = books.open("acme")
    charge(books, key, {"user": "ann"})
    books.deliver()
    lost = charge(books, key, {"user": "bob"})
    books.take_records()
    books.set_clock()
    complaint = [f"usage for {lost.at[:10]} differs from its events: try `ledger rebuild --usage`"]
    assert differences(books) == complaint
    assert books.run(repair.recount_usage) == {"charges_added": 1}
    assert not differences(books)

    stray = rows.Row(lost.at[:10], "acme", "default", lost.key_id, "m/one", "m", "", "user=eve")
    put(books, [stray.item(Counter(requests=1))])
    assert differences(books) == complaint
    books.run(repair.rebuild_state, wait=False)
    assert not differences(books)
    assert requests_by(books, "tag:user") == {("ann",): 1, ("bob",): 1}


@pytest.mark.parametrize("resource", [None, "default"])
def test_two_years_of_daily_usage_take_a_few_calls(books, resource):
    open_two_years_ago(books)
    put(books, rows.items_of(daily(730) | daily(730, "other")))
    assert report(books, "day", resource=resource)["total"]["requests"] == (730 if resource else 1460)
    assert books.calls.total() <= FEW_CALLS
    since, until = (NOW - timedelta(days=400)).date(), (NOW - timedelta(days=391)).date()
    days = [row["day"] for row in report(books, "day", resource=resource, since=since, until=until)["rows"]]
    assert (len(days), days[0], days[-1]) == (10, str(since), str(until))


def test_a_resource_does_not_read_all_of_a_large_accounts_rows(books, monkeypatch):
    monkeypatch.setattr("farebox.ledger.usage.reading._MAX_PASSED_OVER", 50)
    open_two_years_ago(books)
    put(books, rows.items_of(daily(200, "a") | daily(200, "a b") | daily(200, "a#") | daily(200, "b")))
    handled = []

    async def on_read(items):
        handled.append(items)

    totals = books.run(usage_totals, "acme", "a", None, None, on_read=on_read)
    assert totals == daily(200, "a")
    assert sum(handled) < 330


def test_format_1_is_read_in_a_few_calls_once_swept(books):
    open_two_years_ago(books)
    put(books, [old_item(row, figures) for row, figures in daily(730).items()])
    books.run(day_rows.move)
    assert report(books, "provider", "tag:user")["rows"][0].items() >= {
        ("provider", "m"),
        ("tag:user", None),
        ("requests", 730),
    }
    assert report(books, "day", resource="default")["total"]["requests"] == 730
    assert books.calls.total() <= FEW_CALLS + 2
    books.calls.clear()
    books.run(day_rows.move)
    assert books.calls == {"GetItem": 1}


def history_in_format_1(books, name="café #1"):
    key, charges = open_two_years_ago(books, name), []
    for age in (700, 700, 300, 0):
        books.set_clock(NOW - timedelta(days=age))
        charges.append(charge(books, key))
    as_format_1(books, charges)
    return key, Counter((event.at[:10],) for event in charges)


def test_format_1_reports_and_verifies_before_and_after_it_is_moved_or_rebuilt(books):
    key, expected = history_in_format_1(books)
    expected[(charge(books, key).at[:10],)] += 1
    books.deliver()
    assert requests_by(books, "day", account="café #1") == expected
    assert books.calls.total() <= 25
    for step in (day_rows.move, lambda store: repair.rebuild_state(store, wait=False)):
        assert not differences(books)
        books.run(step)
        assert requests_by(books, "day", account="café #1") == requests_by(books, "day", account=None) == expected
    assert not differences(books)


def test_a_request_that_spans_midnight_is_found_before_the_first_sweep(books):
    key = open_two_years_ago(books)
    midnight = datetime.combine(NOW.date() - timedelta(days=100), datetime.min.time(), UTC)
    books.set_clock(midnight - timedelta(minutes=14))
    hold = books.hold(key)
    books.set_clock(midnight + timedelta(seconds=5))
    as_format_1(books, [books.end(hold)])
    books.set_clock()
    assert requests_by(books, "day") == {(str(midnight.date()),): 1}


def test_a_row_that_moves_at_any_point_of_a_report_appears_once(books):
    books.set_clock(NOW - timedelta(days=3))
    key = books.open("acme")
    for step in range(1, 18):
        books.set_clock(NOW - timedelta(days=3))
        as_format_1(books, [charge(books, key)])
        books.set_clock()
        books.run(lambda store: store.write_state(deletes=[{"pk": "moved", "sk": "usage"}]))
        calls = iter(range(1, 1000))

        async def move_at_step(operation, request, calls=calls, step=step):
            if next(calls) == step:
                await day_rows.move(books.store)

        books.before_call = move_at_step
        assert report(books, "day", since=date(2000, 1, 1))["total"]["requests"] == step
        books.before_call = None
        books.run(day_rows.move)
