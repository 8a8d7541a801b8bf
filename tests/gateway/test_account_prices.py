"""An account's own markup and models: the list, the hold and the receipt agree."""

from decimal import Decimal

import pytest

from tests.gateway.conftest import full_catalog, model
from tests.support.provider import Reply
from tests.support.requests import CHAT, MESSAGES, body_for, charge_of, chat, error_of, plain_hold_usd, receipt_of

PRIVATE = """
[models."bigco/tuned"]
provider = "fake"
upstream_model = "triple-1"
context_window = 200_000
max_output_tokens = 8_192
private = true
price = { input = 0.5, output = 1 }
[profiles.mixed]
models = ["bigco/tuned", "fake/small"]
"""


@pytest.fixture(scope="module")
def session_gateway(make_gateway, session_provider):
    catalog = PRIVATE + model("secret", private="true") + full_catalog(session_provider.url) + 'tuned = "bigco/tuned"'
    with make_gateway(catalog) as gateway:
        yield gateway


def listed(gateway, key):
    return {entry["id"]: entry for entry in gateway.call("/v1/models", key=key).json["data"]}


def test_an_accounts_markup_replaces_the_catalogs_from_its_next_request(gateway, new_account):
    account, other = new_account("10", "--markup", "50"), new_account()
    response = gateway.call(CHAT, chat(), key=account.key)
    receipt = receipt_of(gateway, account, response)
    assert Decimal(receipt["hold_usd"]) == plain_hold_usd(chat()) * Decimal("1.5")
    assert (charge_of(response), receipt["lines"][0]["rate_usd"]) == (Decimal("0.0003"), "1.50")
    assert listed(gateway, account.key)["fake/small"]["pricing"]["input"] == "1.50"
    assert gateway.call("/v1/models/fake/marked-up", key=account.key).json["pricing"]["input"] == "0.4995"
    assert listed(gateway, other.key)["fake/small"]["pricing"]["input"] == "1.00"

    account.run("account", "update", "--markup", "0")
    assert charge_of(gateway.call(CHAT, chat(model="router/m"), key=account.key)) != Decimal("0.00022")
    assert charge_of(gateway.call(CHAT, chat(), key=account.key)) == Decimal("0.0002")
    account.charges()


def test_work_on_another_model_has_the_accounts_markup_too(gateway, provider, new_account):
    advice = {"type": "advisor_message", "model": "triple-1", "input_tokens": 100, "output_tokens": 50}
    provider.always(Reply.json({"usage": {"input_tokens": 0, "iterations": [advice]}}))
    key = new_account("100", "--markup", "100").key
    for tools in ([], [{"type": "advisor_20260301", "model": "triple-1"}]):
        assert charge_of(gateway.call(MESSAGES, body_for(MESSAGES, tools=tools), key=key)) == Decimal("0.0012")


def test_an_accounts_models_limit_all_its_keys(gateway, new_account):
    account = new_account("10", "--models", "fake/tri*", "--models", "fake/rich")
    narrow = account.run("key", "create", "--models", "fake/triple", "--models", "fake/small")["key"]
    assert set(listed(gateway, account.key)) == {"fake/rich", "fake/triple", "profile/auto", "farebox/auto"}
    assert set(listed(gateway, narrow)) == {"fake/triple", "profile/auto", "farebox/auto"}
    for key in (account.key, narrow):
        assert error_of(gateway.call(CHAT, chat(), key=key))[:2] == (404, "model_not_found")
        assert gateway.call(CHAT, chat(model="farebox/auto"), key=key).json["model"] == "fake/triple"
        advised = body_for(MESSAGES, model="fake/triple", tools=[{"type": "advisor_20260301", "model": "small-1"}])
        assert gateway.call(MESSAGES, advised, key=key).status == 400


@pytest.mark.parametrize("patterns", [[], ["*"], ["fake/*", "profile/*", "*/tuned"]])
def test_a_private_model_does_not_exist_for_an_account_that_does_not_name_it(gateway, new_account, patterns):
    account = new_account("10", *(word for pattern in patterns for word in ("--models", pattern)))
    key = account.run("key", "create", "--models", "bigco/tuned", "--models", "*")["key"]
    assert not any(word in str(listed(gateway, key)) for word in ("bigco", "secret"))
    for private, missing in [("bigco/tuned", "bigco/other"), ("fake/secret", "fake/nobody"), ("tuned", "zzzzz")]:
        errors = [gateway.call(CHAT, chat(model=name), key=key).json["error"] for name in (private, missing)]
        assert errors[0]["message"].replace(private, missing) == errors[1]["message"]
        assert gateway.call(f"/v1/models/{private}", key=key).status == 404
    assert gateway.call(CHAT, chat(model="profile/mixed"), key=key).json["model"] == "fake/small"


def test_a_private_model_serves_the_account_that_names_it(gateway, new_account):
    key = new_account("10", "--models", "*", "--models", "bigco/*", "--models", "fake/secret").key
    assert {"bigco/tuned", "fake/secret", "fake/small"} < set(listed(gateway, key))
    for name in ("bigco/tuned", "tuned", "profile/mixed"):
        assert charge_of(gateway.call(CHAT, chat(model=name), key=key)) == Decimal("0.0001")
