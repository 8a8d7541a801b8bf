"""`ledger recover` from CloudWatch, `ledger replay` and `ledger restore`, on moto. Lambda is a stand-in."""

import json
import os
from contextlib import closing
from types import SimpleNamespace

import aiohttp
import msgspec
import pytest
from aiohttp import web

from farebox.ledger.ending import UNRECORDED
from farebox.ledger.rules.clock import DAY_MS, system_ms
from farebox.local.loopback import LoopbackServer
from farebox.operations.aws import Stack, aws_client
from farebox.operations.recovery import backup, failed_batches
from tests.support.books import open_books
from tests.support.cli import run_cli

KEYS = {"LedgerTable": ("account", "entry"), "StateTable": ("pk", "sk")}


@pytest.fixture
def books():
    with open_books() as books:
        yield books


def requests_of(account):
    return run_cli("usage", account, "--json").json["total"]["requests"]


def test_recover_reads_cloudwatch_and_takes_no_event_from_what_a_caller_wrote(books, monkeypatch):
    key, logs = books.open("acme"), aws_client("logs")
    old, new, forged = ({UNRECORDED: msgspec.to_builtins(books.settlement(books.hold(key)))} for _ in range(3))
    lines = [(5, old), (0, new), (0, new), (0, {"reason": json.dumps(forged)}), (0, {"reason": f'"{UNRECORDED}": {{'})]
    logs.create_log_group(logGroupName="gateway")
    logs.create_log_stream(logGroupName="gateway", logStreamName="one")
    for days, line in lines:
        events = [{"timestamp": system_ms() - days * DAY_MS, "message": json.dumps(line)}]
        logs.put_log_events(logGroupName="gateway", logStreamName="one", logEvents=events)

    assert "--stack" in run_cli("ledger", "recover").stderr
    monkeypatch.setenv("FAREBOX_LOG_GROUP", "absent")
    assert "cannot read the log group" in run_cli("ledger", "recover").stderr
    monkeypatch.setenv("FAREBOX_LOG_GROUP", "gateway")
    assert run_cli("ledger", "recover", "--since", "1d", "--json").json["recovered"] == 1
    assert run_cli("ledger", "recover", "--json").json == {"recovered": 1, "already_recorded": 1, "failures": []}
    books.deliver()
    assert requests_of("acme") == 2


