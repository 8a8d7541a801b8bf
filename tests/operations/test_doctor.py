"""`farebox doctor` on moto's tables and secrets. Lambda and the stack's outputs come from a stand-in."""

import json
import secrets
from contextlib import closing
from types import SimpleNamespace

import boto3
import pytest
from aiohttp import web

from farebox.dynamo.protocol import to_wire
from farebox.ledger.rules.clock import id_floor, iso, system_ms
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.terms import Terms
from farebox.local.loopback import LoopbackServer
from farebox.local.template import table_definitions
from tests.support.catalog import standard_catalog
from tests.support.cli import run_cli

HOUR_MS = 3_600_000


@pytest.fixture
def stack(cloud, tmp_path, monkeypatch):
    """A healthy one, whose attributes a test may spoil."""
    name, tables = f"stack-{secrets.token_hex(4)}", boto3.client("dynamodb")
    mapping = {"UUID": "u1", "State": "Enabled", "FunctionResponseTypes": ["ReportBatchItemFailures"]}
    mapping["FunctionArn"] = "arn:aws:lambda:us-east-1:123456789012:function:settle"
    stack = SimpleNamespace(name=name, tables=tables, mapping=mapping, reservation={}, quota=1000, is_denied=False)
    stack.bedrock = "disabled"
    stack.outputs = {"GatewayFunction": "gateway", "SettlementFunction": "settle"}
    for label, properties in table_definitions().items():
        stack.outputs[label] = f"{name}-{label}"
        kept = ("AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes", "BillingMode")
        tables.create_table(
            TableName=stack.outputs[label],
            DeletionProtectionEnabled=True,
            StreamSpecification=properties["StreamSpecification"] | {"StreamEnabled": True},
            **{setting: properties[setting] for setting in kept if setting in properties},
        )
        set_recovery(stack, label, True)

    async def answer(request):
        if request.method == "POST":
            members = "".join(
                f"<member><OutputKey>{key}</OutputKey><OutputValue>{value}</OutputValue></member>"
                for key, value in stack.outputs.items()
            )
            parameter = f"<ParameterKey>Bedrock</ParameterKey><ParameterValue>{stack.bedrock}</ParameterValue>"
            parameters = f"<Parameters><member>{parameter}</member></Parameters>"
            stacks = f"<Stacks><member><Outputs>{members}</Outputs>{parameters}</member></Stacks>"
            return web.Response(text=f"<Response><DescribeStacksResult>{stacks}</DescribeStacksResult></Response>")
        if stack.is_denied:
            return web.json_response({"Message": "not authorized"}, status=403)
        limit = {"UnreservedConcurrentExecutions": stack.quota}
        return web.json_response({"EventSourceMappings": [mapping], "AccountLimit": limit} | stack.reservation)

    (tmp_path / "catalog.toml").write_text(standard_catalog("https://api.example/v1"))
    monkeypatch.chdir(tmp_path)
    with closing(LoopbackServer(answer)) as server:
        for service in ("CLOUDFORMATION", "LAMBDA"):
            monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", server.url)
        stored = run_cli("secret", "set", "fake", "--stack", name, "--json", stdin="sk-key").json
        assert stored["source"] == f"ssm:/farebox/{name}/fake"
        yield stack


def set_recovery(stack, label, is_on):
    stack.tables.update_continuous_backups(
        TableName=stack.outputs[label], PointInTimeRecoverySpecification={"PointInTimeRecoveryEnabled": is_on}
    )


def troubles(stack):
    """The exit status, and each check that is not ok."""
    result = run_cli("doctor", "--stack", stack.name, "--json")
    checks = [check for check in json.loads(result.stdout)["checks"] if check["status"] != "ok"]
    assert all(check["fix"] for check in checks)
    return result.status, {check["check"]: check["status"] for check in checks}


def failing(*checks):
    return 1, dict.fromkeys(checks, "failure")


def test_a_healthy_stack_passes(stack):
    assert troubles(stack) == (0, {})
    assert "ok       State stream mapping: enabled" in run_cli("doctor", "--stack", stack.name).stdout


def test_bedrock_needs_the_stacks_permission_and_no_key_and_the_published_catalog_is_the_one_checked(stack, tmp_path):
    file = tmp_path / "published.toml"
    signed = '[providers.fake]\nauth = "aws"\nregion = "us-east-1"'
    file.write_text(standard_catalog("https://api.example/v1").replace("[providers.fake]", signed))
    assert run_cli("catalog", "publish", file, "--stack", stack.name).status == 0
    assert troubles(stack) == failing("key for fake")
    stack.bedrock = "enabled"
    assert troubles(stack) == (0, {})
    assert "takes no key" in run_cli("secret", "set", "fake", "--stack", stack.name, stdin="sk-key").stderr


