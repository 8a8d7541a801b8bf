"""The console's forms for an account's and a resource's terms."""

from decimal import Decimal

import pytest

from farebox.operations import accounts
from farebox.operations.parsing import parse_amendment
from farebox.operations.terms import amend
from tests.support.console import Client, MemoryLedger


@pytest.fixture
def ledger():
    ledger = MemoryLedger()
    ledger.open("shop")
    return ledger


@pytest.fixture
def client(ledger):
    with ledger.serve() as link:
        yield Client(link)


def limits(purse):
    return {limit["period"]: Decimal(limit.get("limit_usd") or limit["limit"]) for limit in purse["limits"]}


def test_settings_are_set_shown_and_cleared(client, ledger):
    typed = {"markup": "12.5%", "models": "openai/*", "spend_cap": "500/hour,1,000/day", "requests": "9/minute"}
    saved = client.submit(client.get("settings", account="shop"), fit_output="on", **typed)
    assert "Markup of 12.50%" in saved.text and "Models: openai/*" in saved.text
    shop = ledger.do(accounts.show, "shop")
    assert (limits(shop), shop["fit_output"]) == ({"hour": 500, "day": 1000, "minute": 9}, True)

    form = client.get("settings", account="shop")
    assert form.fields["spend_cap"] == "1000.00/day, 500.00/hour"
    client.submit(form, markup="", models="", spend_cap="1000.00/day", requests="")
    shop = ledger.do(accounts.show, "shop")
    assert (shop["markup_percent"], shop["models"], limits(shop), shop["fit_output"]) == (
        None,
        None,
        {"day": 1000},
        False,
    )


def test_a_form_leaves_alone_what_someone_changed_since_it_was_opened(client, ledger):
    form = client.get("settings", account="shop")
    ledger.do(amend, "shop", None, parse_amendment(spend_cap=["5/day"], models=["openai/*"]))
    mistaken = client.submit(form, markup="lots")
    assert mistaken.status == 422 and "a markup is a percentage" in mistaken.text
    client.submit(mistaken, markup="20")
    shop = ledger.do(accounts.show, "shop")
    assert (shop["markup_percent"], shop["models"], limits(shop)) == ("20.00", ["openai/*"], {"day": 5})


def test_a_resource_is_made_once_and_edited(client, ledger):
    form = client.get(client.get("budgets", account="shop").links("New resource")[0])
    for _ in range(2):
        saved = client.submit(form, name="app", budget="50/day; 600")
        assert "The resource is saved" in saved.text
    assert "already has a resource" in client.submit(form, name="app", budget="1/day").text
    edit = client.get(saved.links("Edit")[1])
    assert edit.fields["budget"] == "600.00, 50.00/day"
    client.submit(edit, budget="600.00, 80/day")
    assert limits(ledger.do(accounts.show, "shop", "app")) == {None: 600, "day": 80}
