"""What the console says when calls go wrong, with a real gateway, its log, and settlement that lags."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import boto3
import pytest

from farebox.console.server import serving
from farebox.console.visit import Place
from farebox.gateway.refusals import STATUSES
from farebox.operations.reports.remedies import CODES
from tests.gateway.conftest import full_catalog
from tests.support.cli import run_cli
from tests.support.console import Client
from tests.support.http import call
from tests.support.provider import RESET, Gate, Reply, Stall, standard_answer
from tests.support.waiting import wait_until

PROMPT = "a private prompt"


@pytest.fixture(scope="module")
def session_gateway(make_gateway, session_provider):
    with make_gateway(full_catalog(session_provider.url), {"FAREBOX_PROVIDER_SILENCE_SECONDS": 2}) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def client(cloud):
    with serving(Place("local")) as link:
        yield Client(link)


class Traffic:
    """Sends calls, and copies the gateway's log of them to where the console reads it."""

    def __init__(self, gateway, keep):
        self._gateway, self._keep = gateway, keep

    def send(self, key, model="fake/small", **fields):
        body = {"model": model, "messages": [{"role": "user", "content": PROMPT}]} | fields
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        reply = call(f"{self._gateway.url}/v1/chat/completions", json.dumps(body).encode(), headers=headers)
        request_id = reply.headers["x-request-id"]
        wait_until(lambda: request_id in self._gateway.log)
        lines = [line for line in self._gateway.log.splitlines() if request_id in line]
        assert PROMPT not in "".join(lines)
        self._keep(lines)
        return reply.status, request_id


@pytest.fixture
def traffic(request, gateway, tmp_path, monkeypatch):
    if getattr(request, "param", "file") == "file":
        log = tmp_path / "gateway.log"
        log.touch()
        monkeypatch.setenv("FAREBOX_LOG_FILE", str(log))
        return Traffic(gateway, lambda lines: log.write_text(log.read_text() + "\n".join([*lines, ""])))
    logs, names = boto3.client("logs"), {"logGroupName": f"/farebox/{tmp_path.name}", "logStreamName": "one"}
    logs.create_log_group(logGroupName=names["logGroupName"])
    logs.create_log_stream(**names)
    monkeypatch.setenv("FAREBOX_LOG_GROUP", names["logGroupName"])

    def keep(lines):
        now_ms = int(time.time() * 1000)
        logs.put_log_events(**names, logEvents=[{"timestamp": now_ms, "message": line} for line in lines])

    return Traffic(gateway, keep)


both_logs = pytest.mark.parametrize("traffic", ["file", "cloudwatch"], indirect=True)


def spending(output_tokens):
    return lambda request: Reply.standard(request, 0, output_tokens)


def test_every_code_has_a_cause_and_a_fix():
    assert {code or "invalid_request" for code in STATUSES} | {"provider_error"} == set(CODES)


@both_logs
def test_a_budget_with_money_left_is_marked_while_it_refuses_calls(client, traffic, account, provider):
    key = account.key_for("bot", "--budget", "0.035/month")
    provider.script(spending(10_000))
    assert traffic.send(key)[0] == 200
    assert "budget per month 57%" in client.get("account", account=account.name).text
    assert traffic.send(key)[0] == 402

    budgets = client.get("budgets", account=account.name)
    assert "Budget per month refusing calls" in budgets.text
    assert re.search(r"\$0.015 is available, and a call needed a hold of \$0.01[6-9]\d*\. 1 call refused", budgets.text)
    front = client.get()
    assert f"{account.name} / bot budget per month $0.015 is available" in front.text
    assert front.links("Raise the limit") == budgets.links("Raise the limit")
    assert client.get(front.links("Raise the limit")[0]).status == 200

    account.run("resource", "update", "bot", "--budget", "1/month")
    assert "refusing calls" not in client.get("budgets", account=account.name).text + client.get().text


def test_a_cap_below_one_hold_is_marked_with_nothing_spent_until_output_is_fitted(client, traffic, new_account):
    account = new_account("10", "--spend-cap", "0.01/day")
    assert traffic.send(account.key)[0] == 429
    assert "Spend cap per day refusing calls" in client.get("budgets", account=account.name).text
    assert "at a limit" in client.get(search=account.name).text
    account.run("account", "update", "--fit-output")
    assert "refusing calls" not in client.get("budgets", account=account.name).text


