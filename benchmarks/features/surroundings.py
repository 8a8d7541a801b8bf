"""The tables and the provider. They run in the benchmark's own process, whose CPU is not counted."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

import msgspec
from aiohttp import web

from benchmarks.processes import free_port
from tests.memory_table import MemoryDynamo, Refusal

_PAUSE_SECONDS = 0.0001


@dataclass(frozen=True)
class Script:
    """What the provider answers. With `is_paced`, the gateway has time to read each piece before the next."""

    pieces: Sequence[bytes] = ()
    content_type: str = "application/json"
    is_paced: bool = False


class Surroundings:
    dynamo: MemoryDynamo

    def __init__(self) -> None:
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.script = Script()
        self.forwarded: list[bytes] = []
        self.table_calls = 0

    async def start(self, cleanup: AsyncExitStack) -> None:
        app = web.Application(client_max_size=2**27)
        app.router.add_post("/", self._table)
        app.router.add_post("/up/{path:.*}", self._provider)
        app.router.add_post("/down/{path:.*}", self._failing_provider)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        cleanup.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", self._port).start()

    async def _table(self, request: web.Request) -> web.Response:
        self.table_calls += 1
        operation, body = request.headers["x-amz-target"].partition(".")[2], await request.read()
        try:
            return web.Response(body=msgspec.json.encode(self.dynamo.execute(operation, msgspec.json.decode(body))))
        except Refusal as refusal:
            return web.Response(status=400, body=msgspec.json.encode(refusal.reply))

    async def _provider(self, request: web.Request) -> web.StreamResponse:
        self.forwarded.append(await request.read())
        script = self.script
        if script.content_type == "application/json":
            return web.Response(body=b"".join(script.pieces), content_type=script.content_type)
        response = web.StreamResponse(headers={"content-type": script.content_type})
        await response.prepare(request)
        for piece in script.pieces:
            await response.write(piece)
            if script.is_paced:
                await asyncio.sleep(0)
                time.sleep(_PAUSE_SECONDS)  # The loop's timers count whole milliseconds.
        return response

    async def _failing_provider(self, request: web.Request) -> web.Response:
        await request.read()
        return web.json_response({"error": {"message": "overloaded"}}, status=503)
