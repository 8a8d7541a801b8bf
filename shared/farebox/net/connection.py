"""One connection to a server, and the response that is arriving on it. httptools does the parsing."""

import asyncio
import ssl
from collections.abc import Callable, Sequence

import httptools

Headers = list[tuple[bytes, bytes]]
Piece = bytes | bytearray | memoryview

_WRITE_BYTES = 1 << 18
_UNREAD_BYTES = 1 << 16
_MAX_HEAD_BYTES = 1 << 18


class ConnectionBroke(Exception):
    """The request may have reached the server. Silence is a TimeoutError instead."""


class Response:
    """Whatever arrived before a break is read first. A read that is cancelled loses nothing."""

    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._head_bytes = 0  # Since the last bytes of the body.
        self._is_closed = False
        self.unread_bytes = 0
        self.status = 0
        self.headers: Headers = []
        self.failure: str | None = None
        self.is_whole = False
        self.keeps_alive = False

    async def read(self) -> bytes:
        """The next bytes; empty at a clean end."""
        while not self._chunks:
            if self.is_whole:
                return b""
            if self.failure:
                raise ConnectionBroke(self.failure)
            await self._connection.news()
        content = b"".join(self._chunks)
        self._chunks.clear()
        self.unread_bytes = 0
        return content

    def close(self) -> None:
        """The connection can be used again if the response is whole. Otherwise it is closed, which the server sees."""
        if not self._is_closed:
            self._is_closed = True
            self.end("closed")
            self._connection.release(self)

    # From the connection.

    def feed(self, data: bytes) -> None:
        assert self._parser
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.keeps_alive = False
            self.end("the response is not valid HTTP")
        if self._head_bytes > _MAX_HEAD_BYTES:
            self.end("the response's headers are too long")

    def note_close(self, error: Exception | None) -> None:
        is_framed = any(name in (b"content-length", b"transfer-encoding") for name, _ in self.headers)
        if self.status and not (is_framed or error or self.failure):
            self.is_whole = True
        self.end(type(error).__name__ if error else "the server closed the connection")

    def end(self, failure: str) -> None:
        self._parser = None
        self.failure = self.failure or failure

    # From the parser.

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise ValueError("a second response")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # Or it is a trailer.
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        assert self._parser
        if (status := self._parser.get_status_code()) >= 200:  # The real response follows an interim one.
            self.status = status
            self._head_bytes = 0

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self.unread_bytes += len(chunk)
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        assert self._parser
        if self.status:
            self.is_whole = True
            self.keeps_alive = self._parser.should_keep_alive()


class Connection(asyncio.Protocol):
    def __init__(self, silence_seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._silence_seconds = silence_seconds
        # The socket's first, then any TLS over it. Reading pauses at the socket: paused TLS drops its bytes on a close.
        self._transports: list[asyncio.Transport] = []
        self._response: Response | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._waiting_since = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._is_reading = self._is_writable = self._has_sent_all = True
        self._has_ended = False
        self.on_release: Callable[[Connection, Response], object] = lambda connection, response: None

    @property
    def is_open(self) -> bool:
        return not (self._has_ended or self._transports[0].is_closing())

    async def start_tls(self, context: ssl.SSLContext, hostname: str | None) -> None:
        if self._response:  # A proxy's word that the tunnel is open, which has no end.
            self._response.end("closed")
            self._response = None
        secured = await self._loop.start_tls(self._transports[-1], self, context, server_hostname=hostname)
        if secured is None:
            raise ConnectionBroke("the server closed the connection")
        self._transports.append(secured)

    async def send(self, method: bytes, target: bytes, headers: Headers, body: Sequence[Piece]) -> Response:
        """Return once the response's head is here. The caller closes the response."""
        response = self._response = Response(self)
        try:
            head = _head(method, target, headers)
            if not self.is_open:
                raise ConnectionBroke("the server closed the connection")
            if sum(map(len, body)) <= _WRITE_BYTES:
                self._transports[-1].write(b"".join([head, *body]))
            else:
                await self._send_in_slices([head, *body], response)
            while not response.status:
                if response.failure:
                    raise ConnectionBroke(response.failure)
                await self.news()
        except BaseException:
            response.close()
            raise
        return response

    def news(self) -> asyncio.Future[None]:
        """Done when something arrives, or more can be written. It fails with TimeoutError after a silence."""
        if not self._is_reading:
            self._set_reading(True)
        self._waiting_since = self._loop.time()
        # A timer for each wait would cost more than the chunk that it waits for. This one is set when it runs out.
        self._timer = self._timer or self._loop.call_later(self._silence_seconds, self._check_silence)
        self._waiter = self._loop.create_future()
        return self._waiter

    def release(self, response: Response) -> None:
        self._response = None
        self._wake()
        if not (response.is_whole and response.keeps_alive and self._has_sent_all):
            self.abort()
        elif not self._is_reading:
            self._set_reading(True)
        self.on_release(self, response)

    def abort(self) -> None:
        self._has_ended = True
        if self._transports:
            self._transports[0].abort()

    # From the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transports.append(transport)  # type: ignore[arg-type]

    def data_received(self, data: bytes) -> None:
        response = self._response
        if response is None or response.failure:
            self.abort()
            return
        response.feed(data)
        if response.unread_bytes > _UNREAD_BYTES:
            self._set_reading(False)
        self._wake()

    def eof_received(self) -> None:
        self._has_ended = True

    def connection_lost(self, error: Exception | None) -> None:
        self._has_ended = True
        if self._timer:
            self._timer.cancel()
        if self._response:
            self._response.note_close(error)
        self._wake()

    def pause_writing(self) -> None:
        self._is_writable = False

    def resume_writing(self) -> None:
        self._is_writable = True
        self._wake()

    async def _send_in_slices(self, pieces: list[Piece], response: Response) -> None:
        """So that no layer below copies all of a large body. A server may refuse it before its end."""
        self._has_sent_all = False
        for piece in pieces:
            for start in range(0, len(piece), _WRITE_BYTES):
                while not (self._is_writable or response.failure or response.status >= 300):
                    await self.news()
                if response.failure or response.status >= 300 or not self.is_open:
                    return
                self._transports[-1].write(memoryview(piece)[start : start + _WRITE_BYTES])
        self._has_sent_all = True

    def _set_reading(self, is_reading: bool) -> None:
        self._is_reading = is_reading
        transport = self._transports[0]
        if not transport.is_closing():
            (transport.resume_reading if is_reading else transport.pause_reading)()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _check_silence(self) -> None:
        self._timer = None
        if self._waiter and not self._waiter.done():
            seconds_left = self._waiting_since + self._silence_seconds - self._loop.time()
            if seconds_left > 0.01:
                self._timer = self._loop.call_later(seconds_left, self._check_silence)
            else:
                self._waiter.set_exception(TimeoutError())


def _head(method: bytes, target: bytes, headers: Headers) -> bytes:
    head = b"%b %b HTTP/1.1\r\n%b\r\n" % (method, target, b"".join([b"%b: %b\r\n" % header for header in headers]))
    if not head.count(b"\r") == head.count(b"\n") == len(headers) + 2:
        raise ConnectionBroke("a header of the request holds a line break")
    return head
