"""Usage and statements agree with the Ledger to the nanodollar, whatever the stream does."""

import csv
import io
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from farebox.ledger import settlement
from farebox.ledger.ending import expire
from farebox.ledger.usage import rollups
from farebox.ledger.usage.reports import usage_report, usage_totals
from farebox.operations import credit
from tests.support.books import HOLD_NANOS, open_books
from tests.support.catalog import MODEL
from tests.support.cli import run_cli, run_cli_process

NOW = datetime.now(UTC)
THIS_MONTH = NOW.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
LAST_MONTH = (THIS_MONTH - timedelta(days=1)).replace(day=1)


@pytest.fixture
def books():
    with open_books() as books:
        yield books


def assert_usage_is_the_ledger(account):
    events = [e for e in run_cli("ledger", "show", account, "--json").json_lines if "charge_usd" in e]
    assert events
    for by, name_of in {
        "day": lambda event: event["at"][:10],
        "model": lambda event: event["model"],
        "resource": lambda event: event["resource"],
        "key": lambda event: event["key_id"],
    }.items():
        expected = {}
        for event in events:
            counts = {line["item"]: line["count"] for line in event["bill"]["lines"]}
            cost, charge = Decimal(event["cost_usd"]), Decimal(event["charge_usd"])
            expected.setdefault(name_of(event), Counter()).update(
                requests=1,
                input_tokens=counts["input"] + counts["cache_read"],
                cache_read_tokens=counts["cache_read"],
                cache_write_tokens=0,
                output_tokens=counts["output"],
                cost_usd=cost,
                charge_usd=charge,
                margin_usd=charge - cost,
            )
        rows = run_cli("usage", account, "--by", by, "--json").json["rows"]
        assert {row.pop(by): {name: Decimal(value) for name, value in row.items()} for row in rows} == expected


def test_usage_equals_the_ledger_after_duplicated_and_late_events_and_after_a_rebuild(books):
    dice = random.Random(6)
    books.set_clock(NOW - timedelta(days=3))
    keys = [books.open("acme"), books.open("acme", "search"), books.open("acme#other")]
    for days_ago in (3, 2, 1):
        books.set_clock(NOW - timedelta(days=days_ago))
        for _ in range(8):
            books.charge(dice.choice(keys), dice.randrange(1, 999), dice.choice(["m/one", "m/two"]))
    abandoned = books.hold(keys[0])
    books.run(expire, "acme", abandoned.placed.id, HOLD_NANOS)
    books.end(abandoned)
    books.set_clock()

    records = books.take_records()
    twice = dice.sample(records * 2, len(records) * 2)
    for start in range(0, len(twice), 25):
        books.deliver(twice[start : start + 25])
    assert len(run_cli("ledger", "show", "acme", "--type", "settled_late", "--json").json_lines) == 1
    assert_usage_is_the_ledger("acme")

    assert run_cli("ledger", "rebuild", "--no-wait").status == 0
    books.deliver(records)
    assert_usage_is_the_ledger("acme")
    assert_usage_is_the_ledger("acme#other")
    assert run_cli("usage", "--json").json["total"]["requests"] == 25


def test_usage_has_the_charges_that_settlement_has_not_reached_and_writes_nothing(books):
    key = books.open("acme")
    books.charge(key)
    books.deliver()
    applied = [books.charge(key, tokens) for tokens in range(1, 50)]
    books.run(settlement.settle, books.run(lambda store: store.purse("acme")), applied)  # As a gateway does.
    books.charge(key)
    books.hold(key)
    waiting = books.take_records()

    assert_usage_is_the_ledger("acme")
    assert run_cli("usage", "--json").json["total"]["requests"] == 51
    assert not books.take_records()
    books.deliver(waiting)
    assert_usage_is_the_ledger("acme")


def test_a_charge_that_is_counted_at_any_point_of_a_report_appears_once(books):
    key = books.open("acme")
    for step in range(1, 14):
        books.deliver()
        event, calls = books.charge(key), iter(range(1, 1000))

        async def count_at_step(operation, request, event=event, calls=calls, step=step):
            if next(calls) == step:
                await rollups.count(books.store, [event])

        books.before_call = count_at_step
        totals = books.run(usage_totals, "acme", None, None, None)
        books.before_call = None
        assert usage_report(totals, ["day"])["total"]["requests"] == step


