"""What a reseller bills by, and a platform lead rations by, through the command line and the admin API."""

import csv
from contextlib import closing

import pytest

from farebox.admin.handler import handler
from tests.admin.test_api import CHAT, every_page, new_idempotency_key
from tests.support.cli import run_cli
from tests.support.function_url import FunctionUrl


@pytest.fixture(scope="module")
def admin(cloud):
    with closing(FunctionUrl(handler)) as url:
        yield url.call


@pytest.fixture
def path(account):
    return f"/accounts/{account.name}"


def chat(gateway, key, tags=None):
    reply = gateway.call("/v1/chat/completions", CHAT, key=key, headers={"x-farebox-tags": tags} if tags else {})
    assert reply.status == 200
    return reply


def test_a_markup_and_models_are_set_and_cleared(account, admin, path):
    def settings():
        shown = account.run("account", "show")
        return shown["markup_percent"], shown["models"]

    account.run("account", "update", "--markup", "12.5%", "--models", "openai/*, fake/*")
    assert settings() == ("12.50", ["openai/*", "fake/*"])
    assert "markup=12.50%  models=openai/*,fake/*" in run_cli("ledger", "show", account.name).stdout
    admin("PATCH", path, {"markup_percent": "0"})
    assert settings() == ("0.00", ["openai/*", "fake/*"])
    admin("PATCH", path, {"markup_percent": None, "models": None})
    assert settings() == (None, None)
    admin("PATCH", path, {"markup_percent": "-10", "models": ["fake/*"]})
    assert settings() == ("-10.00", ["fake/*"])
    for wrong in (20, "-101", "1e3", "20%"):
        assert admin("PATCH", path, {"markup_percent": wrong}).json["error"]["field"] == "markup_percent"
    account.run("account", "update", "--markup", "none", "--models", "all")
    assert settings() == (None, None)


def test_a_limit_option_changes_only_the_period_that_it_names(account):
    def budgets(*typed):
        limits = account.run("resource", "update", "default", *(f"--budget={text}" for text in typed))["limits"]
        return {limit["period"]: limit["limit_usd"] for limit in limits}

    assert budgets("600/month", "9000") == {"month": "600.00", None: "9000.00"}
    assert budgets("50/day") == {"day": "50.00", "month": "600.00", None: "9000.00"}
    assert budgets("none/month", "none/week") == {"day": "50.00", None: "9000.00"}
    assert budgets("none/life") == {"day": "50.00"}
    assert budgets("none", "70/week") == {"week": "70.00"}
    assert budgets("none") == {}
    assert (
        "each period once"
        in run_cli("resource", "update", account.name, "default", "--budget=5/d", "--budget=none/d").stderr
    )


def test_usage_goes_by_tag_and_provider(account, admin, path, gateway, pump):
    for tags in ("user==1+1,x_usd=ten", "user=u2", "user=u2", None):
        chat(gateway, account.key, tags)
    pump.drain()

    rows = run_cli("usage", account.name, "--by", "tag:user,provider", "--json").json["rows"]
    found = [(row["tag:user"], row["provider"], row["charge_usd"]) for row in rows]
    assert found == [("=1+1", "fake", "0.0002"), ("u2", "fake", "0.0004"), (None, "fake", "0.0002")]
    assert every_page(admin, f"{path}/usage?by=tag:user,provider&limit=1") == rows
    assert admin("GET", "/usage?by=tag:user").json["by"] == ["account", "tag:user"]
    assert "(none)" in run_cli("usage", account.name, "--by", "tag:user").stdout
    sheet = run_cli("usage", account.name, "--by", "tag:user,tag:x_usd", "--csv").stdout
    assert [row[:2] for row in csv.reader(sheet.splitlines()[1:])] == [["'=1+1", "ten"], ["u2", ""], ["", ""]]

    generation = account.events("generation.settled")[1]["generation_id"]
    assert "user=u2" in run_cli("explain", generation).stdout
    assert "user=u2" in run_cli("ledger", "show", account.name, "--generation", generation).stdout


def test_a_managing_key_is_issued_and_expired_keys_are_listed_only_if_asked(account, admin, path, gateway):
    once = new_idempotency_key()
    issued = [account.run("key", "create", "--manage"), admin("POST", f"{path}/keys", {"manage": True}, once).json]
    assert [gateway.call("/v1/keys", key=key["key"]).status for key in issued] == [200, 200]
    assert gateway.call("/v1/keys", key=account.key).status == 403
    assert admin("POST", f"{path}/keys", {}, once).status == 409

    run_cli("key", "update", account.key_id, "--expires", "2020-01-01")
    live = sorted(key["id"] for key in issued)
    for listed in (account.run("key", "list"), every_page(admin, f"{path}/keys?limit=1")):
        assert [key["id"] for key in listed] == live
    for listed in (account.run("key", "list", "--expired"), every_page(admin, f"{path}/keys?expired=true&limit=1")):
        assert [key["id"] for key in listed] == sorted([account.key_id, *live])


def test_the_admin_api_has_the_same_statement(account, admin, path, gateway):
    chat(gateway, account.key)
    statement = admin("GET", f"{path}/statement").json
    assert statement == run_cli("statement", account.name, "--json").json
    assert (statement["charges_usd"], statement["timezone"]) == ("0.0002", "UTC")
    assert admin("GET", f"{path}/statement?month=2020-01").status == 400
