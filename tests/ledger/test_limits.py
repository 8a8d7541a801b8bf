"""Limits and lifecycles, one request after another."""

from decimal import Decimal

import pytest

from tests.support.catalog import STANDARD_CHARGE_USD, standard_catalog
from tests.support.cli import run_cli
from tests.support.provider import Reply
from tests.support.requests import CHAT, COUNT_TOKENS, body_for, chat, completion, error_of, plain_hold_usd

HOLD = plain_hold_usd(chat())


def spending(usd):
    reply = completion({"prompt_tokens": int(Decimal(usd) * 1_000_000), "completion_tokens": 0})
    reply["choices"][0]["message"]["content"] = ""
    return Reply.json(reply)


@pytest.mark.parametrize("is_settling", [True, False])
def test_an_overdraft_lets_a_trial_account_spend_its_dollar_and_no_more(
    start_gateway, provider, new_account, pump, is_settling
):
    catalog = standard_catalog(provider.base_url).replace("8_192", "749_000")
    gateway = start_gateway(catalog)
    body = chat(user="x" * 516)
    assert plain_hold_usd(body, 749_000) == Decimal("1.5")
    assert error_of(gateway.call(CHAT, body, key=new_account("1").key))[1] == "insufficient_credit"

    account = new_account("1", "--overdraft", "2")
    if not is_settling:
        pump.stop()
    provider.always(spending("0.25"))
    assert [gateway.call(CHAT, body, key=account.key).status for _ in range(6)] == [200] * 4 + [402] * 2
    assert sum(account.charges()) == 1


def test_a_refusal_names_the_budget_and_when_it_resets(gateway, provider, account):
    key = account.key_for("app", "--budget", "5/day", "--budget", "0.02/month")
    provider.script(spending("0.01"))
    assert gateway.call(CHAT, chat(), key=key).status == 200
    refused = gateway.call(CHAT, chat(), key=key)
    month = gateway.call("/v1/credits", key=key).json["limits"][1]
    assert error_of(refused) == (402, "budget_exceeded", None)
    assert "budget of $0.02 per month" in refused.json["error"]["message"]
    assert month["resets_at"] in refused.json["error"]["message"]
    assert (month["spent_usd"], month["resets_at"][7:]) == ("0.01", "-01T00:00:00.000Z")

    account.run("resource", "update", "app", "--budget", "0.03/month", "--budget", "none/day")
    assert gateway.call(CHAT, chat(), key=key).status == 200
    assert [limit["spent_usd"] for limit in gateway.call("/v1/credits", key=key).json["limits"]] == ["0.0102"]


def test_a_spend_cap_says_whether_waiting_will_help(gateway, provider, new_account):
    account = new_account("10", "--spend-cap", "0.02/month")
    provider.script(spending("0.01"))
    gateway.call(CHAT, chat(), key=account.key)
    spent, hopeless = (gateway.call(CHAT, chat(n=n), key=account.key) for n in (1, 2))
    assert error_of(spent) == error_of(hopeless) == (429, "spend_rate_exceeded", None)
    assert (spent.headers["x-should-retry"], hopeless.headers["x-should-retry"]) == ("false", "false")
    assert "larger than the whole" in hopeless.json["error"]["message"]
    assert spent.headers["x-farebox-resets-at"] in spent.json["error"]["message"]


def test_token_counts_need_no_credit_but_count_against_request_rates(gateway, new_account):
    account = new_account(None, "--rate-limit", "3/month")
    key = account.key_for("app", "--rate-limit", "2/month")
    statuses = [
        gateway.call(COUNT_TOKENS, body_for(), key=used).status for used in (key, key, key, account.key, account.key)
    ]
    assert statuses == [200, 200, 429, 200, 429]


def test_having_no_credit_is_told_before_a_resources_rate_limit(gateway, account):
    key = account.key_for("app", "--rate-limit", "1/month")
    gateway.call(CHAT, chat(), key=key)
    account.run("credit", "adjust", "--amount=-15", "--reference", "dispute", "--reason", "chargeback")
    assert error_of(gateway.call(CHAT, chat(), key=key)) == (402, "insufficient_credit", None)
    assert gateway.call("/v1/credits", key=key).json["balance_usd"] == "-5.0002"
    assert account.charges() == [STANDARD_CHARGE_USD]


@pytest.mark.parametrize("options", [[], ["--budget", "5/day"], ["--budget", "0"]])
def test_each_change_of_key_or_lifecycle_takes_effect_on_the_next_request(gateway, account, options):
    account.run("resource", "create", "app", *options)
    created = account.run("key", "create", "--resource", "app")
    usual = "budget_exceeded" if "0" in options else None

    def code_after(*command):
        assert run_cli(*command).status == 0
        response = gateway.call(CHAT, chat(), key=created["key"])
        return None if response.status == 200 else error_of(response)[1]

    assert code_after("key", "list", account.name) == usual
    assert code_after("key", "update", created["id"], "--models", "other/*") == "model_not_found"
    assert code_after("key", "update", created["id"], "--models", "fake/*") == usual
    assert code_after("key", "update", created["id"], "--expires", "2020-01-01") == "invalid_api_key"
    assert code_after("key", "update", created["id"], "--expires", "never") == usual
    assert code_after("resource", "suspend", account.name, "app") == "resource_inactive"
    assert gateway.call(CHAT, chat(), key=account.key).status == 200
    assert code_after("resource", "resume", account.name, "app") == usual
    assert code_after("account", "suspend", account.name) == "account_inactive"
    assert code_after("account", "resume", account.name) == usual
    assert code_after("resource", "close", account.name, "app") == "resource_inactive"
    assert code_after("account", "close", account.name) == "account_inactive"
    assert code_after("key", "revoke", created["id"]) == "invalid_api_key"
    assert run_cli("account", "resume", account.name).status == 1
    assert account.charges()


@pytest.mark.parametrize(("path", "body"), [("/v1/models", None), ("/v1/credits", None), (COUNT_TOKENS, chat())])
def test_requests_that_take_no_hold_check_the_key_afresh(gateway, account, path, body):
    assert gateway.call(path, body, key=account.key).status == 200
    run_cli("key", "revoke", account.key_id)
    assert gateway.call(path, body, key=account.key).status == 401


def test_a_reference_is_used_once(account):
    assert [account.run("credit", "grant", "5", "--reference", "pay")["applied"] for _ in range(2)] == [True, False]
    clash = run_cli("credit", "grant", account.name, "6", "--reference", "pay")
    assert (clash.status, "already used" in clash.stderr) == (1, True)
    assert account.stored()["balance_usd"] == 15