def test_a_reports_reads_grow_with_neither_its_days_nor_its_requests(books):
    books.set_clock(NOW - timedelta(days=30))
    key = books.open("acme")
    books.set_clock()

    def reads(more_requests, days):
        for _ in range(more_requests):
            books.charge(key)
        books.deliver()
        books.calls.clear()
        books.items_read = 0
        books.run(usage_totals, "acme", None, (NOW - timedelta(days=days)).date(), None)
        assert set(books.calls) <= {"GetItem", "BatchGetItem", "Query"}
        return books.calls.total(), books.items_read

    calls, items = reads(25, days=5)
    assert calls <= 12 and items <= 70
    assert reads(100, days=5) == (calls, items)
    assert reads(0, days=25) == (calls, items)


def two_months(books):
    """Returns last month's charge, made in its last second, and this month's, for a request that spans the two."""
    books.set_clock(LAST_MONTH + timedelta(days=20))
    key = books.open("acme")
    books.set_clock(THIS_MONTH - timedelta(seconds=30))
    early, spanning = books.charge(key, 123), books.hold(key)
    books.run(credit.adjust, "acme", -1_500_000_000, "dispute", "chargeback")
    books.set_clock()
    books.run(credit.grant, "acme", 5 * 10**9, "top-up")
    books.open("newcomer")
    return early.charge_usd, books.end(spanning, 77).charge_usd


def amounts(statement):
    names = ("opening_balance", "grants", "adjustments", "charges", "closing_balance")
    return [Decimal(statement[f"{name}_usd"]) for name in names]


def test_statements_add_up_and_each_opens_where_the_last_closed(books):
    early, late = two_months(books)
    books.deliver()
    closing = Decimal("8.5") - early
    (last,) = run_cli("statement", "--month", "last-month", "--json").json
    assert amounts(last) == [0, 10, Decimal("-1.5"), early, closing]
    assert last == run_cli("statement", "acme", f"{LAST_MONTH:%Y-%m}", "--json").json
    assert [last] == run_cli("statement", f"{LAST_MONTH:%Y-%m}", "--json").json
    assert last["month_has_ended"] and not last["replayed"]

    this = run_cli("statement", "acme", "--json").json
    assert amounts(this) == [closing, 5, 0, late, closing + 5 - late]
    assert this["closing_balance_usd"] == run_cli("balance", "acme", "--json").json["balance_usd"]
    assert "cost" not in str(this) and "margin" not in str(this)
    assert ",-1.50," in run_cli("statement", "last-month", "--csv").stdout


def test_a_statement_is_right_when_usage_has_lost_charges(books):
    books.set_clock(LAST_MONTH + timedelta(days=20))
    lost = books.charge(books.open("acme"))
    books.run(settlement.settle, books.run(lambda store: store.purse("acme")), [lost])
    books.take_records()

    result = run_cli("statement", "acme", "last-month", "--json")
    assert amounts(result.json) == [0, 10, 0, lost.charge_usd, 10 - lost.charge_usd]
    assert "rebuild --usage" in result.stderr
    assert run_cli("ledger", "rebuild", "--usage", "--json").json == {"charges_added": 1}
    assert_usage_is_the_ledger("acme")


def test_csv_keeps_names_as_text_in_any_locale(books):
    plain = ["Zoë", "a,b", 'say "hi"', "a;=1+1", "marketing"]
    converted = ["=1+1", "+1", "-2", "@SUM(A1)", "007", "1e5", "1-2", "TRUE", "MARCH1", "$5", "'quoted"]
    charges = {name: books.charge(books.open(name), 1) for name in plain + converted}
    text = run_cli_process("usage", "--csv", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert text.startswith("\N{BYTE ORDER MARK}account,requests,")
    rows = list(csv.DictReader(io.StringIO(text[1:])))
    assert {row["account"] for row in rows} == {*plain, *(f"'{name}" for name in converted)}
    assert {row["charge_usd"] for row in rows} == {f"{charges['007'].charge_usd:f}"}
    assert '"a;=1+1",1,' in text


def test_callers_see_their_own_resource_at_once_with_no_cost_or_margin(account, gateway, pump):
    run_cli("resource", "create", account.name, "search")
    other_key = run_cli("key", "create", account.name, "--resource", "search", "--json").json["key"]
    pump.stop()
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}
    for key in (account.key, other_key, other_key):
        assert gateway.call("/v1/chat/completions", body, key=key).status == 200
    for _ in ("before settlement", "after it"):
        reply = gateway.call("/v1/usage?by=resource", key=other_key)
        assert [(row["resource"], row["charge_usd"]) for row in reply.json["rows"]] == [("search", "0.0004")]
        assert b"cost" not in reply.body and b"margin" not in reply.body
        pump.drain()
