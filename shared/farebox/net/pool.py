"""Connections to one origin, kept for a short while between requests. No request is ever sent twice."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from farebox.net.connection import Connection, Headers, Piece, Response
from farebox.net.route import Route

# Some servers, such as llama.cpp, close the connection just after a stream, having offered to keep it.
_REST_SECONDS = 0.5


@dataclass(frozen=True)
class Waits:
    connect_seconds: float
    silence_seconds: float
    idle_seconds: float  # A connection that was idle for longer may be dead. With 0, each request has its own.


class Pool:
    def __init__(self, origin: str, waits: Waits) -> None:
        self._route = Route(origin)
        self._waits = waits
        self._idle: deque[tuple[float, Connection]] = deque()  # Oldest first.
        self._resting: deque[tuple[float, Connection]] = deque()

    async def send(self, method: bytes, path: bytes, headers: Headers, body: Sequence[Piece]) -> Response:
        """Raises NotConnected, ConnectionBroke or TimeoutError. The caller closes the response."""
        route, connection = self._route, self._take_idle()
        if connection is None:
            connection = await route.connect(self._waits.connect_seconds, self._waits.silence_seconds)
            connection.on_release = self._keep
        length = (b"Content-Length", b"%d" % sum(map(len, body)))
        return await connection.send(method, route.target_prefix + path, [*route.headers, *headers, length], body)

    async def close(self) -> None:
        for waiting in (self._idle, self._resting):
            while waiting:
                waiting.pop()[1].abort()
        await asyncio.sleep(0)  # Sockets close in the loop's next turn.

    def _take_idle(self) -> Connection | None:
        now = time.time()  # The wall clock also counts the time for which the machine slept, or Lambda froze us.
        while self._resting and now - self._resting[0][0] >= _REST_SECONDS:
            self._idle.append(self._resting.popleft())
        while self._idle and now - self._idle[0][0] >= self._waits.idle_seconds:
            self._idle.popleft()[1].abort()
        while self._idle:
            idle_since, connection = self._idle.pop()
            if connection.is_open and now - idle_since < self._waits.idle_seconds:
                return connection
            connection.abort()
        return None

    def _keep(self, connection: Connection, response: Response) -> None:
        if not self._waits.idle_seconds:
            connection.abort()
        elif connection.is_open:
            was_stream = b"event-stream" in dict(response.headers).get(b"content-type", b"")
            (self._resting if was_stream else self._idle).append((time.time(), connection))
