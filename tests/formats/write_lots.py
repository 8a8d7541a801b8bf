"""`python -m tests.formats.write_lots FILE` records more of format 1: expiring credit, boosts, teams and zones."""

import asyncio
import json
import sys
from decimal import Decimal
from random import Random

from farebox.operations import accounts, credit, keys
from farebox.operations.terms import Amendment, amend, boost
from tests.support.purses import DOLLAR, HOUR_MS, Purses, budget


async def write_tables():
    purses = Purses("2027-01-02T12:00:00Z")
    store = purses.store
    store.random = Random(2)
    await accounts.create_account(store, "acme", Amendment(markup_percent=Decimal(20), models=("fake/*",)))
    await credit.grant(store, "acme", 10 * DOLLAR, "payment")
    await credit.grant(store, "acme", 5 * DOLLAR, "trial", purses.now_ms + HOUR_MS)
    await credit.grant(store, "acme", 20 * DOLLAR, "plan", purses.now_ms + 90 * 365 * 24 * HOUR_MS)
    await accounts.create_resource(store, "acme", "platform", budget("100"))
    await accounts.create_resource(store, "acme", "ada", budget("10/month", parent="platform"))
    secret = (await keys.create_key(store, "acme", "ada", secret="fb_" + "5" * 48))["key"]
    await boost(store, "acme", "ada", 2 * DOLLAR, purses.now_ms + HOUR_MS)
    first = await purses.spend(secret, "1", tags={"user": "u1"})
    await amend(store, "acme", None, Amendment(timezone="Europe/Berlin"))
    purses.now_ms += 2 * HOUR_MS
    await purses.spend(secret, "3")
    await purses.deliver()
    await purses.sweep()
    await credit.refund(store, first.generation_id, "acme")
    await credit.adjust(store, "acme", -2 * DOLLAR, "part-refund", "A part of the plan", grant="plan")
    tables = {"ledger": store.ledger, "state": store.state}
    return {name: (await store.call("Scan", {"TableName": table}))["Items"] for name, table in tables.items()}


if __name__ == "__main__":
    tables = asyncio.run(write_tables())
    with open(sys.argv[1], "x", encoding="utf-8") as file:
        file.writelines(json.dumps({name: item}) + "\n" for name, items in tables.items() for item in items)
