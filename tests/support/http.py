"""Plain HTTP, for what the SDKs will not send or show."""

import http.client
import json
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@contextmanager
def open_call(url, body=None, *, key=None, headers=None, method=None, timeout_seconds=60):
    """Yield the `http.client` response once its head arrives: `read1()` and `readline()` do not wait for the rest.

    A body makes it a POST: bytes go as they are, anything else as JSON. Leaving the block hangs up.
    """
    parts = urlsplit(url)
    sent = {"authorization": f"Bearer {key}"} if key else {}
    if body is not None:
        sent["content-type"] = "application/json"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
    with closing(http.client.HTTPConnection(parts.netloc, timeout=timeout_seconds)) as connection:
        target = url.removeprefix(f"http://{parts.netloc}")
        connection.request(method or ("GET" if body is None else "POST"), target, body, sent | (headers or {}))
        with connection.getresponse() as response:
            yield response


def call(url, body=None, **options):
    """`open_call`, read to the end."""
    with open_call(url, body, **options) as response:
        return Response(response.status, response.headers, response.read())
