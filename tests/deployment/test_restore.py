"""The restore that docs/deploy.md describes, with its script taken from the page."""

import re
import sys

import pytest

from tests.deployment.tools import run
from tests.deployment.workout import CHAT, PATH
from tests.support.cli import run_cli
from tests.support.processes import ROOT


@pytest.mark.parametrize("lost", [["LedgerTable"], ["LedgerTable", "StateTable"]], ids=["ledger", "both"])
def test_a_backup_brings_back_balances_keys_and_usage(deployed, lost):
    (script,) = re.findall(r"<<'EOF'\n(.+?)\nEOF", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    account, tables, backup = deployed.account(), deployed.client("dynamodb"), "-".join(["restored", *lost])
    assert deployed.gateway.call(PATH, CHAT, key=account.key).status == 200

    def books():
        return account.balance(), account.events("generation.settled"), run_cli("usage", account.name, "--json").json

    before = books()

    ledger = tables.describe_table(TableName="LedgerTable")["Table"]
    shape = {name: ledger[name] for name in ("KeySchema", "AttributeDefinitions")}
    tables.create_table(TableName=backup, BillingMode="PAY_PER_REQUEST", **shape)
    run(sys.executable, "-c", script, "LedgerTable", backup)
    for table in lost:
        names = ("account", "entry") if table == "LedgerTable" else ("pk", "sk")
        for item in tables.scan(TableName=table)["Items"]:
            tables.delete_item(TableName=table, Key={name: item[name] for name in names})
    assert run_cli("ledger", "verify", account.name).status != 0

    run(sys.executable, "-c", script, backup, "LedgerTable")
    deployed.pump.drain()
    assert run_cli("ledger", "rebuild", "--yes", "--no-wait").status == 0
    assert run_cli("ledger", "verify").status == 0
    assert books() == before
    assert deployed.gateway.call(PATH, CHAT, key=account.key).status == 200
