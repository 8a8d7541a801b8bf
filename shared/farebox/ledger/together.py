"""Running many table calls at once, but not all at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

_Result = TypeVar("_Result")

_AT_ONCE = 16


async def together(jobs: Iterable[Awaitable[_Result]]) -> list[_Result]:
    """Results in order. Pass a generator, so that a job is not made before its turn."""
    queue = enumerate(jobs)
    results: dict[int, _Result] = {}

    async def work() -> None:
        for index, job in queue:
            results[index] = await job

    workers = [asyncio.create_task(work()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [results[index] for index in range(len(results))]
