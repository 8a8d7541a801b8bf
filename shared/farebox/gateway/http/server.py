"""The server that `farebox serve`, `farebox dev` and the streaming Lambda run.

It is our own because uvicorn has no bound on headers or on a silent caller, and drops the body of a request that
offers HTTP/2.
"""

import asyncio
import gc
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import formatdate
from functools import partial

from farebox.gateway.app import App
from farebox.gateway.catalogs.own import OwnCatalog
from farebox.gateway.host import Host
from farebox.gateway.http import system
from farebox.gateway.http.connection import Connection
from farebox.gateway.http.exchange import Message, Receive, Send
from farebox.gateway.http.memory import REQUEST_BYTES, busy
from farebox.gateway.http.request import Request
from farebox.listening import BACKLOG
from farebox.telemetry import log

_READ_BYTES = 1 << 18
_GC_THRESHOLD = 20_000
_FULL = "has too many open requests"
_POLL_SECONDS = 0.02
# After the generations are cut: how long callers have to read the rest, and then the tables to take the charges.
_LAST_READ_SECONDS = 2
_LAST_WRITE_SECONDS = 7
_CANCEL_SECONDS = 0.5


class Server:
    def __init__(self, catalog: OwnCatalog, host: Host, grace_seconds: float = 0) -> None:
        self._gateway = App(catalog, host)
        self.app: Callable[[Message, Receive, Send], Awaitable[None]] = self._gateway  # `dev` wraps it.
        self._grace_seconds = grace_seconds
        self._connections: dict[Connection, None] = {}  # Oldest first.
        self._tasks: set[asyncio.Task[None]] = set()
        self._most_connections = system.allow_connections(host.memory_bytes // REQUEST_BYTES)
        self._signals = 0
        self._is_stopping = asyncio.Event()
        self.buffer = memoryview(bytearray(_READ_BYTES))
        self.date_header = b""
        self.patience_seconds = host.caller_silence_seconds

    def run(self, listener: socket.socket, on_ready: Callable[[], object] = lambda: None) -> None:
        """Serve until SIGTERM or Ctrl-C. Later signals are ignored, so that they interrupt no clean-up."""
        system.keep_little_unsent(listener)
        with listener, asyncio.Runner(loop_factory=system.new_event_loop) as runner:
            runner.run(self._serve(listener, on_ready))

    def enter(self, connection: Connection) -> None:
        is_full = len(self._connections) >= self._most_connections and not self._drop_an_idle_connection()
        self._connections[connection] = None
        if is_full:
            connection.refuse(busy(_FULL))

    def leave(self, connection: Connection) -> None:
        self._connections.pop(connection, None)

    def start(self, scope: Message, request: Request, connection: Connection) -> None:
        if len(self._tasks) >= self._most_connections:  # A request runs on after its caller has left.
            request.refusal = busy(_FULL)
        self._tasks.add(asyncio.create_task(self._answer(scope, request, connection)))

    async def _answer(self, scope: Message, request: Request, connection: Connection) -> None:
        try:
            await self.app(scope, request.receive, request.send)
        finally:
            self._tasks.discard(asyncio.current_task())
            if not request.is_answered:  # Half a response must not pass for a whole one.
                connection.transport.abort()

    async def _serve(self, listener: socket.socket, on_ready: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()
        await self._gateway.connect()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, partial(self._note_signal, loop))
        # What is loaded by now lives for good, and a request's objects are freed by their reference counts.
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        self._keep_time()
        accepting = await loop.create_server(partial(Connection, self), sock=listener, backlog=BACKLOG)
        on_ready()
        await self._is_stopping.wait()
        accepting.close()
        await self._stop()
        await self._gateway.disconnect()

    def _note_signal(self, loop: asyncio.AbstractEventLoop, *details: object) -> None:
        self._signals += 1
        if not loop.is_closed():
            loop.call_soon_threadsafe(self._is_stopping.set)

    def _keep_time(self) -> None:
        """One timer serves every connection. It counts its own ticks, so a frozen Lambda times nobody out."""
        seconds = min(1, self.patience_seconds / 4)
        asyncio.get_running_loop().call_later(seconds, self._keep_time)
        self.date_header = f"date: {formatdate(usegmt=True)}\r\n".encode()
        for connection in list(self._connections):
            connection.note_time(seconds)

    def _drop_an_idle_connection(self) -> bool:
        """Connections that send nothing, or never finish their headers, must not keep real callers out."""
        idle = (connection for connection in self._connections if connection.is_idle)
        if oldest := next(idle, None):
            self.leave(oldest)
            oldest.transport.abort()
        return oldest is not None

    async def _stop(self) -> None:
        if self._tasks:
            message = f"stopping: running requests have {self._grace_seconds:g} s, or until a second signal"
            log.warning(message, extra={"requests": len(self._tasks)})
        await self._wait_for_requests(self._grace_seconds, lambda: self._signals > 1)
        self._gateway.cut_generations()
        for connection in list(self._connections):
            connection.refuse_unfinished_body(busy("is shutting down"))
        await self._wait_for_requests(_LAST_READ_SECONDS)
        await self._wait_for_requests(_LAST_WRITE_SECONDS, drops_slow_readers=True)
        if self._tasks:  # An end event that the tables have not taken is in the log by now.
            log.error("stopped before every request had ended", extra={"requests": len(self._tasks)})
        for connection in list(self._connections):
            connection.transport.abort()
        while self._tasks:  # A cancelled request goes on to try the tables again, so once is not enough.
            for task in self._tasks:
                task.cancel()
            _, self._tasks = await asyncio.wait(self._tasks, timeout=_CANCEL_SECONDS)

    async def _wait_for_requests(
        self, seconds: float, is_hurried: Callable[[], bool] = lambda: False, drops_slow_readers: bool = False
    ) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while (self._tasks or self._connections) and not is_hurried():
                    for connection in list(self._connections):
                        connection.take_no_more_requests()
                        if drops_slow_readers and connection.transport.get_write_buffer_size():
                            connection.transport.abort()
                    await asyncio.sleep(_POLL_SECONDS)