def test_each_lost_table_setting_is_a_failure(stack):
    set_recovery(stack, "LedgerTable", False)
    state = stack.outputs["StateTable"]
    stack.tables.update_table(TableName=state, DeletionProtectionEnabled=False)
    stack.tables.update_table(TableName=state, StreamSpecification={"StreamEnabled": False})
    stack.tables.update_table(TableName=state, GlobalSecondaryIndexUpdates=[{"Delete": {"IndexName": "to_sweep"}}])
    expected = failing("Ledger point-in-time recovery", "State deletion protection", "State stream", "State index")
    assert troubles(stack) == (1, expected[1] | {"settlement lag": "unknown"})


def test_a_missing_or_mistaken_table_is_a_failure(stack):
    stack.outputs["LedgerTable"] = "gone"
    assert troubles(stack) == failing("Ledger table")
    stack.outputs["LedgerTable"] = stack.outputs["StateTable"]
    assert troubles(stack) == failing("Ledger keys")


@pytest.mark.parametrize(
    "change",
    [
        {"State": "Disabled"},
        {"FunctionArn": "arn:aws:lambda:us-east-1:123456789012:function:other"},
        {"LastProcessingResult": "PROBLEM: Function call failed"},
        {"FunctionResponseTypes": []},
    ],
)
def test_a_stream_that_is_not_being_settled_is_a_failure(stack, change):
    stack.mapping.update(change)
    assert troubles(stack) == failing("Ledger stream mapping", "State stream mapping")


def test_a_stale_hold_and_an_unapplied_end_are_failures(stack):
    def hold_since(ms):
        purse = Purse.unused(PurseId("acme"), Terms(), 1)
        purse.holds = {f"{id_floor(ms)}{0:016x}": 5}
        stack.tables.put_item(TableName=stack.outputs["StateTable"], Item=to_wire(purse.to_item() | {"sweep": "x"}))
        return next(iter(purse.holds))

    hold_since(system_ms() - HOUR_MS)
    assert troubles(stack) == failing("stale holds")
    recently_ms = system_ms() - 300_000
    end = {"account": "acme", "entry": f"{hold_since(recently_ms)}#2-end", "type": "hold.released"}
    assert troubles(stack) == (0, {})
    end |= {"at": iso(recently_ms), "schema_version": 1, "generation_id": "gen_x", "hold_usd": 1}
    stack.tables.put_item(TableName=stack.outputs["LedgerTable"], Item=to_wire(end))
    assert troubles(stack) == failing("settlement lag")


def test_a_missing_key_is_a_failure_whatever_this_shell_has_set(stack):
    boto3.client("ssm").delete_parameter(Name=f"/farebox/{stack.name}/fake")
    assert troubles(stack) == failing("key for fake")
    assert f"farebox secret set fake --stack {stack.name}" in run_cli("doctor", "--stack", stack.name).stdout


def test_a_provider_that_is_not_used_is_no_failure(stack, tmp_path):
    unused = standard_catalog("https://api.example/v1").replace("fake", "unused")
    (tmp_path / "catalog.toml").write_text(standard_catalog("https://api.example/v1") + unused)
    assert troubles(stack) == (0, {"key for unused": "skipped"})
    boto3.client("ssm").delete_parameter(Name=f"/farebox/{stack.name}/fake")
    assert troubles(stack) == failing("key for fake", "key for unused")


def test_a_broken_catalog_fails_and_a_missing_one_is_not_a_pass(stack, tmp_path):
    (tmp_path / "catalog.toml").write_text("colour = 1")
    assert troubles(stack) == failing("catalog")
    (tmp_path / "catalog.toml").unlink()
    assert troubles(stack) == (0, {"catalog": "unknown"})


def test_a_small_quota_is_a_warning_and_none_is_a_failure(stack):
    stack.quota = 10
    assert troubles(stack) == (0, {"concurrency": "warning"})
    stack.reservation = {"ReservedConcurrentExecutions": 0}
    assert troubles(stack) == failing("concurrency")


def test_a_check_that_is_not_permitted_says_so(stack):
    stack.is_denied = True
    unknown = ("Ledger stream mapping", "State stream mapping", "key for fake", "concurrency")
    assert troubles(stack) == (0, dict.fromkeys(unknown, "unknown"))
