"""A stop always finishes, and whatever it cuts is told so and charged."""

import os
import signal
import time

import pytest

from tests.gateway.http.conftest import capped
from tests.gateway.http.raw import head, post, response_on
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.ledger import TableProxy
from tests.support.processes import Dev
from tests.support.provider import Gate, Reply, Stall
from tests.support.requests import DONE, chat, completion, delta, error_of, finish, usage_chunk
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(60)


def begin_stop(gateway, how=signal.SIGTERM):
    os.kill(gateway.pid, how)
    wait_until(lambda: not gateway.is_healthy())


@pytest.mark.parametrize("signals", [1, 2])
def test_twenty_streams_are_cut_told_and_charged(start_gateway, provider, dial, account, signals):
    gateway, gate = capped(start_gateway(arguments=["--grace-seconds", 1 if signals == 1 else 900])), Gate()
    provider.always(Reply.sse(delta("Hello"), gate))
    lines = [dial(gateway, post(account.key, chat(stream=True))) for _ in range(20)]
    gate.wait_for(20)
    if signals == 2:
        begin_stop(gateway, signal.SIGINT)
    assert gateway.stop(signal.SIGINT if signals == 2 else signal.SIGTERM) == 0
    for line in lines:
        body = response_on(line).body
        assert b"Hello" in body and body.split(b"\n\n")[-2].startswith(b"event: error\n")
    charges = account.charges()
    assert len(charges) == 20 and all(charges)


def test_a_request_that_ends_within_the_grace_period_is_whole(start_gateway, provider, dial, account):
    gateway, gate = start_gateway(), Gate()
    provider.script(Reply.sse(delta("a"), gate, finish(), usage_chunk(), DONE))
    line, idle = dial(gateway, post(account.key, chat(stream=True))), dial(gateway)
    gate.wait_for()
    begin_stop(gateway)
    assert idle.recv(1) == b""
    gate.open()
    assert response_on(line).body.endswith(DONE)
    assert (gateway.stop(), account.charges()) == (0, [STANDARD_CHARGE_USD])


def test_no_caller_can_keep_the_process_alive(start_gateway, provider, dial, account):
    gateway = capped(start_gateway(arguments=["--grace-seconds", 1]))
    dial(gateway), dial(gateway, b"POST /v1/ch")
    bodiless = dial(gateway, head(account.key, length=10))
    provider.script(Reply.json(completion(padding="x" * 20_000_000)))
    dial(gateway, post(account.key, chat())).recv(1)
    provider.script(Reply.sse(*[delta("x" * 100_000)] * 200, Stall()))
    dial(gateway, post(account.key, chat(stream=True))).recv(1)
    started = time.monotonic()
    assert gateway.stop() == 0
    assert time.monotonic() - started < 10 and "stopped before" not in gateway.log
    assert error_of(response_on(bodiless)) == (503, "gateway_busy", None)
    assert len(account.charges()) == 2


def test_a_stop_finishes_without_the_tables_and_logs_the_charge(start_gateway, provider, dial, account):
    gate = Gate()
    provider.script(Reply.sse(delta("Hello"), gate))
    with TableProxy() as tables:
        gateway = start_gateway(env=tables.env, arguments=["--grace-seconds", 0])
        dial(gateway, post(account.key, chat(stream=True))).recv(1)
        tables.fault = lambda operation, body: "refuse"
        assert gateway.stop() == 0
    assert "generation.settled" in gateway.log


def test_dev_cuts_a_request_at_the_second_ctrl_c(tmp_path, dial):
    with Dev(tmp_path, "--grace-seconds", 900) as dev:
        line = dial(dev, head(dev.key, "expect: 100-continue", length=10))
        assert line.recv(100).startswith(b"HTTP/1.1 100")
        begin_stop(dev, signal.SIGINT)
        assert dev.stop(signal.SIGINT) == 0
        assert response_on(line).status == 503
