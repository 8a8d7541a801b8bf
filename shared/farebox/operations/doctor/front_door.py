"""Requests to a deployed gateway, each of which shows whether one thing survives the way there and back."""

import asyncio
import gzip
import json
import secrets
import time
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import httpx2
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from farebox.errors import Unavailable
from farebox.ledger.views import Json
from farebox.operations.aws import aws_session
from farebox.operations.doctor.checks import Finding, judged

_PROMPT = "Count from 1 to 60, with commas between."
_OUTPUT_TOKENS = 200
_TURN = [{"role": "user", "content": _PROMPT}]
# In order of preference: the first two send a frame at once, even if the model then thinks in silence.
_STREAMED_CALLS: dict[str, tuple[str, Json]] = {
    "messages": ("/v1/messages", {"messages": _TURN, "max_tokens": _OUTPUT_TOKENS}),
    "responses": ("/v1/responses", {"input": _PROMPT, "max_output_tokens": _OUTPUT_TOKENS, "store": False}),
    "chat": ("/v1/chat/completions", {"messages": _TURN, "max_tokens": _OUTPUT_TOKENS}),
}
_REPLY_SECONDS = 30
_BURST_SECONDS = 0.05
_TELLING_SECONDS = 1
_LONGEST_QUOTE = 300


@dataclass(frozen=True)
class Reply:
    status: int
    headers: httpx2.Headers
    body: bytes
    first_byte_seconds: float
    last_byte_seconds: float

    @property
    def json(self) -> Any:
        """Empty for a reply that is not a JSON object, such as a proxy's page."""
        try:
            return dict(json.loads(self.body))
        except (ValueError, TypeError):
            return {}

    def __str__(self) -> str:
        return f"{self.status} {self.body[:_LONGEST_QUOTE].decode(errors='replace')}"


@dataclass(frozen=True)
class FrontDoor:
    http: httpx2.AsyncClient
    url: str
    key: str

    async def send(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> Reply:
        started, pieces = time.monotonic(), []
        try:
            async with (
                asyncio.timeout(_REPLY_SECONDS),
                self.http.stream(method, url, content=body, headers=headers, timeout=None) as response,
            ):
                async for piece in response.aiter_bytes():
                    pieces.append((time.monotonic() - started, piece))
        except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError) as error:
            raise Unavailable(f"no whole reply from {url.partition('?')[0]}: {str(error) or 'timed out'}") from None
        times = [seconds for seconds, _ in pieces] or [0]
        return Reply(
            response.status_code, response.headers, b"".join(piece for _, piece in pieces), times[0], times[-1]
        )

    async def ask(self, path: str, body: Json | bytes | None = None, headers: dict[str, str] | None = None) -> Reply:
        usual = {"authorization": f"Bearer {self.key}", "content-type": "application/json"}
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        return await self.send("GET" if body is None else "POST", self.url + path, content, usual | (headers or {}))


def cheapest_model(models: list[Json]) -> Json | None:
    """Of those that GET /v1/models lists, and that can stream text."""
    able = [
        model
        for model in models
        if "output" in model.get("pricing", ()) and model["modalities"]["output"] == ["text"]
        if _STREAMED_CALLS.keys() & model["protocols"]
    ]
    return min(able, key=lambda model: (model["status"] != "active", Decimal(model["pricing"]["output"])), default=None)


async def stream_a_reply(door: FrontDoor, model: Json) -> Reply:
    path, body = next(call for protocol, call in _STREAMED_CALLS.items() if protocol in model["protocols"])
    return await door.ask(path, body | {"model": model["id"], "stream": True}, {"anthropic-version": "2023-06-01"})


def judge_streaming(reply: Reply, is_buffered_by_choice: bool) -> Finding:
    check, spread = "streaming", reply.last_byte_seconds - reply.first_byte_seconds
    has_length = "content-length" in reply.headers  # Only something that had the whole reply can know it.
    if is_buffered_by_choice:
        fix = "Deploy with GatewayAdapter=web-adapter."
        return Finding(check, "warning", "with the mangum adapter, a stream is sent only when it has ended", fix)
    if spread > _BURST_SECONDS and not has_length:
        return Finding(check, "ok", f"the first frame came {spread:.2f} s before the last")
    if reply.last_byte_seconds < _TELLING_SECONDS and not has_length:
        return Finding(check, "unknown", "the reply was too quick to tell", "Name a slower model with --model.")
    fix = (
        "See that the function's AWS_LWA_INVOKE_MODE is response_stream and its URL's InvokeMode is RESPONSE_STREAM, "
        "and that no proxy on the way buffers or compresses replies."
    )
    return Finding(check, "failure", f"every frame came at once, after {reply.first_byte_seconds:.2f} s", fix)


