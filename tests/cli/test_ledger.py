"""`ledger show`, `ledger recover` and `explain`."""

import asyncio
import csv
import gzip
import io
import json
import random
import signal
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest import mock

import boto3
import msgspec
import pytest

from farebox.ledger import settlement
from farebox.ledger.ending import UNRECORDED, expire, record_end_by
from farebox.ledger.views import receipt_view
from farebox.operations import credit
from farebox.operations.reports.browse import Filter, read_events
from farebox.operations.reports.follow import Follower
from farebox.telemetry import log
from tests.support.books import HOLD_NANOS, open_books
from tests.support.cli import run_cli
from tests.support.processes import FAREBOX, Process
from tests.support.waiting import wait_until


@pytest.fixture
def books():
    with open_books() as books:
        yield books


def shown(*options):
    return [event["type"] for event in run_cli("ledger", "show", "acme", *options, "--json").json_lines]


async def listed(events):
    return [event async for event in events]


def test_show_filters_by_time_type_resource_key_and_generation(books):
    earlier = datetime.now(UTC) - timedelta(days=3)
    books.set_clock(earlier)
    key, other_key = books.open("acme"), books.open("acme", "search")
    old = books.charge(key)
    books.deliver()
    books.set_clock()
    new = books.charge(other_key)
    books.deliver()
    call = ["hold.placed", "generation.settled"]
    assert shown("--since", "1d") == shown("--last", "2") == shown("--generation", old.generation_id) == call
    assert shown("--until", f"{earlier:%Y-%m-%d}", "--type", "settled,credit") == ["credit.granted", call[1]]
    assert shown("--resource", "search") == ["resource.created", "key.created", *call]
    assert shown("--key", new.key_id) == ["key.created", *call]
    assert "generation.settled" in run_cli("ledger", "show", "acme", "--type", "setled").stderr


def test_an_unreadable_item_is_named_and_hides_no_other(books):
    key = books.open("acme")
    first = books.charge(key)
    books.charge(key)
    bad = {"account": {"S": "acme"}, "entry": {"S": f"{first.id}#3-late"}, "type": {"S": "\x1b[2J"}}
    boto3.client("dynamodb").put_item(TableName=books.store.ledger, Item=bad)
    result = run_cli("ledger", "show", "acme", "--type", "settled", "--json")
    assert result.status == 1 and f"{first.id}#3-late" in result.stderr
    assert [json.loads(line)["type"] for line in result.stdout.splitlines()] == ["generation.settled"] * 2
    assert "not a readable event" in run_cli("explain", first.generation_id).stderr
    assert run_cli("usage", "acme", "--json").json["total"]["requests"] == 2


@pytest.mark.parametrize("seed", range(4))
def test_following_misses_and_repeats_nothing_however_events_lag(books, seed):
    dice = random.Random(seed)
    key = books.open("acme")
    running, expired = [books.hold(key)], []
    books.charge(key)
    follower = Follower(books.store, "acme", Filter())
    followed = books.run(lambda store: listed(follower.history()))

    def with_slow_clock(action):
        books.offset_ms -= 600_000
        action()
        books.offset_ms += 600_000

    def abandon():
        expired.append(running.pop(0))
        books.run(expire, "acme", expired[-1].placed.id, HOLD_NANOS)

    def charge_and_apply():
        event = books.charge(key)
        books.run(settlement.settle, books.run(lambda store: store.purse("acme")), [event])

    actions = [
        lambda: running.append(books.hold(key)),
        lambda: running.append(books.hold(key)),
        lambda: running and books.end(running.pop(dice.randrange(len(running)))),
        lambda: running and abandon(),
        lambda: expired and books.end(expired.pop()),
        lambda: books.charge(key),
        lambda: dice.random() < 0.3 and books.deliver(),
        lambda: with_slow_clock(charge_and_apply),
        lambda: with_slow_clock(lambda: books.run(credit.grant, "acme", 1, str(dice.random()))),
    ]
    for _ in range(70):
        dice.choice(actions)()
        books.offset_ms += dice.choice([0, 1_000, 20_000, 200_000])
        if dice.random() < 0.6:
            followed += books.run(lambda store: follower.poll())
    books.deliver()
    books.offset_ms += 60_000
    followed += books.run(lambda store: follower.poll())
    everything = books.run(lambda store: listed(read_events(store, "acme")))
    assert sorted(event.entry for event in followed) == [event.entry for event in everything]


def test_a_poll_does_not_read_the_past_again(books):
    key = books.open("acme")
    for _ in range(20):
        books.charge(key)
    books.deliver()
    books.offset_ms += 10_000
    follower = Follower(books.store, "acme", Filter())
    books.run(lambda store: listed(follower.history()))
    books.charge(key)
    books.deliver()
    books.items_read = 0
    assert len(books.run(lambda store: follower.poll())) == books.items_read == 2


def test_follow_prints_into_a_pipe_at_once_and_ends_on_ctrl_c(books):
    key = books.open("acme")
    with Process([*FAREBOX, "ledger", "show", "acme", "--follow", "--json"]) as following:
        wait_until(lambda: "key.created" in following.output)
        event = books.charge(key)
        wait_until(lambda: event.generation_id in following.output)
        assert following.stop(signal.SIGINT) == 130
        assert following.log == "farebox: interrupted\n"


