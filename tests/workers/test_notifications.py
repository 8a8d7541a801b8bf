"""Notifications, from real stream records to a rule on moto's EventBridge."""

import json
import secrets
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import boto3
import pytest
from aiohttp import ClientSession, web

from farebox.ledger.rules.clock import DAY_MS
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.terms import Limit, Terms
from farebox.local.loopback import LoopbackServer
from farebox.workers import handlers
from farebox.workers.crossings import crossings
from tests.support.catalog import MODEL
from tests.support.cli import run_cli

# It holds about $0.0015 and is charged $0.0002.
CHAT = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 100}


@pytest.fixture(scope="module")
def log_group(cloud):
    """Where a rule on the bus puts every notification."""
    name = "/aws/events/notifications"
    boto3.client("logs").create_log_group(logGroupName=name)
    events, rule = boto3.client("events"), {"EventBusName": cloud.env["FAREBOX_EVENT_BUS"]}
    events.put_rule(Name="all", EventPattern=json.dumps({"source": ["farebox"]}), **rule)
    target = {"Id": "log", "Arn": f"arn:aws:logs:us-east-1:123456789012:log-group:{name}"}
    events.put_targets(Rule="all", Targets=[target], **rule)
    return name


@pytest.fixture
def heard(log_group, pump):
    """`heard(account)` gives the notifications since it was last called, by type. Every batch is delivered twice."""
    logs, seen = boto3.client("logs"), set()
    pump.deliveries = 2

    def new_for(account):
        pump.drain()
        events = [json.loads(line["message"]) for line in logs.filter_log_events(logGroupName=log_group)["events"]]
        new = [event for event in events if event["detail"]["account"] == account.name and event["id"] not in seen]
        seen.update(event["id"] for event in new)
        by_type = {event["detail-type"]: event["detail"] for event in new}
        assert len(by_type) == len(new), new
        return by_type

    return new_for


def run(*arguments):
    return run_cli(*arguments, "--json").json


def adjust(account, usd):
    run("credit", "adjust", account.name, f"--amount={usd}", "--reference", secrets.token_hex(4), "--reason", "test")


def chat(gateway, key, count=1, **changes):
    return [gateway.call("/v1/chat/completions", CHAT | changes, key=key).status for _ in range(count)]


def key_with_budget(account, budget):
    run("resource", "create", account.name, "app", "--budget", budget)
    return run("key", "create", account.name, "--resource", "app")["key"]


def test_a_fall_below_the_threshold_is_announced_once_and_again_after_a_top_up(new_account, gateway, heard):
    account = new_account("1.0002", "--low-balance", "1")
    chat(gateway, account.key)
    assert heard(account) == {}
    chat(gateway, account.key)
    first = heard(account)["balance.low"]
    assert (first["balance_usd"], first["low_balance_usd"], first["resource"]) == ("0.9998", "1.00", None)
    chat(gateway, account.key, 2)
    adjust(account, "0.0001")
    assert heard(account) == {}
    adjust(account, "5")
    adjust(account, "-5")
    assert heard(account)["balance.low"]["id"] != first["id"]


def test_a_threshold_raised_above_the_balance_is_announced(account, heard):
    run("account", "update", account.name, "--low-balance", "20")
    assert heard(account).keys() == {"balance.low"}


def test_credit_has_run_out_when_requests_are_refused_though_some_is_left(new_account, gateway, heard):
    account = new_account("0.0025")
    for _ in range(2):
        assert chat(gateway, account.key) == [200]
        assert heard(account) == {}
        assert chat(gateway, account.key, 8)[-1] == 402
        [(kind, detail)] = heard(account).items()
        assert (kind, Decimal(detail["balance_usd"]) > 0) == ("balance.exhausted", True)
        run("key", "create", account.name)
        assert chat(gateway, account.key, max_tokens=1) == [200]
        assert heard(account) == {}
        adjust(account, "0.0012")


def test_a_threshold_that_holds_keep_out_of_reach_is_announced_with_running_out(new_account, gateway, heard):
    account = new_account("0.002", "--low-balance", "0.0001")
    chat(gateway, account.key, 5)
    assert heard(account).keys() == {"balance.low", "balance.exhausted"}


def test_an_overdraft_lasts_until_the_balance_is_gone(new_account, gateway, heard):
    account = new_account("0.0004", "--overdraft", "1")
    chat(gateway, account.key)
    assert heard(account) == {}
    assert chat(gateway, account.key, 2) == [200, 402]
    assert heard(account)["balance.exhausted"]["balance_usd"] == "0.00"


def test_a_chargeback_runs_a_balance_out_and_a_new_account_has_not(new_account, account, heard):
    assert heard(new_account(None, "--low-balance", "5")) == {}
    adjust(account, "-12")
    adjust(account, "-1")
    assert heard(account)["balance.exhausted"]["balance_usd"] == "-2.00"


