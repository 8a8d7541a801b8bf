"""Running many table calls at once, but not all at once, and not the same one many times."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

_Result = TypeVar("_Result")

_AT_ONCE = 16


async def gather_bounded(jobs: Iterable[Awaitable[_Result]]) -> list[_Result]:
    """Results in order. Pass a generator, so that a job is not made before its turn."""
    queue = enumerate(jobs)
    results: dict[int, _Result] = {}
    helpers: list[asyncio.Task[None]] = []

    async def work() -> None:
        for index, job in queue:
            if len(helpers) < _AT_ONCE - 1:
                helpers.append(asyncio.create_task(work()))
            results[index] = await job

    try:
        await work()
        for helper in helpers:  # The list may grow meanwhile.
            await helper
    finally:
        for helper in helpers:
            helper.cancel()
    return [results[index] for index in range(len(results))]


class _Turns(Generic[_Result]):
    outcome: _Result | Exception

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.begun = self.finished = 0  # The numbers of the latest runs to do so.


class SharedRuns(Generic[_Result]):
    """Callers who want the same job share one run of it, but never a run that began before they asked."""

    def __init__(self) -> None:
        self._turns: WeakValueDictionary[Hashable, _Turns[_Result]] = WeakValueDictionary()

    async def run(self, name: Hashable, job: Callable[[], Awaitable[_Result]]) -> _Result:
        turns = self._turns.setdefault(name, _Turns())
        too_early = turns.begun
        async with turns.lock:
            if turns.finished <= too_early:
                turns.begun += 1
                try:
                    turns.outcome = await job()
                except Exception as error:  # Shared too, or each caller would wait out an outage in turn.
                    turns.outcome = error
                turns.finished = turns.begun
            if isinstance(turns.outcome, Exception):
                raise turns.outcome
            return turns.outcome
