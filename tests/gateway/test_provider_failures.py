"""A provider's refusals are relayed, its failures are named, and only what it reported is charged."""

import json
import threading
import time
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.gateway.conftest import logged
from tests.support.catalog import PROVIDER_KEY, STANDARD_CHARGE_USD, standard_catalog
from tests.support.provider import RESET, Reply, Stall, frame
from tests.support.requests import (
    CHAT,
    COUNT_TOKENS,
    DONE,
    RESPONSES,
    body_for,
    charge_of,
    chat,
    completion,
    error_of,
    usage_chunk,
)


def test_refusals_failures_and_token_counts_leave_credit_unchanged(gateway, provider, account):
    refusal = b'{ "error": {"message": "no", "model": "small-1"}, "model": "small-1" }'
    for _ in range(20):
        for status in (400, 429, 500):
            provider.script(Reply.json(refusal, status=status))
            response = gateway.call(CHAT, chat(stream=status == 429), key=account.key)
            assert (response.status, response.body) == (status, refusal)
            assert response.headers["x-farebox-generation-id"]
        assert error_of(gateway.call(CHAT, chat(model="down/m"), key=account.key)) == (
            502,
            "provider_unreachable",
            None,
        )
        counted = gateway.call(COUNT_TOKENS, body_for(COUNT_TOKENS), key=account.key)
        assert counted.json == {"input_tokens": 100}
        assert "x-farebox-generation-id" not in counted.headers
    assert (account.charges(), len(account.events("hold.released"))) == ([], 80)


def test_only_the_content_type_and_retry_hints_are_relayed(gateway, provider, account):
    hints = {"retry-after": "7", "retry-after-ms": "7000", "x-should-retry": "true"}
    private = {"openai-organization": "org", "set-cookie": "a=b", "location": "/elsewhere", "x-request-id": "theirs"}
    provider.script(Reply(b"moved", status=307, content_type="text/html", headers=hints | private))
    response = gateway.call(CHAT, chat(), key=account.key)
    assert (response.status, response.body, response.headers["content-type"]) == (307, b"moved", "text/html")
    assert all(response.headers[name] == value for name, value in hints.items())
    assert all(response.headers[name] != value for name, value in private.items())
    gateway.call(CHAT, chat(), key=account.key)
    assert [request.headers.get("cookie") for request in provider.requests] == [None, None]


@pytest.mark.parametrize("status", [401, 402])
def test_a_fault_of_the_operators_account_is_a_502(gateway, provider, account, status):
    provider.script(Reply.json({"error": f"bad key {PROVIDER_KEY}"}, status=status))
    assert error_of(gateway.call(CHAT, chat(), key=account.key)) == (502, "provider_auth_failed", None)
    assert account.charges() == []


def test_the_provider_key_and_the_prompt_appear_nowhere(gateway, provider, account):
    provider.script(Reply.json({"error": f"bad key {PROVIDER_KEY}"}, status=403))
    prompt = chat(messages=[{"role": "user", "content": "a private matter"}])
    assert gateway.call(CHAT, prompt, key=account.key).json == {"error": "bad key [redacted]"}
    gateway.call(CHAT, prompt, key=account.key)
    kept = gateway.log + json.dumps(account.events())
    assert not any(secret in kept for secret in (PROVIDER_KEY, account.key, "private matter", "Hello there"))


@pytest.mark.parametrize("reply", [Reply(before=[RESET]), Reply(b'{"choices":', RESET)])
def test_a_reset_is_a_502_and_the_request_is_not_sent_again(gateway, provider, account, reply):
    gateway.call(CHAT, chat(), key=account.key)
    provider.script(reply)
    assert error_of(gateway.call(CHAT, chat(), key=account.key)) == (502, "provider_unreachable", None)
    assert (len(provider.requests), account.charges()) == (2, [STANDARD_CHARGE_USD])


@pytest.mark.parametrize("reply", [Reply(before=[Stall()]), Reply(b" ", Stall()), Reply(*[b" ", Stall(0.3)] * 50)])
def test_no_answer_in_time_is_a_504(hasty_gateway, provider, account, reply):
    provider.script(reply)
    response = hasty_gateway.call(CHAT, chat(), key=account.key)
    assert (error_of(response), response.headers["x-should-retry"]) == ((504, "provider_timeout", None), "false")
    assert account.charges() == [charge_of(response)] != [0]
    assert logged(hasty_gateway, response)["CutCalls"] == [1]


