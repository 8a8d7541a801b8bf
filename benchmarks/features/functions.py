"""The rows that invoke a Lambda function's handler. Decoding the event and encoding the result count, as on Lambda."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.features import calls
from benchmarks.features.bench import Bench, Invoke
from benchmarks.features.books import ACCOUNT, GRANT_USD, Books, idle_accounts
from benchmarks.features.requests import Send, billed
from benchmarks.features.rows import Row, Sample, each_size, expect
from benchmarks.processes import Process
from benchmarks.stack import CHARGE_USD
from farebox.ledger.rules.clock import HOLD_LIFETIME_MS, system_ms
from tests.support.function_url import url_event

_REQUESTS_PER_ACCOUNT = 10


@asynccontextmanager
async def _buffered_gateway(bench: Bench) -> AsyncIterator[tuple[Process, Send]]:
    async with bench.function("functions.gateway.buffered") as (process, invoke):

        async def send(path: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
            reply = await invoke(url_event("POST", path, None, headers) | {"body": body and body.decode()})
            return reply["statusCode"], reply["body"].encode()

        yield process, send


async def _answered(invoke: Invoke, event: Any, wanted: Any) -> None:
    expect("the function's result", await invoke(event), wanted)


async def _settlement(bench: Bench, sizes: Sequence[int]) -> AsyncIterator[Sample]:
    """Both streams' records of that many requests: each one's hold and its end."""
    books, done = bench.use(Books()), {"batchItemFailures": []}
    async with bench.function("functions.settlement.app") as (process, invoke):
        await _answered(invoke, {"Records": []}, done)
        for requests in sizes:
            names = [f"batch-{requests}-{number}" for number in range(requests // _REQUESTS_PER_ACCOUNT)]
            keys = [await books.open(name) for name in names]
            books.records()
            for key in keys:
                await books.generate(key, _REQUESTS_PER_ACCOUNT)
            yield await bench.once(process, partial(_answered, invoke, {"Records": books.records()}, done))
            for name in names:
                await books.expect_charged(CHARGE_USD * _REQUESTS_PER_ACCOUNT, name)


async def _sweep_idle(bench: Bench, sizes: Sequence[int]) -> AsyncIterator[Sample]:
    nothing = {"purses": 0, "expired": 0, "open_holds": 0}
    async with bench.function("functions.sweeper.app") as (process, invoke):
        for accounts in sizes:
            await bench.use_shared(idle_accounts, accounts)
            yield await bench.repeated(process, partial(_answered, invoke, {}, nothing))


async def _sweep_abandoned(bench: Bench, sizes: Sequence[int]) -> AsyncIterator[Sample]:
    books = bench.use(Books())
    books.store = replace(books.store, now_ms=lambda: system_ms() - 2 * HOLD_LIFETIME_MS)
    async with bench.function("functions.sweeper.app") as (process, invoke):
        await invoke({})
        for holds in sizes:
            await books.hold(await books.open(f"left-{holds}"), holds)
            swept = {"purses": 1, "expired": holds, "open_holds": 0}
            yield await bench.once(process, partial(_answered, invoke, {}, swept))
            await books.expect_charged(0 * CHARGE_USD, f"left-{holds}")


async def _admin_get(invoke: Invoke, target: str) -> Any:
    reply = await invoke(url_event("GET", target))
    expect(f"the status of {reply['body'][:300]}", reply["statusCode"], 200)
    return json.loads(reply["body"])


async def _admin_balance(bench: Bench, _: int, *, is_cold: bool = False) -> Sample:
    await bench.use(Books()).open()

    async def ask() -> None:
        shown = await _admin_get(invoke, f"/accounts/{ACCOUNT}/balance")
        expect("the balance", shown["balance_usd"], f"{GRANT_USD}.00")

    async with bench.function("functions.admin.app") as (process, invoke):
        return await (bench.once(process, ask, is_cold=True) if is_cold else bench.repeated(process, ask))


async def _admin_page(bench: Bench, sizes: Sequence[int]) -> AsyncIterator[Sample]:
    async def ask(limit: int) -> None:
        expect("the page's length", len((await _admin_get(invoke, f"/accounts?limit={limit}"))["data"]), limit)

    await bench.use_shared(idle_accounts, 1000)
    async with bench.function("functions.admin.app") as (process, invoke):
        for limit in sizes:
            yield await bench.repeated(process, partial(ask, limit))


ROWS = {
    "mangum": billed(partial(calls.agent, "chat"), 400, "KB", _buffered_gateway),
    "mangum-stream": billed(partial(calls.stream, "chat"), 400, "chunks", _buffered_gateway),
    "settlement": Row(_settlement, 100, "requests"),
    "sweep-idle": Row(_sweep_idle, 1000, "accounts"),
    "sweep-abandoned": Row(_sweep_abandoned, 50, "holds"),
    "admin-start": Row(each_size(partial(_admin_balance, is_cold=True))),
    "admin-balance": Row(each_size(_admin_balance)),
    "admin-accounts": Row(_admin_page, 50, "a page"),
}
