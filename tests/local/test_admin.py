"""The admin API that `farebox dev` serves."""

import json
import socket
import stat
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from farebox.local.loopback import LoopbackServer
from tests.support.cli import run_cli_process
from tests.support.console import chromium
from tests.support.http import call
from tests.support.processes import FAREBOX, Dev, Process, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("admin")


@pytest.fixture(scope="module")
def dev(folder):
    with Dev(folder) as dev:
        yield dev


def access(dev):
    return dev.started["env"]["FAREBOX_ADMIN_URL"], dev.started["env"]["FAREBOX_ADMIN_TOKEN"]


def admin(dev, path, body=None, **options):
    url, token = access(dev)
    return call(url + path, body, **{"key": token} | options)


def test_a_backend_opens_an_account_whose_key_the_gateway_serves(dev):
    assert admin(dev, "/accounts", {"name": "a/b é"}).status == 201
    account = "/accounts/a%2Fb%20%C3%A9"
    assert admin(dev, f"{account}/grants", {"amount_usd": "5", "reference": "first"}).json["applied"]
    key = admin(dev, f"{account}/keys", {}, headers={"Idempotency-Key": str(uuid.uuid4())}).json["key"]
    assert dev.call("/v1/credits", key=key).json["balance_usd"] == "5.00"
    assert len(admin(dev, "/accounts?limit=1").json["data"]) == 1
    assert admin(dev, "/accounts", {"name": "x", "currency": "eur"}).json["error"]["field"] == "currency"
    assert admin(dev, "/accounts", b"\xff").status == 400
    assert admin(dev, "/accounts/%ff").status == 400
    assert "/accounts" in admin(dev, "/openapi.json").json["paths"]


def test_one_grant_sent_many_times_at_once_is_applied_once(dev):
    grant = {"amount_usd": "1", "reference": "at-once"}
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: admin(dev, "/accounts/demo/grants", grant), range(6)))
    assert sorted(reply.json["applied"] for reply in replies) == [False] * 5 + [True]


def test_only_the_token_opens_it_and_the_token_opens_nothing_else(dev, folder):
    _, token = access(dev)
    for key in (None, dev.key, token[:-1], token + "0", "é"):
        assert admin(dev, "/accounts", key=key).json["error"]["code"] == "forbidden"
    assert admin(dev, "/accounts", key=None, headers={"Authorization": f"Basic {token}"}).status == 403
    assert dev.call("/v1/credits", key=token).status == 401
    assert dev.call("/accounts", key=token).status in (401, 404)
    assert token not in dev.log
    holders = [path for path in (folder / ".farebox").iterdir() if token.encode() in path.read_bytes()]
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in holders} == {
        "admin.json": 0o600,
        "dev.json": 0o600,
    }


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://shop.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example:80"},
    ],
)
def test_a_page_is_refused_even_with_the_token(dev, headers):
    assert admin(dev, "/accounts", {"name": "by-a-page"}, headers=headers).status == 403
    assert admin(dev, "/accounts/by-a-page").status == 404


def test_nodes_fetch_is_not_taken_for_a_page(dev):
    assert admin(dev, "/accounts", headers={"Sec-Fetch-Mode": "cors", "Host": "localhost:1234"}).status == 200


@pytest.mark.browser
def test_a_real_page_streams_with_a_short_lived_key_but_cannot_use_the_admin_api(dev):
    async def page(request):
        return web.Response(text="<title>App</title>", content_type="text/html")

    script = """
        const [url, key, body] = arguments;
        const headers = {"Authorization": `Bearer ${key}`, "Content-Type": "application/json"};
        return fetch(url, {method: "POST", headers, body}).then(reply => reply.text(), error => error.name);
    """
    url, token = access(dev)
    manager = admin(dev, "/accounts/demo/keys", {"manage": True}, headers={"Idempotency-Key": str(uuid.uuid4())})
    limits = {"budgets": [{"limit_usd": "0.25"}], "expires_at": (datetime.now(UTC) + timedelta(minutes=10)).isoformat()}
    key = dev.call("/v1/keys", limits, key=manager.json["key"]).json["key"]
    chat = {"model": "demo/chat", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    with closing(LoopbackServer(page)) as app, chromium() as browser:
        browser.get(app.url)
        streamed = browser.execute_script(script, f"{dev.base_url}/chat/completions", key, json.dumps(chat))
        refused = browser.execute_script(script, f"{url}/accounts", token, '{"name": "by-a-browser"}')
    assert streamed.endswith("data: [DONE]\n\n")
    assert refused == "TypeError"
    assert admin(dev, "/accounts/by-a-browser").status == 404


def test_a_restart_keeps_the_token_and_the_port_unless_that_is_taken(tmp_path, dev):
    with Dev(tmp_path) as first:
        url, token = access(first)
        assert admin(first, "/accounts").status == 200
    assert token != access(dev)[1]
    with Process([*FAREBOX, "dev", "--port", 0], cwd=tmp_path, fresh=False) as second:
        second.await_ready(lambda: "/credits" in second.output)
        assert {url, token} <= set(second.output.split())
        assert call(f"{url}/accounts", key=token).status == 200
        assert second.stop() == 0
    with socket.create_server(("127.0.0.1", urlsplit(url).port)), Dev(tmp_path) as third:
        assert call(f"{access(third)[0]}/accounts", key=token).status == 200


def test_an_emptied_token_is_an_error_and_not_an_open_door(tmp_path):
    (tmp_path / "admin.json").write_text('{"token": "", "port": 0}')
    result = run_cli_process("dev", "--port", 0, "--state", tmp_path, cwd=tmp_path)
    assert result.status != 0
    assert "admin.json" in result.stderr and "delete" in result.stderr


def test_dev_starts_without_loading_the_admin_app():
    assert run(sys.executable, "-c", "import sys, farebox.local.dev; print('fastapi' in sys.modules)") == "False\n"
