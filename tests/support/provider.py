"""A scriptable provider over real HTTP.

Unscripted, it answers every protocol, JSON or streamed, with `TEXT` and the standard usage: 100 in, 50 out.

    gate = Gate()
    provider.script(Reply.sse(frame({...}), gate, b"data: [DO", Stall(0.1), b"NE]\\n\\n"))
    provider.script(Reply.json({...}, status=429))
    ...
    gate.open()
    assert provider.requests[0].body == b"..."
"""

import asyncio
import json
import socket
import struct
import threading
import time
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web

from farebox.gateway.http.content import zstd
from farebox.local.loopback import LoopbackServer
from farebox.local.replies import PROTOCOLS, STREAMED_PROTOCOLS, Answer, frame
from tests.support.waiting import wait_until

__all__ = ["PAUSE", "RESET", "FakeProvider", "Gate", "Received", "Reply", "Stall", "frame", "standard_answer"]

INPUT_TOKENS, OUTPUT_TOKENS = 100, 50
PIECES = ("Hello", " there", ".")
TEXT = "".join(PIECES)

RESET = object()
"""A step that resets the connection."""

PAUSE = object()
"""A step just long enough for the peer to read what came before it."""


@dataclass(frozen=True)
class Stall:
    """A step of silence: by default, until the test ends."""

    seconds: float = 3600


class Gate:
    """A step that waits until the test calls `open()`. Any number of replies may wait at one gate."""

    def __init__(self):
        self.arrivals = 0
        self.is_open = False

    def open(self):
        self.is_open = True

    def wait_for(self, arrivals=1):
        """Block until that many replies have reached the gate."""
        wait_until(lambda: self.arrivals >= arrivals)


@dataclass(frozen=True)
class Received:
    method: str
    path: str  # with any query
    headers: dict  # names in lower case
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Reply:
    """Steps, in order: bytes (each is written by itself), a `Gate`, a `Stall`, `PAUSE` or `RESET`.

    `before` are steps that come before the status line. `compress` is "gzip", "deflate" or "zstd", flushed at each
    step. The body is chunked unless `headers` has a content-length.
    """

    def __init__(self, *steps, status=200, headers=None, content_type="application/json", before=(), compress=None):
        self.steps, self.status, self.before, self.compress = steps, status, before, compress
        self.headers = {"content-type": content_type} | {name.lower(): text for name, text in (headers or {}).items()}
        if compress:
            self.headers["content-encoding"] = compress

    @classmethod
    def json(cls, body, **options):
        """A whole body: bytes as they are, anything else as JSON."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        reply = cls(content, **options)
        if not reply.compress:
            reply.headers.setdefault("content-length", str(len(content)))
        return reply

    @classmethod
    def sse(cls, *steps, **options):
        return cls(*steps, **{"content_type": "text/event-stream"} | options)

    @classmethod
    def standard(cls, request, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS, **options):
        """The unscripted reply to a `Received`. A chat stream has usage only if the request asks for it."""
        protocol = next((name for path, name in PROTOCOLS.items() if request.path.split("?")[0].endswith(path)), None)
        if protocol is None:
            return cls.json({"error": {"message": "no such endpoint"}}, status=404)
        body = request.json
        answer = standard_answer(body.get("model"), input_tokens, output_tokens)
        if body.get("stream") and protocol in STREAMED_PROTOCOLS:
            return cls.sse(*answer.frames(protocol, body), **options)
        return cls.json(answer.body(protocol), **options)


def standard_answer(model="small-1", input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS):
    """Material for scripts: `.body(protocol)` is a dict, and `.frames(protocol, request_json)` a list of bytes."""
    return Answer(model, PIECES, input_tokens, output_tokens, vectors=[[0.6, 0.8]])


class FakeProvider:
    """Answers at `base_url` (and under any path prefix, so that one can play several), recording `requests`."""

    def __init__(self):
        self._epoch = threading.Event()
        self.reset()
        self._server = LoopbackServer(self._answer)
        self.url = self._server.url
        self.base_url = f"{self.url}/v1"

    def script(self, *replies):
        """Answer the next requests with these, one each: a `Reply`, or a function from `Received` to one."""
        self._script.extend(replies)

    def always(self, reply):
        """Answer with this whenever the script is empty."""
        self._default = reply

    def reset(self):
        """Forget requests and scripts, and cut off replies that are still waiting."""
        self._epoch.set()
        self._epoch = threading.Event()
        self.requests, self._script, self._default = [], deque(), Reply.standard

    def close(self):
        self.reset()
        self._server.close()

    async def _answer(self, request):
        ended = self._epoch
        headers = {name.lower(): ", ".join(request.headers.getall(name)) for name in request.headers}
        received = Received(request.method, request.raw_path, headers, await request.read())
        self.requests.append(received)
        reply = self._script.popleft() if self._script else self._default
        reply = reply(received) if callable(reply) else reply
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        with suppress(ConnectionError):
            for step in reply.before:
                await _perform(step, request, ended)
            await response.prepare(request)
            await response.write(b"")  # sends the head
            for step in _compressed(reply.steps, reply.compress) if reply.compress else reply.steps:
                await (response.write(step) if isinstance(step, bytes) else _perform(step, request, ended))
        return response


def _compressed(steps, encoding):
    if encoding == "zstd":
        compressor, flush = zstd.ZstdCompressor(), zstd.ZstdCompressor.FLUSH_BLOCK
    else:
        compressor, flush = zlib.compressobj(wbits={"gzip": 31, "deflate": 15}[encoding]), zlib.Z_SYNC_FLUSH
    for step in steps:
        yield compressor.compress(step) + compressor.flush(flush) if isinstance(step, bytes) else step
    yield compressor.flush()


async def _perform(step, request, ended):
    clock = asyncio.get_running_loop().time
    if isinstance(step, Gate):
        step.arrivals += 1
        while not (step.is_open or ended.is_set()):
            await asyncio.sleep(0.005)
    elif isinstance(step, Stall):
        until = clock() + step.seconds
        while clock() < until and not ended.is_set():
            await asyncio.sleep(min(0.02, until - clock()))
    elif step is PAUSE:
        await asyncio.sleep(0)
        time.sleep(0.0001)  # The loop's timers count whole milliseconds.
    else:
        assert step is RESET, f"not a step: {step!r}"
        await asyncio.sleep(0.05)  # a reset discards whatever the peer has not yet read
    if step is RESET or ended.is_set():
        if transport := request.transport:
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            transport.abort()
        raise ConnectionResetError
