"""Frames on their way to a caller. A caller who is slow, or gone, never stops the provider being read."""

import asyncio
import types
from collections import deque
from collections.abc import Awaitable, Generator
from contextlib import suppress
from typing import Any

from farebox.gateway.http.exchange import Exchange, Headers

_HEARTBEAT = b": keep-alive\n\n"
_MAX_BACKLOG_BYTES = 32 << 20
_STALL_SECONDS = 30
_WRITE_BYTES = 1 << 18
_GRACE_SECONDS = 0.5


class Outbox:
    def __init__(self, exchange: Exchange, status: int, headers: Headers) -> None:
        self._exchange = exchange
        self._send = exchange.send
        self._loop = asyncio.get_running_loop()
        self._frames: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._deferred: list[bytes] = []
        self._grace: asyncio.TimerHandle | None = None
        self._is_closed = False
        self._latest = b""
        self._has_ids = False
        self._sent = asyncio.Event()
        self._last_frame_at = self._loop.time()
        self._heartbeat = self._loop.call_later(exchange.host.heartbeat_seconds, self._beat)
        self._writer: asyncio.Task[None] | None = None
        self.is_behind = False  # The writer is waiting on the caller, and frames queue up.
        self.has_dropped = False  # The caller fell too far behind, and has lost frames.
        self._begin(exchange.start(status, headers))

    def put(self, frame: bytes) -> None:
        if self._deferred:
            self._release()
        if not self.has_dropped:
            self._enqueue(frame)

    def defer(self, frame: bytes) -> None:
        """Keep back, for a moment, a frame that may prove the last: that one must follow the end event."""
        self._deferred.append(frame)
        self._grace = self._grace or self._loop.call_later(_GRACE_SECONDS, self._release)

    def keep_deferred(self) -> None:
        """Until the next `put`, or `close`."""
        if self._grace:
            self._grace.cancel()
            self._grace = None

    async def make_room(self) -> None:
        while self._backlog_bytes > _MAX_BACKLOG_BYTES:
            self._sent.clear()
            try:
                await asyncio.wait_for(self._sent.wait(), _STALL_SECONDS)
            except TimeoutError:
                self.has_dropped = True
                self._frames.clear()
                self._backlog_bytes = 0

    async def close(self, last: bytes, seconds: float) -> None:
        self._release()
        self._is_closed = True
        self._enqueue(last)
        if self._writer:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._writer, max(seconds, 1))

    def abandon(self) -> None:
        self.keep_deferred()
        self._heartbeat.cancel()
        if self._writer:
            self._writer.cancel()

    def _release(self) -> None:
        self.keep_deferred()
        deferred, self._deferred = self._deferred, []
        if deferred:
            self.put(b"".join(deferred))

    def _enqueue(self, frame: bytes) -> None:
        self._latest = frame
        self._last_frame_at = self._loop.time()
        if self.is_behind:
            self._frames.append(frame)
            self._backlog_bytes += len(frame)
        else:
            self._begin(self._send({"type": "http.response.body", "body": frame, "more_body": not self._is_closed}))

    def _begin(self, sending: Awaitable[None]) -> None:
        """A send nearly always ends without waiting, so it is run here, and given a task only if it does wait."""
        steps = sending.__await__()
        for awaited in steps:
            self._writer = self._loop.create_task(self._catch_up(_resumed(steps, awaited)))
            self.is_behind = True
            break

    def _beat(self) -> None:
        seconds = self._exchange.host.heartbeat_seconds
        if self._loop.time() >= self._last_frame_at + seconds - 0.01 and not self._is_closed:
            # Once a stream has had an id, the OpenAI SDK takes any blank line for an event, and fails to parse it.
            self._has_ids = self._has_ids or self._latest.startswith(b"id:") or b"\nid:" in self._latest
            self._enqueue(_HEARTBEAT[:-1] if self._has_ids else _HEARTBEAT)
        if not self._is_closed:
            self._heartbeat = self._loop.call_at(self._last_frame_at + seconds, self._beat)

    async def _catch_up(self, sending: Awaitable[None]) -> None:
        await sending
        frames = self._frames
        while frames:
            batch, size = [], 0
            while frames and size < _WRITE_BYTES:
                batch.append(frames.popleft())
                size += len(batch[-1])
            self._backlog_bytes -= size
            self._sent.set()
            more = bool(frames) or not self._is_closed
            await self._send({"type": "http.response.body", "body": b"".join(batch), "more_body": more})
        self.is_behind = False


@types.coroutine
def _resumed(steps: Generator[Any, Any, None], awaited: object) -> Generator[Any, Any, None]:
    """The rest of a coroutine that has got as far as waiting on `awaited`."""
    yield awaited
    yield from steps
