"""Running many table calls at once, but not all at once."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import TypeVar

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
