"""The tables and the provider. They run in the benchmark's own process, whose CPU is not counted."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from aiohttp import web

from farebox.local.loopback import LoopbackServer
from tests.memory_table import MemoryDynamo, Refusal
from tests.support.provider import PAUSE, FakeProvider, Reply

_OVERLOADED = Reply.json({"error": {"message": "overloaded"}}, status=503)


@dataclass(frozen=True)
class Script:
    """What the provider answers. With `is_paced`, the gateway has time to read each piece before the next."""

    pieces: Sequence[bytes]
    is_stream: bool = False
    is_paced: bool = False

    def reply(self) -> Reply:
        if not self.is_stream:
            return Reply.json(b"".join(self.pieces))
        pause = [PAUSE] if self.is_paced else []
        return Reply.sse(*(step for piece in self.pieces for step in (piece, *pause)))


class Surroundings:
    """The tables are at `url`. The provider fails every call under /down."""

    dynamo: MemoryDynamo

    def __init__(self) -> None:
        self.table_calls = 0
        self.provider = FakeProvider()
        self._tables = LoopbackServer(self._table)
        self.url = self._tables.url

    def close(self) -> None:
        self._tables.close()
        self.provider.close()

    def answer_with(self, script: Script) -> None:
        reply = script.reply()
        self.provider.reset()
        self.provider.always(lambda request: _OVERLOADED if request.path.startswith("/down/") else reply)

    @property
    def forwarded(self) -> list[bytes]:
        """The bodies that were answered by the script."""
        return [request.body for request in self.provider.requests if not request.path.startswith("/down/")]

    async def _table(self, request: web.Request) -> web.Response:
        self.table_calls += 1
        operation, body = request.headers["x-amz-target"].partition(".")[2], await request.read()
        try:
            return web.Response(body=msgspec.json.encode(self.dynamo.execute(operation, msgspec.json.decode(body))))
        except Refusal as refusal:
            return web.Response(status=400, body=msgspec.json.encode(refusal.reply))
