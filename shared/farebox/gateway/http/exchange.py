"""One HTTP request and its response, over plain ASGI."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any, Protocol
from urllib.parse import parse_qsl

import msgspec

from farebox.gateway.host import Host
from farebox.gateway.http.cors import sharing_headers
from farebox.gateway.http.memory import Share
from farebox.gateway.refusals import Refusal
from farebox.ledger.rules.keys import SECRET_PREFIX, hash_of

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

JSON_TYPE = (b"content-type", b"application/json")
EXTENSION = "farebox"


class Extension(Protocol):
    """What our own server offers beyond ASGI. Mangum offers none of it."""

    refusal: Refusal | None  # The server has refused the request, whose head may not be whole.

    def write_now(self, body: bytes, has_more: bool) -> bool:
        """Send this part of the response if that takes no waiting, and say whether it was sent."""

    def on_hang_up(self, callback: Callable[[], object]) -> None: ...


class Exchange:
    def __init__(
        self, scope: Message, receive: Receive, send: Send, host: Host, memory: Share, request_id: str
    ) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.extension: Extension | None = scope.get("extensions", {}).get(EXTENSION)
        self.host = host
        self.memory = memory
        self.request_id = request_id
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.response_headers: Headers = [(b"x-request-id", request_id.encode()), (b"request-id", request_id.encode())]
        self.allowed_origin = host.cors.allowed_origin(self.headers)
        self.has_started = False
        self.log_fields: dict[str, object] = {"request_id": request_id}

    @property
    def query(self) -> dict[str, str]:
        text = self.scope["query_string"]
        return dict(parse_qsl(text.decode("latin-1"))) if text else {}

    def secret_hash(self) -> str | None:
        """Some clients fill several headers, one of them with a key that is not ours."""
        scheme, _, bearer = self.headers.get(b"authorization", b"").partition(b" ")
        bearer = bearer if scheme.lower() == b"bearer" else b""
        for value in (bearer, self.headers.get(b"x-api-key", b""), self.headers.get(b"api-key", b"")):
            secret = value.strip().decode("latin-1")
            if secret.startswith(SECRET_PREFIX):
                return hash_of(secret)
        return None

    def deadline_ms(self, now_ms: int) -> int:
        own_ms = now_ms + int(self.host.deadline_seconds * 1000)
        if context := self.scope.get("aws.context"):
            return min(own_ms, now_ms + int(context.get_remaining_time_in_millis()))
        # Lambda Web Adapter sets this header. Anywhere else it would be the caller's word.
        if self.host.is_lambda and (header := self.headers.get(b"x-amzn-lambda-context")):
            return min(own_ms, int(msgspec.json.decode(header)["deadline"]))
        return own_ms

    def on_hang_up(self, callback: Callable[[], object]) -> None:
        """Call back once if the caller leaves before the response's end, or has left. Lambda never tells of that."""
        if self.extension and not self.host.is_lambda:
            self.extension.on_hang_up(callback)

    def head(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> Message:
        """The message that starts the response. It is too late to refuse once this has been made."""
        self.has_started = True
        headers = [*self.response_headers, *headers]
        if self.allowed_origin:
            headers += sharing_headers(self.allowed_origin, headers)
        return {"type": "http.response.start", "status": status, "headers": headers}

    async def respond(self, status: int, content: bytes, headers: Iterable[tuple[bytes, bytes]] = (JSON_TYPE,)) -> None:
        if not content and self.host.is_lambda:
            content = b"\n"  # A function URL hangs on an empty streamed body.
        await self.send(self.head(status, [*headers, (b"content-length", b"%d" % len(content))]))
        await self.send({"type": "http.response.body", "body": content})

    async def respond_json(self, value: object) -> None:
        await self.respond(200, msgspec.json.encode(value))

    async def refuse(self, refusal: Refusal) -> None:
        await self.respond(refusal.status, refusal.envelope(self.request_id), [JSON_TYPE, *refusal.headers])
