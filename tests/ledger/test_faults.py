"""No charge is lost or doubled, and no hold stranded, by a stopped stream, a crash or a lost reply."""

import signal
from collections import Counter
from decimal import Decimal

import pytest

from farebox.ledger.rules.clock import HOLD_LIFETIME_MS
from farebox.workers.sweeper import sweep
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.cli import run_cli
from tests.support.ledger import TableProxy, later
from tests.support.provider import Gate, Reply
from tests.support.requests import (
    CHAT,
    DONE,
    STANDARD_USAGE,
    at_once,
    chat,
    completion,
    delta,
    error_of,
    finish,
    plain_hold_usd,
    receipt_of,
    usage_chunk,
)
from tests.support.waiting import wait_until

HOLD = plain_hold_usd(chat())
EXPIRY_SECONDS = HOLD_LIFETIME_MS / 1000 + 1


@pytest.fixture
def tables(cloud):
    with TableProxy() as proxy:
        yield proxy


def times(count, operation, fault):
    """A fault for the first `count` calls of one operation."""
    faults = iter([fault] * count)
    return lambda called, body: next(faults, None) if called == operation else None


def test_a_caller_never_waits_for_settlement_and_redelivery_changes_nothing(gateway, new_account, pump):
    credit = HOLD + Decimal("0.004")
    account = new_account(credit)
    pump.stop()
    assert [gateway.call(CHAT, chat(), key=account.key).status for _ in range(20)] == [200] * 20
    assert account.stored()["held_usd"] == HOLD
    before = account.balance(drain=False)
    assert before["balance_usd"] == credit - 20 * STANDARD_CHARGE_USD

    pump.deliveries = 2
    pump.start()
    assert account.balance() == account.stored() == before
    assert (len(account.events("hold.placed")), account.charges()) == (20, [STANDARD_CHARGE_USD] * 20)


def test_records_delivered_twice_charge_once_in_the_balance_and_in_usage(gateway, account, pump):
    key = account.key_for("app", "--budget", "5")
    pump.stop()
    for _ in range(30):
        gateway.call(CHAT, chat(), key=key)
    pump.deliveries = 2
    assert account.charges() == [STANDARD_CHARGE_USD] * 30
    total = gateway.call("/v1/usage", key=key).json["total"]
    assert (total["requests"], total["charge_usd"]) == (30, "0.006")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_gateway_just_after_a_reply_loses_no_charge(start_gateway, account, pump, how):
    gateway = start_gateway()
    pump.stop()
    for index in range(10):
        assert gateway.call(CHAT, chat(stream=index % 2 == 1), key=account.key).status == 200
    gateway.stop(how)
    assert account.charges() == [STANDARD_CHARGE_USD] * 10


def test_a_gentle_stop_finishes_what_is_running_even_for_a_caller_who_left(start_gateway, provider, account):
    gateway, gate = start_gateway(), Gate()
    provider.script(Reply.sse(delta("a"), gate, finish(), usage_chunk(), DONE))
    with gateway.open_call(CHAT, chat(stream=True), key=account.key):
        gate.wait_for()
    (stopping,) = at_once(1, lambda _: gateway.stop())
    wait_until(lambda: not gateway.is_healthy())
    gate.open()
    stopping.result()
    assert account.charges() == [STANDARD_CHARGE_USD]


@pytest.mark.parametrize("ending", [(finish(), usage_chunk(), DONE), (finish(usage=STANDARD_USAGE),), None])
def test_the_last_frame_waits_for_the_end_event(start_gateway, provider, account, tables, ending):
    gateway = start_gateway(env=tables.env)
    tables.fault = lambda operation, body: "refuse" if operation == "PutItem" else None
    provider.script(Reply.sse(delta("a"), *ending) if ending else Reply.json(completion()))
    received = []

    def read(_):
        with gateway.open_call(CHAT, chat(stream=bool(ending)), key=account.key) as response:
            received.extend(response)

    (reading,) = at_once(1, read)
    wait_until(lambda: "not recorded yet" in gateway.log)
    assert not any(b"stop" in line or b"DONE" in line for line in received)
    tables.fault = lambda operation, body: None
    reading.result()
    assert b"stop" in b"".join(received)
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_hold_abandoned_by_a_killed_gateway_expires_once_and_not_early(start_gateway, provider, account):
    gateway, gate = start_gateway(), Gate()
    provider.script(Reply.sse(gate))
    with gateway.open_call(CHAT, chat(stream=True), key=account.key):
        gateway.kill()
    later(900, sweep)
    assert account.balance()["held_usd"] > 0
    later(EXPIRY_SECONDS, sweep)
    later(EXPIRY_SECONDS, sweep)
    assert (len(account.events("hold.expired")), account.charges()) == (1, [])


