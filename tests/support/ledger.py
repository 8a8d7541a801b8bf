"""Running ledger code as if time had passed, and cutting a gateway off from its tables."""

import asyncio
import os
from contextlib import closing

import aiohttp
from aiohttp import web

from farebox.ledger.connect import open_store
from farebox.ledger.rules.clock import system_ms
from farebox.local.loopback import LoopbackServer


def later(seconds, job):
    """The result of `await job(store)` on the session's tables, with the store's clock that far ahead."""

    async def run():
        async with open_store() as store:
            store.now_ms = lambda: system_ms() + int(seconds * 1000)
            return await job(store)

    return asyncio.run(run())


class TableProxy(closing):
    """Stands between a gateway (give it `env`) and the tables.

    `fault(operation, body)` may return "refuse" (a 500, with nothing written), "drop" (the connection closes, with
    nothing written) or "lose" (written, then the connection closes). `calls` has each operation and body.
    """

    def __init__(self):
        super().__init__(self)
        self.fault = lambda operation, body: None
        self.calls = []
        self._target = os.environ["AWS_ENDPOINT_URL"]
        self._server = LoopbackServer(self._answer)
        self.env = {"AWS_ENDPOINT_URL": self._server.url}

    def close(self):
        self._server.close()

    async def _answer(self, request):
        body = await request.read()
        operation = request.headers["x-amz-target"].partition(".")[2]
        if b" catalogs" not in body:  # Gateways poll for those by the clock.
            self.calls.append((operation, body))
        fault = self.fault(operation, body)
        status, content = 500, b'{"__type":"InternalServerError"}'
        if fault in (None, "lose"):
            async with aiohttp.request("POST", self._target, data=body, headers=request.headers) as reply:
                status, content = reply.status, await reply.read()
        if fault in ("drop", "lose") and request.transport:
            request.transport.abort()
        return web.Response(status=status, body=content)
