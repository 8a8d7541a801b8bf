"""The process keeps to its budget, and an account that wants all of it leaves room for the others."""

import gzip
import json
import sys

import pytest

from farebox.gateway.http.content import zstd
from tests.gateway.http.conftest import BUDGET_MB, capped, megabytes
from tests.gateway.http.raw import head, post, response_on
from tests.gateway.test_large_bodies import upload
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.provider import Gate, Reply
from tests.support.requests import CHAT, DONE, at_once, chat, delta, error_of, finish, usage_chunk
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.timeout(90), pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

LARGEST = 50_000_000
BUSY = (503, "gateway_busy", None)


@pytest.fixture
def gateway(start_gateway):
    """A new one, for its peak of memory, with the usual patience."""
    gateway = capped(start_gateway(env={"FAREBOX_MEMORY_BUDGET_MB": BUDGET_MB}))
    before = megabytes(gateway)
    yield gateway
    print("extra MB:", megabytes(gateway, "VmHWM") - before)
    assert megabytes(gateway, "VmHWM") - before < 1.5 * BUDGET_MB


def fill_share(gateway, dial, account):
    """Leave large bodies unfinished until the account is refused, and return their connections."""
    lines = [dial(gateway, head(account.key, length=LARGEST) + b" " * (LARGEST - 1)) for _ in range(4)]

    def is_refused():
        """It asks without sending, since a body of its own could crowd out the last of those."""
        with dial(gateway, head(account.key, "expect: 100-continue", length=2_000_000)) as line:
            return line.recv(100).startswith(b"HTTP/1.1 503")

    wait_until(is_refused)
    return lines


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_forty_bombs_from_an_empty_account_hurt_nobody(gateway, provider, dial, account, new_account, encoding):
    content, gate = json.dumps(chat()).encode().ljust(LARGEST), Gate()
    wide = {zstd.CompressionParameter.window_log: 23}
    bomb = gzip.compress(content) if encoding == "gzip" else zstd.compress(content, options=wide)
    provider.script(Reply.sse(delta("a"), gate, finish(), usage_chunk(), DONE))
    request = post(new_account(None).key, bomb, f"content-encoding: {encoding}")
    with gateway.open_call(CHAT, chat(stream=True), key=account.key) as stream:
        lines = [dial(gateway, request) for _ in range(40)]
        assert gateway.call(CHAT, chat(), key=account.key).status == 200
        responses = [response_on(line) for line in lines]
        gate.open()
        assert stream.read().endswith(DONE)
    assert {error_of(response)[:2] for response in responses} == {(503, "gateway_busy"), (402, "insufficient_credit")}
    assert all(response.headers["retry-after"] == "1" for response in responses if response.status == 503)
    assert account.charges() == [STANDARD_CHARGE_USD] * 2


def test_one_account_cannot_take_it_all_and_what_it_took_comes_back(gateway, dial, account, new_account):
    greedy, large = new_account(), json.dumps(chat()).encode().ljust(20_000_000)
    lines = fill_share(gateway, dial, greedy)
    assert error_of(response_on(dial(gateway, head(greedy.key, length=LARGEST)))) == BUSY
    assert gateway.call(CHAT, large, key=account.key).status != 503
    for line in lines:
        line.close()
    wait_until(lambda: gateway.call(CHAT, b" " * LARGEST, key=greedy.key).status == 400)


def test_an_upload_that_finds_no_room_can_be_used_later(gateway, dial, account):
    target = f"{CHAT}?upload={upload(gateway, account.key, json.dumps(chat()).encode().ljust(2_000_000))['id']}"
    lines = fill_share(gateway, dial, account)
    assert error_of(gateway.call(target, b"", key=account.key)) == BUSY
    for line in lines:
        line.close()
    wait_until(lambda: gateway.call(target, b"", key=account.key).status == 200)


def test_the_backlogs_of_callers_who_do_not_read_count_too(gateway, provider, dial, account, new_account):
    for _ in range(4):
        dial(gateway, head(account.key, length=LARGEST) + b" " * 47_000_000)
    gate, frames = Gate(), [delta("x" * 10_000)] * 1_000
    provider.script(*[Reply.sse(gate, *frames, finish(), usage_chunk(), DONE)] * 3)
    lines = [dial(gateway, post(account.key, chat(stream=True))) for _ in range(3)]
    gate.wait_for(3)
    gate.open()
    wait_until(lambda: gateway.call(CHAT, b" ", key=account.key).status == 503)
    assert gateway.call(CHAT, chat(), key=new_account().key).status == 200
    for body in at_once(3, lambda index: response_on(lines[index]).body):
        assert body.result().count(b"x" * 10_000) == 1_000 and body.result().endswith(DONE)
    assert account.charges() == [STANDARD_CHARGE_USD] * 3


@pytest.mark.parametrize("is_stream", [True, False])
def test_replies_that_never_end_are_cut_within_the_budget(gateway, provider, dial, account, new_account, is_stream):
    gate, endless = Gate(), [b"x" * (1 << 20)] * 2_000
    provider.script(*[Reply.sse(delta("a"), gate, b"data: ", *endless) if is_stream else Reply(gate, *endless)] * 8)
    lines = [dial(gateway, post(account.key, chat(stream=is_stream))) for _ in range(8)]
    gate.wait_for(8)
    gate.open()
    assert gateway.call(CHAT, chat(), key=new_account().key).status == 200
    for line in lines:
        body = response_on(line).body
        assert b'"type":"error"' in body and len(body) < 10_000
    charges = account.charges()
    assert len(charges) == 8 and all(charges)


def test_a_body_of_millions_of_empty_parts_is_refused_before_it_is_all_inflated(gateway, account):
    def call(content):
        return gateway.call(CHAT, content, key=account.key, headers={"content-encoding": "gzip"}, timeout_seconds=20)

    assert error_of(call(gzip.compress(b"") * 2_500_000)) == (413, "request_too_large", None)
    assert call(b"".join(gzip.compress(bytes([byte])) for byte in json.dumps(chat()).encode())).status == 200
