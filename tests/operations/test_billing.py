"""What a reseller bills by, and a platform lead rations by, through the command line and the admin API."""

import asyncio
import csv
import re
from contextlib import closing
from decimal import Decimal

import pytest

from farebox.admin.handler import handler
from farebox.ledger.rules.clock import ms_of
from farebox.operations import credit
from farebox.operations.reports.statement import statement
from tests.admin.test_api import CHAT, every_page, new_idempotency_key
from tests.support.cli import run_cli
from tests.support.function_url import FunctionUrl
from tests.support.purses import DOLLAR, Purses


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
    shown = admin("GET", f"{path}/statement").json
    assert shown == run_cli("statement", account.name, "--json").json
    assert (shown["charges_usd"], shown["timezone"]) == ("0.0002", "UTC")
    assert admin("GET", f"{path}/statement?month=2020-01").status == 400


def test_expiring_credit_is_granted_once_and_shown_soonest_first(account, admin, path, gateway):
    trial = ("credit", "grant", account.name, "5", "--reference", "trial", "--expires", "14d", "--json")
    first, again = run_cli(*trial).json, run_cli(*trial).json
    assert (first["applied"], again["applied"], again["expiring"]) == (True, False, first["expiring"])
    plan = {"amount_usd": "20", "reference": "plan", "expires_at": "2099-01-31T19:00:00-05:00"}
    assert [admin("POST", f"{path}/grants", plan).json["applied"] for _ in range(2)] == [True, False]
    assert run_cli("credit", "grant", account.name, "20", "--reference", "plan", "--expires", "2099-01").status == 0
    other = run_cli("credit", "grant", account.name, "20", "--reference", "plan", "--expires", "2099-02")
    assert "already used" in other.stderr
    past = run_cli("credit", "grant", account.name, "1", "--reference", "old", "--expires", "yesterday")
    assert "already passed" in past.stderr

    chat(gateway, account.key)
    expiring = admin("GET", f"{path}/balance").json["expiring"]
    assert [lot["amount_usd"] for lot in expiring] == ["4.9998", "20.00"]
    assert expiring == admin("GET", path).json["expiring"] == account.run("account", "show")["expiring"]
    assert re.search(r"\$20.00 +2099-02-01 00:00:00", run_cli("balance", account.name).stdout)

    undo = {"amount_usd": "-5", "reference": "refund-1", "reason": "refunded", "grant": "plan"}
    assert admin("POST", f"{path}/adjustments", undo).json["expiring"][1]["amount_usd"] == "15.00"
    left = account.run("credit", "adjust", "--amount=-15", "--reference=refund-2", "--reason=rest", "--grant=plan")
    assert left["expiring"] == expiring[:1]


def test_a_statement_adds_up_through_an_expiry_before_and_after_it_is_written_off():
    async def run():
        books = Purses("2027-03-10T12:00:00Z")
        key = await books.open("10")
        await credit.grant(books.store, "acme", 1 * DOLLAR, "used-up", ms_of("2027-03-15T00:00Z"))
        await credit.grant(books.store, "acme", 5 * DOLLAR, "trial", ms_of("2027-03-20T00:00Z"))
        await credit.grant(books.store, "acme", 20 * DOLLAR, "plan", ms_of("2027-04-20T00:00Z"))
        books.set_clock("2027-03-11T00:00Z")
        await books.spend(key, "3")
        await books.deliver()
        books.set_clock("2027-03-21T00:00Z")
        unswept = await statement(books.store, "acme", "2027-03")
        await books.sweep()
        swept = await statement(books.store, "acme", "2027-03")
        books.set_clock("2027-04-21T00:00Z")
        await books.sweep()
        return unswept, swept, *[await statement(books.store, "acme", month) for month in ("2027-03", "2027-04")]

    *marches, april = asyncio.run(run())
    names = ("opening_balance", "grants", "adjustments", "expiries", "charges", "closing_balance")
    for march in marches:
        assert [Decimal(march[f"{name}_usd"]) for name in names] == [0, 36, -3, -3, 3, 30]
        lines = [(line["type"], line["reference"], line["amount_usd"]) for line in march["movements"][4:]]
        assert (lines, march["replayed"]) == ([("credit.expired", "trial", "-3.00")], False)
    assert [Decimal(april[f"{name}_usd"]) for name in names] == [30, 0, -20, -20, 0, 10]


