"""Work over many accounts or resources: one unreadable purse hides no other, and one account costs no other."""

import json

import pytest

from farebox.admin.handler import handler
from farebox.ledger.repair import rebuild
from farebox.ledger.rules import layout
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.store import Store
from farebox.operations import accounts, repair
from farebox.operations.reports import statement
from tests.support.cli import run_cli
from tests.support.console import MemoryLedger
from tests.support.function_url import url_event
from tests.support.ledger import later

HARMS = {
    "damaged": (lambda store, name: store.write_state([layout.purse_key(PurseId(name))]), "is damaged"),
    "missing": (lambda store, name: store.write_state(deletes=[layout.purse_key(PurseId(name))]), "is damaged"),
    "frozen": (rebuild.stop, "is stopped"),
}


def admin_list(target):
    reply = handler(url_event("GET", target), None)
    assert reply["statusCode"] == 200, reply
    page = json.loads(reply["body"])
    cursor = page["next_cursor"]
    return page["data"] + (admin_list(f"{target.partition('?')[0]}?cursor={cursor}") if cursor else [])


@pytest.mark.parametrize("kind", HARMS)
def test_an_unreadable_account_keeps_its_place_in_a_page(kind):
    harm, words = HARMS[kind]
    ledger = MemoryLedger()
    for name in "abcd":
        ledger.open(name)
    ledger.do(harm, "b")
    first, second, third = ledger.do(accounts.list_accounts, limit=3)
    assert (first, third) == (ledger.do(accounts.show, "a"), ledger.do(accounts.show, "c"))
    assert second.keys() == {"account", "trouble"} and f"'b' {words}" in second["trouble"]


@pytest.mark.parametrize("resource", [None, "default"])
def test_the_cli_and_the_admin_api_list_the_others_beside_a_damaged_purse(new_account, pump, resource):
    broken, sound = new_account(), new_account()
    broken.run("resource", "create", "app")
    pump.drain()
    key = layout.purse_key(PurseId(broken.name, resource))
    command = ("resource", "list", broken.name) if resource else ("account", "list")
    intact = later(0, lambda store: store.get(store.state, key))
    later(0, lambda store: Store.write_state(store, [key]))
    try:
        text, rows = run_cli(*command), run_cli(*command, "--json").json
        assert admin_list(f"/accounts/{broken.name}/resources" if resource else "/accounts") == rows
    finally:
        later(0, lambda store: Store.write_state(store, [intact]))
    by_name = {row.get("resource", row["account"]): row for row in rows}
    assert "farebox ledger rebuild" in by_name[resource or broken.name]["trouble"]
    assert by_name["app" if resource else sound.name]["status"] == "active"
    assert text.status == 0 and "unavailable" in text.stdout and "farebox ledger rebuild" in text.stderr


@pytest.mark.parametrize("kind", HARMS)
def test_an_unreadable_account_has_its_statement_from_its_events(kind):
    ledger = MemoryLedger()
    for name in "ab":
        ledger.generate(ledger.open(name))
    ledger.do(HARMS[kind][0], "a")
    found = ledger.do(statement.all_statements, "2027-01")
    assert [(one["charges_usd"], one["replayed"]) for one in found] == [("0.00022", True), ("0.00022", False)]


def test_mending_one_account_reads_no_other_accounts_events():
    ledger = MemoryLedger()
    ledger.generate(ledger.open("a"))
    ledger.calls.clear()
    assert ledger.do(repair.recount_usage, "a") == {"charges_added": 0}
    assert "Scan" not in ledger.calls
    ledger.do(repair.rebuild_state, "a", wait=False)
    assert ledger.calls.count("Scan") == 1  # Of State, for stray keys and usage rows.
