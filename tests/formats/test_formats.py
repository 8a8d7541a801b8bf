"""Tables that any released version wrote open whole in this one."""

import json
from decimal import Decimal
from pathlib import Path

import boto3
import pytest

from farebox.dynamo.protocol import from_wire, to_wire
from farebox.ledger.rules.events import EVENT_TYPES, SCHEMA_VERSION, from_item, to_item
from farebox.local.cloud import Cloud
from farebox.operations.accounts import show
from farebox.workers import handlers
from tests.formats.write import ACCOUNT, SECRETS
from tests.support.books import open_books
from tests.support.cli import run_cli
from tests.support.requests import CHAT, chat

FOLDER = Path(__file__).parent
CHARGES_USD = Decimal("0.000231") + Decimal("0.0000143") + 3 * Decimal("0.00022")


def items_in(name):
    return [json.loads(line) for line in (FOLDER / name).read_text().splitlines()]


def load(cloud, items, tables):
    """Without State, it is rebuilt."""
    client = boto3.Session().client("dynamodb")
    for item in items:
        for table in item.keys() & tables:
            client.put_item(TableName=cloud.env[f"FAREBOX_{table.upper()}_TABLE"], Item=item[table])
    if "state" not in tables:
        assert run_cli("ledger", "rebuild", "--no-wait").status == 0


def test_every_type_of_event_is_in_a_fixture_and_is_written_as_it_was_stored():
    stored = [item["ledger"] for path in FOLDER.glob("*.jsonl") for item in items_in(path.name) if "ledger" in item]
    assert {item["type"]["S"] for item in stored} == set(EVENT_TYPES)
    assert [to_wire(to_item(from_item(from_wire(item)))) for item in stored] == stored


@pytest.mark.parametrize("tables", [("ledger", "state"), ("ledger",)])
def test_the_additions_to_format_1_open_and_verify(tables):
    with open_books() as books:
        load(books.cloud, items_in("v1-additions.jsonl"), tables)
        assert run_cli("ledger", "verify").status == 0
        account, app = (
            run_cli("balance", "acme", "--json").json,
            run_cli("resource", "show", "acme", "app", "--json").json,
        )
        assert (account["balance_usd"], app["limits"][0]["spent_usd"]) == ("9.97", "0.03")
        assert account["fit_output"] and app["fit_output"]
        charges = run_cli("ledger", "show", "acme", "--type", "settled", "--json").json_lines
        assert [(each["cut"], each["provider_request_id"]) for each in charges] == [
            ("deadline", "theirs-deadline"),
            ("cancelled", "theirs-cancelled"),
        ]
        refunds = [run_cli("credit", "refund", each["generation_id"], "--json").json for each in charges]
        assert [refund["applied"] for refund in refunds] == [True, False]


@pytest.mark.parametrize("tables", [("ledger", "state"), ("ledger",)])
def test_expiring_credit_teams_and_zones_open_and_verify(tables):
    with open_books() as books:
        load(books.cloud, items_in("v1-lots.jsonl"), tables)
        assert run_cli("ledger", "verify").status == 0
        account, team = books.run(show, "acme"), books.run(show, "acme", "platform")
        assert (account["balance_usd"], account["timezone"]) == ("25.00", "Europe/Berlin")
        assert [each["amount_usd"] for each in account["expiring"]] == ["15.00"]
        assert (team["members"], team["limits"][0]["spent_usd"]) == (1, "3.00")


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
@pytest.mark.parametrize("tables", [("ledger", "state"), ("ledger",)])
def test_stored_tables_open_verify_and_carry_on(start_gateway, session_pump, monkeypatch, request, version, tables):
    session_pump.stop()  # It reads the environment, which is about to name other tables.
    request.addfinalizer(session_pump.start)
    items = items_in(f"v{version}.jsonl")
    with Cloud() as cloud, monkeypatch.context() as patch:
        for name, value in cloud.env.items():
            patch.setenv(name, value)
        load(cloud, items, tables)

        assert run_cli("ledger", "verify", "--json").json["accounts"] == 2
        shown = [
            event for name in (ACCOUNT, "closed") for event in run_cli("ledger", "show", name, "--json").json_lines
        ]
        assert {event["entry"] for event in shown} >= {
            item["ledger"]["entry"]["S"] for item in items if "ledger" in item
        }
        handlers.sweep({}, None)
        funds = run_cli("balance", ACCOUNT, "--json").json
        assert (Decimal(funds["available_usd"]), funds["held_usd"]) == (Decimal("8.5") - CHARGES_USD, "0.00")
        assert Decimal(run_cli("usage", ACCOUNT, "--json").json["total"]["charge_usd"]) == CHARGES_USD
        assert not run_cli("credit", "grant", ACCOUNT, "10", "--reference", "payment", "--json").json["applied"]

        gateway = start_gateway()
        statuses = {name: gateway.call(CHAT, chat(), key=key).status for name, key in SECRETS.items()}
        assert statuses == {"default": 200, "app": 200, "revoked": 401}
        assert run_cli("ledger", "verify").status == 0
