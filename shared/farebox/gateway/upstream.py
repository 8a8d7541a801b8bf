"""The connection to providers."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Protocol

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from farebox.gateway.host import Host
from farebox.wire.members import Bytes

_CONNECT_SECONDS = 10
_PIECE_BYTES = 1 << 18
_DEAD_CONNECTION_SECONDS = 1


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


class _HttpAnswer:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers

    async def read(self) -> bytes:
        content = self._response.content
        # aiohttp raises a break ahead of the bytes that came before it, and those may hold the usage.
        if content.exception() and (buffered := content._read_nowait(-1)):
            return buffered
        try:
            return await content.readany()
        except TimeoutError:
            raise
        except (aiohttp.ClientError, HttpProcessingError) as error:
            raise ConnectionLost(type(error).__name__) from None

    def close(self) -> None:
        self._response.release()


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
                response = await self._send(url, headers, pieces, size)
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                raise ConnectionLost(type(error).__name__) from None
            except TimeoutError:
                raise
            except (aiohttp.ClientError, HttpProcessingError) as error:
                if not may_be_dead or loop.time() - started > _DEAD_CONNECTION_SECONDS:
                    raise ConnectionLost(type(error).__name__) from None
                may_be_dead = False
            else:
                self._has_pool = True
                return _HttpAnswer(response)

    async def _send(
        self, url: str, headers: list[tuple[str, str]], pieces: list[Bytes], size: int
    ) -> aiohttp.ClientResponse:
        if size <= _PIECE_BYTES:
            return await self._http.post(url, data=b"".join(pieces), headers=headers, allow_redirects=False)
        # aiohttp times silence only once the body is sent, and a provider may stop reading a large one before that.
        async with asyncio.timeout(self._host.provider_silence_seconds):
            return await self._http.post(url, data=_sliced(pieces), headers=headers, allow_redirects=False)


async def _sliced(pieces: list[Bytes]) -> AsyncIterator[memoryview]:
    """A large body goes out in slices, so that no layer below copies all of it."""
    for piece in pieces:
        for start in range(0, len(piece), _PIECE_BYTES):
            yield memoryview(piece)[start : start + _PIECE_BYTES]


@asynccontextmanager
async def open_upstream(host: Host) -> AsyncIterator[Upstream]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=host.provider_silence_seconds),
        cookie_jar=aiohttp.DummyCookieJar(),  # A cookie would tie one caller's request to another's.
        headers={"User-Agent": "farebox", "Accept-Encoding": "identity", "Content-Type": "application/json"},
    ) as http:
        yield HttpUpstream(http, host)
