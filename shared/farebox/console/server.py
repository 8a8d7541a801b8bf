"""The console under uvicorn, on loopback, in a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager
from pathlib import Path

import uvicorn

from farebox.console.app import build_app
from farebox.console.guard import Access
from farebox.console.visit import Console, Place
from farebox.errors import FareboxError
from farebox.listening import LOOPBACK, listen
from farebox.operations.tables import Tables, open_tables

_GRACE_SECONDS = 5


@contextmanager
def serving(
    place: Place, port: int | Path = 0, connect: Callable[[], AbstractAsyncContextManager[Tables]] = open_tables
) -> Iterator[str]:
    """Yields the link that opens the console, token included. `port` may be a file that remembers one."""
    access = Access()
    built: Future[uvicorn.Server] = Future()

    async def serve(listener: socket.socket) -> None:
        try:
            async with connect() as store:
                config = uvicorn.Config(
                    build_app(Console(store, place, access)),
                    lifespan="off",
                    ws="none",
                    access_log=False,  # It would hold the token.
                    log_config=None,
                    log_level="warning",
                    server_header=False,
                    proxy_headers=False,
                    timeout_graceful_shutdown=_GRACE_SECONDS,
                )
                built.set_result(uvicorn.Server(config))
                await built.result().serve([listener])
        except Exception as error:
            if built.done():
                raise
            built.set_exception(error)

    with _listen_again(port) if isinstance(port, Path) else listen(port) as listener:
        thread = threading.Thread(target=asyncio.run, args=(serve(listener),), daemon=True)
        thread.start()
        server = built.result()
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={access.token}"
        finally:
            server.should_exit = True
            thread.join()


def _listen_again(memory: Path) -> socket.socket:
    """On the last run's port if that is free, so that a tab left open finds the locked page."""
    try:
        listener = listen(int(memory.read_text()))
    except (OSError, ValueError, FareboxError):
        listener = listen(0)
    memory.write_text(str(listener.getsockname()[1]))
    return listener
