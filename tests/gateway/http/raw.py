"""HTTP written by hand, for what no client will send."""

import http.client
import json
from contextlib import suppress

from tests.support.http import Response
from tests.support.requests import CHAT


def head(key, *headers, length=None):
    lines = [f"POST {CHAT} HTTP/1.1", "host: gateway", f"authorization: Bearer {key}", *headers]
    lines += [] if length is None else [f"content-length: {length}"]
    return "\r\n".join([*lines, "", ""]).encode()


def post(key, body, *headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return head(key, *headers, length=len(content)) + content


def response_on(line):
    with http.client.HTTPResponse(line) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


def rest_of(line):
    """All that comes until the gateway closes the connection."""
    received = bytearray()
    with suppress(ConnectionResetError):
        while chunk := line.recv(1 << 20):
            received += chunk
    return bytes(received)
