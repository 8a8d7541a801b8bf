"""The console's forms: each acts once, and a mistake loses nothing."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from farebox.dynamo.protocol import OutcomeUnknown, TableError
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


def test_a_grant_sent_many_times_grants_once_and_a_new_form_asks_before_it_grants_again(client, ledger):
    pages = at_once(client, client.get("grant", account="shop"), amount="0.100000001")
    assert sum("Granted $0.100000001." in page.text for page in pages) == 1
    assert sum("already granted" in page.text for page in pages) == 3
    asked = client.submit(client.get("grant", account="shop"), amount="0.100000001")
    assert "may be the same payment" in asked.text and "Balance $0.100000001" in asked.text
    assert client.submit(asked, sure="").status == 422
    client.submit(asked)  # With its box ticked.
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
        ("grant", "expires", {"amount": "5", "expires": "yesterday"}, "already passed"),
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


def test_a_reference_that_differs_only_in_case_or_punctuation_is_asked_about(client, ledger):
    def grant(reference):
        return client.submit(client.get("grant", account="shop"), amount="5", reference=reference)

    assert "Granted $5.00" in grant("INV-1001").text
    for lookalike in ("inv-1001", "INV 1001"):
        asked = grant(lookalike)
        assert (
            "as 'INV-1001'" in asked.text and "Balance $5.00" in asked.text and "INV-1001 granted $5.00" in asked.text
        )
    assert client.submit(asked, reference="inv1001").status == 422  # The tick was for another question.
    assert ledger.do(accounts.show, "shop")["balance_usd"] == "5.00"
    assert "Granted $5.00" in grant("INV-1002").text


@pytest.mark.parametrize("writes_that_land", [1, 2, 3])
def test_onboarding_whose_reply_was_lost_can_be_sent_again(client, ledger, writes_that_land):
    async def lose(operation):
        if ledger.calls.count("TransactWriteItems") >= writes_that_land:
            raise OutcomeUnknown("no reply from DynamoDB")

    ledger.calls.clear()
    ledger.reply_fault = lose
    failed = client.submit(client.get("onboard"), name="new", credit="5", with_key="on")
    assert failed.status == 503 and "Sending the form again is safe" in failed.text
    ledger.reply_fault = None
    assert len(secrets_in(client.submit(failed, with_key="on"))) == 1
    assert ledger.do(accounts.show, "new")["balance_usd"] == "5.00"
    assert len(ledger.do(keys.list_keys, "new")) == 1


@pytest.mark.parametrize(
    ("page", "query", "typed"),
    [
        ("grant", {}, {"amount": "5"}),
        ("adjust", {}, {"amount": "-5", "reason": "chargeback"}),
        ("settings", {}, {"markup": "20"}),
        ("resource", {}, {"name": "app", "budget": "50/day"}),
        ("status", {"to": "suspended"}, {}),
        ("create-key", {}, {"name": "web"}),
    ],
)
def test_a_form_keeps_what_was_typed_while_the_table_is_down(client, ledger, page, query, typed):
    def fail(operation):
        raise TableError("ExpiredTokenException")

    form = client.get(page, account="shop", **query)
    ledger.fault = fail
    failed = client.submit(form, **typed)
    assert (failed.status, failed.fields) == (503, form.fields | typed)
    ledger.fault = None
    ledger.calls.clear()
    assert client.submit(failed).status in (200, 201) and ledger.calls.count("TransactWriteItems") == 1


def test_all_in_a_key_s_models_means_every_model(client, ledger):
    client.submit(client.get("create-key", account="shop"), models=" All ")
    assert [key["models"] for key in ledger.do(keys.list_keys, "shop")] == [None]


def test_a_rate_limit_with_no_period_gets_a_question_and_a_tiny_cap_a_warning(client, ledger):
    asked = client.submit(client.get("onboard"), name="new", requests="600")
    assert asked.status == 422 and "600 requests in what period?" in asked.text
    opened = client.submit(asked, requests="600/life", spend_cap="0.01/day")
    assert "The spend cap of $0.01/day is below one ordinary hold" in opened.text
    assert [limit["period"] for limit in ledger.do(accounts.show, "new")["limits"]] == [None, "day"]


def test_a_key_is_changed_and_a_past_expiry_is_asked_about(client, ledger):
    key = ledger.do(keys.create_key, "shop", name="web", models=["openai/*"], expires_ms=ledger.now_ms + 12_345_678)
    client.submit(client.get("key", key=key["id"]), name="app", models="")
    changed = ledger.do(keys.show_key, key["id"])
    assert (changed["name"], changed["models"], changed["expires_at"]) == ("app", None, key["expires_at"])
    asked = client.submit(client.get("key", key=key["id"]), expires="yesterday")
    assert "stops working at once" in asked.text and ledger.do(keys.show_key, key["id"])["status"] == "active"
    listed = client.submit(asked)
    assert not listed.links("Revoke") and len(client.get(listed.links("Show expired")[0]).links("Revoke")) == 1


def test_revoking_comes_back_to_the_same_page(client, ledger):
    ids = sorted(ledger.do(keys.create_key, "shop")["id"] for _ in range(52))
    second = client.get(client.get("keys", account="shop").links("Next page")[0])
    after = client.submit(client.get(second.links("Revoke")[0]))
    assert f"Revoked {ids[50]}" in after.text and ids[51] in after.text and ids[0] not in after.text


def test_credit_expires_is_adjusted_and_is_refunded(client, ledger):
    generation_id = ledger.generate(ledger.open("acme"))
    granted = at_once(client, client.get("grant", account="acme"), amount="5", reference="trial", expires="14d")
    assert all("It is spent first 2027-01-29 12:00:00 $5.00" in page.text for page in granted)
    at_once(client, client.get("adjust", account="acme"), amount="-2", reason="too much", grant="trial")
    refunded = at_once(client, client.get("refund", account="acme", id=generation_id), reason="our fault")
    assert sum("Refunded $0.00022." in page.text for page in refunded) == 1
    acme = ledger.do(accounts.show, "acme")
    assert (acme["balance_usd"], acme["expiring"][0]["amount_usd"]) == ("13.00", "3.00")
