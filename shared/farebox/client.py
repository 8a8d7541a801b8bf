"""Lets the official Python SDKs send bodies that are too large for a Lambda function URL.

    client = openai.OpenAI(base_url=..., api_key=..., http_client=openai.DefaultHttpxClient(auth=LargeBodies()))

It works for both SDKs, sync and async, and needs only the httpx2 that they bring, so this file can be used alone.
"""

from collections.abc import AsyncGenerator, Generator

import httpx2

# A function URL's 6 MB count the body as escaped inside a JSON event, which can double it.
DIRECT_BYTES = 3_000_000

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


class LargeBodies(httpx2.Auth):
    """Uploads a large body and runs the request from the upload. A refusal at any step reaches the SDK as it is."""

    def __init__(self, above_bytes: int = DIRECT_BYTES) -> None:
        self._above_bytes = above_bytes

    def sync_auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        if self._is_large(request):
            granted = yield _ask(request)
            granted.read()
            if not granted.is_success or not (yield _put(request, granted)).is_success:
                return
            request = _run(request, granted)
        yield request

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if self._is_large(request):
            granted = yield _ask(request)
            await granted.aread()
            if not granted.is_success or not (yield _put(request, granted)).is_success:
                return
            request = _run(request, granted)
        yield request

    def _is_large(self, request: httpx2.Request) -> bool:
        is_json = request.headers.get("content-type", "").startswith("application/json")
        return is_json and int(request.headers.get("content-length", 0)) > self._above_bytes


def _ask(request: httpx2.Request) -> httpx2.Request:
    url = request.url.copy_with(path=request.url.path.rpartition("/v1/")[0] + "/v1/uploads", query=None)
    key = {name: request.headers[name] for name in _KEY_HEADERS if name in request.headers}
    return httpx2.Request("POST", url, headers=key, json={"bytes": len(request.content)}, extensions=request.extensions)


def _put(request: httpx2.Request, granted: httpx2.Response) -> httpx2.Request:
    url, headers = granted.json()["url"], granted.json()["headers"]
    return httpx2.Request("PUT", url, headers=headers, content=request.content, extensions=request.extensions)


def _run(request: httpx2.Request, granted: httpx2.Response) -> httpx2.Request:
    headers = request.headers.copy()
    headers["content-length"] = "0"
    url = request.url.copy_add_param("upload", granted.json()["id"])
    return httpx2.Request("POST", url, headers=headers, extensions=request.extensions)
