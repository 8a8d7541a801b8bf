"""An event loop and a store that outlive an invocation, so that a warm function opens no new connection."""

import asyncio
import atexit
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

from farebox.ledger.connect import open_store


class Warm:
    def __init__(self) -> None:
        self.settings = _settings()
        self.loop = asyncio.new_event_loop()
        self._stack = AsyncExitStack()
        try:
            self.store = self.loop.run_until_complete(self._stack.enter_async_context(open_store()))
        except BaseException:
            self.loop.close()
            raise

    def close(self) -> None:
        self.loop.run_until_complete(self._stack.aclose())
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()


# Lambda only ever needs one. `farebox dev` calls handlers from several threads, and each call takes its own.
_idle: list[Warm] = []


@contextmanager
def kept_warm() -> Iterator[Warm]:
    """The tables that the environment names now, with their loop as this thread's current one."""
    try:
        warm = _idle.pop()
    except IndexError:
        warm = Warm()
    if warm.settings != _settings():
        warm.close()
        warm = Warm()
    asyncio.set_event_loop(warm.loop)
    try:
        yield warm
    finally:
        asyncio.set_event_loop(None)
        _idle.append(warm)


def _settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "FAREBOX_"))}


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()
