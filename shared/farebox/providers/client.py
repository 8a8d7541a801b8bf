"""The connection to providers."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Protocol

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from farebox.gateway.host import Host
from farebox.wire.members import Bytes

_CONNECT_SECONDS = 10
_PIECE_BYTES = 1 << 18
_DEAD_CONNECTION_SECONDS = 1
_REST_SECONDS = 0.5


class ConnectionLost(Exception):
    """No connection, or one that broke. Silence is a TimeoutError instead."""


class Answer(Protocol):
    status: int
    headers: Mapping[str, str]

    async def read(self) -> bytes:
        """The next bytes, decompressed; empty at a clean end."""

    def close(self) -> None: ...


class Upstream(Protocol):
    async def post(self, url: str, headers: list[tuple[str, str]], pieces: list[Bytes]) -> Answer: ...


class _Response(aiohttp.ClientResponse):
    """Some servers close the connection just after a stream without saying so, and a request sent on it is lost."""

    def _release_connection(self) -> None:
        if self._connection is None or self._headers is None:
            return  # A body that comes with its head ends before the head is read. `close` comes back here.
        if "event-stream" in self._headers.get("content-type", ""):
            self._loop.call_later(_REST_SECONDS, super()._release_connection)
        else:
            super()._release_connection()


class _HttpAnswer:
    def __init__(self, response: aiohttp.ClientResponse, silence_seconds: float) -> None:
        self._response = response
        self._content = response.content
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        # aiohttp's own read timeout sets a new timer for every chunk. This one is set again only when it runs out.
        self._loop = asyncio.get_running_loop()
        self._silence_seconds = silence_seconds
        self._asked_at = self._loop.time()
        self._timer = None if self._content.is_eof() else self._loop.call_later(silence_seconds, self._check_silence)

    async def read(self) -> bytes:
        self._asked_at = self._loop.time()
        try:
            return await self._content.readany()
        except (aiohttp.ClientError, HttpProcessingError, RuntimeError) as error:
            # aiohttp raises a break ahead of the bytes that came before it, and those may hold the usage.
            if buffered := self._content._read_nowait(-1):
                return buffered
            raise ConnectionLost(type(error).__name__) from None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._response.release()

    def _check_silence(self) -> None:
        seconds_left = self._asked_at + self._silence_seconds - self._loop.time()
        if seconds_left > 0.01:
            self._timer = self._loop.call_later(seconds_left, self._check_silence)
        elif not self._content.is_eof():
            self._content.set_exception(TimeoutError())


class HttpUpstream:
    def __init__(self, http: aiohttp.ClientSession, host: Host) -> None:
        self._http = http
        self._host = host
        self._has_pool = False

    async def post(self, url: str, headers: list[tuple[str, str]], pieces: list[Bytes]) -> Answer:
        size = sum(map(len, pieces))
        headers = [*headers, ("Content-Length", str(size))]
        loop = asyncio.get_running_loop()
        # Lambda freezes us between requests, so a pooled connection may have died unseen. It then fails at once.
        may_be_dead = self._host.is_lambda and self._has_pool
        while True:
            started = loop.time()
            try:
                data = b"".join(pieces) if size <= _PIECE_BYTES else _sliced(pieces)
                async with asyncio.timeout(self._host.provider_silence_seconds):
                    response = await self._http.post(_parsed(url), data=data, headers=headers, allow_redirects=False)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                raise ConnectionLost(type(error).__name__) from None
            except (aiohttp.ClientError, HttpProcessingError) as error:
                if not may_be_dead or loop.time() - started > _DEAD_CONNECTION_SECONDS:
                    raise ConnectionLost(type(error).__name__) from None
                may_be_dead = False
            else:
                self._has_pool = True
                return _HttpAnswer(response, self._host.provider_silence_seconds)


_parsed = lru_cache(maxsize=1024)(URL)


async def _sliced(pieces: list[Bytes]) -> AsyncIterator[memoryview]:
    """A large body goes out in slices, so that no layer below copies all of it."""
    for piece in pieces:
        for start in range(0, len(piece), _PIECE_BYTES):
            yield memoryview(piece)[start : start + _PIECE_BYTES]


@asynccontextmanager
async def open_upstream(host: Host) -> AsyncIterator[Upstream]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        # On Lambda one request runs at a time, on at most one pooled connection, and `post` replaces a dead one.
        response_class=aiohttp.ClientResponse if host.is_lambda else _Response,
        cookie_jar=aiohttp.DummyCookieJar(),  # A cookie would tie one caller's request to another's.
        headers={"User-Agent": "farebox", "Accept-Encoding": "identity", "Content-Type": "application/json"},
    ) as http:
        yield HttpUpstream(http, host)