def test_json_is_relayed_up_to_64_mib(gateway, provider, account):
    content = json.dumps(completion()).encode().ljust(64 << 20)
    provider.script(Reply(content, b" "), Reply(content))
    response = gateway.call(CHAT, chat(), key=account.key)
    assert error_of(response) == (502, "upstream_response_too_large", None)
    assert (response.headers["x-should-retry"], logged(gateway, response)["CutCalls"]) == ("false", [1])
    assert gateway.call(CHAT, chat(), key=account.key).status == 200
    assert account.charges() == [Decimal(9 + 8_192 * 2) / 1_000_000, STANDARD_CHARGE_USD]


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"type": "invalid_request_error", "message": "Your credit balance is too low to access the API."}),
        (400, {"message": "You have reached your specified API usage limits."}),
        (429, {"code": "insufficient_quota", "message": "Check your plan."}),
        (400, "Incorrect API key provided: x"),
        (200, {"code": 402, "message": "Insufficient credits."}),
    ],
)
def test_the_operators_trouble_is_a_502_under_any_status_and_a_route_moves_on(
    gateway, provider, account, status, error
):
    provider.script(*[Reply.json({"error": error}, status=status)] * 2)
    assert error_of(gateway.call(CHAT, chat(), key=account.key)) == (502, "provider_auth_failed", None)
    assert gateway.call(CHAT, chat(model="farebox/auto"), key=account.key).json["model"] == "fake/triple"


def test_a_caller_cannot_pass_its_own_mistake_off_as_the_operators(gateway, provider, account):
    provider.script(Reply.json({"error": {"message": "Unknown field: 'credit balance is too low'"}}, status=400))
    assert gateway.call(CHAT, chat(), key=account.key).status == 400


def test_work_that_may_have_been_done_and_was_not_reported_raises_a_metric(gateway, provider, account):
    failed = frame({"type": "response.failed", "response": {"usage": None, "error": {"message": "no"}}})
    for reply in (Reply(before=[RESET]), Reply.sse(failed)):
        provider.script(reply)
        response = gateway.call(RESPONSES, body_for(RESPONSES), key=account.key)
        assert logged(gateway, response)["UnbilledCalls"] == [1]
    assert "UnbilledCalls" not in logged(gateway, gateway.call(CHAT, chat(model="down/m"), key=account.key))
    assert account.charges() == []


def test_a_reply_that_is_hard_to_parse_is_not_free(gateway, provider, account):
    usage = b'"usage":{"prompt_tokens":100,"completion_tokens":50}'
    for odd in (b"-Infinity", b'"\\ud83d"', b'"\xf0\x9f"', b"1e999", b"1" * 5000, b'"\x01"'):
        provider.script(Reply.json(b'{"choices":[{"message":{"content":%b}}],%b}' % (odd, usage)))
        assert odd in gateway.call(CHAT, chat(), key=account.key).body
    assert account.charges() == [STANDARD_CHARGE_USD] * 6
    provider.script(Reply.json(b'{"tools":%b,%b}' % (b"[" * 100_000 + b"]" * 100_000, usage)))
    assert gateway.call(CHAT, chat(), key=account.key).status == 200
    assert account.charges()[-1] >= STANDARD_CHARGE_USD


def test_a_200_that_tells_nothing_is_relayed_and_raises_a_metric(gateway, provider, account):
    provider.script(Reply(b"<html>"))
    response = gateway.call(CHAT, chat(), key=account.key)
    assert (response.body, logged(gateway, response)["UnbilledCalls"], account.charges()) == (b"<html>", [1], [])


class ClosingProvider(BaseHTTPRequestHandler):
    """As llama.cpp does, it offers to keep the connection, and closes it a moment after a stream."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = usage_chunk() + DONE
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
        time.sleep(0.1)
        self.close_connection = True


def test_a_connection_that_closes_just_after_a_stream_is_not_used_again(start_gateway, account):
    with ThreadingHTTPServer(("127.0.0.1", 0), ClosingProvider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        gateway = start_gateway(standard_catalog(f"http://127.0.0.1:{server.server_port}"))
        statuses = [gateway.call(CHAT, chat(stream=True), key=account.key).status for _ in range(4)]
        server.shutdown()
    assert (statuses, account.charges()) == ([200] * 4, [STANDARD_CHARGE_USD] * 4)
