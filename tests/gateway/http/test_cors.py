"""Pages of the origins that the operator names can call the gateway and read all of its answers."""

import json
from contextlib import closing

import pytest
from aiohttp import web

from farebox.local.loopback import LoopbackServer
from tests.gateway.http.conftest import ORIGIN
from tests.gateway.http.raw import response_on
from tests.support.cli import run_cli
from tests.support.console import chromium
from tests.support.processes import Dev
from tests.support.requests import CHAT, chat

SDK_HEADERS = "authorization,content-type,x-api-key,x-stainless-os,anthropic-dangerous-direct-browser-access"


def preflight(gateway, origin):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": SDK_HEADERS}
    return gateway.call(CHAT, method="OPTIONS", headers={"origin": origin} | asked)


def allowed(gateway, *origins):
    return [origin for origin in origins if preflight(gateway, origin).headers["access-control-allow-origin"] == origin]


def test_a_preflight_needs_no_key_and_allows_the_sdks_headers(gateway):
    response = preflight(gateway, ORIGIN)
    assert (response.status, response.headers.get_all("access-control-allow-origin")) == (200, [ORIGIN])
    assert response.headers["access-control-allow-headers"] == SDK_HEADERS
    assert "POST" in response.headers["access-control-allow-methods"]
    assert "access-control-allow-credentials" not in response.headers


def test_replies_streams_and_refusals_can_be_read_with_their_headers(gateway, dial, account, new_account):
    def exposed(response):
        assert (response.headers["access-control-allow-origin"], response.headers["vary"]) == (ORIGIN, "Origin")
        return set(response.headers["access-control-expose-headers"].split(", "))

    def call(body, key):
        return gateway.call(CHAT, body, key=key, headers={"origin": ORIGIN})

    assert exposed(call(chat(), account.key)) >= {"x-request-id", "x-farebox-generation-id", "x-farebox-charge-usd"}
    assert exposed(call(chat(stream=True), account.key)) >= {"request-id", "x-farebox-generation-id"}
    assert "x-request-id" in exposed(call(chat(), "wrong")) & exposed(call(chat(), new_account(None).key))
    too_large = response_on(dial(gateway, f"GET / HTTP/1.1\r\norigin: {ORIGIN}\r\nx: {'a' * 40_000}".encode()))
    assert too_large.status == 431 and exposed(too_large)


@pytest.mark.browser
def test_a_page_in_a_real_browser_reads_a_charge_and_a_refusal(start_gateway, account):
    async def page(request):
        return web.Response(text="<title>App</title>", content_type="text/html")

    script = """
        const [url, key, body] = arguments;
        const headers = {authorization: `Bearer ${key}`, "content-type": "application/json", "x-stainless-os": "any"};
        return fetch(url, {method: "POST", headers, body})
            .then(reply => [reply.status, reply.headers.get("x-farebox-charge-usd")], () => "blocked");
    """
    with closing(LoopbackServer(page)) as app, closing(LoopbackServer(page)) as other, chromium() as browser:
        gateway = start_gateway(arguments=["--cors-origin", app.url])

        def fetched(origin, key):
            browser.get(origin)
            return browser.execute_script(script, gateway.url + CHAT, key, json.dumps(chat()))

        assert fetched(app.url, account.key) == [200, "0.0002"]
        assert fetched(app.url, "wrong") == [401, None]
        assert fetched(other.url, account.key) == "blocked"
    assert len(account.charges()) == 1


def test_other_origins_get_nothing(gateway, account):
    others = (f"{ORIGIN}.evil.example", f"{ORIGIN}:8443", "http://app.example.com", "http://localhost:3000", "null")
    assert allowed(gateway, *others) == []
    assert "--cors-origin" in preflight(gateway, others[0]).json["error"]["message"]
    response = gateway.call(CHAT, chat(), key=account.key, headers={"origin": others[0]})
    assert not [name for name in response.headers if name.startswith("access-control")]


def test_the_option_repeats_and_is_read_as_browsers_write_it(start_gateway):
    arguments = ["--cors-origin", "HTTPS://One.example:443/", "--cors-origin", "http://two.example:8080"]
    gateway = start_gateway(env={"FAREBOX_CORS_ORIGINS": ORIGIN}, arguments=arguments)
    named = ["https://one.example", "http://two.example:8080"]
    assert allowed(gateway, *named, ORIGIN) == named


@pytest.mark.parametrize(("setting", "expected"), [("", 0), ("*", 2), (f"http://a.example, {ORIGIN}", 1)])
def test_the_variable_is_a_list(start_gateway, setting, expected):
    assert len(allowed(start_gateway(env={"FAREBOX_CORS_ORIGINS": setting}), ORIGIN, "http://b.example")) == expected


@pytest.mark.parametrize("text", ["app.example.com", f"{ORIGIN}/chat", "https://*.example.com", "null"])
def test_what_is_no_origin_is_refused_at_the_start(cloud, text):
    result = run_cli("serve", "--port", "0", "--cors-origin", text)
    assert result.status != 0 and "is not a CORS origin" in result.stderr


def test_dev_answers_loopback_pages_and_those_named(tmp_path):
    local = ["http://localhost:5173", "http://127.0.0.1:3000", "http://[::1]:8000", "https://app.localhost", ORIGIN]
    with Dev(tmp_path, "--cors-origin", ORIGIN) as dev:
        assert allowed(dev, *local, "http://localhost.evil.example", "http://127.0.0.1.evil.example", "null") == local
