"""`farebox doctor --live` against a real gateway, behind a front door that a test may spoil."""

import asyncio
import json
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from farebox.admin.handler import handler
from farebox.local.loopback import LoopbackServer
from farebox.operations.aws import Stack
from farebox.operations.doctor import live
from tests.support.catalog import MODEL, STANDARD_CHARGE_USD, UPSTREAM_MODEL, standard_catalog
from tests.support.cli import run_cli
from tests.support.function_url import FunctionUrl
from tests.support.provider import Reply, Stall, standard_answer

ORIGIN = "https://app.example"
CHECKS = ["gateway", "call", "streaming", "charge", "model name with %2F", "upload", "compressed body", "CORS"]
DEARER = """
[models."fake/dear"]
provider = "fake"
upstream_model = "dear-1"
context_window = 200_000
max_output_tokens = 8_192
price = { input = 10, output = 20 }
"""
FRAMES = standard_answer().frames("messages", {})


@pytest.fixture(scope="module")
def behind(make_gateway, session_provider):
    with make_gateway(DEARER + standard_catalog(session_provider.base_url), {"FAREBOX_CORS_ORIGINS": ORIGIN}) as served:
        yield served


@pytest.fixture
def door(behind, provider, pump, monkeypatch):
    monkeypatch.setenv("FAREBOX_CORS_ORIGINS", ORIGIN)
    provider.always(Reply.sse(FRAMES[0], Stall(0.5), *FRAMES[1:]))
    door = SimpleNamespace(fault=None)

    async def forward(request):
        body, path = await request.read(), request.raw_path
        headers = {name: value for name, value in request.headers.items() if name.lower() != "content-length"}
        if request.headers.get("content-encoding") and door.fault == "reads bodies as text":
            body = body.decode(errors="replace").encode()
        if door.fault == "drops the query":
            path = path.partition("?")[0]
        if door.fault == "forbids" or (door.fault == "refuses %2F" and "%2F" in path):
            return web.Response(status=403, text="<html>\x1b[2JForbidden</html>")
        async with aiohttp.request(request.method, behind.url + path, data=body, headers=headers) as reply:
            response = web.StreamResponse(status=reply.status, headers=reply.headers)
            if door.fault == "adds CORS":
                response.headers.add("access-control-allow-origin", ORIGIN)
            whole = [await reply.read()] if door.fault == "buffers" else []
            await response.prepare(request)
            for piece in whole:
                await response.write(piece)
            async for piece in reply.content.iter_any():
                await response.write(piece)
        return response

    with closing(LoopbackServer(forward)) as server:
        door.url = server.url
        yield door


def examined(*options):
    """The exit status, and the checks that --live adds."""
    result = run_cli("doctor", "--live", *options, "--json")
    checks = json.loads(result.stdout)["checks"]
    start = [check["check"] for check in checks].index("gateway")
    assert all(check["fix"] for check in checks[start:] if check["status"] not in ("ok", "skipped"))
    return result.status, {check["check"]: check for check in checks[start:]}


def troubles(*options):
    return {name: check["status"] for name, check in examined(*options)[1].items() if check["status"] != "ok"}


def doctors_accounts():
    return {row["account"]: row for row in run_cli("account", "list", "--json").json if "doctor/" in row["account"]}


def test_a_healthy_gateway_passes_with_one_cheap_call_and_leaves_no_credit_behind(door, provider):
    _, checks = examined("--url", f"{door.url}/v1/")
    assert [(name, check["status"]) for name, check in checks.items()] == [(name, "ok") for name in CHECKS]
    assert [request.json["model"] for request in provider.requests] == [UPSTREAM_MODEL]
    name = checks["gateway"]["detail"].split()[-1]
    assert (doctors_accounts()[name]["status"], Decimal(doctors_accounts()[name]["balance_usd"])) == ("closed", 0)
    assert Decimal(run_cli("usage", name, "--json").json["total"]["charge_usd"]) == STANDARD_CHARGE_USD
    assert run_cli("ledger", "verify", name, "--json").json["ok"]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("buffers", "streaming"),
        ("reads bodies as text", "compressed body"),
        ("drops the query", "upload"),
        ("refuses %2F", "model name with %2F"),
        ("adds CORS", "CORS"),
        ("forbids", "gateway"),
    ],
)
def test_each_fault_of_a_front_door_fails_its_own_check(door, provider, fault, check):
    door.fault = fault
    if fault == "buffers":
        provider.always(Reply.sse(FRAMES[0], Stall(1), *FRAMES[1:]))
    assert troubles("--url", door.url) == {check: "failure"}
    assert {(row["status"], Decimal(row["balance_usd"])) for row in doctors_accounts().values()} == {("closed", 0)}


def test_a_stream_that_nothing_settles_fails(door, pump, monkeypatch):
    monkeypatch.setattr(live, "SETTLEMENT_SECONDS", 1)
    pump.stop()
    status, checks = examined("--url", door.url)
    assert (status, checks["charge"]["status"]) == (1, "failure")
    assert "Ledger table's stream" in checks["charge"]["detail"]


def test_a_provider_that_refuses_and_a_model_that_is_not_served_fail_the_call_alone(door, provider):
    provider.always(Reply.json({"error": {"message": "Incorrect API key"}}, status=401))
    assert troubles("--url", door.url, "--model", MODEL) == {"call": "failure"}
    assert troubles("--url", door.url, "--model", "fake/absent") == {"call": "failure"}


def test_a_stacks_own_addresses_and_parameters_are_used(door, monkeypatch):
    with closing(FunctionUrl(handler)) as admin:
        outputs = {"GatewayUrl": f"{door.url}/", "AdminUrl": f"{admin.url}/"}
        parameters = {"CorsOrigins": "https://other.example", "GatewayAdapter": "mangum"}
        monkeypatch.setattr(live, "read_stack", lambda name: Stack(outputs, parameters))
        findings = asyncio.run(live.examine_live(live.find_deployment("farebox", None), None))
    statuses = {finding.check: finding.status for finding in findings}
    assert (statuses["account name with %2F"], statuses["streaming"], statuses["CORS"]) == ("ok", "warning", "failure")


def test_what_a_front_door_says_stays_text(door):
    door.fault = "forbids"
    printed = run_cli("doctor", "--live", "--url", door.url).stdout
    assert "\\x1b[2JForbidden" in printed and "WAF" in printed


@pytest.mark.parametrize("options", [["--live"], ["--live", "--url", "example.com"], ["--model", MODEL]])
def test_options_that_name_no_gateway_are_refused_before_an_account_is_made(cloud, options):
    before = doctors_accounts()
    result = run_cli("doctor", *options)
    assert result.status == 1 and "--live" in result.stderr
    assert doctors_accounts() == before
