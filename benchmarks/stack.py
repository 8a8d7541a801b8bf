"""Farebox as the benchmark runs it: the gateway, the table and settlement, each a process."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack
from decimal import Decimal
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.gateways import Gateway, Headers
from benchmarks.processes import Failure, Process
from benchmarks.provider import PACES, USAGE
from farebox.local.environment import DUMMY_ACCOUNT, use_local_cloud
from tests.support.accounts import Account
from tests.support.catalog import PROVIDER_KEY
from tests.support.processes import FAREBOX, free_port

ACCOUNTS = 4
ROLLUP_PREFIXES = ("usage#", "counted#")
_GRANT_USD = 1_000_000
CHARGE_USD = Decimal(USAGE["prompt_tokens"] + 2 * USAGE["completion_tokens"]) / 1_000_000
_PROVIDER = """
[providers.bench]
base_url = "{url}"
protocols = ["chat"]
api_key = "env:BENCH_API_KEY"
ask_for_stream_usage = true
"""
_MODEL = """
[models."bench/{name}"]
provider = "bench"
upstream_model = "{name}"
context_window = 2_000_000
max_output_tokens = 8_192
price = {{ input = 1, output = 2 }}
"""


class Farebox(Gateway):
    wrapper: tuple[str, ...] = ()  # a command, such as a profiler, to run the gateway under

    async def prepare(self, cleanup: AsyncExitStack) -> None:
        port = free_port()
        self._table_url = f"http://127.0.0.1:{port}"
        self._session = await cleanup.enter_async_context(aiohttp.ClientSession(raise_for_status=True))
        self._catalog = self.folder / "catalog.toml"
        models = "".join(_MODEL.format(name=name) for name in PACES)
        self._catalog.write_text(_PROVIDER.format(url=self.provider_url) + models)
        apart = [f"--apart={prefix}" for prefix in ROLLUP_PREFIXES]
        command = [sys.executable, "-m", "tests.memory_table", "--port", port, *apart]
        await cleanup.enter_context(Process(command, self.folder / "table.log")).listening(port)
        command = [sys.executable, "-m", "benchmarks.settlement"]
        self._settlement = cleanup.enter_context(
            Process(command, self.folder / "settlement.log", self._env("settlement"))
        )
        use_local_cloud(self._env("operator"))
        self._accounts = [Account(None, _GRANT_USD, name=f"bench-{number}") for number in range(ACCOUNTS)]
        self.callers = [_caller(account.key) for account in self._accounts]
        await self.catch_up()

    def launch(self, port: int) -> Process:
        command = [*self.wrapper, *FAREBOX, "serve", "--port", port, "--catalog", self._catalog]
        return Process(command, self.log, self._env("gateway"))

    def budgeted_caller(self) -> Headers:
        return _caller(self._accounts[0].key_for(f"app-{time.monotonic_ns()}", "--budget", "1000/day"))

    async def usage(self, reset: bool = False) -> Any:
        async with self._session.request("DELETE" if reset else "GET", f"{self._table_url}/usage") as reply:
            return await reply.json(content_type=None)

    async def catch_up(self) -> None:
        deadline = time.monotonic() + 60
        while (await self.usage())["unhandled_records"]:
            self._settlement.check_running()
            if time.monotonic() > deadline:
                raise Failure("Settlement did not catch up within a minute")
            await asyncio.sleep(0.01)

    async def check_books(self) -> None:
        """A figure counts only if every reply was paid for, once."""
        await self.catch_up()
        balances = [account.balance(drain=False) for account in self._accounts]
        charged = sum(_GRANT_USD - balance["balance_usd"] for balance in balances)
        held = sum(balance["held_usd"] for balance in balances)
        if held or charged != self.replies * CHARGE_USD:
            raise Failure(f"{self.replies} replies at ${CHARGE_USD} left ${charged} charged and ${held} held")

    def _env(self, caller: str) -> dict[str, str]:
        return settings(self.folder, self._table_url, caller)


def _caller(key: str) -> Headers:
    return {"authorization": f"Bearer {key}"}


def settings(home: Path, table_url: str, caller: str) -> dict[str, str]:
    return DUMMY_ACCOUNT | {
        "HOME": str(home),
        "AWS_ACCESS_KEY_ID": caller,  # the table counts calls by this
        "AWS_ENDPOINT_URL": table_url,
        "FAREBOX_LEDGER_TABLE": "LedgerTable",
        "FAREBOX_STATE_TABLE": "StateTable",
        "BENCH_API_KEY": PROVIDER_KEY,
    }
