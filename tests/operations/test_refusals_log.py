"""Finding refusals in the gateway's log."""

import json

import boto3
import pytest

from farebox.ledger.rules.clock import iso, system_ms
from farebox.operations.reports.refusals import recent_refusals
from tests.support.cli import run_cli

NOW_MS = system_ms()
HOSTILE = 'a" || $.x = "*'


def line(minutes_ago, account, message="refused"):
    at_ms = NOW_MS - minutes_ago * 60_000
    fields = {"request_id": f"req_{at_ms:011x}{0:016x}", "account": account, "key_id": f"key_{minutes_ago}"}
    if message == "refused":
        fields |= {"status": 402, "code": "insufficient_credit", "reason": f"{minutes_ago} \x1b[2J"}
    return at_ms, json.dumps({"message": message, "timestamp": iso(at_ms)} | fields)


LINES = [
    line(20_000, "acme"),
    line(600, "acme"),
    line(90, HOSTILE),
    (NOW_MS - 60 * 60_000, "START: connection refused {"),
    line(30, "acme"),
    line(2, "acme", "generation"),
    line(1, "acme"),
]


@pytest.fixture(params=["file", "cloudwatch"])
def log(request, cloud, tmp_path, monkeypatch):
    if request.param == "file":
        (tmp_path / "gateway.log.1").write_text("".join(f"{text}\n" for _, text in LINES[:3]))
        (tmp_path / "gateway.log").write_text("".join(f"{text}\n" for _, text in LINES[3:]) + '{"message": "refused')
        monkeypatch.setenv("FAREBOX_LOG_FILE", str(tmp_path / "gateway.log"))
    else:
        logs, group = boto3.client("logs"), f"/farebox/{tmp_path.name}"
        logs.create_log_group(logGroupName=group)
        logs.create_log_stream(logGroupName=group, logStreamName="one")
        for at_ms, text in LINES:
            events = [{"timestamp": at_ms, "message": text}]
            logs.put_log_events(logGroupName=group, logStreamName="one", logEvents=events)
        monkeypatch.setenv("FAREBOX_LOG_GROUP", group)


def ages(*arguments, **options):
    return [int(refusal["reason"].split()[0]) for refusal in recent_refusals(*arguments, **options)]


def test_refusals_are_found_by_account_key_time_and_request_newest_first(log):
    assert ages() == [1, 30, 90, 600]
    assert ages("acme", limit=2) == [1, 30]
    assert ages(HOSTILE) == [90]
    assert ages(key_id="key_600") == [600]
    assert ages(since_ms=NOW_MS - 100 * 60_000, until_ms=NOW_MS - 10 * 60_000) == [30, 90]
    assert ages(request_id=json.loads(LINES[0][1])["request_id"]) == [20_000]


def test_terminal_escapes_in_the_log_stay_text(log):
    printed = run_cli("refusals", "--since", iso(NOW_MS - 5 * 60_000)).stdout
    assert "402 insufficient_credit" in printed and "1 \\x1b[2J" in printed


def test_refusals_are_found_while_the_tables_are_down(log, monkeypatch):
    monkeypatch.setenv("FAREBOX_STATE_TABLE", "Missing")
    assert len(run_cli("refusals", "acme", "--json").json) == 3


@pytest.mark.parametrize("variable", ["FAREBOX_LOG_GROUP", "FAREBOX_LOG_FILE", "FAREBOX_OTHER"])
def test_a_log_that_cannot_be_read_is_an_error_and_not_an_empty_list(cloud, monkeypatch, variable):
    monkeypatch.setenv(variable, "missing")
    result = run_cli("refusals", "--json")
    assert result.status == 1 and "log" in result.stderr and not result.stdout