def test_a_stream_that_outlives_its_hold_is_charged_once_and_released_once(gateway, provider, account, pump):
    key, gate = account.key_for("app", "--budget", "5"), Gate()
    pump.deliveries = 2
    provider.script(Reply.sse(delta("a"), gate, finish(), usage_chunk(), DONE))
    with gateway.open_call(CHAT, chat(stream=True), key=key) as response:
        pump.drain()
        later(EXPIRY_SECONDS, sweep)
        gate.open()
        assert response.read().endswith(DONE)
    types = [event["type"] for event in account.events() if "generation_id" in event]
    assert types == ["hold.placed", "hold.expired", "generation.settled_late"]
    assert account.charges() == [STANDARD_CHARGE_USD]
    assert account.run("resource", "show", "app")["limits"][0]["available_usd"] == "4.9998"


def test_a_release_whose_reply_is_lost_three_times_returns_the_hold_once(start_gateway, provider, account, tables):
    gateway = start_gateway(env=tables.env)
    tables.fault = times(3, "PutItem", "lose")
    provider.script(Reply.json({}, status=400))
    assert gateway.call(CHAT, chat(), key=account.key).status == 400
    assert Counter(operation for operation, _ in tables.calls)["PutItem"] == 4
    assert (account.charges(), account.stored()["available_usd"]) == ([], 10)


@pytest.mark.parametrize("fault", ["lose", "drop", "refuse"])
def test_a_hold_with_an_unknown_outcome_is_released_and_never_sent_again(start_gateway, new_account, tables, fault):
    account, gateway = new_account(HOLD), start_gateway(env=tables.env)
    tables.fault = times(1, "UpdateItem", fault)
    response = gateway.call(CHAT, chat(), key=account.key)
    assert receipt_of(gateway, account, response)["status"] == "settled"
    (released,) = account.events("hold.released")
    holds = [body for operation, body in tables.calls if operation == "UpdateItem" and b"hold.placed" in body]
    assert sum(released["generation_id"].encode() in body for body in holds) == 1
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_known_key_costs_one_round_trip_and_a_budget_one_more(start_gateway, account, tables):
    gateway = start_gateway(env=tables.env)
    account.run("account", "update", "--spend-cap", "5/minute", "--rate-limit", "600/minute")
    for key, updates in ((account.key, 1), (account.key_for("app", "--budget", "5/day"), 2)):
        gateway.call(CHAT, chat(), key=key)
        tables.calls.clear()
        gateway.call(CHAT, chat(), key=key)
        assert [operation for operation, _ in tables.calls] == ["UpdateItem"] * updates + ["PutItem"]


@pytest.mark.parametrize("has_expired", [False, True])
def test_an_event_that_could_only_be_logged_is_recovered_once(start_gateway, account, tables, has_expired):
    gateway = start_gateway(env=tables.env | {"FAREBOX_DEADLINE_SECONDS": 1})
    tables.fault = lambda operation, body: "refuse" if operation == "PutItem" else None
    assert gateway.call(CHAT, chat(), key=account.key).status == 200
    assert '"UnrecordedEvents"' in gateway.log
    if has_expired:
        later(EXPIRY_SECONDS, sweep)
    assert [run_cli("ledger", "recover", gateway.log_file, "--json").json["recovered"] for _ in range(2)] == [1, 0]
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_an_unreachable_table_admits_nothing_and_strands_nothing(start_gateway, provider, account, tables):
    gateway = start_gateway(env=tables.env)
    gateway.call(CHAT, chat(), key=account.key)
    tables.fault = lambda operation, body: "drop"
    assert error_of(gateway.call(CHAT, chat(), key=account.key)) == (503, "ledger_unavailable", None)
    assert (len(provider.requests), account.charges()) == (1, [STANDARD_CHARGE_USD])
