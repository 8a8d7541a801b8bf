"""Receiving a request's body, and inflating it, within the size limit and the memory budget."""

import asyncio
import gzip
import io
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from farebox import uploads
from farebox.gateway.http.exchange import Exchange, Message
from farebox.gateway.http.memory import Share
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.wire.body import MAX_BODY_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_RECEIVE_SECONDS = 300
_INFLATE_BYTES = 1 << 20
_INFLATE_CPU_SECONDS = 2  # The largest honest body takes a fraction of this.


class CallerLeft(Exception):
    """The caller hung up before its request was whole."""


def too_large() -> Refusal:
    return Refusal("request_too_large", f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send less at once.")


def too_slow(part: str) -> Refusal:
    return Refusal("request_timeout", f"The request's {part} took too long to arrive. Send it again.")


async def read_content(services: Services, exchange: Exchange, key_id: str) -> bytes | bytearray:
    """The body as sent, or as uploaded if the request names an upload."""
    encoding = exchange.headers.get(b"content-encoding", b"").strip().lower()
    if encoding not in (b"", b"identity", b"gzip", b"x-gzip", b"zstd"):
        raise Refusal("unsupported_encoding", "Send the body uncompressed, or with Content-Encoding gzip or zstd.")
    content = await receive_content(exchange)
    if (upload_id := exchange.query.get("upload")) is not None:
        if content:
            raise Refusal(None, "A request that names an upload has no body of its own.", "upload")
        content = await _uploaded(services, exchange.memory, key_id, upload_id)
        exchange.log_fields["upload_id"] = upload_id
    if encoding in (b"", b"identity"):
        return content
    inflated = await _inflate(exchange.memory, content, encoding.decode())
    exchange.memory.give_back(len(content))
    return inflated


async def receive_content(exchange: Exchange) -> bytes | bytearray:
    length = exchange.headers.get(b"content-length", b"").strip()
    if length.isdigit():
        if len(length) > 18 or int(length) > MAX_BODY_BYTES:
            raise too_large()
        exchange.memory.require_room(int(length))
    message = await exchange.receive()
    if not message.get("more_body"):
        return _chunk(exchange.memory, message, 0)
    with _discarded_if_refused(exchange.memory) as content:
        try:
            async with asyncio.timeout(_RECEIVE_SECONDS):
                content += _chunk(exchange.memory, message, 0)
                while message.get("more_body"):
                    message = await exchange.receive()
                    content += _chunk(exchange.memory, message, len(content))
        except TimeoutError:
            raise too_slow("body") from None
    return content


def _chunk(memory: Share, message: Message, received_bytes: int) -> bytes:
    if message["type"] == "http.disconnect":
        raise CallerLeft
    return _counted(memory, message.get("body", b""), received_bytes)


def _counted(memory: Share, chunk: bytes, received_bytes: int) -> bytes:
    if received_bytes + len(chunk) > MAX_BODY_BYTES:
        raise too_large()
    memory.take(len(chunk))
    return chunk


@contextmanager
def _discarded_if_refused(memory: Share) -> Iterator[bytearray]:
    """Room is made at once, so that of many bodies that grow together, some get to their end."""
    content = bytearray()
    try:
        yield content
    except Refusal:
        memory.give_back(len(content))
        content.clear()
        raise


async def _uploaded(services: Services, memory: Share, key_id: str, upload_id: str) -> bytearray:
    content = await uploads.take(services.store, key_id, upload_id, memory.take) if uploads.bucket() else None
    if content is None:
        message = "This key has no such upload: it may be used, expired, not yet put, or not of the size declared."
        raise Refusal("upload_not_found", f"{message} POST /v1/uploads makes a new one.", "upload")
    return content


class _Compressed(io.BytesIO):
    """A body made of millions of tiny parts would keep a thread busy for a minute, so its decoder's time is limited."""

    _seconds_left: float = _INFLATE_CPU_SECONDS

    def inflate_some(self, file: io.BufferedIOBase) -> bytes:
        self._deadline = time.thread_time() + self._seconds_left
        chunk = file.read(_INFLATE_BYTES)
        self._seconds_left = self._deadline - time.thread_time()
        return chunk

    def read(self, size: int | None = -1) -> bytes:
        if time.thread_time() > self._deadline:
            raise Refusal("request_too_large", "The body takes too long to inflate. Compress it as one piece.")
        return super().read(size)


async def _inflate(memory: Share, compressed: bytes | bytearray, encoding: str) -> bytearray:
    """A step at a time, each in a thread, with room taken for it first."""
    source = _Compressed(compressed)
    file = zstd.ZstdFile(source) if encoding == "zstd" else gzip.GzipFile(fileobj=source)
    copies_in_window = 1 if encoding == "zstd" else 0  # Its decoder may keep all that it has put out.
    with source, file, _discarded_if_refused(memory) as content:
        while True:
            working_bytes = _INFLATE_BYTES + copies_in_window * len(content)
            memory.take(working_bytes)
            try:
                chunk = await asyncio.to_thread(source.inflate_some, file)
            except (OSError, EOFError, zlib.error, zstd.ZstdError):
                message = f"The body is not valid {encoding}, which its Content-Encoding names."
                raise Refusal("invalid_json", message) from None
            finally:
                memory.give_back(working_bytes)
            content += _counted(memory, chunk, len(content))
            if len(chunk) < _INFLATE_BYTES:
                return content
