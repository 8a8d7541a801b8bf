"""Passing a provider's stream to the caller, and ending the generation before the last of it goes out."""

import asyncio
from contextlib import AbstractContextManager, nullcontext

from farebox.gateway.http.outbox import Outbox
from farebox.gateway.planning.edits import ASK_FOR_USAGE
from farebox.gateway.refusals import Refusal
from farebox.gateway.relaying.generation import Cut, Generation
from farebox.gateway.relaying.ids import ids_to_record, record_ids
from farebox.gateway.relaying.whole import MAX_REPLY_BYTES, TOO_LARGE, answer_headers
from farebox.gateway.running import CutReason
from farebox.gateway.upstream import TooLarge, Unsent
from farebox.ledger.cancels import Cancel
from farebox.providers.client import Answer, ConnectionLost
from farebox.telemetry import Metric
from farebox.wire.reply import Role
from farebox.wire.sse import FrameSplitter

_LINGER_SECONDS = 2  # For whatever follows the closing frame.
_OPENING_SECONDS = 0.25  # For an error that follows an opening frame at once.
_MAX_OPENING_BYTES = 1 << 20
_HANG_UP_SECONDS = 1  # A stream that ends within this is charged what it reports, and not an estimate.

_INTERRUPTED = "stream_interrupted"
_BROKEN = "The stream ended before the reply was complete. Only what was produced is charged; send the request again."
_FAILED = "The provider reported an error, which is in the frames before this one."
_CALLERS_CUTS = ("cancelled", "hung_up")
_CUT_CAUSES: dict[CutReason, str] = {
    "deadline": "it reached the gateway's deadline",
    "silence": "the provider fell silent",
    "size": f"one frame was {TOO_LARGE}",
    "shutdown": "the gateway is shutting down",
    "cancelled": "it was cancelled",
    "hung_up": "the caller hung up",
    "error": "something went wrong on our side",
}

_Frames = tuple[bytes, bytes]  # Those that can go out now, and those after them that may prove the last.


def is_stream(generation: Generation, answer: Answer) -> bool:
    content_type = answer.headers.get("content-type", "").lower()
    return "event-stream" in content_type or ("json" not in content_type and generation.plan.body.is_active("stream"))


