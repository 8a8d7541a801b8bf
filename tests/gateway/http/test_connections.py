"""Whatever a caller sends or leaves unsent, it gets a quick answer or a bounded wait."""

import json
import random
import select
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise

import pytest

from farebox.gateway.http.system import allow_connections
from tests.gateway.http.conftest import capped, megabytes
from tests.gateway.http.raw import head, post, response_on, rest_of
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.provider import Reply
from tests.support.requests import CHAT, DONE, at_once, chat, completion, delta, error_of, finish, usage_chunk
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(60)

HEALTH = b"GET /health HTTP/1.1\r\nhost: gateway\r\n\r\n"
BODY = json.dumps(chat(user="é" * 50_000)).encode()
JAVA_CALLER = """
import java.net.URI;
import java.net.http.*;
public class Caller {
    public static void main(String[] words) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(words[0])).header("api-key", words[1])
            .POST(HttpRequest.BodyPublishers.ofByteArray(System.in.readAllBytes())).build();
        System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.discarding()).statusCode());
    }
}
"""


def as_forwarded(content):
    return content.replace(b"fake/small", b"small-1")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("start", "filler"),
    [(b"GET / HTTP/1.1\r\nx: ", b"a"), (b"GET / HTTP/1.1\r\n", b"a:b\r\n"), (b"GET /", b"a"), (b"", b"\r\n")],
    ids=["one header", "many headers", "the URL", "blank lines"],
)
def test_a_head_that_never_ends_gets_431(gateway, dial, start, filler):
    before = megabytes(gateway)
    lines = [dial(gateway, start) for _ in range(19)]
    for line in lines:
        line.sendall(filler * (2_000_000 // len(filler)))
    assert megabytes(gateway) - before < 10
    assert {error_of(response_on(line)) for line in lines} == {(431, "headers_too_large", None)}


def test_the_limit_on_a_head_is_exact(gateway, dial):
    def of_size(size):
        return b"GET /health HTTP/1.1\r\nx: ".ljust(size - 4, b"a") + b"\r\n\r\n"

    assert [response_on(dial(gateway, of_size(size))).status for size in (32_768, 32_769)] == [200, 431]


@pytest.mark.parametrize("start", [b"1;", b"0\r\nx: "], ids=["extension", "trailer"])
def test_chunk_framing_that_never_ends_gets_431(gateway, dial, account, start):
    line = dial(gateway, head(account.key, "transfer-encoding: chunked") + start + b"a" * 2_000_000)
    assert response_on(line).status == 431


def test_silent_callers_get_408_and_are_closed(gateway, dial, account):
    unfinished = [b"POST /v1/ch", head(account.key)[:-2], head(account.key, length=10), post(account.key, BODY)[:-1]]
    unfinished.append(head(account.key, "transfer-encoding: chunked") + b"1\r\n{\r\n")
    for line in [dial(gateway, content) for content in unfinished]:
        assert error_of(response_on(line)) == (408, "request_timeout", None)
        assert rest_of(line) == b""
    assert account.events("hold.placed") == []


@pytest.mark.parametrize("part", ["head", "body"])
def test_a_trickle_gets_408(gateway, dial, account, part):
    line = dial(gateway, b"GET / HTTP/1.1\r\nx: " if part == "head" else head(account.key, length=1000))
    for _ in range(100):
        line.sendall(b"a")
        if select.select([line], [], [], 0.1)[0]:
            break
    else:
        pytest.fail("the gateway waited 10 s")
    assert response_on(line).status == 408


def test_a_slow_but_steady_body_is_served(gateway, provider, dial, account):
    line = dial(gateway, head(account.key, length=len(BODY)))
    for start in range(0, len(BODY), 15_000):
        line.sendall(BODY[start : start + 15_000])
        time.sleep(0.1)
    assert (response_on(line).status, provider.requests[0].body) == (200, as_forwarded(BODY))


@pytest.mark.parametrize("is_stream", [True, False])
def test_a_caller_who_never_reads_is_closed_and_charged(gateway, provider, dial, account, is_stream):
    stream = Reply.sse(*[delta("x" * 100_000)] * 200, finish(), usage_chunk(), DONE)
    provider.script(stream if is_stream else Reply.json(completion(padding="x" * 20_000_000)))
    line = dial(gateway, post(account.key, chat(stream=is_stream)))

    def is_closed():
        with suppress(ConnectionError):
            line.send(b"\r\n")
            return False
        return True

    wait_until(is_closed)
    assert len(rest_of(line)) < 20_000_000
    wait_until(lambda: account.events("generation.settled"))
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_slow_reader_gets_everything(gateway, provider, account):
    provider.script(Reply.json(completion(padding="x" * 20_000_000)))
    with gateway.open_call(CHAT, chat(), key=account.key) as response:
        parts = list(iter(lambda: time.sleep(0.1) or response.read(1_000_000), b""))
    assert len(json.loads(b"".join(parts))["padding"]) == 20_000_000


@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_an_offer_of_http2_is_declined_and_the_body_kept(gateway, provider, dial, account, framing):
    offer = ("connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAMAAABk")
    chunked = head(account.key, *offer, "transfer-encoding: chunked") + b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
    line = dial(gateway)
    for _ in range(2):
        line.sendall(post(account.key, BODY, *offer) if framing == "length" else chunked)
        assert response_on(line).status == 200
    assert [request.body for request in provider.requests] == [as_forwarded(BODY)] * 2


@pytest.mark.shell
def test_curl_with_http2_is_served(gateway, provider, account):
    command = ["curl", "-s", "--http2", "-o/dev/null", "-w%{http_code}", "--data-binary", "@-", gateway.url + CHAT]
    assert subprocess.check_output([*command, "-H", f"api-key: {account.key}"], input=BODY) == b"200"
    assert provider.requests[0].body == as_forwarded(BODY)


@pytest.mark.shell
@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_javas_default_client_is_served(gateway, provider, account, tmp_path):
    (source := tmp_path / "Caller.java").write_text(JAVA_CALLER)
    assert subprocess.check_output(["java", source, gateway.url + CHAT, account.key], input=BODY) == b"200"
    assert provider.requests[0].body == as_forwarded(BODY)


def test_a_body_is_asked_for_only_if_it_is_wanted(gateway, dial, account):
    line = dial(gateway, head(account.key, "expect: 100-continue", length=len(BODY)))
    assert line.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    line.sendall(BODY)
    assert response_on(line).status == 200
    assert rest_of(dial(gateway, head("wrong", "expect: 100-continue", length=5))).startswith(b"HTTP/1.1 401")


def test_a_refusal_reaches_a_caller_who_is_still_sending(gateway):
    assert error_of(gateway.call(CHAT, b" " * 20_000_000, key="wrong")) == (401, "invalid_api_key", None)


def test_pipelined_requests_are_answered_in_order_up_to_a_limit(gateway, dial, account):
    last = b"GET /missing HTTP/1.1\r\nconnection: close\r\n\r\n"
    answers = rest_of(dial(gateway, post(account.key, chat()) + HEALTH + last))
    assert answers.index(b"chat.completion") < answers.index(b'"status":"ok"') < answers.index(b"not_found")
    answers = rest_of(dial(gateway, HEALTH * 500))
    assert (answers.count(b"HTTP/1.1 200"), answers.count(b"HTTP/1.1 400")) == (16, 1)


def test_requests_are_read_the_same_wherever_they_are_cut(gateway, provider, dial, account):
    content, chance = json.dumps(chat()).encode(), random.Random(1)
    chunks = b"5\r\n%b\r\n%x;a=b\r\n%b\r\n0\r\napi-key: x\r\n\r\n" % (content[:5], len(content) - 5, content[5:])
    both = head(account.key, "transfer-encoding: chunked") + chunks
    both += post(account.key, content, "connection: upgrade, close", "upgrade: h2c")
    for _ in range(8):
        line = dial(gateway)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start, end in pairwise([0, *sorted(chance.sample(range(1, len(both)), 20)), len(both)]):
            line.sendall(both[start:end])
            time.sleep(0.001)
        assert rest_of(line).count(b"HTTP/1.1 200") == 2
    assert [request.body for request in provider.requests] == [as_forwarded(content)] * 16


def test_old_and_bodiless_requests_are_framed_as_they_must_be(gateway, dial, account):
    old = post(account.key, chat(stream=True)).replace(b"HTTP/1.1", b"HTTP/1.0")
    assert rest_of(dial(gateway, old)).endswith(DONE)
    assert rest_of(dial(gateway, b"HEAD /health HTTP/1.1\r\nconnection: close\r\n\r\n")).endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    "content",
    [
        b"\x16\x03\x01\x02\x00\x01",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT example.invalid:443 HTTP/1.1\r\n\r\n",
        b"POST /health HTTP/1.1\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
        b"POST /health HTTP/1.1\r\ncontent-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        b"POST /health HTTP/1.1\r\ntransfer-encoding: chunked\r\ncontent-length: 5\r\n\r\n0\r\n\r\n",
        b"POST /health HTTP/1.1\r\ncontent-length : 1\r\n\r\na",
        b"POST /health HTTP/1.1\r\ncontent-length: +1\r\n\r\na",
        b"POST /health HTTP/1.1\r\nx: a\r\n content-length: 1\r\n\r\na",
        b"POST /health HTTP/1.1\r\nx: a\ncontent-length: 1\r\n\r\na",
        b"POST /health HTTP/1.1\r\nx: a\rcontent-length: 1\r\n\r\na",
        b"GET http://[ HTTP/1.1\r\n\r\n",
    ],
)
def test_what_is_not_plain_http_gets_400_and_nothing_after_it_is_read(gateway, dial, content):
    answers = rest_of(dial(gateway, content + HEALTH))
    assert answers.startswith(b"HTTP/1.1 400") and answers.count(b"HTTP/1.1 ") == 1


@pytest.mark.parametrize(
    ("framing", "content"),
    [
        ("transfer-encoding: chunked", b"1\r\nab\r\n0\r\n\r\n"),
        ("transfer-encoding: chunked", b"0x1\r\na\r\n0\r\n\r\n"),
        ("transfer-encoding: chunked", b"1\na\n0\n\n"),
        ("transfer-encoding: chunked", b"10000000000000001\r\na\r\n0\r\n\r\n"),
        ("transfer-encoding: chunked, identity", b"0\r\n\r\n"),
        ("transfer-encoding: xchunked", b"0\r\n\r\n"),
    ],
)
def test_a_body_of_unclear_length_gets_400_and_hides_no_request(gateway, dial, account, framing, content):
    answers = rest_of(dial(gateway, head(account.key, framing) + content + HEALTH))
    assert answers.startswith(b"HTTP/1.1 400") and answers.count(b"HTTP/1.1 ") == 1


@pytest.mark.parametrize("offer", [(), ("connection: upgrade", "upgrade: h2c")])
def test_a_body_that_is_refused_unread_is_never_taken_for_a_request(gateway, dial, offer):
    early, late = dial(gateway, post("wrong", HEALTH, *offer)), dial(gateway, head("wrong", *offer, length=len(HEALTH)))
    early.sendall(b"GET /missing HTTP/1.1\r\nconnection: close\r\n\r\n")
    assert response_on(late).status == 401
    late.sendall(HEALTH)
    assert b'"ok"' not in rest_of(early) + rest_of(late)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_connections_make_way_for_callers(start_gateway, dial, account):
    assert allow_connections(2_200) == 2_200
    gateway = capped(start_gateway(env={"FAREBOX_MEMORY_BUDGET_MB": 256}))
    before = megabytes(gateway)
    lines = [dial(gateway, b"GET / HTTP/1.1\r\nx: " + b"a" * 30_000) for _ in range(2_100)]
    statuses = [call.result().status for call in at_once(4, lambda _: gateway.call(CHAT, chat(), key=account.key))]
    assert (statuses, rest_of(lines[0])) == ([200] * 4, b"")
    assert megabytes(gateway, "VmHWM") - before < 100


def test_the_key_may_come_as_api_key(gateway, provider, account):
    headers = {"api-key": account.key, "authorization": "Bearer another-service"}
    assert gateway.call(CHAT, chat(), headers=headers).status == 200
    assert account.key not in str(provider.requests[0].headers)
    assert gateway.call(CHAT, chat(), headers={"api-key": account.key + "x"}).status == 401
