"""A small HTTP server on loopback, by default at a free port, in a thread of its own."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable

from aiohttp import web

from farebox.listening import BACKLOG

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_MAX_BODY_BYTES = 256 * 1024 * 1024


class LoopbackServer:
    """Gives every request to `handler`, body undecoded. It is listening at `url` once constructed."""

    def __init__(self, handler: Handler, port: int = 0) -> None:
        listener = socket.create_server(("127.0.0.1", port), backlog=BACKLOG)
        self.port: int = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(handler, listener), daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self, handler: Handler, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(handler, listener))

    async def _serve(self, handler: Handler, listener: socket.socket) -> None:
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.router.add_route("*", "/{path:.*}", handler)
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        await self._closing.wait()
        await runner.cleanup()
