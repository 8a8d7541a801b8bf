"""Tables that any released version wrote open whole in this one."""

import json
from decimal import Decimal
from pathlib import Path

import boto3
import pytest

from farebox.ledger.rules.events import SCHEMA_VERSION
from farebox.local.cloud import Cloud
from farebox.workers import handlers
from tests.formats.write import ACCOUNT, SECRETS
from tests.support.cli import run_cli
from tests.support.requests import CHAT, chat

FOLDER = Path(__file__).parent
CHARGES_USD = Decimal("0.000231") + Decimal("0.0000143") + 3 * Decimal("0.00022")


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
@pytest.mark.parametrize("tables", [("ledger", "state"), ("ledger",)])
def test_stored_tables_open_verify_and_carry_on(start_gateway, session_pump, monkeypatch, request, version, tables):
    session_pump.stop()  # It reads the environment, which is about to name other tables.
    request.addfinalizer(session_pump.start)
    items = [json.loads(line) for line in (FOLDER / f"v{version}.jsonl").read_text().splitlines()]
    with Cloud() as cloud, monkeypatch.context() as patch:
        for name, value in cloud.env.items():
            patch.setenv(name, value)
        client = boto3.Session().client("dynamodb")
        for item in items:
            for table in item.keys() & tables:
                client.put_item(TableName=cloud.env[f"FAREBOX_{table.upper()}_TABLE"], Item=item[table])
        if "state" not in tables:
            assert run_cli("ledger", "rebuild", "--no-wait").status == 0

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
