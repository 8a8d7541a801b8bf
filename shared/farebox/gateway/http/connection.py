"""One caller's connection to our own server: HTTP/1.1, parsed by httptools, with a bound on every size and wait.

A caller is given patience whenever we wait on it. Waiting uses it up and bytes earn it back, up to where it began.
So silence is soon noticed, and so is a trickle.
"""

import asyncio
from collections import deque
from typing import Protocol
from urllib.parse import unquote

import httptools

from farebox.gateway.http.content import too_slow
from farebox.gateway.http.exchange import EXTENSION, Headers, Message
from farebox.gateway.http.request import Request
from farebox.gateway.refusals import Refusal
from farebox.wire.body import MAX_BODY_BYTES

MAX_HEAD_BYTES = 32 << 10
MAX_HEADERS = 200

_SLOWEST_BYTES_PER_SECOND = 4 << 10
_MAX_PIPELINED = 16
_MAX_DISCARDED_BYTES = 2 * MAX_BODY_BYTES
# Longer than Lambda Web Adapter and load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75


class Owner(Protocol):
    """What a connection needs of its server."""

    buffer: memoryview  # Shared, since each read is parsed before the next.
    date_header: bytes
    patience_seconds: float

    def enter(self, connection: "Connection") -> None: ...

    def leave(self, connection: "Connection") -> None: ...

    def start(self, scope: Message, request: Request, connection: "Connection") -> None: ...


