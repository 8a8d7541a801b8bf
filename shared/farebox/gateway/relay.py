"""Passing a provider's answer to the caller, and ending the generation before the last of it goes out."""

import asyncio

from farebox.gateway.generation import Generation
from farebox.gateway.http.exchange import Headers
from farebox.gateway.http.outbox import Outbox
from farebox.gateway.plan import ASK_FOR_USAGE
from farebox.gateway.refusals import Refusal
from farebox.money import usd_text
from farebox.providers.client import Answer, ConnectionLost
from farebox.telemetry import Metric
from farebox.wire.reply import Reply, Role
from farebox.wire.sse import FrameSplitter

MAX_JSON_BYTES = 64 * 1024 * 1024

_RELAYED_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")
_LINGER_SECONDS = 2  # For whatever follows the closing frame.
_INTERRUPTED = (
    "The stream ended before the reply was complete. Only what was produced is charged; send the request again."
)


def is_stream(generation: Generation, answer: Answer) -> bool:
    content_type = answer.headers.get("content-type", "").lower()
    is_expected = "json" not in content_type and generation.plan.body.is_active("stream")
    return 200 <= answer.status < 300 and ("event-stream" in content_type or is_expected)


async def read_whole(generation: Generation, answer: Answer) -> bytes:
    length = answer.headers.get("content-length", "")
    announced = int(length) if length.isdecimal() else 0
    chunks: list[bytes] = []
    size = 0
    while max(size, announced) <= MAX_JSON_BYTES:
        chunk = await answer.read()
        if not chunk:
            return b"".join(chunks)
        chunks.append(chunk)
        size += len(chunk)
    generation.metrics[Metric.UNBILLED_CALLS] = 1
    message = f"The provider's reply is over {MAX_JSON_BYTES:,} bytes. Nothing was charged; ask for less, or stream it."
    raise Refusal("upstream_response_too_large", message, final=True)


async def relay_whole(generation: Generation, answer: Answer, content: bytes) -> None:
    generation.note_first_byte()
    demand = generation.plan.demand
    reply = Reply(demand.protocol, generation.candidate.model.id)
    renamed = reply.read_whole(content)
    usage = reply.usage(demand.prompt_bytes)
    if 200 <= answer.status < 300:
        content = renamed
        outcome = "provider_error" if reply.failed else "ok"
        if usage is None and not reply.failed:
            generation.metrics[Metric.UNBILLED_CALLS] = 1
    else:
        outcome = f"status_{answer.status}"
        usage = None if usage and usage.estimated else usage
        if answer.status >= 500:
            generation.metrics[Metric.PROVIDER_FAILURES] = len(generation.attempts) + 1
    await generation.end(usage, outcome)
    headers = _headers(generation, answer)
    if generation.hold:
        headers.append(generation.services.header("charge-usd", usd_text(generation.charge_nanos)))
    await generation.exchange.respond(answer.status, generation.redact(content), headers)


async def relay_stream(generation: Generation, answer: Answer) -> None:
    exchange = generation.exchange
    headers = [*_headers(generation, answer), (b"cache-control", b"no-cache")]
    stream = _Stream(generation, Outbox(exchange, answer.status, headers))
    try:
        is_whole = False
        try:
            # In a task of its own, a chunk resumes one coroutine and not every one between here and the server.
            is_whole = await asyncio.create_task(stream.pump(answer))
        finally:
            await stream.end(is_whole)
        error = Refusal("stream_interrupted", _INTERRUPTED).envelope(exchange.request_id)
        last = b"" if is_whole and not stream.outbox.has_dropped else b"event: error\ndata: %b\n\n" % error
        await stream.outbox.close(last, generation.seconds_left())
    finally:
        stream.outbox.abandon()


class _Stream:
    def __init__(self, generation: Generation, outbox: Outbox) -> None:
        self._generation = generation
        self._reply = Reply(generation.plan.demand.protocol, generation.candidate.model.id)
        self._hides_usage = ASK_FOR_USAGE in generation.candidate.edits
        self._splitter = FrameSplitter()
        self.outbox = outbox

    async def pump(self, answer: Answer) -> bool:
        """Read the provider to its end, and return whether that was a proper one."""
        reply = self._reply
        try:
            async with self._generation.provider_time():
                chunk = await answer.read()
                self._generation.note_first_byte()
                while chunk:
                    self._pass_on(chunk)
                    if reply.closed:
                        break
                    if self.outbox.is_behind:
                        await self.outbox.make_room()
                    chunk = await answer.read()
            if reply.closed:
                await self._linger(answer)
        except (ConnectionLost, TimeoutError):
            return reply.closed
        # A provider may leave off the last blank line, but half a frame is a break.
        rest = self._splitter.rest()
        if rest.lstrip().startswith(b"{") and not reply.is_complete:  # JSON, under a stream's content type.
            rest = reply.read_whole(rest)
        elif rest.strip() and not rest.lstrip().startswith(b":"):
            rest, role = reply.read_frame(rest)
            if role is Role.CONTENT:
                return reply.closed
            if role is Role.USAGE_ONLY and self._hides_usage:
                rest = b""
        if rest and reply.is_complete:
            self.outbox.defer(self._generation.redact(rest))
        return reply.is_complete

    async def _linger(self, answer: Answer) -> None:
        """After the closing frame, which waits for the end event, and so for any usage that is still to come."""
        self.outbox.keep_deferred()
        if self._reply.has_usage:
            await self.end(is_whole=True)
            self.outbox.put(b"")
        async with asyncio.timeout(min(_LINGER_SECONDS, self._generation.provider_seconds_left())):
            while chunk := await answer.read():
                self._pass_on(chunk)
                self.outbox.keep_deferred()

    def _pass_on(self, chunk: bytes) -> None:
        """Frames that came in one read go out in one write."""
        reply, generation = self._reply, self._generation
        ready: list[bytes] = []
        deferred: list[bytes] = []
        for frame in self._splitter.feed(chunk):
            frame, role = reply.read_frame(frame)
            if generation.has_ended or (role is Role.CONTENT and not reply.closed):
                if deferred:
                    ready += deferred
                    deferred = []
                ready.append(frame)
            elif not (role is Role.USAGE_ONLY and self._hides_usage):
                deferred.append(frame)
        if ready:
            self.outbox.put(generation.redact(b"".join(ready)))
        if deferred:
            self.outbox.defer(generation.redact(b"".join(deferred)))

    async def end(self, is_whole: bool) -> None:
        generation, reply = self._generation, self._reply
        self.outbox.keep_deferred()
        if not generation.has_ended:
            if not is_whole:
                generation.metrics[Metric.PROVIDER_FAILURES] = len(generation.attempts) + 1
            outcome = "provider_error" if reply.failed else "ok" if is_whole else "stream_interrupted"
            await generation.end(reply.usage(generation.plan.demand.prompt_bytes, broken=not is_whole), outcome)


def _headers(generation: Generation, answer: Answer) -> Headers:
    candidate = generation.candidate
    headers = [
        (name.encode(), generation.redact(value.encode("ascii", "replace")))
        for name in _RELAYED_HEADERS
        if (value := answer.headers.get(name))
    ]
    if candidate.edits:
        headers.append(generation.services.header("rewrites", ", ".join(candidate.edits)))
    if candidate.model.entry.status == "deprecated":
        headers.append(generation.services.header("model-status", "deprecated"))
    return headers
