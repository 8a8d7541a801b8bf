"""Two stacks' lives on ministack. test_engines.py runs this, with the folder that `sam build` filled."""

import json
import os
import re
import shlex
from contextlib import closing
from pathlib import Path

import boto3
import pytest

from farebox.ledger.rules.clock import iso, system_ms
from farebox.operations.aws import read_stack
from tests.deployment.engines.deployment import NAME, await_settlement, billed_call, deploy, farebox, stored_balance
from tests.deployment.engines.ministack import Ministack
from tests.deployment.engines.release import built_release
from tests.deployment.stack import DOMAIN
from tests.deployment.tools import sam
from tests.support.catalog import PROVIDER_KEY
from tests.support.cli import run_cli
from tests.support.processes import ROOT, run
from tests.support.provider import FakeProvider

pytestmark = pytest.mark.timeout(600)

# ministack ignores point-in-time recovery in a template, and reports no status for an index.
NOT_MODELLED = {"Ledger point-in-time recovery", "State point-in-time recovery", "State index"}


@pytest.fixture
def provider():
    with closing(FakeProvider()) as provider:
        yield provider


@pytest.fixture
def deploy_build(provider, tmp_path, monkeypatch):
    with Ministack() as engine:
        monkeypatch.setenv("AWS_ENDPOINT_URL", engine.url)
        monkeypatch.setenv("SAM_CLI_POLL_DELAY", "0.2")
        yield lambda build, *parameters: deploy(Path(build), tmp_path, provider, engine.url, *parameters)
        print(engine.log[-5000:], engine.output[-5000:])


