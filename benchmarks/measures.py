"""How each figure is taken."""

import asyncio
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from benchmarks import bodies
from benchmarks.gateways import Gateway, Running
from benchmarks.load import Client, Prompt
from benchmarks.processes import Failure
from benchmarks.provider import OPEN_STREAMS
from benchmarks.stack import Farebox

T = TypeVar("T")

# For each row: the body for a seed, and how many requests run at once.
CPU_LOADS: dict[str, tuple[Callable[[int], bytes], int]] = {
    "small": (partial(bodies.chat, 1000), 16),
    "agent": (partial(bodies.agent, 200_000), 4),
    "large-agent": (partial(bodies.agent, 5_000_000), 1),
    "image": (partial(bodies.image, 5_000_000), 1),
    "stream": (partial(bodies.chat, 1000, stream=True), 4),
}
_LEDGER_REQUESTS = 10


@dataclass
class Run:
    gateways: list[Gateway]
    rounds: int
    seconds: float
    seed: int
    samples: dict[str, dict[str, list[float]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    details: dict[str, Any] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def record(self, figure: str, gateway: Gateway, value: float) -> None:
        self.samples[figure][gateway.name].append(value)
        print(f"  {figure:<16}{gateway.name:<9}{value:10.3f}", file=sys.stderr)

    @contextmanager
    def attempt(self, figure: str) -> Iterator[None]:
        """One gateway's failure does not cost the run its other figures."""
        try:
            yield
        except Failure as failure:
            self.failures.append(f"{figure}: {failure}")
            print(f"  {self.failures[-1]}", file=sys.stderr)

    def interleaved(self, members: list[T]) -> Iterator[T]:
        """Each round begins with the next member, so that a change in the machine's speed favours none."""
        for number in range(self.rounds):
            for offset in range(len(members)):
                yield members[(number + offset) % len(members)]

    async def cpu(self, rows: list[str]) -> None:
        async with AsyncExitStack() as cleanup:
            targets = [await cleanup.enter_async_context(gateway.running()) for gateway in self.gateways]
            for row in rows:
                make_body, at_once = CPU_LOADS[row]
                prompts = [Prompt(make_body(self.seed + number)) for number in range(3)]
                warm = []
                for target in targets:
                    with self.attempt(row):
                        await self._cpu_milliseconds(target, prompts, at_once, 2 * self.seconds)
                        warm.append(target)
                for target in self.interleaved(warm):
                    with self.attempt(row):
                        self.record(
                            row, target.gateway, await self._cpu_milliseconds(target, prompts, at_once, self.seconds)
                        )

    async def _cpu_milliseconds(self, target: Running, prompts: list[Prompt], at_once: int, seconds: float) -> float:
        async with Client(target) as client:
            before = target.process.cpu_seconds()
            answered = await client.keep_busy(prompts, at_once, seconds)
            await asyncio.sleep(0.1)  # some gateways log after they answer
            return (target.process.cpu_seconds() - before) * 1000 / answered

    async def fresh_processes(self, rows: list[str]) -> None:
        """The time to a new process's first reply, then its peak memory after 6 MB requests of both kinds."""
        small = Prompt(bodies.chat(1000, self.seed))
        large = [Prompt(make(6_000_000, self.seed)) for make in (bodies.agent, bodies.image) if "memory" in rows]
        for gateway in self.interleaved(self.gateways):
            with self.attempt(" and ".join(rows)):
                began = time.perf_counter()
                async with gateway.running() as target, Client(target) as client:
                    await client.ask(small)
                    if "start" in rows:
                        self.record("start", gateway, time.perf_counter() - began)
                    for prompt in large * 3:
                        await client.ask(prompt)
                    if large:
                        self.record("memory", gateway, target.process.peak_megabytes())
                await gateway.catch_up()

    async def ledger(self, farebox: Farebox, rows: list[str]) -> None:
        small = Prompt(bodies.chat(1000, self.seed))
        brief = Prompt(bodies.chat(1000, self.seed, "bench/brief", stream=True))

        async def record_trips(figure: str) -> None:
            # The provider's first chunk is here and its last is not, so these calls all came before it was asked.
            self.record(figure, farebox, (await farebox.usage())["calls_by_caller"].get("gateway", 0))

        async with farebox.running() as target, Client(target) as client:
            for suffix, caller in (("", farebox.callers[0]), ("-budget", farebox.budgeted_caller())):
                await client.ask(small, caller)
                await farebox.catch_up()
                if "trips" in rows:
                    await farebox.usage(reset=True)
                    await client.ask(brief, caller, partial(record_trips, f"trips{suffix}"))
                    await farebox.catch_up()
                if "units" in rows:
                    await farebox.usage(reset=True)
                    # Each is settled before the next, so that none shares a write with another.
                    for _ in range(_LEDGER_REQUESTS):
                        await client.ask(small, caller)
                        await farebox.catch_up()
                    self._record_units(farebox, suffix, await farebox.usage())

    def _record_units(self, farebox: Farebox, suffix: str, usage: dict[str, Any]) -> None:
        self.details[f"units{suffix}"] = {"requests": _LEDGER_REQUESTS, **usage}
        units = dict.fromkeys(("units", "rollups", "index"), 0)
        for group, count in usage["write_units"].items():
            units["index" if "/index/" in group else "rollups" if "/" in group else "units"] += count
        for figure, count in units.items():
            self.record(figure + suffix, farebox, count / _LEDGER_REQUESTS)

    async def open_streams(self, farebox: Farebox) -> None:
        prompt = Prompt(bodies.chat(1000, self.seed, "bench/crowd", stream=True))
        opened_at: list[float] = []
        ended_at: list[float] = []

        async def note_opening() -> None:
            opened_at.append(time.monotonic())

        async def stream(client: Client) -> None:
            await client.ask(prompt, on_open=note_opening)
            ended_at.append(time.monotonic())

        async with farebox.running() as target, Client(target) as client:
            began = time.monotonic()
            outcomes = await asyncio.gather(*(stream(client) for _ in range(OPEN_STREAMS)), return_exceptions=True)
            errors = [error for error in outcomes if error]
            self.record("stream-errors", farebox, len(errors))
            if errors:
                raise Failure(f"{len(errors)} streams failed, the first with: {errors[0]}")
            if max(opened_at) > min(ended_at):
                raise Failure("A stream ended before the last one opened, so they were never all open at once")
            self.record("open-streams", farebox, target.process.peak_megabytes())
            self.record("opening", farebox, max(opened_at) - began)
        await farebox.catch_up()
