"""`python -m tests.formats.write_additions FILE` records what format 1 has gained: cuts, refunds and fit_output."""

import asyncio
import json
import sys
from decimal import Decimal
from random import Random

from farebox.ledger.callers import Callers
from farebox.ledger.ending import record_end
from farebox.ledger.holding import place_hold
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.rules.events import charge_of
from farebox.ledger.rules.keys import hash_of
from farebox.ledger.store import Store
from farebox.money import to_usd
from farebox.operations import accounts, credit, keys
from farebox.operations.parsing import parse_limits
from farebox.operations.terms import Amendment
from farebox.pricing.bill import MILLION, Bill, Line
from farebox.workers import streams
from tests.memory_table import MemoryDynamo

_TABLES = {"ledger": "LedgerTable", "state": "StateTable"}
_SECRET = "fb_" + "4" * 48
# $0.02 is reported, and an estimate of $0.10 is capped at the hold of $0.01.
_BILL = Bill(
    (Line("input", 20_000, Decimal(1), MILLION, reported=True), Line("output", 50_000, Decimal(2), MILLION)), Decimal(0)
)


async def write_tables():
    now_ms = ms_of("2027-01-02T12:00:00Z")
    dynamo = MemoryDynamo()
    store = Store(dynamo, *_TABLES.values(), lambda: now_ms, Random(1))
    await accounts.create_account(store, "acme", Amendment(fit_output=True))
    await credit.grant(store, "acme", 10 * 10**9, "payment")
    await accounts.create_resource(
        store, "acme", "app", Amendment({"budget": parse_limits("budget", ["3"])}, fit_output=True)
    )
    await keys.create_key(store, "acme", "app", secret=_SECRET)
    caller = await Callers(store).fresh(hash_of(_SECRET))
    for cut in ("deadline", "cancelled"):
        now_ms += 1_000
        hold = await place_hold(store, caller, 10**7, model="fake/small", protocol="chat", request_id=f"req_{cut}")
        sums = {
            "charge_usd": to_usd(charge_of(_BILL, hold.usd, estimated=True)),
            "cost_usd": to_usd(_BILL.cost_nanos()),
        }
        details = {"estimated": True, "cut": cut, "provider_request_id": f"theirs-{cut}"}
        await record_end(store, hold.settled(now_ms, bill=_BILL, **sums, **details))
    while records := dynamo.take_records(store.state) + dynamo.take_records(store.ledger):
        assert not await streams.process(store, records)
    now_ms += 1_000
    await credit.refund(store, hold.generation_id, "acme", "cut short")
    return {name: (await dynamo.call("Scan", {"TableName": table}))["Items"] for name, table in _TABLES.items()}


if __name__ == "__main__":
    tables = asyncio.run(write_tables())
    with open(sys.argv[1], "x", encoding="utf-8") as file:
        file.writelines(json.dumps({name: item}) + "\n" for name, items in tables.items() for item in items)