def follow(heading):
    """Run the `farebox` lines under a heading of the deploy page. Returns the last one's JSON."""
    section = (ROOT / "docs/deploy.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    for line in re.findall(r"(?m)^farebox (.+)", section):
        result = run_cli(*shlex.split(line), "--json", stdin=PROVIDER_KEY)
        if line.startswith("doctor"):
            checks = {check["check"]: check for check in json.loads(result.stdout)["checks"]}
            print(*checks.values(), sep="\n")
            assert {name for name, check in checks.items() if check["status"] == "failure"} <= NOT_MODELLED
            for name in ("call", "charge", "upload", "compressed body", "CORS") if "--live" in line else ():
                assert checks[name]["status"] == "ok"
        else:
            assert result.status == 0, result.stderr
    return result.json


def test_a_first_deployment_bills_settles_recovers_and_is_deleted(deploy_build, provider):
    outputs = deploy_build(os.environ["BUILT_STACK"], "CorsOrigins=https://app.example")
    key = follow("Deploy")["key"]
    balance = 10 - billed_call(outputs, key) - billed_call(outputs, key, stream=True)
    assert provider.requests[-1].headers["authorization"] == f"Bearer {PROVIDER_KEY}"
    await_settlement(outputs, "acme", balance)
    assert json.load(boto3.client("lambda").invoke(FunctionName=function("Sweeper"))["Payload"])["open_holds"] == 0
    assert farebox("ledger", "verify").json["ok"]

    balance = replay_a_failed_batch(outputs, key, balance)
    assert farebox("ledger", "recover").json["recovered"] == 0
    assert farebox("ledger", "restore", "--at", iso(system_ms())).json["copied"] > 0
    assert farebox("ledger", "verify").json["ok"]

    refuse_a_region_without_urls()
    add_a_domain()

    sam("delete", "--stack-name", NAME, "--region", os.environ["AWS_REGION"], "--no-prompts")
    assert not boto3.client("lambda").list_functions()["Functions"]
    assert set(boto3.client("dynamodb").list_tables()["TableNames"]) == {outputs["LedgerTable"], outputs["StateTable"]}
    assert stored_balance(outputs, "acme") == balance
    buckets = {bucket["Name"] for bucket in boto3.client("s3").list_buckets()["Buckets"]}
    assert outputs["FailedBatchBucket"] in buckets
    assert outputs["UploadBucket"] not in buckets
    groups = {group["logGroupName"] for group in boto3.client("logs").describe_log_groups()["logGroups"]}
    assert outputs["GatewayLogGroup"] in groups
    assert outputs["SettlementLogGroup"] not in groups
    assert boto3.client("ssm").get_parameter(Name=f"/farebox/{NAME}/openai")


def function(name):
    resource = boto3.client("cloudformation").describe_stack_resource(
        StackName=NAME, LogicalResourceId=f"{name}Function"
    )
    return resource["StackResourceDetail"]["PhysicalResourceId"]


def refuse_a_region_without_urls():
    template = boto3.client("cloudformation").get_template(StackName=NAME, TemplateStage="Processed")["TemplateBody"]
    zurich = boto3.client("cloudformation", region_name="eu-central-2")
    with pytest.raises(zurich.exceptions.ClientError, match="no Lambda function URLs"):
        zurich.create_stack(StackName="zurich", TemplateBody=json.dumps(template), Capabilities=["CAPABILITY_IAM"])
    assert not boto3.client("dynamodb", region_name="eu-central-2").list_tables()["TableNames"]


def add_a_domain():
    """It is only made: a call through it needs the adapter's layer."""
    stacks, apis = boto3.client("cloudformation"), boto3.client("apigateway")
    chosen = DOMAIN | {"GatewayAdapter": "web-adapter"}
    stacks.update_stack(
        StackName=NAME,
        UsePreviousTemplate=True,
        Parameters=[{"ParameterKey": name, "ParameterValue": value} for name, value in chosen.items()],
        Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
    )
    stacks.get_waiter("stack_update_complete").wait(StackName=NAME, WaiterConfig={"Delay": 1})
    assert read_stack(NAME).outputs["DomainTarget"]
    (mapping,) = apis.get_base_path_mappings(domainName=DOMAIN["DomainName"])["items"]
    (stage,) = apis.get_stages(restApiId=mapping["restApiId"])["item"]
    assert stage["stageName"] == mapping["stage"]


def replay_a_failed_batch(outputs, key, balance):
    """ministack saves no failed batch in S3, so this stops the Ledger's mapping and saves one as Lambda would."""
    functions, tables = boto3.client("lambda"), boto3.client("dynamodb")
    stream = tables.describe_table(TableName=outputs["LedgerTable"])["Table"]["LatestStreamArn"]
    (mapping,) = functions.list_event_source_mappings(EventSourceArn=stream)["EventSourceMappings"]
    functions.update_event_source_mapping(UUID=mapping["UUID"], Enabled=False)
    charge = billed_call(outputs, key)
    assert stored_balance(outputs, "acme") == balance

    items = tables.scan(TableName=outputs["LedgerTable"])["Items"]
    changes = [{"Keys": {name: item[name] for name in ("account", "entry")}, "NewImage": item} for item in items]
    records = [
        {"eventName": "INSERT", "dynamodb": change | {"SequenceNumber": str(number)}}
        for number, change in enumerate(changes)
    ]
    saved = json.dumps({"payload": json.dumps({"Records": records})})
    boto3.client("s3").put_object(Bucket=outputs["FailedBatchBucket"], Key="aws/lambda/batch", Body=saved)
    assert [farebox("ledger", "replay").json["replayed"] for _ in range(2)] == [1, 0]
    assert stored_balance(outputs, "acme") == balance - charge
    return balance - charge


def test_the_last_release_is_upgraded_with_its_data(deploy_build):
    release = built_release()

    def old_farebox(line):
        return json.loads(run(release / ".venv/bin/farebox", *line.split(), "--stack", NAME, "--json", cwd=release))

    before = deploy_build(release / ".aws-sam/build")
    boto3.client("ssm").put_parameter(Name=f"/farebox/{NAME}/openai", Value=PROVIDER_KEY, Type="SecureString")
    old_farebox("account create acme --spend-cap 5/day")
    old_farebox("credit grant acme 10 --reference opening")
    old_farebox("resource create acme app --budget 2/day")
    key = old_farebox("key create acme --resource app")["key"]
    balance = 10 - billed_call(before, key)
    await_settlement(before, "acme", balance)
    history = farebox("ledger", "show", "acme").json_lines

    after = deploy_build(os.environ["BUILT_STACK"])
    assert after.items() >= before.items()  # The same tables, and the same addresses.
    assert follow("Upgrade")["ok"]
    assert farebox("ledger", "show", "acme").json_lines == history
    balance -= billed_call(after, key)
    await_settlement(after, "acme", balance)
    assert farebox("usage", "acme").json["total"]["requests"] == 2
    assert farebox("ledger", "verify").json["ok"]
