"""The floor for a Python gateway: uvicorn and aiohttp passing bytes along, reading none. Arguments: PORT BASE_URL."""

import sys
from functools import cache
from typing import Any

import aiohttp

from benchmarks import asgi


@cache
def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers={"content-type": "application/json"})


async def app(scope: Any, receive: Any, send: Any) -> None:
    async with _session().post(f"{sys.argv[2]}/chat/completions", data=await asgi.read_body(receive)) as reply:
        await asgi.start_reply(send, reply.status, reply.content_type, reply.content_length)
        async for piece in reply.content.iter_any():
            await asgi.send_body(send, piece, more=True)
        await asgi.send_body(send, b"")


if __name__ == "__main__":
    asgi.serve(app)
