"""Receiving a request's body, and inflating it, within the size limit."""

import asyncio
import gzip
import io
import sys
import zlib

from farebox import uploads
from farebox.gateway.http.exchange import Exchange, Message
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.wire.body import MAX_BODY_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_RECEIVE_SECONDS = 300
_INFLATE_BYTES = 1 << 20


class CallerLeft(Exception):
    """The caller hung up before its request was whole."""


def too_large() -> Refusal:
    return Refusal("request_too_large", f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send less at once.")


async def read_content(services: Services, exchange: Exchange, key_id: str) -> bytes | bytearray:
    """The body as sent, or as uploaded if the request names an upload."""
    encoding = exchange.headers.get(b"content-encoding", b"").strip().lower()
    if encoding not in (b"", b"identity", b"gzip", b"x-gzip", b"zstd"):
        raise Refusal("unsupported_encoding", "Send the body uncompressed, or with Content-Encoding gzip or zstd.")
    services.leftovers.collect_if_due()
    content = await receive_content(exchange)
    if (upload_id := exchange.query.get("upload")) is not None:
        if content:
            raise Refusal(None, "A request that names an upload has no body of its own.", "upload")
        content = await _uploaded(services, key_id, upload_id)
        exchange.log_fields["upload_id"] = upload_id
    services.leftovers.add(len(content))
    if encoding not in (b"", b"identity"):
        content = await asyncio.to_thread(_inflate, content, encoding.decode())
        services.leftovers.add(len(content))
    return content


async def receive_content(exchange: Exchange) -> bytes | bytearray:
    length = exchange.headers.get(b"content-length", b"").strip()
    if length.isdigit() and (len(length) > 18 or int(length) > MAX_BODY_BYTES):
        raise too_large()
    message = await exchange.receive()
    if not message.get("more_body"):
        return _chunk(message, 0)
    content = bytearray(_chunk(message, 0))
    try:
        async with asyncio.timeout(_RECEIVE_SECONDS):
            while message.get("more_body"):
                message = await exchange.receive()
                content += _chunk(message, len(content))
    except TimeoutError:
        raise Refusal("request_timeout", f"The body took over {_RECEIVE_SECONDS} s to arrive. Send it again.") from None
    return content


def _chunk(message: Message, received_bytes: int) -> bytes:
    if message["type"] == "http.disconnect":
        raise CallerLeft
    chunk: bytes = message.get("body", b"")
    if received_bytes + len(chunk) > MAX_BODY_BYTES:
        raise too_large()
    return chunk


async def _uploaded(services: Services, key_id: str, upload_id: str) -> bytearray:
    content = await uploads.take(services.store, key_id, upload_id) if uploads.bucket() else None
    if content is None:
        message = "This key has no such upload: it may be used, expired, not yet put, or not of the size declared."
        raise Refusal("upload_not_found", f"{message} POST /v1/uploads makes a new one.", "upload")
    return content


def _inflate(compressed: bytes | bytearray, encoding: str) -> bytearray:
    content = bytearray()
    source = io.BytesIO(compressed)
    try:
        with zstd.ZstdFile(source) if encoding == "zstd" else gzip.GzipFile(fileobj=source) as file:
            while chunk := file.read(_INFLATE_BYTES):
                content += chunk
                if len(content) > MAX_BODY_BYTES:
                    raise too_large()
    except (OSError, EOFError, zlib.error, zstd.ZstdError):
        raise Refusal("invalid_json", f"The body is not valid {encoding}, which its Content-Encoding names.") from None
    return content