def test_a_member_moves_between_teams_and_its_usage_stays_with_the_one_that_paid(account, admin, path, gateway):
    account.run("resource", "create", "search", "--budget", "50/day")
    assert admin("POST", f"{path}/resources", {"name": "ads"}).status == 201
    assert account.run("resource", "create", "ada", "--parent", "search")["parent"] == "search"
    key = account.run("key", "create", "--resource", "ada")["key"]
    chat(gateway, key)
    assert admin("PATCH", f"{path}/resources/ada", {"parent": "ads"}).json["parent"] == "ads"
    assert admin("GET", f"{path}/resources/ads").json["members"] == 1
    assert re.search(r"ada +active +ads", run_cli("resource", "list", account.name).stdout)
    chat(gateway, key), chat(gateway, key)
    assert account.run("resource", "update", "ada", "--parent", "none")["parent"] is None
    chat(gateway, key)

    rows = run_cli("usage", account.name, "--by", "team", "--json").json["rows"]
    assert [(row["team"], row["requests"]) for row in rows] == [("ads", 2), ("search", 1), (None, 1)]
    assert every_page(admin, f"{path}/usage?by=team&limit=1") == rows
    assert admin("PATCH", f"{path}/resources/ada", {"parent": "nobody"}).status == 404


def test_a_time_zone_moves_a_budget_s_day_and_a_boost_s_end(account, admin, path):
    assert "Asia/Kolkata" in run_cli("account", "update", account.name, "--timezone", "Kolkata").stderr
    assert account.run("account", "update", "--timezone", "asia/kolkata")["timezone"] == "Asia/Kolkata"
    [budget] = account.run("resource", "create", "ada", "--budget", "10/day")["limits"]
    assert budget["resets_at"].endswith("T18:30:00.000Z")
    boosted = account.run("resource", "boost", "ada", "25", "--until", "2099-06-30")
    assert boosted["boosts"] == [{"amount_usd": "25.00", "until": "2099-06-30T18:30:00.000Z"}]
    assert "days are UTC, though its limits follow Asia/Kolkata" in run_cli("usage", account.name).stdout
    assert admin("PATCH", path, {"timezone": None}).json["timezone"] == "UTC"


def test_boosts_add_up_once_each_and_can_be_ended(account, admin, path):
    def limit(resource):
        return resource["limits"][0]["limit_usd"], resource["limits"][0].get("boost_usd")

    account.run("resource", "update", "default", "--budget", "10/day")
    boost, target = {"amount_usd": "5", "until": "2099-01-01T00:00:00Z"}, f"{path}/resources/default/boosts"
    assert [limit(admin("POST", target, boost).json) for _ in range(2)] == [("15.00", "5.00")] * 2
    assert limit(account.run("resource", "boost", "default", "2.50", "--until", "tomorrow")) == ("17.50", "7.50")
    assert "$17.50/day (boosted)" in run_cli("resource", "show", account.name, "default").stdout
    assert limit(account.run("resource", "boost", "default", "none")) == ("10.00", None)
    admin("POST", target, boost)
    assert limit(admin("DELETE", target).json) == ("10.00", None)
    assert "--until" in run_cli("resource", "boost", account.name, "default", "5").stderr


def test_the_command_line_remarks_on_a_lookalike_reference_and_a_rate_with_no_period(account):
    account.run("credit", "grant", "5", "--reference", "INV-1001")
    assert "may be the same payment" in run_cli("credit", "grant", account.name, "5", "--reference", "inv-1001").stderr
    assert "in what period?" in run_cli("account", "update", account.name, "--rate-limit", "600").stderr
    assert run_cli("account", "update", account.name, "--rate-limit", "600/life").stderr == ""
