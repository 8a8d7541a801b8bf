"""Calling providers, through httpx. A request is sent once: a second copy might be billed too."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from http.cookiejar import CookieJar
from typing import Protocol

import httpx2

from farebox.net.connection import ConnectionBroke, Response
from farebox.net.pool import Waits
from farebox.net.route import NotConnected
from farebox.providers.transport import RAW_RESPONSE, Pieces, Transport
from farebox.wire.members import Bytes

_CONNECT_SECONDS = 10
_IDLE_SECONDS = (
    4  # Many servers close an idle connection after 5 s, and a request that crossed the close would be lost.
)
_HEADERS = (
    ("User-Agent", "farebox"),
    ("Accept", "*/*"),
    ("Accept-Encoding", "identity"),
    ("Content-Type", "application/json"),
)

_parsed = lru_cache(maxsize=1024)(httpx2.URL)


class ConnectionLost(Exception):
    """No connection, or one that broke. Silence is a TimeoutError instead."""

    def __init__(self, cause: str = "", *, may_have_arrived: bool = True) -> None:
        super().__init__(cause)
        self.may_have_arrived = may_have_arrived


class Answer(Protocol):
    status: int
    headers: Mapping[str, str]

    async def read(self) -> bytes:
        """The next bytes, decompressed; empty at a clean end. What came before a break is read first."""

    def close(self) -> None:
        """Before the answer's end, this closes the connection."""


class Upstream(Protocol):
    async def post(self, url: str, headers: list[tuple[str, str]], pieces: list[Bytes]) -> Answer: ...


class _PlainAnswer:
    """Read past httpx's iterators, which cost three generators for each chunk, and end for good when cancelled."""

    def __init__(self, response: httpx2.Response) -> None:
        self._raw: Response = response.extensions[RAW_RESPONSE]
        self.status = response.status_code
        self.headers: Mapping[str, str] = response.headers

    async def read(self) -> bytes:
        try:
            return await self._raw.read()
        except ConnectionBroke as error:
            raise ConnectionLost(str(error)) from None

    def close(self) -> None:
        self._raw.close()


class _CompressedAnswer(_PlainAnswer):
    """httpx decodes it, in a task that a cancelled read leaves running."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(response)
        self._chunks = response.aiter_bytes()
        self._next: asyncio.Future[bytes] | None = None

    async def read(self) -> bytes:
        self._next = self._next or asyncio.ensure_future(anext(self._chunks, b""))
        try:
            chunk = await asyncio.shield(self._next)
        except (ConnectionBroke, httpx2.DecodingError) as error:
            raise ConnectionLost(str(error)) from None
        self._next = None
        return chunk

    def close(self) -> None:
        if self._next:
            self._next.cancel()
        super().close()


class _NoCookies(CookieJar):
    """A cookie would tie one caller's request to another's."""

    def extract_cookies(self, response: object, request: object) -> None:
        pass


class HttpUpstream:
    def __init__(self, http: httpx2.AsyncClient) -> None:
        self._http = http

    async def post(self, url: str, headers: list[tuple[str, str]], pieces: list[Bytes]) -> Answer:
        given = {name.lower() for name, _ in headers}
        headers = [*headers, *(header for header in _HEADERS if header[0].lower() not in given)]
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        request = httpx2.Request("POST", _parsed(url), headers=encoded, stream=Pieces(pieces))
        try:
            response = await self._http.send(request, stream=True)
        except (NotConnected, ConnectionBroke) as error:
            raise ConnectionLost(str(error), may_have_arrived=isinstance(error, ConnectionBroke)) from None
        return _CompressedAnswer(response) if "content-encoding" in response.headers else _PlainAnswer(response)


@asynccontextmanager
async def open_upstream(silence_seconds: float, *, reuses_connections: bool) -> AsyncIterator[Upstream]:
    transport = Transport(Waits(_CONNECT_SECONDS, silence_seconds, _IDLE_SECONDS if reuses_connections else 0))
    async with httpx2.AsyncClient(transport=transport, cookies=_NoCookies(), trust_env=False) as http:
        yield HttpUpstream(http)
