"""The admin function as `farebox dev` serves it, with a token where a stack has AWS's signature check."""

import asyncio
import base64
import hmac
import re
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from aiohttp import web

from farebox.local.loopback import LoopbackServer
from farebox.local.state import StateFolder

# Names that no web site can point at this machine for itself. The last is how a container reaches it.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|host\.docker\.internal)(:\d+)?", re.IGNORECASE)
_BROWSER_HEADERS = ("Origin", "Sec-Fetch-Site")


@contextmanager
def serving_admin(folder: StateFolder) -> Iterator[dict[str, str]]:
    """Yields a backend's environment. It is the same at each start, unless another program has taken the port."""
    token, port = folder.read_admin() or (f"fbadmin_{secrets.token_hex(24)}", 0)
    try:
        server = LoopbackServer(partial(_answer, token), port)
    except OSError:
        server = LoopbackServer(partial(_answer, token))
    with closing(server):
        folder.write_admin(token, server.port)
        yield {"FAREBOX_ADMIN_URL": server.url, "FAREBOX_ADMIN_TOKEN": token}


async def _answer(token: str, request: web.Request) -> web.Response:
    if cause := _cause_to_refuse(token, request):
        return web.json_response({"error": {"code": "forbidden", "message": cause, "field": None}}, status=403)
    reply = await asyncio.to_thread(_invoke, _url_event(request, await request.read()))
    return web.Response(status=reply["statusCode"], headers=reply["headers"], body=reply["body"].encode())


def _cause_to_refuse(token: str, request: web.Request) -> str | None:
    if any(name in request.headers for name in _BROWSER_HEADERS):
        return "web pages may not call the admin API: call it from your backend"
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        return "call the admin API at 127.0.0.1 or localhost"
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if not (scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, token)):
        return "send `Authorization: Bearer TOKEN`, with the admin token that `farebox dev` printed"
    return None


def _url_event(request: web.Request, body: bytes) -> dict[str, Any]:
    path, _, query = request.raw_path.partition("?")
    return {
        "version": "2.0",
        "rawPath": path,
        "rawQueryString": query,
        "headers": {name.lower(): value for name, value in request.headers.items()},
        "requestContext": {
            "http": {"method": request.method, "path": request.path, "sourceIp": request.remote},
            "authorizer": {"iam": {"userArn": "farebox dev"}},
        },
        "body": base64.b64encode(body).decode(),
        "isBase64Encoded": True,
    }


def _invoke(event: dict[str, Any]) -> dict[str, Any]:
    from farebox.admin.handler import handler  # FastAPI would add a third to the time that `dev` takes to start.

    return handler(event, None)
