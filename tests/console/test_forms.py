"""The console's forms: each acts once, and a mistake loses nothing."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from farebox.dynamo.protocol import TableError
from farebox.ledger.rules.keys import hash_of, id_of
from farebox.operations import accounts, keys
from tests.support.console import Client, MemoryLedger


@pytest.fixture
def ledger():
    ledger = MemoryLedger()
    ledger.do(accounts.create_account, "shop")
    return ledger


@pytest.fixture
def client(ledger):
    with ledger.serve() as link:
        yield Client(link)


def secrets_in(*pages):
    return [secret for page in pages for secret in re.findall(r"fb_\w{48}", f"{page.url} {page.headers} {page.html}")]


def at_once(client, form, **typed):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda _: client.submit(form, **typed), range(4)))


def test_onboarding_sent_many_times_opens_funds_and_issues_once(client, ledger):
    typed = {"name": " new ", "credit": "$1,000.50", "spend_cap": "5/day", "requests": "9/minute", "with_key": "on"}
    pages = at_once(client, client.get("onboard"), **typed)
    account = ledger.do(accounts.show, "new")
    assert sorted(page.status for page in pages) == [200, 200, 200, 201]
    assert account["balance_usd"] == "1000.50"
    assert [limit["period"] for limit in account["limits"]] == ["minute", "day"]
    (secret,) = secrets_in(*pages)
    assert [key["id"] for key in ledger.do(keys.list_keys, "new")] == [id_of(hash_of(secret))]


def test_onboarding_a_name_that_is_taken_gives_it_no_credit_or_key(client, ledger):
    form = client.get("onboard")
    for _ in range(2):
        assert "already exists" in client.submit(form, name="shop", credit="5", with_key="on").text
    assert (ledger.do(accounts.show, "shop")["balance_usd"], ledger.do(keys.list_keys, "shop")) == ("0.00", [])


def test_a_grant_sent_many_times_grants_once_and_a_new_form_grants_again(client, ledger):
    pages = at_once(client, client.get("grant", account="shop"), amount="0.100000001")
    assert sum("Granted $0.100000001." in page.text for page in pages) == 1
    assert sum("already granted" in page.text for page in pages) == 3
    client.submit(client.get("grant", account="shop"), amount="0.100000001")
    assert ledger.do(accounts.show, "shop")["balance_usd"] == "0.200000002"


def test_a_reference_cannot_be_used_for_another_amount(client):
    client.submit(client.get("grant", account="shop"), amount="5", reference="payment-1")
    page = client.submit(client.get("grant", account="shop"), amount="6", reference="payment-1")
    assert re.search('id="reference-note" role="alert">Reference .* was already used', page.html)


def test_a_key_is_made_once_and_shown_once(client, ledger):
    form = client.get("create-key", account="shop")
    typed = {"name": "web", "models": "openai/*, fake/small", "expires": "2027-06-30"}
    shown = client.submit(form, **typed)
    assert len(secrets_in(shown)) == 1
    assert not secrets_in(client.get(shown.url), client.submit(form, **typed), client.get("keys", account="shop"))
    (key,) = ledger.do(keys.list_keys, "shop")
    assert (key["name"], key["models"]) == ("web", ["openai/*", "fake/small"])
    assert key["expires_at"] == "2027-07-01T00:00:00.000Z"
    assert secrets_in(client.submit(client.get("create-key", account="shop"), **typed)) not in ([], secrets_in(shown))


def test_a_key_is_revoked_only_once_that_is_confirmed(client, ledger):
    key = ledger.do(keys.create_key, "shop")
    question = client.get(client.get("keys", account="shop").links("Revoke")[0])
    assert "cannot be undone" in question.text and ledger.do(keys.show_key, key["id"])["status"] == "active"
    assert f"Revoked {key['id']}" in client.submit(question).text
    assert ledger.do(keys.show_key, key["id"])["status"] == "revoked"


@pytest.mark.parametrize(
    ("page", "field", "typed", "cause"),
    [
        ("onboard", "name", {"name": "x" * 101, "credit": "5"}, "1 to 100 printable"),
        ("onboard", "name", {"credit": "5"}, "This is needed"),
        ("onboard", "credit", {"name": '"<new>', "credit": "-5"}, "above zero"),
        ("onboard", "spend_cap", {"name": "new", "spend_cap": "5/year"}, "the period is one of"),
        ("onboard", "requests", {"name": "new", "requests": "1.5/day"}, "whole number"),
        ("grant", "amount", {"amount": "1,5", "reference": "mine"}, "comma"),
        ("grant", "amount", {"amount": "2.500"}, "write 2500 or 2.50"),
        ("onboard", "credit", {"name": "new", "credit": "US$2.500"}, "write 2500 or 2.50"),
        ("onboard", "spend_cap", {"name": "new", "spend_cap": "2.500 per day"}, "write 2500 or 2.50"),
        ("grant", "amount", {"amount": "0.0000000001"}, "nine decimals"),
        ("grant", "reference", {"amount": "5", "reference": "r" * 201}, "1 to 200"),
        ("create-key", "resource", {"name": "web", "resource": "none"}, "has no resource"),
        ("create-key", "expires", {"expires": "2020-01-01"}, "already passed"),
        ("create-key", "expires", {"expires": "1/2/2028"}, "either way round"),
        ("create-key", "expires", {"expires": "9999-12-31"}, "date"),
        ("create-key", "expires", {"expires": "999999w"}, "date"),
    ],
)
def test_a_mistake_comes_back_beside_its_field_with_what_was_typed(client, ledger, page, field, typed, cause):
    form = client.get(page, account="shop")
    ledger.calls.clear()
    answer = client.submit(form, **typed)
    assert answer.status == 422
    assert cause in re.search(f'id="{field}-note" role="alert">(.*)', answer.html)[1]
    assert answer.fields == form.fields | typed
    assert "TransactWriteItems" not in ledger.calls


@pytest.mark.parametrize("writes_that_land", [0, 1, 2])
def test_a_form_that_the_ledger_cut_short_can_be_sent_again(client, ledger, writes_that_land):
    def fail(operation):
        if ledger.calls.count("TransactWriteItems") > writes_that_land:
            raise TableError("ExpiredTokenException")

    ledger.calls.clear()
    ledger.fault = fail
    failed = client.submit(client.get("onboard"), name="new", credit="5", with_key="on")
    assert failed.status == 503 and "ExpiredTokenException" in failed.text
    ledger.fault = None
    assert len(secrets_in(client.submit(failed, with_key="on"))) == 1
    assert ledger.do(accounts.show, "new")["balance_usd"] == "5.00"
    assert len(ledger.do(keys.list_keys, "new")) == 1
