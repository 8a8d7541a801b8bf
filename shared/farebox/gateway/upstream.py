"""The requests that the gateway sends to a provider: the caller's body, and a count of its tokens."""

import asyncio
from typing import Annotated

import msgspec

from farebox.catalog import Model
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.http.memory import Share
from farebox.gateway.planning.plan import Candidate, Plan
from farebox.gateway.services import Services
from farebox.providers.auth import Request
from farebox.providers.client import Answer, ConnectionLost
from farebox.telemetry import log
from farebox.wire.members import Bytes, splice
from farebox.wire.protocols import Protocol
from farebox.wire.usage import MAX_COUNT

_FORWARDED_HEADERS = (b"anthropic-version", b"anthropic-beta", b"openai-beta")
_MAX_COUNT_BYTES = 1 << 16
_ORDINARY_REPLY_BYTES = 1 << 20  # It is paid for, so up to here a reply is kept however short memory is.
_COPIES = 3  # Of a reply, while it is joined, read and renamed.


class TooLarge(Exception):
    def __init__(self, size: int) -> None:
        self.size = size


class _Count(msgspec.Struct):
    input_tokens: Annotated[int, msgspec.Meta(gt=0, le=MAX_COUNT)]


async def send_body(services: Services, exchange: Exchange, plan: Plan, candidate: Candidate) -> Answer:
    pieces = splice(plan.body.content, [edit for edits in candidate.all_edits.values() for edit in edits])
    return await _post(services, exchange, candidate, plan.demand.protocol.path, pieces, plan.body.content_type)


def can_count(model: Model, protocol: Protocol) -> bool:
    return model.provider.counts_tokens and protocol.counter is not None


async def count_tokens(
    services: Services, exchange: Exchange, plan: Plan, candidate: Candidate, seconds: float
) -> int | None:
    """The provider's free count of the request's input. None if it has no counter, or the count fails."""
    counter = plan.demand.protocol.counter
    if not (counter and candidate.model.provider.counts_tokens):
        return None
    pieces = plan.body.only(counter.counted_fields, msgspec.json.encode(candidate.model.entry.upstream_model))
    answer = None
    try:
        async with asyncio.timeout(seconds):
            answer = await _post(services, exchange, candidate, counter.path, pieces, plan.body.content_type)
            content = await read_whole(answer, exchange.memory, _MAX_COUNT_BYTES)
        if answer.status == 200:
            return msgspec.json.decode(content, type=_Count).input_tokens
        cause = f"status {answer.status}"
    except (ConnectionLost, TimeoutError, TooLarge, ValueError) as error:
        cause = type(error).__name__
    finally:
        if answer:
            answer.close()
    log.warning("a count of tokens failed", extra={"provider": candidate.model.entry.provider, "cause": cause})
    return None


class Unsent:
    """The size of what has come from a provider and cannot go on yet: all of a JSON reply, or part of a frame."""

    def __init__(self, memory: Share, max_bytes: int) -> None:
        self._memory = memory
        self._max_bytes = max_bytes
        self.size = 0

    def resize(self, size: int) -> None:
        growth = _COPIES * (size - self.size)
        if size > self._max_bytes or (size > _ORDINARY_REPLY_BYTES and not self._memory.has_room(growth)):
            raise TooLarge(size)
        self._memory.add(growth)
        self.size = size


async def read_whole(answer: Answer, memory: Share, max_bytes: int) -> bytes:
    length = answer.headers.get("content-length", "")
    if length.isdecimal() and int(length) > max_bytes:
        raise TooLarge(int(length))
    chunks: list[bytes] = []
    unsent = Unsent(memory, max_bytes)
    while chunk := await answer.read():
        unsent.resize(unsent.size + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


async def _post(
    services: Services, exchange: Exchange, candidate: Candidate, path: str, pieces: list[Bytes], content_type: str
) -> Answer:
    headers = [("content-type", content_type)]
    headers += [
        (name.decode(), value.decode(errors="replace"))
        for name, value in exchange.scope["headers"]
        if name in _FORWARDED_HEADERS
    ]
    query = "?beta=true" if exchange.query.get("beta") == "true" else ""
    request = Request(candidate.model.provider.base_url + path + query, headers, pieces)
    candidate.auth.sign(request)
    return await services.upstream.post(request.url, request.headers, request.pieces)
