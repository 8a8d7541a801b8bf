"""One request on a connection of our own server, as the app sees it: ASGI's `receive` and `send`, and our extension."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import Protocol

from farebox.gateway.http.exchange import Headers, Message
from farebox.gateway.refusals import Refusal

_UNREAD_BYTES = 1 << 15
_WRITE_BYTES = 1 << 18
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}


class Line(Protocol):
    """What a request needs of its connection."""

    writable: asyncio.Event

    def date_header(self) -> bytes: ...

    def write(self, data: bytes) -> None: ...

    def adjust_reading(self) -> None: ...

    def finish(self, request: "Request") -> None: ...


class Request:
    def __init__(self, line: Line, method: str, is_chunked: bool, keeps_alive: bool) -> None:
        self._line = line
        self._is_head = method == "HEAD"
        self._is_chunked = is_chunked  # Unless the response turns out to have a length.
        self._body = bytearray()
        self._body_error: Refusal | None = None
        self._arrival: asyncio.Future[None] | None = None
        self._unsent_head = b""
        self._hang_up_callbacks: list[Callable[[], object]] = []
        self._has_hung_up = False
        self.refusal: Refusal | None = None
        self.keeps_alive = keeps_alive
        self.expects_continue = False
        self.is_whole = False
        self.is_being_read = False
        self.is_answered = False

    # From the connection.

    def add_body(self, chunk: bytes) -> None:
        self._body += chunk
        self._wake()

    def end_body(self) -> None:
        self.is_whole = True
        self._wake()

    def fail_body(self, refusal: Refusal) -> None:
        self._body_error = refusal
        self._wake()

    def hang_up(self) -> None:
        self._has_hung_up = True
        self._wake()
        callbacks, self._hang_up_callbacks = self._hang_up_callbacks, []
        for callback in callbacks:
            callback()

    def is_full(self) -> bool:
        """Whether more of the body should wait in the network until the app has taken what is here."""
        return not self.is_whole and len(self._body) >= _UNREAD_BYTES

    # From the app.

    async def receive(self) -> Message:
        while not (self._body or self.is_whole):
            if self._has_hung_up:
                return {"type": "http.disconnect"}
            if self._body_error:
                raise self._body_error
            await self._wait_for_body()
        body, self._body = bytes(self._body), bytearray()
        return {"type": "http.request", "body": body, "more_body": not self.is_whole}

    async def send(self, message: Message) -> None:
        """A large body goes in slices, so that the app, and its share of memory, last until the caller has it."""
        if message["type"] == "http.response.start":
            self._start(message["status"], message["headers"])
            return
        body, has_more = message["body"], message.get("more_body", False)
        for start in range(0, len(body) or 1, _WRITE_BYTES):
            await self._line.writable.wait()
            end = start + _WRITE_BYTES
            self._write(body[start:end], has_more or end < len(body))

    def write_now(self, body: bytes, has_more: bool) -> bool:
        if len(body) > _WRITE_BYTES or not self._line.writable.is_set():
            return False
        self._write(body, has_more)
        return True

    def on_hang_up(self, callback: Callable[[], object]) -> None:
        if self._has_hung_up:
            callback()
        else:
            self._hang_up_callbacks.append(callback)

    async def _wait_for_body(self) -> None:
        if self.expects_continue:
            self.expects_continue = False
            self._line.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.is_being_read = True
        self._arrival = asyncio.get_running_loop().create_future()
        self._line.adjust_reading()
        try:
            await self._arrival
        finally:
            self._arrival = None

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _start(self, status: int, headers: Headers) -> None:
        lines = [_STATUS_LINES.get(status) or b"HTTP/1.1 %d \r\n" % status, self._line.date_header()]
        lines += [b"%b: %b\r\n" % header for header in headers]
        has_length = b"content-length" in dict(headers)
        self._is_chunked = self._is_chunked and not has_length
        self.keeps_alive = self.keeps_alive and self.is_whole
        if self._is_chunked:
            lines.append(b"transfer-encoding: chunked\r\n")
        if not self.keeps_alive:
            lines.append(b"connection: close\r\n")
        head = b"".join(lines)
        if not head.count(b"\r") == head.count(b"\n") == len(lines):
            raise ValueError("a response header holds a line break")
        if has_length:
            self._unsent_head = head + b"\r\n"  # Its body follows at once, and one write carries both.
        else:
            self._line.write(head + b"\r\n")

    def _write(self, body: bytes, has_more: bool) -> None:
        if self._is_head:
            body = b""
        elif self._is_chunked:
            body = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            if not has_more:
                body += b"0\r\n\r\n"
        if self._unsent_head:
            body, self._unsent_head = self._unsent_head + body, b""
        self._line.write(body)
        if not has_more:
            self.is_answered = True
            self._hang_up_callbacks.clear()
            self._line.finish(self)
