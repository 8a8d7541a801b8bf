"""Tables of a test's own, with a clock that it sets and a stream that it delivers, for tests of reports."""

import asyncio
import os
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from unittest import mock

from farebox.ledger.callers import Callers
from farebox.ledger.connect import open_store
from farebox.ledger.ending import record_end
from farebox.ledger.holding import place_hold
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import ms_of, system_ms
from farebox.ledger.rules.keys import hash_of
from farebox.local.cloud import Cloud
from farebox.money import to_usd
from farebox.operations import accounts, credit, keys
from farebox.pricing.bill import MILLION, Bill, Line
from farebox.workers import streams

HOLD_NANOS = 10**7


class Books:
    """`books.run(operation, *arguments)` awaits `operation(store, *arguments)`, counting `calls` and `items_read`."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.offset_ms = 0
        self.calls = Counter()
        self.items_read = 0
        self.before_call = None
        self._loop = asyncio.Runner()
        self._opening = open_store()
        self._direct = self._loop.run(self._opening.__aenter__())
        self.store = replace(self._direct, dynamo=self, now_ms=lambda: system_ms() + self.offset_ms)

    def close(self):
        self._loop.run(self._opening.__aexit__(None, None, None))
        self._loop.close()

    async def call(self, operation, request):
        if self.before_call:
            await self.before_call(operation, request)
        reply = await self._direct.dynamo.call(operation, request)
        self.calls[operation] += 1
        self.items_read += len(reply.get("Items", ())) + sum(map(len, reply.get("Responses", {}).values()))
        return reply

    def run(self, operation, *arguments, **options):
        return self._loop.run(operation(self.store, *arguments, **options))

    def set_clock(self, moment=None):
        self.offset_ms = ms_of(moment) - system_ms() if moment else 0

    def open(self, name, resource="default"):
        """An account with $10. Returns a key."""
        self.run(accounts.create_account, name, exist_ok=True)
        self.run(credit.grant, name, 10 * 10**9, "opening")
        self.run(accounts.create_resource, name, resource, exist_ok=True)
        return self.run(keys.create_key, name, resource)["key"]

    def hold(self, key, model="m/one"):
        caller = self._loop.run(Callers(self.store).fresh(hash_of(key)))
        return self.run(place_hold, caller, HOLD_NANOS, model=model, protocol="chat", request_id="req_test")

    def settlement(self, hold, tokens=100, *, estimated=False, reported=(), **details):
        """`tokens` in at $1.70 a million, 7 cached at $0.13 and 3 out at $2.30, plus 12.5%.

        `reported` names the items that an estimated bill has from the provider.
        """
        rates = (("input", tokens, "1.70"), ("cache_read", 7, "0.13"), ("output", 3, "2.30"))
        lines = (Line(item, count, Decimal(rate), MILLION, reported=item in reported) for item, count, rate in rates)
        bill = Bill(tuple(lines), Decimal("12.5"))
        charge = events.charge_of(bill, hold.placed.hold_usd, estimated=estimated)
        amounts = {"charge_usd": to_usd(charge), "cost_usd": to_usd(bill.cost_nanos())}
        return hold.settled(self.store.now_ms(), bill=bill, estimated=estimated, **amounts, **details)

    def end(self, hold, tokens=100, **options):
        event = self.settlement(hold, tokens, **options)
        self.run(record_end, event)
        return event

    def charge(self, key, tokens=100, model="m/one", **options):
        return self.end(self.hold(key, model), tokens, **options)

    def take_records(self):
        """The stream records so far. They are lost unless they are given to `deliver`."""
        records = []
        for stream in self.cloud.streams:
            while batch := stream.pending(1000):
                stream.mark(batch[-1], "handled")
                records += batch
        return records

    def deliver(self, records=None):
        assert not self.run(streams.process, self.take_records() if records is None else records)


@contextmanager
def open_books():
    with Cloud() as cloud, mock.patch.dict(os.environ, cloud.env):
        books = Books(cloud)
        try:
            yield books
        finally:
            books.close()
