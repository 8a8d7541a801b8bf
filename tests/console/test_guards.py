"""Who can reach the console, and the commands that serve it."""

import json
import re
import socket
from urllib.parse import urljoin, urlsplit

import pytest

from farebox.operations import accounts
from tests.support.cli import run_cli_process
from tests.support.console import Client, MemoryLedger
from tests.support.http import call
from tests.support.processes import FAREBOX, Process


@pytest.fixture(scope="module")
def ledger():
    ledger = MemoryLedger()
    ledger.open("private-name")
    return ledger


@pytest.fixture(scope="module")
def client(ledger):
    with ledger.serve() as link:
        yield Client(link)


def test_the_link_trades_its_token_for_a_cookie_that_only_the_secret_path_gets(client):
    entry = call(client.link)
    root = entry.headers["location"]
    assert entry.status == 303 and re.fullmatch(r"/[\w-]{16}/", root)
    assert entry.headers["set-cookie"].split("; ")[1:] == ["HttpOnly", f"Path={root[:-1]}", "SameSite=strict"]
    assert client.link.startswith("http://127.0.0.1:")
    assert client.link.partition("token=")[2] not in str(entry.headers) + client.get().html


def test_neither_the_path_nor_the_cookie_is_enough_alone(client):
    secret_path = urlsplit(client.root).path.strip("/")
    replies = [call(client.root), call(client.root, headers={"cookie": client.cookie + "x"})]
    for path in ("/", "/?token=", "/?token=wrong", "/?token=%C3%A9", "/usage", f"/{secret_path}x/"):
        replies.append(call(urljoin(client.link, path), headers={"cookie": client.cookie}))
    for reply in replies:
        assert reply.status == 403 and b"The console is locked" in reply.body
        assert secret_path not in f"{reply.headers}{reply.body}"


def test_a_link_is_good_for_its_own_run_only(client, ledger):
    with ledger.serve() as other:
        assert call(urljoin(other, f"/?{urlsplit(client.link).query}")).status == 403
        assert Client(other).get(headers={"cookie": client.cookie}).status == 403


@pytest.mark.parametrize("host", ["rebound.example", "127.0.0.1.example:80", "localhost.example", "a@localhost", ""])
def test_a_name_that_is_not_loopback_is_refused_even_with_the_token(client, host):
    assert call(client.link, headers={"host": host}).status == 403
    assert client.get(headers={"host": host}).status == 403


def test_a_tunnel_may_use_another_port(client):
    assert client.get(headers={"host": "localhost:9000", "origin": "http://localhost:9000"}).status == 200


@pytest.mark.parametrize(
    "headers", [{"sec-fetch-site": "same-site"}, {"sec-fetch-site": "cross-site"}, {"origin": "http://127.0.0.1:1"}]
)
def test_another_origin_can_neither_read_nor_post(client, ledger, headers):
    assert client.get(headers=headers).status == 403
    assert client.submit(client.get("grant", account="private-name"), headers, amount="5").status == 403
    assert ledger.do(accounts.show, "private-name")["balance_usd"] == "10.00"


@pytest.mark.parametrize("token", ["", "wrong", "é"])
def test_a_post_needs_the_form_token(client, ledger, token):
    assert client.submit(client.get("grant", account="private-name"), amount="5", form_token=token).status == 403
    assert ledger.do(accounts.show, "private-name")["balance_usd"] == "10.00"


def test_a_get_changes_nothing(client, ledger):
    filled = client.get("grant", account="private-name").fields | {"amount": "5"}
    assert client.get("grant", account="private-name", **filled).status == 200
    assert ledger.do(accounts.show, "private-name")["balance_usd"] == "10.00"


def test_an_oversized_form_is_refused(client):
    assert client.submit(client.get("onboard"), name="x" * 140_000).status == 413


def test_every_reply_forbids_scripts_frames_referrers_and_caches(client):
    replies = [call(client.link), call(client.root), client.get(), client.get("none"), client.get("/static/base.css")]
    assert [reply.status for reply in replies] == [303, 403, 200, 404, 200]
    for reply in replies:
        policy = reply.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "script-src" not in policy and "unsafe" not in policy
        assert (reply.headers["referrer-policy"], reply.headers["cache-control"]) == ("no-referrer", "no-store")


def test_the_command_names_its_ledger_logs_no_token_and_stops_cleanly(account, cloud):
    with Process([*FAREBOX, "console", "--json"]) as console:
        console.await_ready(lambda: console.output.endswith("\n"))
        started = json.loads(console.output)
        page = Client(started["url"]).get("account", account=account.name)
        assert "Available $10.00" in page.text
        assert started["ledger"] == f"Table {cloud.env['FAREBOX_LEDGER_TABLE']}" and started["ledger"] in page.text
        assert (console.stop(), console.log) == (0, "")


def test_the_command_says_why_it_cannot_start(cloud):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = run_cli_process("console", "--port", taken.getsockname()[1])
    no_ledger = run_cli_process("console", env={"FAREBOX_LEDGER_TABLE": None})
    no_region = run_cli_process("console", env={"AWS_REGION": None, "AWS_DEFAULT_REGION": None})
    for result, cause in [(busy, "another --port"), (no_ledger, "say which ledger"), (no_region, "needs a region")]:
        assert result.status == 1 and cause in result.stderr and result.stderr.count("\n") == 1


def test_dev_links_a_console_that_explains_its_charges_and_refusals(tmp_path):
    with Process([*FAREBOX, "dev", "--port", 0], cwd=tmp_path) as dev:
        dev.await_ready(lambda: "/credits" in dev.output)
        facts = dict(re.findall(r"^  (Base URL|API key|Console) +(\S+)", dev.output, re.MULTILINE))
        client = Client(facts["Console"])

        def page_about(model):
            body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]}
            reply = call(f"{facts['Base URL']}/chat/completions", body, key=facts["API key"])
            return reply, client.get("find", id=reply.headers["x-request-id"]).text

        served, receipt = page_about("demo/chat")
        assert "Local ledger" in receipt and f"Charge ${served.headers['x-farebox-charge-usd']}" in receipt
        refused, refusal = page_about("demo/none")
        assert "404 model_not_found" in refusal and refused.json["error"]["message"] in refusal
        assert dev.stop() == 0
        assert facts["Console"].partition("token=")[2] not in dev.log + (tmp_path / ".farebox/gateway.log").read_text()


def test_after_dev_restarts_an_open_tab_gets_the_locked_page(tmp_path):
    client = None
    for _ in range(2):
        with Process([*FAREBOX, "dev", "--port", 0], cwd=tmp_path) as dev:
            dev.await_ready(lambda: "/credits" in dev.output)
            client = client or Client(re.search(r"Console +(\S+)", dev.output)[1])
            page = client.get()
            assert dev.stop() == 0
    assert page.status == 403 and "The console is locked" in page.text
