"""The rows that call `farebox serve` over HTTP."""

import io
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from decimal import Decimal
from functools import partial

import aiohttp

from benchmarks import bodies
from benchmarks.features import calls
from benchmarks.features.bench import Bench
from benchmarks.features.books import Books
from benchmarks.features.calls import Call
from benchmarks.features.rows import Row, Sample, each_size, expect
from benchmarks.processes import Failure, Process
from farebox.ledger.rules.terms import MAX_OPEN_HOLDS
from farebox.operations.terms import Amendment

_CHAT = "/v1/chat/completions"

# Takes a path, a body (None for GET) and headers, and gives the reply's status and content.
Send = Callable[[str, bytes | None, dict[str, str]], Awaitable[tuple[int, bytes]]]
Serving = AbstractAsyncContextManager[tuple[Process, Send]]


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}", "content-type": "application/json"}


@asynccontextmanager
async def serving(bench: Bench, command: Sequence[object] = ("serve",)) -> AsyncIterator[tuple[Process, Send]]:
    async with bench.server("farebox", *command, "--port") as (process, port), aiohttp.ClientSession() as session:

        async def send(path: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
            method, content = ("GET", None) if body is None else ("POST", io.BytesIO(body))
            try:
                async with session.request(
                    method, f"http://127.0.0.1:{port}{path}", data=content, headers=headers
                ) as reply:
                    return reply.status, await reply.read()
            except aiohttp.ClientError as error:
                raise Failure(f"the gateway did not answer: {error!r}") from error

        yield process, send


def billed(
    make_call: Callable[[int], Call], usual: int, unit: str, gateway: Callable[[Bench], Serving] = serving
) -> Row:
    """A figure counts only if every reply was right and was paid for, once."""

    async def measure(bench: Bench, sizes: Sequence[int]) -> AsyncIterator[Sample]:
        books, charged_usd = bench.use(Books()), Decimal(0)
        key = await books.open()
        bench.write_catalog()

        async def ask(call: Call) -> None:
            nonlocal charged_usd
            bench.surroundings.answer_with(call.script)
            call.check(*await send(call.path, call.body, bearer(key) | call.headers), bench.surroundings.forwarded)
            charged_usd += call.charge_usd

        async with gateway(bench) as (process, send):
            for size in sizes:
                yield await bench.repeated(process, partial(ask, make_call(size)))
        await books.settle()
        await books.expect_charged(charged_usd)

    return Row(measure, usual, unit)


async def _refused(send: Send, key: str, body: bytes, status: int, words: str) -> None:
    found, reply = await send(_CHAT, body, bearer(key))
    expect(f"the status and {words} in {reply[:300]!r}", (found, words in reply.decode()), (status, True))


def _refusal(
    status: int, code: str, prepare: Callable[[Books, int], Awaitable[tuple[str, bytes]]], usual: int, unit: str
) -> Row:
    async def measure(bench: Bench, sizes: Sequence[int]) -> AsyncIterator[Sample]:
        books = bench.use(Books())
        bench.write_catalog()
        async with serving(bench) as (process, send):
            for size in sizes:
                key, body = await prepare(books, size)
                yield await bench.repeated(process, partial(_refused, send, key, body, status, code))

    return Row(measure, usual, unit)


async def _unknown_key(books: Books, kilobytes: int) -> tuple[str, bytes]:
    return "fb_" + "0" * 48, calls.agent("chat", kilobytes).body


async def _cut_short(books: Books, kilobytes: int) -> tuple[str, bytes]:
    return await books.open(f"cut-{kilobytes}"), calls.agent("chat", kilobytes).body[:-1]


async def _no_credit(books: Books, kilobytes: int) -> tuple[str, bytes]:
    return await books.open(f"empty-{kilobytes}", grant_usd=0), calls.agent("chat", kilobytes).body


async def _full_of_holds(books: Books, holds: int) -> tuple[str, bytes]:
    key = await books.open(f"full-{holds}", terms=Amendment(max_open_holds=holds))
    await books.hold(key, holds)
    return key, bodies.chat(1000, 1)


async def _refusals_in_a_row(bench: Bench, sizes: Sequence[int]) -> AsyncIterator[Sample]:
    """Of 1 MB each. The peak should not move: nothing of a refused request need be kept."""
    key, body = await _no_credit(bench.use(Books()), 1000)
    bench.write_catalog()

    async def ask(times: int) -> None:
        for _ in range(times):
            await _refused(send, key, body, 402, "insufficient_credit")

    async with serving(bench) as (process, send):
        for times in sizes:
            yield await bench.once(process, partial(ask, times))


async def _listed(send: Send, key: str, models: int) -> None:
    status, reply = await send("/v1/models", None, bearer(key))
    expect("the status", status, 200)
    expect("the number of models, with the profile", len(json.loads(reply)["data"]), models + 1)


async def _suggested(send: Send, key: str, models: int) -> None:
    await _refused(send, key, bodies.chat(1000, 1, "other-00040"), 400, "Did you mean `bench/other-00040`")


def _with_catalog(action: Callable[[Send, str, int], Awaitable[None]], *, is_cold: bool = False) -> Row:
    async def take(bench: Bench, models: int) -> Sample:
        key = await bench.use(Books()).open()
        bench.write_catalog(models)
        async with serving(bench) as (process, send):
            measure = partial(bench.once, is_cold=True) if is_cold else bench.repeated
            return await measure(process, partial(action, send, key, models))

    return Row(each_size(take), 500, "models")


_GENERATING = ("chat", "responses", "messages")
ROWS = {
    **{protocol: billed(partial(calls.agent, protocol), 400, "KB") for protocol in _GENERATING},
    **{f"{protocol}-stream": billed(partial(calls.stream, protocol), 400, "chunks") for protocol in _GENERATING},
    "embeddings": billed(calls.embeddings, 50, "vectors"),
    "fallback": billed(calls.fallback, 400, "KB"),
    **{encoding: billed(partial(calls.compressed, encoding), 400, "KB") for encoding in ("gzip", "zstd")},
    "tiny-unknown": billed(calls.tiny_unknown, 100_000, "values"),
    "tiny-messages": billed(calls.tiny_messages, 10_000, "values"),
    "tiny-token-ids": billed(calls.token_ids, 100_000, "values"),
    "one-byte-reads": billed(calls.one_byte_reads, 1000, "bytes"),
    "large-frame": billed(calls.large_frame, 500, "KB"),
    "refusal-401": _refusal(401, "invalid_api_key", _unknown_key, 400, "KB"),
    "refusal-400": _refusal(400, "invalid_json", _cut_short, 400, "KB"),
    "refusal-402": _refusal(402, "insufficient_credit", _no_credit, 400, "KB"),
    "refusal-429": _refusal(429, "too_many_open_requests", _full_of_holds, MAX_OPEN_HOLDS // 10, "holds"),
    "refusals-in-a-row": Row(_refusals_in_a_row, 20, "requests"),
    "models": _with_catalog(_listed),
    "suggestion": _with_catalog(_suggested),
    "serve-start": _with_catalog(_suggested, is_cold=True),
}
