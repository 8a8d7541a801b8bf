"""`python -m tests.formats.write FILE` records small tables with every kind of item, as this version writes them.

Run it once for each new format version. A file that is already here is never written again.
"""

import asyncio
import json
import os
import sys
import tomllib
from decimal import Decimal
from random import Random

from farebox.catalog import build_catalog
from farebox.gateway.app import handle
from farebox.gateway.services import Services
from farebox.ledger.rules.clock import DAY_MS, HOLD_LIFETIME_MS, ms_of
from farebox.ledger.store import Store
from farebox.operations import accounts, credit, keys, repair
from farebox.operations.parsing import parse_limits
from farebox.operations.terms import Amendment, amend
from farebox.workers import streams
from farebox.workers.sweeper import sweep
from tests.memory_table import MemoryDynamo
from tests.support.catalog import standard_catalog
from tests.support.requests import CHAT, STANDARD_USAGE, chat, completion

ACCOUNT = "café #1"
SECRETS = {"default": "fb_" + "1" * 48, "app": "fb_" + "2" * 48, "revoked": "fb_" + "3" * 48}
TABLES = {"ledger": "LedgerTable", "state": "StateTable"}


class Provider:
    """Gives `reply` with `status`, once `meanwhile` has run."""

    headers = {"content-type": "application/json"}  # noqa: RUF012

    async def post(self, url, headers, pieces):
        self._chunks = [b"", json.dumps(self.reply).encode()]
        await self.meanwhile()
        return self

    async def read(self):
        return self._chunks.pop()

    def close(self):
        pass


async def write_tables():
    now_ms = ms_of("2026-12-30T12:00:00Z")
    dynamo, provider = MemoryDynamo(), Provider()
    store = Store(dynamo, *TABLES.values(), lambda: now_ms, Random(1))
    catalog = "markup_percent = 10\n" + standard_catalog("http://127.0.0.1") + '[aliases]\nsmall = "fake/small"'
    services = Services(build_catalog(tomllib.loads(catalog)), store, provider)

    async def settle():
        while records := dynamo.take_records(store.state) + dynamo.take_records(store.ledger):
            assert not await streams.process(store, records)

    async def outlive_the_hold():
        nonlocal now_ms
        await settle()
        now_ms += HOLD_LIFETIME_MS + 1
        await sweep(store)

    async def call(key, reply, status=200, meanwhile=settle):
        nonlocal now_ms
        now_ms += 1_000
        provider.reply, provider.status, provider.meanwhile = reply, status, meanwhile
        scope = {
            "method": "POST",
            "path": CHAT,
            "query_string": b"",
            "headers": [(b"x-api-key", SECRETS[key].encode())],
        }
        request = {"type": "http.request", "body": json.dumps(chat(model="small")).encode()}
        await handle(services, scope, lambda: asyncio.sleep(0, request), lambda message: asyncio.sleep(0))

    caps = {"spend_cap": parse_limits("spend_cap", ["5/hour"]), "requests": parse_limits("requests", ["60/minute"])}
    await accounts.create_account(store, ACCOUNT, Amendment(caps, Decimal(2), low_balance_usd=Decimal(1)))
    await credit.grant(store, ACCOUNT, 10 * 10**9, "payment")
    await accounts.create_resource(store, ACCOUNT, "app", Amendment({"budget": parse_limits("budget", ["1/day", "3"])}))
    await accounts.create_resource(store, ACCOUNT, "old")
    await keys.create_key(store, ACCOUNT, secret=SECRETS["default"])
    app_key = await keys.create_key(store, ACCOUNT, "app", name="web", secret=SECRETS["app"])
    await keys.update_key(store, app_key["id"], models=["fake/*"], expires_ms=ms_of("2999-01-01T00:00:00Z"))
    await keys.revoke_key(store, (await keys.create_key(store, ACCOUNT, secret=SECRETS["revoked"]))["id"])
    await call("default", completion(STANDARD_USAGE | {"prompt_tokens_details": {"cache_write_tokens": 40}}))
    await call("app", completion(None))
    await call("app", {}, status=500)
    await call("app", completion(), meanwhile=outlive_the_hold)
    await settle()
    await repair.rebuild_state(store, wait=False)

    now_ms += DAY_MS
    await credit.adjust(store, ACCOUNT, -1_500_000_000, "dispute", "chargeback")
    await amend(store, ACCOUNT, None, Amendment(max_open_holds=100))
    await amend(store, ACCOUNT, "app", Amendment({"budget": parse_limits("budget", ["2/day", "3"])}))
    for resource, status in [
        (None, "suspended"),
        (None, "active"),
        ("old", "suspended"),
        ("old", "active"),
        ("old", "closed"),
    ]:
        await amend(store, ACCOUNT, resource, Amendment(status=status))
    await accounts.create_account(store, "closed")
    await amend(store, "closed", None, Amendment(status="closed"))
    await call("app", completion())

    # The tables are caught with one request still running.
    async def record():
        await call("default", completion())
        await settle()
        scanned.update(
            {name: (await dynamo.call("Scan", {"TableName": table}))["Items"] for name, table in TABLES.items()}
        )

    scanned = {}
    await call("app", completion(), meanwhile=record)
    return scanned


if __name__ == "__main__":
    os.environ["FAKE_API_KEY"] = "unused"
    tables = asyncio.run(write_tables())
    with open(sys.argv[1], "x", encoding="utf-8") as file:
        file.writelines(json.dumps({name: item}) + "\n" for name, items in tables.items() for item in items)
