"""Frames on their way to a caller. A caller who is slow, or gone, never stops the provider being read."""

import asyncio
from collections import deque
from contextlib import suppress

from farebox.gateway.http.exchange import Exchange, Headers, Message

_HEARTBEAT = b": keep-alive\n\n"
_MAX_BACKLOG_BYTES = 32 << 20
_STALL_SECONDS = 30
_WRITE_BYTES = 1 << 18
_GRACE_SECONDS = 0.5


class Outbox:
    def __init__(self, exchange: Exchange, status: int, headers: Headers) -> None:
        self._exchange = exchange
        self._extension = exchange.extension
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
        self._start_writer(exchange.head(status, headers))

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
        """Wait while the backlog is too long, or the memory budget is spent. A caller who stalls loses the rest."""
        memory = self._exchange.memory
        while self._frames and (self._backlog_bytes > _MAX_BACKLOG_BYTES or not memory.has_room()):
            self._sent.clear()
            try:
                await asyncio.wait_for(self._sent.wait(), _STALL_SECONDS)
            except TimeoutError:
                self.has_dropped = True
                self._count_backlog(-sum(map(len, self._frames)))
                self._frames.clear()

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
        if self.is_behind or not (self._extension and self._extension.write_now(frame, not self._is_closed)):
            self._frames.append(frame)
            self._count_backlog(len(frame))
            self._start_writer()

    def _start_writer(self, head: Message | None = None) -> None:
        if not self.is_behind:
            self.is_behind = True
            self._writer = self._loop.create_task(self._catch_up(head))

    def _beat(self) -> None:
        seconds = self._exchange.host.heartbeat_seconds
        if self._loop.time() >= self._last_frame_at + seconds - 0.01 and not self._is_closed:
            # Once a stream has had an id, the OpenAI SDK takes any blank line for an event, and fails to parse it.
            self._has_ids = self._has_ids or self._latest.startswith(b"id:") or b"\nid:" in self._latest
            self._enqueue(_HEARTBEAT[:-1] if self._has_ids else _HEARTBEAT)
        if not self._is_closed:
            self._heartbeat = self._loop.call_at(self._last_frame_at + seconds, self._beat)

    async def _catch_up(self, head: Message | None) -> None:
        if head:
            await self._exchange.send(head)
        frames = self._frames
        while frames:
            batch, size = [], 0
            while frames and size < _WRITE_BYTES:
                batch.append(frames.popleft())
                size += len(batch[-1])
            more = bool(frames) or not self._is_closed
            await self._exchange.send({"type": "http.response.body", "body": b"".join(batch), "more_body": more})
            self._count_backlog(-size)
            self._sent.set()
        self.is_behind = False

    def _count_backlog(self, size: int) -> None:
        self._backlog_bytes += size
        self._exchange.memory.add(size)
