"""The console's forms for an account's and a resource's terms."""

import re
from decimal import Decimal
from urllib.parse import parse_qsl

import pytest

from farebox.operations import accounts, keys
from farebox.operations.parsing import parse_amendment
from farebox.operations.terms import amend
from tests.support.commands import leaf_commands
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


def test_a_member_joins_a_team_and_is_boosted_once(client, ledger):
    client.submit(client.get("settings", account="shop"), timezone="Europe/Berlin", max_open_holds="20")
    client.submit(client.get("resource", account="shop"), name="ada", parent="default", budget="10/day")
    form = client.get(client.get("resource", account="shop", resource="ada").links("Boost")[0])
    for until in ("3d", "3d", "tomorrow"):
        client.submit(form, amount="5", until=until)
    ada = ledger.do(accounts.show, "shop", "ada")
    assert (ada["parent"], limits(ada), ada["boosts"][0]["until"]) == (
        "default",
        {"day": 20},
        "2027-01-16T23:00:00.000Z",
    )
    assert client.get("resource", account="shop", resource="ada").fields["budget"] == "10.00/day"
    client.submit(form, end="now")
    assert limits(ledger.do(accounts.show, "shop", "ada")) == {"day": 10}
    assert ledger.do(accounts.show, "shop")["max_open_holds"] == 20


@pytest.mark.parametrize(("page", "resource"), [("settings", None), ("resource", "default")])
def test_a_status_changes_once_that_is_confirmed(client, ledger, page, resource):
    for action, before, after in [
        ("Suspend", "active", "suspended"),
        ("Resume", "suspended", "active"),
        ("Close", "active", "closed"),
    ]:
        question = client.get(client.get(page, account="shop", resource=resource or "").links(action)[0])
        assert ledger.do(accounts.show, "shop", resource)["status"] == before
        assert f"is {after}." in client.submit(question).text
        assert ledger.do(accounts.show, "shop", resource)["status"] == after


# Each command's page.
COUNTERPARTS = {
    "account create": "onboard",
    "account list": "",
    "account show": "account?account=shop",
    "account update": "settings?account=shop",
    "credit grant": "grant?account=shop",
    "credit adjust": "adjust?account=shop",
    "credit refund": "refund?account=shop&id={generation}",
    "resource create": "resource?account=shop",
    "resource list": "budgets?account=shop",
    "resource show": "budgets?account=shop",
    "resource update": "resource?account=shop&resource=default",
    "resource boost": "boost?account=shop&resource=default",
    "key create": "create-key?account=shop",
    "key list": "keys?account=shop",
    "key find": "search",
    "key update": "key?key={key}",
    "key revoke": "revoke-key?key={key}",
} | {
    f"{owner} {action}": f"status?account=shop&to={status}{where}"
    for owner, where in [("account", ""), ("resource", "&resource=default")]
    for action, status in [("suspend", "suspended"), ("resume", "active"), ("close", "closed")]
}
FIELD_OF = {"rate_limit": "requests"}
NOT_A_SETTING = {"as_json", "as_csv", "yes", "stack", "local", "state", "account", "key_id", "generation_id"}


def test_every_command_and_option_for_accounts_resources_and_keys_has_a_counterpart(client, ledger):
    key = ledger.open("other")
    ids = {"key": key["id"], "generation": ledger.generate(ledger.do(keys.create_key, "shop"))}
    commands = {" ".join(words): command for words, command in leaf_commands().items()}
    for words, command in commands.items():
        if words.split()[0] in ("account", "credit", "resource", "key"):
            page = client.get(COUNTERPARTS[words].format(**ids))
            assert page.status == 200, words
            offered = {*re.findall(r' name="(\w+)"', page.html), *re.findall(r"(?:\?|&amp;)(\w+)=", page.html)}
            wanted = {FIELD_OF.get(option.name, option.name) for option in command.params} - NOT_A_SETTING
            if words == "resource create":
                wanted = wanted - {"resource"} | {"name"}
            assert wanted <= offered, words


def test_no_mistyped_field_or_address_breaks_a_form(client, ledger):
    key = ledger.do(keys.create_key, "shop")
    ids = {"key": key["id"], "generation": ledger.generate(key)}
    client.submit(client.get("resource", account="shop", resource="default"), budget="5/day")
    good = {"amount": "1", "until": "3d", "reason": "why", "name": "new"}
    texts = ["", "\0", "-1", "é" * 1100, "0001-01-01", "9998-12-31", "9" * 5000, "²"]
    broken = []
    for target in sorted({target.format(**ids) for target in COUNTERPARTS.values() if "status" not in target}):
        form, (page, _, query) = client.get(target), target.partition("?")
        for text in texts:
            for name in dict(parse_qsl(query)):
                if client.get(page, **dict(parse_qsl(query)) | {name: text}).status >= 500:
                    broken.append((page, name, text[:12]))
            for name in [name for name in form.fields if not name.startswith(("form_", "shown_"))]:
                if client.submit(form, **good | {name: text}).status >= 500:
                    broken.append((page, name, text[:12]))
    assert broken == []
