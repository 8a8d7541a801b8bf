"""Starting Farebox's processes against the surroundings, and measuring them."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.features import catalogs
from benchmarks.features.books import Books
from benchmarks.features.rows import Sample
from benchmarks.features.surroundings import Surroundings
from benchmarks.processes import Failure, Process, environment
from benchmarks.stack import settings
from tests.support.processes import ROOT, free_port

_MOST_REPEATS = 30
_ENOUGH_CPU_SECONDS = 0.1

Invoke = Callable[[Any], Awaitable[Any]]


class Bench:
    def __init__(self, surroundings: Surroundings, folder: Path, wrapper: Sequence[str]) -> None:
        self.folder = folder
        self.surroundings = surroundings
        self._python = [*wrapper, sys.executable]
        self._loaded: dict[object, Books] = {}
        self.catalog = folder / "catalog.toml"
        self.write_catalog()
        self._env = settings(folder, self.surroundings.url, "bench") | {
            "FAREBOX_CATALOG": str(self.catalog),
            "FAREBOX_STACK": "bench",
            "FAREBOX_EVENT_BUS": "bench",
        }

    def write_catalog(self, models: int = 0) -> None:
        self.catalog.write_text(catalogs.catalog(self.surroundings.provider.url, models))

    def use(self, books: Books) -> Books:
        self.surroundings.dynamo = books.dynamo
        return books

    async def use_shared(self, load: Callable[[int], Awaitable[Books]], size: int) -> Books:
        """Tables that are slow to fill, for the rows that leave their sums as they were."""
        if (load, size) not in self._loaded:
            self._loaded[load, size] = await load(size)
        return self.use(self._loaded[load, size])

    @asynccontextmanager
    async def server(self, *arguments: object) -> AsyncIterator[tuple[Process, int]]:
        """`python -m` with these arguments and then a port, once it listens there."""
        port = free_port()
        with Process([*self._python, "-m", *arguments, port], self.folder / "server.log", self._env) as process:
            await process.listening(port)
            yield process, port

    @asynccontextmanager
    async def function(self, module: str) -> AsyncIterator[tuple[Process, Invoke]]:
        """A Lambda function in a new process, and a way to invoke it."""
        async with self.server("benchmarks.features.host", module) as (process, port):
            reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**27)

            async def invoke(event: Any) -> Any:
                writer.write(json.dumps(event).encode() + b"\n")
                if not (line := await reader.readline()):
                    raise Failure(f"{module} failed: {(self.folder / 'server.log').read_text()[-2000:]}")
                return json.loads(line)

            try:
                yield process, invoke
            finally:
                writer.close()

    async def once(self, process: Process, action: Callable[[], Awaitable[None]], *, is_cold: bool = False) -> Sample:
        """With `is_cold`, CPU counts from the start of the process."""
        calls, seconds = self.surroundings.table_calls, 0 if is_cold else process.cpu_seconds()
        await action()
        cpu_ms = (process.cpu_seconds() - seconds) * 1000
        return Sample(cpu_ms, process.peak_megabytes(), self.surroundings.table_calls - calls)

    async def repeated(self, process: Process, action: Callable[[], Awaitable[None]]) -> Sample:
        """The median of several, so that the first, which may fill a cache, does not count."""
        samples: list[Sample] = []
        while len(samples) < 3 or (
            len(samples) < _MOST_REPEATS and sum(sample.cpu_ms for sample in samples) < _ENOUGH_CPU_SECONDS * 1000
        ):
            samples.append(await self.once(process, action))
        return Sample(median(sample.cpu_ms for sample in samples), samples[-1].peak_megabytes, samples[-1].table_calls)

    async def command(self, *arguments: str) -> tuple[Sample, str]:
        """What a `farebox` command used, and what it printed."""
        calls, used, pipe = self.surroundings.table_calls, self.folder / "used", asyncio.subprocess.PIPE
        command = [sys.executable, "-S", "-m", "benchmarks.features.meter", used, *self._python, "-m", "farebox"]
        child = await asyncio.create_subprocess_exec(
            *command, *arguments, stdout=pipe, stderr=pipe, env=environment(self._env), cwd=ROOT
        )
        output, errors = await child.communicate()
        if child.returncode:
            raise Failure(f"farebox {' '.join(arguments)}: {(errors or output).decode()[-2000:]}")
        seconds, kilobytes = map(float, used.read_text().split())
        return Sample(seconds * 1000, kilobytes / 1024, self.surroundings.table_calls - calls), output.decode()