def as_csv(line):
    text = io.StringIO()
    csv.writer(text).writerows([["@timestamp", "@message"], ["2027-01-02 10:00:00.000", line]])
    return text.getvalue()


EXPORTS = {
    "plain": lambda line: f"not JSON\n{line}\n{line}\n",
    "saved on Windows": lambda line: f"\N{BYTE ORDER MARK}{line}\r\n",
    "aws logs tail": lambda line: f"2027-01-02T10:00:00+00:00 2027/01/02/[$LATEST]abc {line}\n",
    "filter-log-events": lambda line: json.dumps({"events": [{"message": line + "\n", "timestamp": 1}]}, indent=4),
    "text output": lambda line: f"EVENTS\t381\t1\tstream\t{line}\t1\n",
    "Insights JSON": lambda line: json.dumps([{"@message": json.loads(line)}], indent=4),
    "Insights CSV": as_csv,
    "jq": lambda line: (json.dumps(json.loads(line), indent=2) + "\n") * 2,
}


def logged(event):
    return json.dumps({"level": "ERROR", "service": "farebox", UNRECORDED: msgspec.to_builtins(event)})


def test_recover_reads_a_log_however_it_was_exported(books, tmp_path):
    key = books.open("Zoë")
    for name, export in EXPORTS.items():
        (tmp_path / "log").write_bytes(export(logged(books.settlement(books.hold(key)))).encode())
        assert run_cli("ledger", "recover", tmp_path / "log", "--json").json["recovered"] == 1, name
    assert run_cli("usage", "Zoë", "--json").json["total"]["requests"] == len(EXPORTS)


def test_a_charge_whose_write_is_cancelled_is_logged_and_can_be_recovered(books, tmp_path):
    event = books.settlement(books.hold(books.open("acme")))
    books.before_call = lambda operation, request: asyncio.Event().wait()
    with mock.patch.object(log, "error") as error, pytest.raises(TimeoutError):
        books.run(lambda store: asyncio.wait_for(record_end_by(store, event, store.now_ms() + 60_000), 0.05))
    (tmp_path / "log").write_text(json.dumps(error.call_args.kwargs["extra"]))
    assert run_cli("ledger", "recover", tmp_path / "log", "--json").json["recovered"] == 1


def test_recover_names_the_cause_when_it_finds_nothing(books, tmp_path):
    line = logged(books.settlement(books.hold(books.open("acme"))))
    for content, status, cause in [
        (line.encode("utf-16"), 1, "UTF-16"),
        (gzip.compress(line.encode()), 1, "compressed"),
        (line[:-20].encode(), 1, "line 1"),
        (f"{UNRECORDED}.account,{UNRECORDED}.entry\nacme,1\n".encode(), 1, "whole message"),
        (b"", 1, "empty"),
        (b"a shopping list\n", 1, "not a gateway's log"),
        (b'{"level":"INFO","service":"farebox"}\n', 0, "no line of this log"),
    ]:
        (tmp_path / "log").write_bytes(content)
        result = run_cli("ledger", "recover", tmp_path / "log")
        assert result.status == status and cause in result.stderr, result


def test_explain_works_the_charge_out_from_counts_rates_and_markup(books):
    key = books.open("acme")
    event = books.charge(key, 100)
    found = run_cli("explain", event.generation_id, "--json").json
    assert [line["amount_usd"] for line in found["lines"]] == ["0.00019125", "0.00000102375", "0.0000077625"]
    assert (found["sum_usd"], found["charge_usd"]) == ("0.00020003625", "0.000200037")
    assert (found["cost_usd"], found["margin_usd"], found["hold_usd"]) == ("0.00017781", "0.000022227", "0.01")
    assert "rounded up" in run_cli("explain", event.generation_id).stdout

    capped = books.charge(key, 10**6, estimated=True)
    assert capped.charge_usd == Decimal("0.01")
    assert "never passes the hold" in run_cli("explain", capped.generation_id).stdout
    running = books.hold(key).placed
    books.deliver()
    assert "Still running" in run_cli("explain", running.generation_id).stdout


def test_explain_shows_a_cut_call_and_caps_only_its_estimated_part(books):
    cut = {"estimated": True, "cut": "silence", "provider_request_id": "req_theirs"}
    event = books.charge(books.open("acme"), 10**6, reported=["output"], **cut)
    found = run_cli("explain", event.generation_id, "--json").json
    assert found.items() >= (cut | {"adds_up": True, "capped_at_hold": True, "refund": None}).items()
    parts = (found["reported_part_usd"], found["estimated_part_usd"], found["charge_usd"])
    assert parts == ("0.000007763", "0.01", "0.010007763")
    text = run_cli("explain", event.generation_id).stdout
    for words in ("output (reported)", "was silent", "req_theirs", f"farebox credit refund {event.generation_id}"):
        assert words in text
    receipt = receipt_view(event)
    assert (receipt["cut"], "req_theirs" in json.dumps(receipt)) == ("silence", False)

    run_cli("credit", "refund", event.generation_id, "--reason", "our fault")
    text = run_cli("explain", event.generation_id).stdout
    assert "credit.refunded" in text and "our fault" in text and "farebox credit refund" not in text
