"""The real gateway and workers over tables in memory, with a clock that stands still until a test moves it."""

import asyncio
import json
from decimal import Decimal
from typing import NamedTuple

from farebox.catalog.load import parse_catalog
from farebox.gateway.app import handle
from farebox.gateway.services import Services
from farebox.ledger.callers import Callers
from farebox.ledger.ending import record_end
from farebox.ledger.holding import place_hold
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.rules.keys import hash_of
from farebox.ledger.rules.terms import Limit
from farebox.ledger.store import Store
from farebox.money import to_nanos
from farebox.operations import accounts, credit, keys, repair
from farebox.operations.terms import Amendment
from farebox.pricing.bill import Bill, Line
from farebox.providers.client import ConnectionLost
from farebox.workers import streams, sweeper
from tests.memory_table import MemoryDynamo
from tests.memory_table.usage import Usage
from tests.support.catalog import standard_catalog
from tests.support.requests import CHAT, chat

DOLLAR = 10**9
HOUR_MS = 3_600_000


def budget(*texts, **settings):
    """`budget("50/day", "600")` is an amendment."""
    parts = (text.partition("/") for text in texts)
    return Amendment(
        {"budget": [Limit("budget", Decimal(usd), period or None) for usd, _, period in parts]}, **settings
    )


class Refused(NamedTuple):
    status: int
    code: str
    message: str


class _Unreachable:
    async def post(self, *request, **options):
        raise ConnectionLost("refused")


class Purses:
    """Nothing is settled until `deliver`. `usage` counts calls and capacity units as DynamoDB would."""

    def __init__(self, moment="2027-03-10T12:00:00Z"):
        self.now_ms = ms_of(moment)
        self.usage = Usage()
        self._tables = MemoryDynamo(usage=self.usage, clock=lambda: self.now_ms / 1000)
        self.store = Store(self, "LedgerTable", "StateTable", lambda: self.now_ms)
        self.callers = Callers(self.store)

    async def call(self, operation, request):
        await asyncio.sleep(0)  # So that concurrent requests interleave.
        return await self._tables.call(operation, request)

    @property
    def units(self):
        return self.usage.write_units.total() + sum(self.usage.read_units.values())

    def set_clock(self, moment):
        self.now_ms = ms_of(moment)

    async def open(self, usd=None, settings=None, account="acme"):
        """Returns a key of its default resource."""
        await accounts.create_account(self.store, account, settings)
        if usd:
            await credit.grant(self.store, account, to_nanos(Decimal(usd)), "opening")
        return (await keys.create_key(self.store, account))["key"]

    async def key_for(self, resource, settings=None):
        await accounts.create_resource(self.store, "acme", resource, settings)
        return (await keys.create_key(self.store, "acme", resource))["key"]

    async def hold(self, key, usd, **details):
        """From a cached caller, as a warm gateway would."""
        caller = self.callers.cached(hash_of(key)) or await self.callers.fresh(hash_of(key))
        details |= {"model": "fake/small", "protocol": "chat", "request_id": "req_test"}
        return await place_hold(self.store, caller, to_nanos(Decimal(usd)), **details)

    async def fresh_hold(self, key, usd, **details):
        await self.callers.fresh(hash_of(key))
        return await self.hold(key, usd, **details)

    async def end(self, hold, usd):
        bill, usd = Bill((Line("input", 1, Decimal(usd), 1),), Decimal(0)), Decimal(usd)
        event = hold.settled(self.now_ms, bill=bill, estimated=False, charge_usd=usd, cost_usd=usd)
        await record_end(self.store, event)
        return event

    async def spend(self, key, usd, **details):
        return await self.end(await self.fresh_hold(key, usd, **details), usd)

    def gateway(self):
        """Another process. A request that it admits finds the provider down, and gets a 502."""
        return Services(parse_catalog(standard_catalog("http://127.0.0.1:1"), "a catalog"), self.store, _Unreachable())

    async def refusal(self, gateway, key, **changes):
        sent = []

        async def receive():
            return {"type": "http.request", "body": json.dumps(chat(**changes)).encode()}

        async def send(message):
            sent.append(message)

        headers = [(b"authorization", b"Bearer " + key.encode())]
        await handle(gateway, {"method": "POST", "path": CHAT, "query_string": b"", "headers": headers}, receive, send)
        error = json.loads(sent[1]["body"])["error"]
        return Refused(sent[0]["status"], error["code"], error["message"])

    async def deliver(self):
        """Returns State's records."""
        of_state = []
        while True:
            records = self._tables.take_records(self.store.state)
            of_state += records
            if not (records := records + self._tables.take_records(self.store.ledger)):
                return of_state
            assert not await streams.process(self.store, records)

    async def sweep(self):
        assert not (await sweeper.sweep(self.store)).failures

    async def show(self, resource=None):
        return await accounts.show(self.store, "acme", resource)

    async def events(self, kind=""):
        items = [item async for item in self.store.query(self.store.ledger, "acme") if item["type"].startswith(kind)]
        return sorted(items, key=lambda item: item.get("number", 0))

    async def check(self):
        """With nothing running: State agrees with the Ledger, the balance is its plain sum, and a rebuild keeps all."""

        async def shown():
            return [await self.show(), *await accounts.list_resources(self.store, "acme")]

        await self.deliver()
        await self.sweep()
        before = await shown()
        total = sum(item.get("amount_usd", 0) - item.get("charge_usd", 0) for item in await self.events())
        assert Decimal(before[0]["balance_usd"]) == total
        assert (await repair.verify(self.store, "acme"))[0].differences == []
        await repair.rebuild_state(self.store, "acme", wait=False)
        assert (await repair.verify(self.store, "acme"))[0].differences == []
        assert await shown() == before
