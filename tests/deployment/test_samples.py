"""Every file in events/, given to the built functions as `sam local invoke` would give it, against `farebox dev`."""

import asyncio
import json
import shutil
from contextlib import ExitStack
from decimal import Decimal
from functools import cache

import pytest

from farebox.catalog import build_catalog
from farebox.local import demo, samples
from tests.deployment.hosts import Emulated
from tests.deployment.tools import inside_sam
from tests.support.catalog import MODEL, standard_catalog
from tests.support.cli import run_cli
from tests.support.processes import ROOT, Dev

# A word is a token: one in at $1 a million, and five out at $2.
GATEWAY_SAMPLES = {
    "gateway-chat": "0.000011",
    "gateway-chat-streamed": "0.000011",
    "gateway-responses": "0.000011",
    "gateway-messages": "0.000011",
    "gateway-embeddings": "0.000001",
}
OTHER_SAMPLES = {"gateway-refusal", "settlement-batch", "sweeper-schedule", "admin-balance"}


def sample(name):
    return json.loads((ROOT / f"events/{name}.json").read_text())


def project_in(folder):
    shutil.copy(ROOT / "samconfig.toml", folder)
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = project_in(tmp_path_factory.mktemp("project"))
    with Dev(folder):
        yield folder


@pytest.fixture(scope="module")
def invoke(project, built):
    """SAM chooses the handler and the variables; the emulator then runs here, and not in a container."""
    (project / ".aws-sam").mkdir()
    shutil.copy(ROOT / "template.yaml", project)
    (project / ".aws-sam/build").symlink_to(built)
    config = ("--config-file", project / "samconfig.toml")

    @cache
    def host(function):
        plan = json.loads(inside_sam("local-invoke", function, *config, cwd=project))
        assert plan["layers"] == []
        assert plan["extra_hosts"] == {samples.DOCKER_HOST: "host-gateway"}
        variables = {name: value.replace(samples.DOCKER_HOST, "127.0.0.1") for name, value in plan["env"].items()}
        return hosts.enter_context(Emulated(plan["code_abs_path"], plan["handler"], variables))

    with ExitStack() as hosts:
        yield lambda name: host(f"{name.partition('-')[0].title()}Function").invoke(sample(name))


@pytest.fixture
def operate(project):
    return lambda *command: run_cli(*command, samples.ACCOUNT, "--json", "--local", "--state", project / ".farebox")


def balance(operate):
    return Decimal(operate("balance").json["balance_usd"])


def test_every_sample_is_tested_and_documented():
    names = {path.stem for path in (ROOT / "events").iterdir()}
    assert names == GATEWAY_SAMPLES.keys() | OTHER_SAMPLES
    assert all(f"{name}.json" in (ROOT / "docs/local-invoke.md").read_text() for name in names)


@pytest.mark.parametrize(("name", "charge"), GATEWAY_SAMPLES.items())
def test_a_served_sample_is_charged(invoke, operate, name, charge):
    before = balance(operate)
    reply = invoke(name)
    assert reply["statusCode"] == 200
    assert reply["body"].endswith("data: [DONE]\n\n") == name.endswith("streamed")
    ending = operate("ledger", "show").json_lines[-1]
    assert (ending["generation_id"], ending["charge_usd"]) == (reply["headers"]["x-farebox-generation-id"], charge)
    assert balance(operate) == before - Decimal(charge)


def test_with_no_dev_running_sam_stops(built, tmp_path):
    options = ("--config-file", project_in(tmp_path) / "samconfig.toml", "--template", built / "template.yaml")
    with pytest.raises(AssertionError, match=r"sam-env\.json"):
        inside_sam("local-invoke", "SweeperFunction", *options, cwd=tmp_path)


def test_the_refused_sample_costs_nothing(invoke, operate):
    before = balance(operate)
    reply = invoke("gateway-refusal")
    assert (reply["statusCode"], json.loads(reply["body"])["error"]["code"]) == (402, "insufficient_credit")
    assert balance(operate) == before


def test_the_settlement_sample_is_a_second_delivery_to_dev(invoke, operate):
    before = operate("balance").json, operate("usage").json
    assert invoke("settlement-batch") == {"batchItemFailures": []}
    assert (operate("balance").json, operate("usage").json) == before


def test_the_sweep_sample_finds_nothing_abandoned(invoke):
    invoke("gateway-chat")
    swept = invoke("sweeper-schedule")
    assert (swept["expired"], swept["open_holds"]) == (0, 0)


def test_the_admin_sample_reads_the_balance(invoke, operate):
    assert Decimal(json.loads(invoke("admin-balance")["body"])["balance_usd"]) == balance(operate)


def test_the_samples_leave_a_ledger_that_verifies(invoke, operate):
    invoke("gateway-chat")
    assert json.loads(operate("ledger", "verify").stdout)["differences"] == []


def test_no_sample_key_works_on_a_deployment_and_the_batch_settles_a_first_delivery(deployed, monkeypatch):
    event = sample("gateway-chat")
    assert deployed.gateway.call(event["rawPath"], event["body"].encode(), headers=event["headers"]).status == 401

    def purse():
        key = {"pk": {"S": f"account#{samples.ACCOUNT}"}, "sk": {"S": "purse#0"}}
        item = deployed.client("dynamodb").get_item(TableName="StateTable", Key=key)["Item"]
        return int(item["held"]["N"]), int(item["left_credit"]["N"])

    monkeypatch.chdir(ROOT)
    url = deployed.provider.url
    asyncio.run(samples.prepare_account(build_catalog(demo.with_demo_models({}, url)), url))
    (record,) = sample("settlement-batch")["Records"]
    assert record["dynamodb"]["NewImage"] == deployed.cloud.streams[0].pending(100)[-1]["dynamodb"]["NewImage"]
    assert purse() == (10_000_000, 1_000_000_000)
    deployed.settlement.invoke(sample("settlement-batch"))
    assert purse() == (0, 999_800_000)


def test_the_published_key_never_reaches_a_real_provider(tmp_path, provider):
    def status(dev, model):
        body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
        return dev.call("/v1/chat/completions", body, key=samples.KEY).status

    catalog = tmp_path / "catalog.toml"
    catalog.write_text(standard_catalog(provider.base_url))
    with Dev(tmp_path) as dev:
        assert status(dev, demo.CHAT_MODEL) == 401
    with Dev(project_in(tmp_path)) as dev:
        assert (status(dev, demo.CHAT_MODEL), status(dev, MODEL)) == (200, 404)
    # The catalog now gives the demo model's name to a provider that costs money.
    catalog.write_text(standard_catalog(provider.base_url).replace("fake", "demo").replace("/small", "/chat"))
    with Dev(tmp_path, env={"DEMO_API_KEY": "sk-costs-money"}) as dev:
        assert status(dev, demo.CHAT_MODEL) == 404
    assert provider.requests == []