def test_an_account_that_gets_402_is_warned_of_while_settlement_lags(client, traffic, new_account, provider, pump):
    account = new_account("0.03")
    pump.drain()
    pump.stop()
    provider.script(spending(10_000))
    assert [traffic.send(account.key)[0] for _ in range(2)] == [200, 402]
    assert f"{account.name} refusing calls $0.01 is available" in client.get().text
    assert account.name in client.get(warned="on", below="0.02").text
    account.run("credit", "grant", "5", "--reference", "more")

    provider.script(spending(2_000_000))
    assert [traffic.send(account.key)[0] for _ in range(2)] == [200, 200]
    assert account.stored()["balance_usd"] == Decimal("1.01")  # A charge past its hold is settled at once.
    assert f"{account.name} running low $1.0098 is left: 1 day at" in client.get().text
    assert "Charged $4.0202" in client.get("usage", account=account.name).text
    assert "Closing balance $1.0098" in client.get("statement", account=account.name).text


def error(status):
    return Reply.json({"error": {"message": f"cannot take {PROMPT}"}}, status=status)


@pytest.mark.parametrize(
    ("reply", "answer", "told", "cause", "fix"),
    [
        (
            error(401),
            "502 provider_auth_failed",
            "Tell the operator",
            "does not accept",
            "secret set",
        ),
        (error(402), "502 provider_auth_failed", "Tell the operator", "is out of credit", "top up"),
        (error(429), "429 provider_error", "provider's own error", "limiting the rate", "higher limit"),
        (error(400), "400 provider_error", "provider's own error", "rejected the request", "must change it"),
        (Reply(before=[Stall()]), "504 provider_timeout", "Stream long replies", "did not answer", "status page"),
    ],
    ids=["401", "402", "429", "400", "hang"],
)
def test_a_providers_failure_is_found_by_request_id(
    client, traffic, account, provider, reply, answer, told, cause, fix
):
    provider.always(reply)
    status, request_id = traffic.send(account.key)
    explained = run_cli("explain", request_id).stdout
    listed = client.get("refusals", account=account.name, code=status).text
    for text in (client.get("find", id=request_id).text, listed, " ".join(explained.split())):
        assert [part for part in (answer, told, cause, fix, request_id) if part not in text] == []
    assert ("Providers failing 1 fake 1 call" in client.get().text) == (status != 400)


def test_a_failure_that_a_fallback_covered_needs_attention_but_is_no_refusal(client, traffic, account, provider):
    provider.script(error(503))
    assert traffic.send(account.key, "profile/auto")[0] == 200
    assert "fake 1 call The provider failed" in client.get().text
    assert "No refusals" in client.get("refusals").text


@both_logs
def test_an_estimated_charge_needs_attention_until_it_is_refunded(client, traffic, account, provider):
    provider.script(Reply.sse(*standard_answer().frames("chat", {})[:2], RESET))
    traffic.send(account.key, stream=True)
    front = client.get()
    assert f"Estimated charges 1 {account.name} estimated" in front.text
    assert "The stream ended before the reply was complete" in client.get(front.links("Receipt")[0]).text
    assert client.get(front.links("Refund")[0]).status == 200
    generation_id = front.links("Refund")[0].rpartition("=")[2]
    assert run_cli("credit", "refund", generation_id).status == 0
    assert "Estimated charges" not in client.get().text


def test_a_running_call_is_found_by_request_id(client, traffic, account, provider):
    gate = Gate()
    provider.script(lambda request: Reply.standard(request, before=[gate]))
    with ThreadPoolExecutor() as pool:
        pool.submit(traffic.send, account.key)
        gate.wait_for()
        wait_until(lambda: account.events("hold.placed", drain=False))
        request_id = account.events("hold.placed", drain=False)[0]["request_id"]
        text = client.get("find", id=request_id).text
        gate.open()
    assert "Receipt" in text and request_id in text


def test_a_receipt_says_why_its_rate_was_raised(client, traffic, account, provider):
    body = standard_answer(input_tokens=150_000).body("chat") | {"service_tier": "priority"}
    provider.script(Reply.json(body))
    _, request_id = traffic.send(account.key, "fake/rich", service_tier="priority")
    for text in (client.get("find", id=request_id).text, " ".join(run_cli("explain", request_id).stdout.split())):
        assert "served as 'priority', at 3 times" in text and "prompt was over 100,000 tokens" in text
    _, request_id = traffic.send(account.key, "fake/rich")
    assert "times the listed" not in client.get("find", id=request_id).text
    raised, listed = (event["bill"] for event in account.events("generation.settled"))
    assert set(raised) - set(listed) == {"tiers", "long_context_above"}
    assert len(json.dumps(account.events("generation.settled")[0], separators=(",", ":"))) < 1024


def test_model_not_found_tells_the_operator_which_list_lacks_it(client, traffic, new_account):
    account = new_account("10", "--models", "fake/*")
    narrow = account.run("key", "create", "--models", "fake/small")["key"]
    for key, model, note in [
        (account.key, "fake/none", "The catalog has no such model"),
        (account.key, "plain/m", "The account's allowlist"),
        (narrow, "fake/triple", "The key's allowlist"),
    ]:
        assert note in client.get("find", id=traffic.send(key, model)[1]).text
