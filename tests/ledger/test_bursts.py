"""Every limit holds exactly when 100 calls arrive at once, through two gateway processes."""

from collections import Counter
from decimal import Decimal

import pytest

from farebox.ledger.rules.layout import crowd_key
from farebox.ledger.write_offs import write_off
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.ledger import later
from tests.support.provider import Gate, Reply
from tests.support.requests import CHAT, at_once, chat, completion, plain_hold_usd
from tests.support.waiting import wait_until

HOLD = plain_hold_usd(chat())


def says_when_to_come_back(response):
    """Clients sleep through a Retry-After, so a long wait is given as a time instead."""
    if response.headers["retry-after"] is None:
        return response.headers["x-should-retry"] == "false" and response.headers["x-farebox-resets-at"]
    return 0 < int(response.headers["retry-after"]) <= 120


@pytest.fixture(scope="module")
def second_gateway(make_gateway):
    with make_gateway() as gateway:
        yield gateway


@pytest.fixture
def burst(gateway, second_gateway, provider):
    """Sends the calls while the provider stalls, runs `meanwhile`, and counts the outcomes by code."""

    def send(key, calls=100, meanwhile=lambda: None):
        gate = Gate()
        provider.always(Reply.json(completion(), before=[gate]))
        futures = at_once(calls, lambda index: (gateway, second_gateway)[index % 2].call(CHAT, chat(), key=key))
        wait_until(lambda: gate.arrivals + sum(future.done() for future in futures) == calls, 60)
        provider.always(Reply.standard)
        meanwhile()
        gate.open()
        responses = [future.result() for future in futures]
        assert all(says_when_to_come_back(response) for response in responses if response.status == 429)
        outcomes = Counter("ok" if reply.status == 200 else reply.json["error"]["code"] for reply in responses)
        assert gate.arrivals == outcomes["ok"]
        return outcomes

    return send


def test_with_credit_for_ten_holds_the_provider_sees_ten(burst, new_account):
    account = new_account(10 * HOLD)
    assert burst(account.key) == {"ok": 10, "credit_held": 90}
    assert account.charges() == [STANDARD_CHARGE_USD] * 10


def test_with_credit_for_three_holds_and_settlement_paused_the_provider_sees_three(burst, new_account, pump):
    account = new_account(3 * HOLD)
    pump.stop()
    assert burst(account.key, 20) == {"ok": 3, "credit_held": 17}
    assert account.charges() == [STANDARD_CHARGE_USD] * 3


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--spend-cap", f"{10 * HOLD}/hour"], "spend_rate_exceeded"),
        (["--rate-limit", "10/month"], "rate_limit_exceeded"),
        (["--max-open-holds", "10"], "too_many_open_requests"),
    ],
)
def test_an_accounts_limit_holds_exactly(burst, new_account, options, code):
    account = new_account("10", *options)
    assert burst(account.key) == {"ok": 10, code: 90}
    assert account.charges() == [STANDARD_CHARGE_USD] * 10


def test_an_overdraft_holds_exactly(burst, new_account):
    account = new_account(4 * HOLD, "--overdraft", 6 * HOLD)
    assert burst(account.key) == {"ok": 10, "credit_held": 90}
    assert len(account.charges()) == 10


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--budget", f"{10 * HOLD}/day", "--budget", "600/month"], "credit_held"),
        (["--budget", "50/day", "--budget", f"{10 * HOLD}/month"], "credit_held"),
        (["--budget", f"{7 * HOLD}", "--overdraft", 3 * HOLD], "credit_held"),
        (["--rate-limit", "10/month"], "rate_limit_exceeded"),
        (["--max-open-holds", "10"], "too_many_open_requests"),
    ],
)
def test_a_resources_limit_holds_exactly_and_leaves_its_siblings_alone(burst, gateway, new_account, options, code):
    account = new_account(11 * HOLD)
    key, sibling = account.key_for("busy", *options), account.key_for("sibling", "--budget", "1/day")

    def sibling_is_served():
        assert gateway.call(CHAT, chat(), key=sibling).status == 200

    assert burst(key, meanwhile=sibling_is_served) == {"ok": 10, code: 90}
    assert account.charges() == [STANDARD_CHARGE_USD] * 11


def test_a_resource_gets_back_what_its_account_refused(burst, new_account):
    account = new_account(10 * HOLD)
    key = account.key_for("app", "--budget", "50", "--rate-limit", "1000")
    assert burst(key) == {"ok": 10, "credit_held": 90}
    assert len(account.charges()) == 10
    budget, requests = account.run("resource", "show", "app")["limits"]
    assert (Decimal(budget["available_usd"]), requests["available"]) == (50 - 10 * STANDARD_CHARGE_USD, 990)


def test_limits_changed_while_requests_run_count_those_requests(burst, account):
    key = account.key_for("app", "--budget", "5")

    def change():
        account.run("resource", "update", "app", "--budget", "3", "--budget", "2/month")
        assert (
            Decimal(account.run("account", "update", "--spend-cap", "1/month")["limits"][0]["available_usd"])
            == 1 - 20 * HOLD
        )

    assert burst(key, 20, change) == {"ok": 20}
    spent = sum(account.charges())
    limits = account.run("resource", "show", "app")["limits"] + account.run("account", "show")["limits"]
    assert [Decimal(limit["available_usd"]) + spent for limit in limits] == [3, 2, 1]


def test_a_crowded_purse_holds_exactly_and_notes_its_refusal(burst, new_account):
    account = new_account("10", "--max-open-holds", "55")
    assert burst(account.key) == {"ok": 55, "too_many_open_requests": 45}
    noted = later(0, lambda store: store.get(store.state, crowd_key(account.name)))
    assert [name for name in noted if name.startswith("note_")]


def test_a_boosted_team_on_expiring_credit_holds_exactly(burst, new_account):
    account = new_account(None, "--timezone", "Europe/Berlin")
    account.run("credit", "grant", "5", "--reference", "trial", "--expires", "1h")
    account.key_for("platform", "--budget", f"{4 * HOLD}/month")
    key = account.key_for("ada", "--budget", "50/day", "--parent", "platform")
    account.run("resource", "boost", "platform", str(6 * HOLD), "--until", "1h")
    assert burst(key, 30) == {"ok": 10, "credit_held": 20}
    assert len(account.charges()) == 10
    later(7_200, lambda store: write_off(store, account.name))
    assert account.run("account", "show")["balance_usd"] == "0.00"
    [expired] = account.events("credit.expired")
    assert Decimal(expired["amount_usd"]) == 10 * STANDARD_CHARGE_USD - 5