def test_replay_deletes_only_the_batches_that_were_settled(books, monkeypatch):
    key, s3, settled = books.open("acme"), aws_client("s3"), []
    s3.create_bucket(Bucket="failed")
    s3.put_object(Bucket="failed", Key="notes.txt", Body="Not a batch")
    for name in "abcd":
        books.charge(key)
        saved = {"payload": json.dumps({"Records": books.take_records()})}
        s3.put_object(Bucket="failed", Key=f"aws/lambda/{name}", Body=json.dumps(saved))
    troubles = [
        web.json_response({"errorMessage": "Task timed out"}, headers={"x-amz-function-error": "Unhandled"}),
        web.json_response({"batchItemFailures": [{"itemIdentifier": "1"}]}),
        web.json_response({"message": "Not allowed"}, status=403),
    ]

    async def invoke(request):
        if troubles:
            return troubles.pop(0)
        settled.extend((await request.json())["Records"])
        return web.json_response({"batchItemFailures": []})

    def replay():
        result = failed_batches.replay("farebox", lambda *progress: None)
        books.deliver(settled)
        left = [each["Key"].removeprefix("aws/lambda/") for each in s3.list_objects_v2(Bucket="failed")["Contents"]]
        assert len(result["failures"]) == len(left)
        return result["replayed"], left, requests_of("acme")

    outputs = {"FailedBatchBucket": "failed", "SettlementFunction": "settle"}
    monkeypatch.setattr(failed_batches, "read_stack", lambda name: Stack(outputs, {}))
    with closing(LoopbackServer(invoke)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", server.url)
        assert replay()[:2] == (1, ["a", "b", "c", "notes.txt"])
        assert replay() == (3, ["notes.txt"], 4)


@pytest.fixture
def restoring(books, monkeypatch):
    """DynamoDB with a backup: `restoring.take()` sets what a restore gives, and a restored table is slow to appear."""
    tables, target = aws_client("dynamodb"), os.environ["AWS_ENDPOINT_URL"]
    state = SimpleNamespace(asked=[], slow_polls=3, is_denied=False)

    def take(name):
        ledger = tables.describe_table(TableName="LedgerTable")["Table"]
        shape = {part: ledger[part] for part in ("KeySchema", "AttributeDefinitions")}
        tables.create_table(TableName=name, BillingMode="PAY_PER_REQUEST", **shape)
        for item in tables.scan(TableName="LedgerTable")["Items"]:
            tables.put_item(TableName=name, Item=item)

    async def answer(request):
        operation, body = request.headers["x-amz-target"].partition(".")[2], await request.json()
        if operation == "RestoreTableToPointInTime":
            state.asked.append(body)
            again = {"__type": "TableAlreadyExistsException"}
            return web.json_response(again, status=400) if len(state.asked) > 1 else web.json_response({})
        if "-at-" in body.get("TableName", "") and state.slow_polls:
            assert operation == "DescribeTable"
            state.slow_polls -= 1
            return web.json_response({"Table": {"TableStatus": "CREATING"}})
        if operation == "BatchWriteItem" and state.is_denied:
            return web.json_response({"__type": "AccessDeniedException"}, status=400)
        async with aiohttp.request("POST", target, data=await request.read(), headers=request.headers) as reply:
            return web.Response(status=reply.status, body=await reply.read())

    state.take, state.tables = take, tables
    monkeypatch.setattr(backup, "_POLL_SECONDS", 0)
    with closing(LoopbackServer(answer)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", server.url)
        yield state


@pytest.mark.parametrize(
    ("lost", "backup_table", "options"),
    [
        (["LedgerTable"], "LedgerTable-at-20270102T090000", ["--at", "2027-01-02T09:00:00Z"]),
        (["LedgerTable", "StateTable"], "old-stack", ["--from", "old-stack"]),
    ],
)
def test_a_backup_brings_back_balances_keys_and_usage(books, restoring, lost, backup_table, options):
    def accounts():
        commands = (("balance",), ("key", "list"), ("usage",), ("ledger", "show", "--type", "generation.settled"))
        return [run_cli(*command, "acme", "--json").json for command in commands]

    key, tables = books.open("acme"), restoring.tables
    books.charge(key)
    books.deliver()
    before = accounts()
    restoring.take(backup_table)
    for table in lost:
        for item in tables.scan(TableName=table)["Items"]:
            tables.delete_item(TableName=table, Key={name: item[name] for name in KEYS[table]})
    assert run_cli("ledger", "verify", "acme").status != 0

    restoring.is_denied = True
    assert "AccessDenied" in run_cli("ledger", "restore", *options).stderr
    restoring.is_denied = False
    assert run_cli("ledger", "restore", *options, "--json").json["copied"] >= 5
    assert (backup_table in tables.list_tables()["TableNames"]) == ("--from" in options)
    assert [asked["TargetTableName"] for asked in restoring.asked] == [backup_table] * 2 * ("--at" in options)
    books.deliver()
    assert run_cli("ledger", "rebuild", "--yes", "--no-wait").status == 0
    assert run_cli("ledger", "verify").status == 0
    assert accounts() == before
    assert books.hold(key)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "say what to restore"),
        (["--from", "StateTable"], "not a Ledger"),
        (["--from", "absent"], "no table 'absent'"),
    ],
)
def test_restore_refuses_what_is_not_a_backup(books, options, cause):
    result = run_cli("ledger", "restore", *options)
    assert result.status == 1 and cause in result.stderr