async def check_upload(check: str, door: FrontDoor) -> Finding:
    name, body = _unservable()
    granted = await door.ask("/v1/uploads", {"bytes": len(body)})
    if granted.status == 404 and "turned off" in str(granted):
        return Finding(check, "skipped", "uploads are turned off")
    if granted.status != 200:
        return Finding(check, "failure", f"POST /v1/uploads got {granted}", "Read the gateway's log.")
    upload = granted.json
    put = await door.send("PUT", upload["url"], body, upload["headers"])
    if put.status != 200:
        fix = "See that the gateway's role may put objects in the upload bucket, and that no policy forbids it."
        return Finding(check, "failure", f"S3 answered {put}", fix)
    reply = await door.ask(f"/v1/chat/completions?upload={upload['id']}", b"")
    fix = "See that the gateway's role may get and delete objects in the upload bucket."
    return judged(check, name in str(reply), "a body came by way of S3", f"a call from the upload got {reply}", fix)


async def check_compression(check: str, door: FrontDoor) -> Finding:
    name, body = _unservable()
    headers = {"content-encoding": "gzip", "content-type": "application/octet-stream"}
    reply = await door.ask("/v1/chat/completions", gzip.compress(body), headers)
    fix = "Something on the way alters binary bodies. Until that is mended, callers must upload large bodies instead."
    return judged(check, name in str(reply), "gzip, sent as application/octet-stream", f"it got {reply}", fix)


def _unservable() -> tuple[str, bytes]:
    """A body that costs nothing: its refusal repeats the model's name, which shows that the gateway read it whole."""
    name = f"doctor/{secrets.token_hex(8)}"
    return name, json.dumps({"messages": _TURN, "model": name}).encode()


async def check_model_name(check: str, door: FrontDoor, model_id: str) -> Finding:
    path = f"/v1/models/{quote(model_id, safe='')}"
    reply = await door.ask(path)
    fix = "Have whatever is in front of the gateway pass %2F on: the SDKs write a model's name in that way."
    return judged(check, reply.json.get("id") == model_id, path, f"{path} got {reply}", fix)


async def check_account_name(check: str, door: FrontDoor, admin_url: str, account: str) -> Finding:
    path = f"/accounts/{quote(account, safe='')}"
    session, request = aws_session(), AWSRequest("GET", admin_url.rstrip("/") + path)
    SigV4Auth(session.get_credentials(), "lambda", session.region_name).add_auth(request)
    reply = await door.send("GET", str(request.url), None, dict(request.headers))
    if reply.status == 403:
        fix = "Attach the stack's AdminCallerPolicy to your role, and run doctor again."
        return Finding(check, "unknown", f"could not run: the admin API answered {reply}", fix)
    fix = "Read the admin function's log. If other names work, keep slashes out of accounts' and resources' names."
    return judged(check, reply.json.get("account") == account, path, f"{path} got {reply}", fix)


async def check_cors(check: str, door: FrontDoor, origins: list[str]) -> Finding:
    if not origins:
        return Finding(check, "skipped", "no web origin is allowed")
    fix = "Give CorsOrigins as browsers send them (https://app.example), and let nothing else add or drop CORS headers."
    for origin in origins:
        sent = {"origin": origin.replace("*", "https://app.example" if origin == "*" else "app")}
        asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
        preflight = await door.send("OPTIONS", f"{door.url}/v1/chat/completions", None, sent | asking)
        allowed = preflight.headers.get("access-control-allow-headers", "").lower()
        if preflight.status >= 300 or not ("authorization" in allowed or "*" in allowed):
            return Finding(check, "failure", f"a preflight from {origin} got {preflight}, and may not send a key", fix)
        for reply in (preflight, await door.ask("/v1/models", headers=sent)):
            if (named := reply.headers.get_list("access-control-allow-origin")) not in ([sent["origin"]], ["*"]):
                return Finding(check, "failure", f"{origin} got Access-Control-Allow-Origin {named}", fix)
    return Finding(check, "ok", ", ".join(origins))