class Stream:
    def __init__(self, generation: Generation, answer: Answer) -> None:
        self._generation = generation
        self._answer = answer
        self._call = generation.call
        self._reply = generation.call.reply
        self._redact = generation.call.candidate.auth.redact
        self._hides_usage = ASK_FOR_USAGE in generation.call.candidate.edits
        self._splitter = FrameSplitter()
        self._unsent = Unsent(generation.exchange.memory, MAX_REPLY_BYTES)
        self._opening: list[_Frames] = []
        self._is_whole = False
        self._cut: CutReason | None = None

    async def fails_at_once(self) -> bool:
        """Look at the first frames before the caller has any, so that a route can still move on."""
        reply, loop = self._reply, asyncio.get_running_loop()
        size = 0
        patience = asyncio.timeout(self._generation.exchange.host.heartbeat_seconds)
        try:
            async with patience:
                while not (reply.failed or reply.has_output or reply.closed or size > _MAX_OPENING_BYTES):
                    had_spoken = reply.has_spoken
                    if not (chunk := await self._answer.read()):
                        return not (reply.has_spoken or self._splitter.pending_bytes)
                    size += len(chunk)
                    self._opening.append(self._read(chunk))
                    if reply.has_spoken and not had_spoken:
                        patience.reschedule(loop.time() + _OPENING_SECONDS)
        except TimeoutError:
            if not patience.expired():
                raise
        return reply.failed and not reply.has_output

    async def relay(self) -> None:
        generation = self._generation
        headers = [*answer_headers(generation, self._answer), (b"cache-control", b"no-cache")]
        outbox = Outbox(generation.exchange, self._answer.status, headers)
        try:
            try:
                with self._stoppable():
                    # In a task of its own, a chunk resumes one coroutine and not each between here and the server.
                    await asyncio.create_task(self._pump(outbox))
            except Cut as cut:
                self._cut = None if self._reply.closed else cut.reason
                self._is_whole = self._reply.closed
            except ConnectionLost:
                self._is_whole = self._reply.closed
            await self._end(outbox)
            await outbox.close(self._closing_error(outbox), generation.seconds_left())
        finally:
            outbox.abandon()

    def _stoppable(self) -> AbstractContextManager[None]:
        """Where a provider runs on after a close, it bills the whole reply anyway, so that is read to its end."""
        generation = self._generation
        if not (self._call.candidate.model.provider.stops_on_close and generation.hold):
            return nullcontext()
        loop = asyncio.get_running_loop()
        generation.exchange.on_hang_up(lambda: loop.call_later(_HANG_UP_SECONDS, generation.cut, "hung_up"))
        cancel = Cancel(generation.caller.account_name, generation.caller.key.resource, generation.hold.generation_id)
        return generation.services.running.cancellable(generation.services.store, cancel, generation.cut)

    async def _pump(self, outbox: Outbox) -> None:
        """Read the provider to its end."""
        reply, answer = self._reply, self._answer
        for frames in self._opening:
            self._send(outbox, frames)
        if not reply.closed:
            async with self._generation.waiting_for_provider():
                chunk = await answer.read()
                self._generation.note_first_byte()
                while chunk:
                    self._send(outbox, self._read(chunk))
                    if reply.closed:
                        break
                    if outbox.is_behind:
                        await outbox.make_room()
                    chunk = await answer.read()
        if reply.closed:
            await self._linger(outbox)
        self._is_whole = self._read_rest(outbox)

    async def _linger(self, outbox: Outbox) -> None:
        """After the closing frame, which waits for the end event, and so for any usage that is still to come."""
        outbox.keep_deferred()
        self._is_whole = True
        if self._reply.has_usage:
            await self._end(outbox)
            outbox.put(b"")
        async with self._generation.waiting_for_provider(), asyncio.timeout(_LINGER_SECONDS):
            while chunk := await self._answer.read():
                self._send(outbox, self._read(chunk))
                outbox.keep_deferred()

    def _read_rest(self, outbox: Outbox) -> bool:
        """Whether the stream had a proper end. It may leave off the last blank line, but half a frame is a break."""
        reply, rest = self._reply, self._splitter.rest()
        if rest.lstrip().startswith(b"{") and not reply.is_complete:  # JSON, under a stream's content type.
            rest = reply.read_whole(rest)
        elif rest.strip() and not rest.lstrip().startswith(b":"):
            rest, role = reply.read_frame(rest)
            if role is Role.CONTENT:
                return reply.closed
            if role is Role.USAGE_ONLY and self._hides_usage:
                rest = b""
        if rest and reply.is_complete:
            outbox.defer(self._redact(rest))
        return reply.is_complete

    def _read(self, chunk: bytes) -> _Frames:
        """Frames that came in one read go out in one write."""
        reply = self._reply
        text_bytes = reply.output.text_bytes
        ready: list[bytes] = []
        deferred: list[bytes] = []
        for frame in self._splitter.feed(chunk):
            frame, role = reply.read_frame(frame)
            if self._generation.has_ended or (role is Role.CONTENT and not reply.closed):
                if deferred:
                    ready += deferred
                    deferred = []
                ready.append(frame)
            elif not (role is Role.USAGE_ONLY and self._hides_usage):
                deferred.append(frame)
        if reply.output.text_bytes != text_bytes:
            self._call.note_output()
        if (pending_bytes := self._splitter.pending_bytes) != self._unsent.size:
            try:
                self._unsent.resize(pending_bytes)
            except TooLarge:
                reply.output.add_unread(pending_bytes)
                self._splitter = FrameSplitter()
                raise Cut("size") from None
        return b"".join(ready), b"".join(deferred)

    def _send(self, outbox: Outbox, frames: _Frames) -> None:
        ready, deferred = frames
        if ready:
            outbox.put(self._redact(ready))
        if deferred:
            outbox.defer(self._redact(deferred))

    async def _end(self, outbox: Outbox) -> None:
        generation, reply = self._generation, self._reply
        outbox.keep_deferred()
        if generation.has_ended:
            return
        if reply.failed:
            generation.note_told(200, "provider_error", "The provider's own error, passed on within the stream.")
        elif self._cut not in _CALLERS_CUTS and (message := self._closing_message(outbox)):
            generation.note_told(200, _INTERRUPTED, message)
        if self._cut and not reply.failed:
            await generation.end_cut(self._cut, "cancelled" if self._cut in _CALLERS_CUTS else _INTERRUPTED)
        else:
            usage = self._call.usage(is_broken=not self._is_whole)
            if reply.failed or not self._is_whole:
                generation.note_provider_failure()
            if usage is None and not reply.is_unbilled_refusal:
                generation.metrics[Metric.UNBILLED_CALLS] = 1
            await generation.end(usage, self._outcome())
        if records := ids_to_record(generation):
            await record_ids(generation, records)

    def _outcome(self) -> str:
        if self._reply.failed:
            return "provider_error"
        if not self._is_whole:
            return _INTERRUPTED
        return "refusal" if self._reply.is_unbilled_refusal else "ok"

    def _closing_error(self, outbox: Outbox) -> bytes:
        """The frame that makes an SDK raise, unless the reply is whole or the provider's own error will do that."""
        if not (message := self._closing_message(outbox)):
            return b""
        envelope = Refusal(_INTERRUPTED, message).envelope(self._generation.exchange.request_id)
        return b"event: error\ndata: %b\n\n" % envelope

    def _closing_message(self, outbox: Outbox) -> str | None:
        if self._cut:
            cause = _CUT_CAUSES[self._cut]
            return f"The stream was cut, because {cause}. The provider's work until then is charged as an estimate."
        if not self._is_whole or outbox.has_dropped:
            return _BROKEN
        return _FAILED if self._reply.failed and not self._reply.sdk_raises else None
