"""The rows that run a `farebox` command, start-up included."""

import json
import tempfile
from collections.abc import Awaitable, Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

from benchmarks.features.bench import Bench
from benchmarks.features.books import (
    ACCOUNT,
    GRANT_USD,
    OPENING_EVENTS,
    Books,
    busy_accounts,
    idle_accounts,
    large_account,
)
from benchmarks.features.catalogs import LISTED_MODEL
from benchmarks.features.requests import bearer, serving
from benchmarks.features.rows import Row, Sample, each_size, expect
from benchmarks.stack import CHARGE_USD
from farebox.catalog import load_catalog
from farebox.operations import repair

Tables = tuple[Callable[[int], Awaitable[Books]], int, str]

_LARGE: Tables = large_account, 1000, "requests"
_BUSY: Tables = busy_accounts, 100, "accounts"
_IDLE: Tables = idle_accounts, 1000, "accounts"


def _reading(tables: Tables, command: str, read: Callable[[str], Any], wanted: Callable[[int], Any]) -> Row:
    """What `read` finds in the command's output must be what is `wanted` of that size."""
    load, usual, unit = tables

    async def take(bench: Bench, size: int) -> Sample:
        await bench.use_shared(load, size)
        sample, output = await bench.command(*command.split())
        expect(f"the result of {command}", read(output), wanted(size))
        return sample

    return Row(each_size(take), usual, unit)


def _charges(requests: int) -> Decimal:
    return requests * CHARGE_USD


def _events(requests: int) -> int:
    return OPENING_EVENTS + 2 * requests


def _verified(output: str) -> int:
    return int(json.loads(output)["events"])  # A difference makes the command fail.


def _used(output: str) -> Decimal:
    return Decimal(json.loads(output)["total"]["charge_usd"])


def _stated(output: str) -> Decimal:
    found = json.loads(output)
    return sum((Decimal(one["charges_usd"]) for one in (found if isinstance(found, list) else [found])), Decimal(0))


async def _rebuild(bench: Bench, requests: int) -> Sample:
    books = await bench.use_shared(large_account, requests)
    sample, _ = await bench.command("ledger", "rebuild", ACCOUNT, "--no-wait", "--yes")
    await books.expect_charged(_charges(requests))
    expect("the differences", (await repair.verify(books.store, ACCOUNT))[0].differences, [])
    return sample


async def _rebuild_one_of_many(bench: Bench, accounts: int) -> Sample:
    books, name = await bench.use_shared(busy_accounts, accounts), "account-00000"
    sample, _ = await bench.command("ledger", "rebuild", name, "--no-wait", "--yes")
    await books.expect_charged(_charges(1), name)
    return sample


async def _help(bench: Bench, _: int) -> Sample:
    sample, output = await bench.command("--help")
    expect("whether the help names `balance`", "balance" in output, True)
    return sample


async def _balance(bench: Bench, _: int) -> Sample:
    await bench.use(Books()).open()
    sample, output = await bench.command("balance", ACCOUNT)
    expect("whether the balance is shown", f"${GRANT_USD}.00" in output, True)
    return sample


async def _check(bench: Bench, models: int) -> Sample:
    bench.write_catalog(models)
    sample, output = await bench.command("catalog", "check", "--json")
    expect("the number of models", json.loads(output)["models"], models)
    return sample


async def _reprice(bench: Bench, models: int) -> Sample:
    bench.write_catalog(models)
    others = bench.catalog.read_text().partition('[models."bench/other')[2]
    sample, output = await bench.command("catalog", "add", LISTED_MODEL, "--reprice", "--json")
    price = load_catalog(bench.catalog).models[LISTED_MODEL].entry.price
    expect("the saved price", price and price.input, Decimal(json.loads(output)["models"][0]["price"]["input"]))
    expect("whether the other models are as they were", bench.catalog.read_text().endswith(others), True)
    return sample


async def _dev(bench: Bench, models: int) -> Sample:
    bench.write_catalog(models)
    state = tempfile.mkdtemp(dir=bench.folder)

    async def first_reply() -> None:
        await send("/v1/credits", None, {})  # Answered only once the key has been written.
        key = json.loads(Path(state, "dev.json").read_bytes())["api_key"]
        expect("the status", (await send("/v1/credits", None, bearer(key)))[0], 200)

    async with serving(bench, ("dev", "--state", state, "--catalog", bench.catalog)) as (process, send):
        return await bench.once(process, first_reply, is_cold=True)


ROWS = {
    "help": Row(each_size(_help)),
    "balance": Row(each_size(_balance)),
    "account-list": _reading(_IDLE, "account list", lambda output: output.count("account-"), lambda size: size),
    "ledger-show": _reading(_LARGE, f"ledger show {ACCOUNT}", lambda output: output.count("\n"), _events),
    "verify": _reading(_LARGE, f"ledger verify {ACCOUNT} --json", _verified, _events),
    "verify-all": _reading(_BUSY, "ledger verify --json", _verified, lambda size: size * _events(1)),
    "usage": _reading(_LARGE, f"usage {ACCOUNT} --json", _used, _charges),
    "usage-all": _reading(_BUSY, "usage --json", _used, _charges),
    "statement": _reading(_LARGE, f"statement {ACCOUNT} last-month --json", _stated, _charges),
    "statement-all": _reading(_BUSY, "statement --month last-month --json", _stated, _charges),
    "rebuild": Row(each_size(_rebuild), *_LARGE[1:]),
    "rebuild-one": Row(each_size(_rebuild_one_of_many), *_BUSY[1:]),
    "catalog-check": Row(each_size(_check), 500, "models"),
    "catalog-reprice": Row(each_size(_reprice), 500, "models"),
    "dev-start": Row(each_size(_dev), 500, "models"),
}
