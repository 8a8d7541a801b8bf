"""The console under uvicorn, on loopback, in a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager

import uvicorn

from farebox.console.app import build_app
from farebox.console.guard import Access
from farebox.console.visit import Console, Place
from farebox.listening import LOOPBACK, listen
from farebox.operations.tables import Tables, open_tables

_GRACE_SECONDS = 5


@contextmanager
def serving(
    place: Place, port: int = 0, connect: Callable[[], AbstractAsyncContextManager[Tables]] = open_tables
) -> Iterator[str]:
    """Yields the link that opens the console, token included."""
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

    with listen(port) as listener:
        thread = threading.Thread(target=asyncio.run, args=(serve(listener),), daemon=True)
        thread.start()
        server = built.result()
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}/?token={access.token}"
        finally:
            server.should_exit = True
            thread.join()