class Connection(asyncio.BufferedProtocol):
    transport: asyncio.Transport

    def __init__(self, server: Owner) -> None:
        self._server = server
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)  # None: input is ignored.
        self._url = b""
        self._headers: Headers = []
        self._arriving: Request | None = None  # Its head is whole, and its body is not.
        self._unanswered: deque[tuple[Message, Request]] = deque()  # Only the first is running.
        self._head_bytes = 0
        self._discarded_bytes = 0
        self._written_bytes = 0  # Those that the caller had not taken at the last look at the time, and later ones.
        self._patience_seconds = server.patience_seconds
        self._is_paused = False
        self._is_lingering = False
        self._waited_seconds = 0.0  # Since the last response, or the first byte of the next request.
        self.writable = asyncio.Event()
        self.writable.set()

    # From the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]
        self._server.enter(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._server.leave(self)
        self._parser = self._arriving = None
        self.writable.set()
        unanswered, self._unanswered = self._unanswered, deque()
        for _, request in unanswered:
            request.hang_up()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def get_buffer(self, size_hint: int) -> memoryview:
        """Little is read until the app, which checks the key first, asks for a body."""
        if self._is_lingering or (self._arriving and self._arriving.is_being_read):
            return self._server.buffer
        return self._server.buffer[: max(1, MAX_HEAD_BYTES - self._head_bytes)]

    def buffer_updated(self, size: int) -> None:
        if self._parser is None:
            self._discarded_bytes += size
            if self._discarded_bytes > _MAX_DISCARDED_BYTES:
                self.transport.abort()
            return
        if self._arriving:
            self._earn_patience(size)
        elif not self._head_bytes:
            self._waited_seconds = 0
        self._head_bytes += size  # Chunk sizes and trailers count too, until the next bytes of a body.
        self._parse(self._server.buffer[:size])
        if self._head_bytes >= MAX_HEAD_BYTES:
            self.refuse(_too_many_headers())
        self.adjust_reading()

    # From the parser.

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self._headers) >= MAX_HEADERS:
            raise _too_many_headers()
        self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        parser = self._parser
        assert parser
        if parser.should_upgrade():
            return
        if len(self._unanswered) >= _MAX_PIPELINED:
            raise Refusal(None, f"At most {_MAX_PIPELINED} requests may wait on one connection. Send this one again.")
        url = httptools.parse_url(self._url)
        method, is_current = parser.get_method().decode(), parser.get_http_version() == "1.1"
        request = self._arriving = Request(self, method, is_current, is_current and parser.should_keep_alive())
        request.expects_continue = is_current and dict(self._headers).get(b"expect", b"").lower() == b"100-continue"
        self._queue(request, method, unquote((url.path or b"/").decode("latin-1")), url.query or b"")

    def on_body(self, chunk: bytes) -> None:
        assert self._arriving
        self._head_bytes = 0
        self._arriving.add_body(chunk)

    def on_message_complete(self) -> None:
        if request := self._arriving:
            self._arriving = None
            self._head_bytes = 0
            self._headers = []  # Trailers, which nothing reads.
            request.end_body()
            if not request.keeps_alive:
                self._parser = None

    # From its requests.

    def date_header(self) -> bytes:
        return self._server.date_header

    def write(self, data: bytes) -> None:
        """What is sent to a caller who has left is dropped."""
        if not self.transport.is_closing():
            self._written_bytes += len(data)
            self.transport.write(data)

    def adjust_reading(self) -> None:
        """Reading otherwise goes on while a request runs, since that is how a hang-up is seen."""
        should_pause = len(self._unanswered) > 1 or (self._arriving is not None and self._arriving.is_full())
        if should_pause != self._is_paused and not self.transport.is_closing():
            self._is_paused = should_pause
            (self.transport.pause_reading if should_pause else self.transport.resume_reading)()

    def finish(self, request: Request) -> None:
        if not self._unanswered:
            return  # The caller has left.
        self._unanswered.popleft()
        self._waited_seconds = 0
        if not request.keeps_alive:
            self._close_after(request)
        elif self._unanswered:
            self._server.start(*self._unanswered[0], self)
        self.adjust_reading()

    # From the server.

    @property
    def is_idle(self) -> bool:
        """It has no request, or its caller has stalled for some time."""
        is_unused = not self._unanswered and not self.transport.get_write_buffer_size()
        return is_unused or self._patience_seconds < self._server.patience_seconds / 2

    def refuse(self, refusal: Refusal) -> None:
        """Answer whatever is arriving with this, and read no further request."""
        if self._parser is None:
            return
        self._parser = None
        if self._arriving:
            self._arriving.fail_body(refusal)
        else:
            request = Request(self, "", is_chunked=False, keeps_alive=False)
            request.refusal = refusal
            self._queue(request, "", "", b"")

    def refuse_unfinished_body(self, refusal: Refusal) -> None:
        if self._arriving:
            self.refuse(refusal)

    def take_no_more_requests(self) -> None:
        for _, request in self._unanswered:
            request.keeps_alive = False
        if not self._unanswered:
            self.transport.close()

    def note_time(self, seconds: float) -> None:
        unsent_bytes = self.transport.get_write_buffer_size()
        self._earn_patience(self._written_bytes - unsent_bytes)
        self._written_bytes = unsent_bytes
        if unsent_bytes:
            if self._has_run_out(seconds):
                self.transport.abort()
        elif self._arriving:
            if self._arriving.is_being_read and self._has_run_out(seconds):
                self.refuse(too_slow("body"))
        else:
            self._patience_seconds = self._server.patience_seconds
            if not self._unanswered:
                self._note_time_without_request(seconds)

    def _note_time_without_request(self, seconds: float) -> None:
        self._waited_seconds += seconds
        is_overdue = self._waited_seconds > self._server.patience_seconds
        if self._is_lingering:
            if is_overdue:
                self.transport.close()
        elif self._head_bytes:
            if is_overdue:
                self.refuse(too_slow("headers"))
        elif self._waited_seconds > _KEEP_ALIVE_SECONDS:
            self.transport.close()

    def _earn_patience(self, size: int) -> None:
        earned_seconds = size / _SLOWEST_BYTES_PER_SECOND
        self._patience_seconds = min(self._server.patience_seconds, self._patience_seconds + earned_seconds)

    def _has_run_out(self, waited_seconds: float) -> bool:
        self._patience_seconds -= waited_seconds
        return self._patience_seconds < 0

    def _parse(self, data: memoryview) -> None:
        assert self._parser
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            cause = error.__context__
            self.refuse(cause if isinstance(cause, Refusal) else _not_http())

    def _decline_upgrade(self, rest: memoryview) -> None:
        """curl and Java offer HTTP/2 so. The parser then skips the body, so a new one gets the head with no offer."""
        kept = [header for header in self._headers if header[0] != b"upgrade"]
        if self._parser is None or len(kept) == len(self._headers):
            return self.refuse(_not_http())
        line = b"%b %b HTTP/%b\r\n" % (self._parser.get_method(), self._url, self._parser.get_http_version().encode())
        self._parser, self._url, self._headers = httptools.HttpRequestParser(self), b"", []
        return self._parse(memoryview(line + b"".join(b"%b: %b\r\n" % header for header in kept) + b"\r\n" + rest))

    def _queue(self, request: Request, method: str, path: str, query: bytes) -> None:
        scope = {
            "type": "http",
            "method": method,
            "path": path,
            "query_string": query,
            "headers": self._headers,
            "extensions": {EXTENSION: request},
        }
        self._url, self._headers, self._head_bytes = b"", [], 0
        self._unanswered.append((scope, request))
        if len(self._unanswered) == 1:
            self._server.start(scope, request, self)

    def _close_after(self, request: Request) -> None:
        """To close on a caller who is still sending would reset the connection, and lose the response."""
        is_caller_done = request.is_whole and not self._unanswered and not self._head_bytes
        self._parser = self._arriving = None
        self._unanswered.clear()
        if is_caller_done or self.transport.is_closing():
            self.transport.close()
        else:
            self._is_lingering = True
            self.transport.write_eof()


def _too_many_headers() -> Refusal:
    limit = f"{MAX_HEADERS} headers, or {MAX_HEAD_BYTES:,} bytes with its URL"
    return Refusal("headers_too_large", f"The request has more than {limit}. Send fewer or shorter ones.")


def _not_http() -> Refusal:
    return Refusal(None, "The request is not valid HTTP/1.1. This address speaks neither TLS nor HTTP/2.")
