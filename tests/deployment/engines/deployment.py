"""A stack on ministack, deployed and operated as docs/deploy.md says."""

import re
from decimal import Decimal

import boto3
import yaml

from farebox.operations.aws import read_stack
from tests.deployment.tools import sam
from tests.support.cli import run_cli
from tests.support.http import call
from tests.support.processes import ROOT
from tests.support.waiting import wait_until

NAME = "farebox"  # As in samconfig.toml.


def deploy(build, folder, provider, engine_url, *parameters):
    """`sam deploy` of a build, with only the addresses changed: of AWS, of the providers, and of the URLs."""
    template = yaml.safe_load((build / "template.yaml").read_text())
    template["Globals"]["Function"]["Environment"]["Variables"]["AWS_ENDPOINT_URL"] = engine_url
    for name, resource in template["Resources"].items():
        if resource["Type"] == "AWS::Serverless::Function":
            resource["Properties"]["CodeUri"] = str(build / name)
    shipped = (build / "GatewayFunction/catalog.toml").read_text()
    catalog = folder / f"catalog-{len(list(folder.iterdir()))}.toml"
    catalog.write_text(re.sub(r"(?m)^base_url = .*", f'base_url = "{provider.base_url}"', shipped))
    template["Resources"]["GatewayFunction"]["Properties"]["Environment"]["Variables"]["FAREBOX_CATALOG"] = str(catalog)
    for output in ("GatewayUrl", "AdminUrl"):  # ministack answers https://ID.lambda-url... at a path of its own.
        host = {"Fn::Select": [2, {"Fn::Split": ["/", template["Outputs"][output]["Value"]]}]}
        url_id = {"Fn::Select": [0, {"Fn::Split": [".", host]}]}
        template["Outputs"][output]["Value"] = {"Fn::Join": ["", [f"{engine_url}/_aws/lambda-url/", url_id, "/"]]}
    (folder / "template.yaml").write_text(yaml.safe_dump(template))

    options = ["--template-file", folder / "template.yaml", "--config-file", ROOT / "samconfig.toml"]
    overrides = ["--parameter-overrides", "GatewayAdapter=mangum", *parameters]  # ministack has no adapter layer.
    sam("deploy", *options, "--no-confirm-changeset", "--no-progressbar", *overrides)
    return read_stack(NAME).outputs


def farebox(*arguments):
    return run_cli(*arguments, "--stack", NAME, "--json")


def billed_call(outputs, key, **fields):
    """Returns the charge that its receipt shows."""
    (model, *_) = [
        model["id"]
        for model in call(f"{outputs['GatewayUrl']}v1/models", key=key).json["data"]
        if "chat" in model["protocols"]
    ]
    body = {"model": model, "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]} | fields
    reply = call(f"{outputs['GatewayUrl']}v1/chat/completions", body, key=key)
    assert reply.status == 200, reply.body
    receipt = call(f"{outputs['GatewayUrl']}v1/generations/{reply.headers['x-farebox-generation-id']}", key=key).json
    assert Decimal(receipt["charge_usd"]) > 0
    return Decimal(receipt["charge_usd"])


def stored_balance(outputs, account):
    """What the purse item says. Only settlement lowers it, whereas `farebox balance` counts what is still to apply."""
    key = {"pk": {"S": f"account#{account}"}, "sk": {"S": "purse#0"}}
    item = boto3.client("dynamodb").get_item(TableName=outputs["StateTable"], Key=key)["Item"]
    return Decimal(item["left_credit"]["N"]) / 10**9


def await_settlement(outputs, account, balance):
    def types():
        return [event["type"] for event in farebox("ledger", "show", account).json_lines]

    wait_until(lambda: stored_balance(outputs, account) == balance, 60)
    wait_until(lambda: (found := types()).count("hold.placed") == found.count("generation.settled"), 60)