def test_a_budget_is_announced_at_80_percent_and_when_it_stops_requests(account, gateway, heard):
    key = key_with_budget(account, "0.01/month")
    chat(gateway, key, 39)
    assert heard(account) == {}
    chat(gateway, key)
    [warning] = heard(account).values()
    expected = {"resource": "app", "kind": "budget", "period": "month", "spent_usd": "0.008", "percent": 80}
    assert warning.items() >= expected.items()
    assert chat(gateway, key, 6)[-1] == 402
    assert [(kind, detail["percent"]) for kind, detail in heard(account).items()] == [("budget.exhausted", 100)]


def test_a_lowered_spend_cap_is_announced(new_account, gateway, heard):
    account = new_account("10", "--spend-cap", "5/month")
    chat(gateway, account.key)
    assert heard(account) == {}
    for cap, kinds in (("0.00025", {"budget.warning"}), ("0.00024", set()), ("0.0001", {"budget.exhausted"})):
        run("account", "update", account.name, "--spend-cap", f"{cap}/month")
        assert heard(account).keys() == kinds


def daily(limit, spent, day, version=1):
    purse = Purse.unused(PurseId("a", "app"), Terms(limits=(Limit("budget", Decimal(limit), "day"),)), version)
    purse.meters[0].left -= spent * 10**9
    purse.meters[0].window_ms = day * DAY_MS
    return purse


def test_a_window_that_rolls_in_the_same_write_starts_from_nothing():
    [first] = crossings(daily(10, 0, day=1), daily(10, 9, day=1), DAY_MS)
    [second] = crossings(daily(10, 9, day=1), daily(10, 9, day=2), 2 * DAY_MS)
    assert (first.type, first.line != second.line) == (second.type, True)
    assert list(crossings(daily(10, 9, day=1), daily(10, 1, day=2), 2 * DAY_MS)) == []


def test_a_lowered_limit_does_not_judge_a_window_that_is_over():
    old, new = daily(10, 5, day=1), daily(4, 5, day=1, version=2)
    assert len(list(crossings(old, new, DAY_MS))) == 2
    assert list(crossings(old, new, 2 * DAY_MS)) == []


def test_a_rebuild_repeats_nothing_and_verify_finds_nothing_amiss(new_account, gateway, heard):
    account = new_account("0.002", "--low-balance", "0.0019")
    chat(gateway, key_with_budget(account, "0.002"), 5)
    assert len(heard(account)) == 4
    assert run("ledger", "verify", account.name)["ok"]
    run("ledger", "rebuild", account.name, "--no-wait")
    assert heard(account) == {}


def test_a_charge_that_only_a_rebuild_applies_is_announced(new_account, gateway, heard, pump):
    account = new_account("1", "--low-balance", "1")
    pump.stop()
    chat(gateway, account.key)
    run("ledger", "rebuild", account.name, "--no-wait")
    assert heard(account).keys() == {"balance.low"}


@pytest.mark.parametrize("status", [200, 500])
def test_a_failed_send_is_delivered_again_and_stops_no_settlement(
    new_account, gateway, heard, pump, cloud, monkeypatch, status
):
    refused = []

    async def front(request):
        body = await request.read()
        if request.headers["X-Amz-Target"].endswith("PutEvents"):
            refused.append(json.loads(json.loads(body)["Entries"][0]["Detail"])["id"])
            return web.json_response({"FailedEntryCount": 1, "Entries": [{"ErrorCode": "Throttled"}]}, status=status)
        async with ClientSession() as http, http.post(cloud.url, data=body, headers=request.headers) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    account = new_account("2", "--low-balance", "1")
    pump.stop()
    pump.drain()
    adjust(account, "-1.5")
    chat(gateway, account.key)
    records = [record for stream in reversed(cloud.streams) for record in stream.pending(100)]
    with closing(LoopbackServer(front)) as server, monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        [failure] = handlers.settle({"Records": records}, None)["batchItemFailures"]
    [record] = [record for record in records if record["dynamodb"]["SequenceNumber"] == failure["itemIdentifier"]]
    assert record["dynamodb"]["NewImage"]["left_credit"] == {"N": "500000000"}
    purse = boto3.client("dynamodb").get_item(
        TableName=cloud.env["FAREBOX_STATE_TABLE"], Key=record["dynamodb"]["Keys"]
    )
    assert purse["Item"]["left_credit"] == {"N": "499800000"}
    assert [heard(account)["balance.low"]["id"]] == refused


def test_with_no_bus_nothing_is_sent(account, heard, monkeypatch):
    monkeypatch.delenv("FAREBOX_EVENT_BUS")
    adjust(account, "-10")
    assert heard(account) == {}


def test_settlement_with_nothing_to_send_loads_no_boto3_and_exits_cleanly(cloud):
    script = (
        "import sys; from farebox.workers import handlers; handlers.settle({'Records': []}, None); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, check=True)
    assert ("boto3" in done.stdout.split(), done.stderr) == (False, "")
