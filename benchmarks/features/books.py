"""Filling the tables in bulk, with the ledger's own code and no HTTP."""

from decimal import Decimal

from benchmarks.features.rows import expect
from benchmarks.provider import USAGE
from benchmarks.stack import CHARGE_USD
from farebox.dynamo.protocol import Item
from farebox.ledger.callers import Callers
from farebox.ledger.ending import record_end
from farebox.ledger.holding import Hold, place_hold
from farebox.ledger.rules.clock import DAY_MS, system_ms, window_start
from farebox.ledger.rules.keys import hash_of
from farebox.ledger.store import Store
from farebox.money import to_nanos
from farebox.operations import accounts, credit, keys
from farebox.operations.terms import Amendment
from farebox.pricing.bill import MILLION, Bill, Line
from farebox.workers import streams
from tests.memory_table import MemoryDynamo

ACCOUNT = "acme"
GRANT_USD = 1_000_000
OPENING_EVENTS = 3  # The account, its grant and its key.
INPUT_TOKENS, OUTPUT_TOKENS = USAGE["prompt_tokens"], USAGE["completion_tokens"]

_BILL = Bill(
    (Line("input", INPUT_TOKENS, Decimal(1), MILLION), Line("output", OUTPUT_TOKENS, Decimal(2), MILLION)), Decimal(0)
)
_MODELS = 5
_BATCH = 50


class Books:
    def __init__(self) -> None:
        self.dynamo = MemoryDynamo()
        self.store = Store(self.dynamo, "LedgerTable", "StateTable")

    async def open(self, account: str = ACCOUNT, grant_usd: int = GRANT_USD, terms: Amendment | None = None) -> str:
        """Returns its key."""
        await accounts.create_account(self.store, account, terms)
        if grant_usd:
            await credit.grant(self.store, account, to_nanos(Decimal(grant_usd)), "opening")
        return str((await keys.create_key(self.store, account))["key"])

    async def hold(self, key: str, count: int) -> list[Hold]:
        caller = await Callers(self.store).fresh(hash_of(key))
        assert caller
        return [
            await place_hold(self.store, caller, 10**7, model=f"bench/{n % _MODELS}", protocol="chat", request_id="r")
            for n in range(count)
        ]

    async def generate(self, key: str, count: int) -> None:
        """Requests that have ended, and that settlement has not seen."""
        for hold in await self.hold(key, count):
            amounts = {"charge_usd": CHARGE_USD, "cost_usd": CHARGE_USD, "estimated": False}
            await record_end(self.store, hold.settled(self.store.now_ms(), bill=_BILL, **amounts))

    def records(self) -> list[Item]:
        return [record for table in self.dynamo.tables for record in self.dynamo.take_records(table)]

    async def settle(self) -> None:
        while records := self.records():
            expect("settlement's failures", await streams.process(self.store, records), [])

    async def expect_charged(self, usd: Decimal, account: str = ACCOUNT) -> None:
        """In the purse itself, so settlement must have run."""
        purse = await self.store.purse(account)
        assert purse
        expect("the credit left and held", (purse.credit.left, purse.held), (to_nanos(GRANT_USD - usd), 0))


def last_month_ms() -> int:
    return window_start("month", window_start("month", system_ms()) - 1)


async def large_account(requests: int) -> Books:
    """One account, with its requests spread over four weeks of last month."""
    books, now_ms = Books(), last_month_ms()
    books.store.now_ms = lambda: now_ms
    key = await books.open()
    for done in range(0, requests, _BATCH):
        await books.generate(key, min(_BATCH, requests - done))
        await books.settle()
        now_ms += 28 * DAY_MS * _BATCH // requests
    books.store.now_ms = system_ms
    return books


async def busy_accounts(count: int) -> Books:
    """Each has credit, a key and one request of last month."""
    books, now_ms = Books(), last_month_ms()
    books.store.now_ms = lambda: now_ms
    for number in range(count):
        await books.generate(await books.open(f"account-{number:05}"), 1)
        await books.settle()
    books.store.now_ms = system_ms
    return books


async def idle_accounts(count: int) -> Books:
    books = Books()
    for number in range(count):
        await accounts.create_account(books.store, f"account-{number:05}")
        books.records()
    return books
