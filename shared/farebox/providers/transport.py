"""An httpx transport on `farebox.net`, at a fraction of the CPU of httpx's own."""

from collections.abc import AsyncIterator

import httpx2

from farebox.net.connection import Piece, Response
from farebox.net.pool import Pool, Waits

RAW_RESPONSE = "raw_response"  # The extension that holds the `farebox.net` response.


class Pieces(httpx2.AsyncByteStream):
    """A request's body, which is never joined: it may be 50 MB."""

    def __init__(self, pieces: list[Piece]) -> None:
        self.pieces = pieces


class _Content(httpx2.AsyncByteStream):
    def __init__(self, response: Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while chunk := await self._response.read():
            yield chunk

    async def aclose(self) -> None:
        self._response.close()


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self, waits: Waits) -> None:
        self._waits = waits
        self._pools: dict[tuple[str, bytes], Pool] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        origin = url.scheme, url.netloc
        if origin not in self._pools:
            self._pools[origin] = Pool(f"{url.scheme}://{url.netloc.decode()}", self._waits)
        assert isinstance(request.stream, Pieces)
        raw = await self._pools[origin].send(
            request.method.encode(), url.raw_path, request.headers.raw, request.stream.pieces
        )
        return httpx2.Response(raw.status, headers=raw.headers, stream=_Content(raw), extensions={RAW_RESPONSE: raw})

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.close()
