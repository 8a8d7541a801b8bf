"""The gateway as an ASGI app."""

import traceback
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from farebox.catalog import Catalog
from farebox.dynamo.protocol import TableError
from farebox.errors import Unavailable
from farebox.gateway.admission import admit
from farebox.gateway.endpoints.funds import show_credits, show_generation, show_usage
from farebox.gateway.endpoints.models import list_models, show_model
from farebox.gateway.endpoints.openapi import show_openapi
from farebox.gateway.endpoints.uploads import create_upload
from farebox.gateway.forward import forward
from farebox.gateway.generation import Generation
from farebox.gateway.host import Host
from farebox.gateway.http.content import CallerLeft
from farebox.gateway.http.exchange import Exchange, Message, Receive, Send
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.connect import open_store
from farebox.providers.client import open_upstream
from farebox.telemetry import Metric, log, measured
from farebox.wire.protocols import PROTOCOLS, Protocol

Handler = Callable[..., Awaitable[None]]


async def generate(services: Services, exchange: Exchange, protocol: Protocol) -> None:
    admitted = await admit(services, exchange, protocol)
    await forward(Generation(services, exchange, admitted))


async def show_health(services: Services, exchange: Exchange) -> None:
    await exchange.respond_json({"status": "ok"})


_ROUTES: dict[str, tuple[str, Handler]] = {
    **{f"/v1{protocol.path}": ("POST", partial(generate, protocol=protocol)) for protocol in PROTOCOLS},
    "/v1/uploads": ("POST", create_upload),
    "/v1/usage": ("GET", show_usage),
    "/v1/models": ("GET", list_models),
    "/v1/credits": ("GET", show_credits),
    "/openapi.json": ("GET", show_openapi),
    "/health": ("GET", show_health),
}
_ROUTES_WITH_ID: dict[str, Handler] = {"/v1/models/": show_model, "/v1/generations/": show_generation}


async def handle(services: Services, scope: Message, receive: Receive, send: Send) -> None:
    """Serve one HTTP request."""
    exchange = Exchange(scope, receive, send, services.host, "req_" + services.store.new_id())
    try:
        await _dispatch(services, exchange)
    except CallerLeft:
        pass
    except Refusal as error:
        await _refuse(exchange, error)
    except (TableError, Unavailable) as error:
        message = "The ledger cannot be reached, and nothing is served without it. Try again shortly."
        await _refuse(exchange, Refusal("ledger_unavailable", message, note=str(error)))
    except Exception as error:
        # The exception's own text is left out, since it may quote a prompt.
        details = {"error": type(error).__name__, "trace": traceback.format_tb(error.__traceback__)}
        log.error("failed", extra=exchange.log_fields | details | measured({Metric.GATEWAY_ERRORS: 1}))
        message = "Something went wrong on our side. Tell the operator the request id."
        await _refuse(exchange, Refusal("internal_error", message))


async def _refuse(exchange: Exchange, refusal: Refusal) -> None:
    if not exchange.has_started:
        code = refusal.code or "invalid_request"
        fields = {"status": refusal.status, "code": code, "reason": str(refusal), "note": refusal.note}
        log.info("refused", extra=exchange.log_fields | fields | measured({Metric.REFUSALS: 1}, code))
        await exchange.refuse(refusal)


def _dispatch(services: Services, exchange: Exchange) -> Awaitable[None]:
    path = exchange.scope["path"]
    method, handler = _ROUTES.get(path) or _ROUTES.get(path.removesuffix("/")) or ("GET", None)
    arguments = []
    for prefix, by_id in _ROUTES_WITH_ID.items() if handler is None else ():
        if path.startswith(prefix):
            handler, arguments = by_id, [path.removeprefix(prefix)]
    if handler is None:
        advice = "The OpenAI SDK's base URL ends in /v1 and the Anthropic SDK's does not"
        raise Refusal("not_found", f"There is no such endpoint. {advice}; GET /openapi.json lists the endpoints.")
    if exchange.scope["method"] != method:
        exchange.response_headers.append((b"allow", method.encode()))
        raise Refusal("method_not_allowed", f"Use {method} on this endpoint.")
    return handler(services, exchange, *arguments)


class App:
    """`connect` opens what the environment names, on the event loop that will serve."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._host = Host.from_environment()
        self._connections = AsyncExitStack()
        self._parts: Services | None = None

    async def connect(self) -> None:
        store = await self._connections.enter_async_context(open_store())
        upstream = await self._connections.enter_async_context(open_upstream(self._host))
        self._parts = Services(self._catalog, store, upstream, self._host)

    async def disconnect(self) -> None:
        self._parts = None
        await self._connections.aclose()

    def __call__(self, scope: Message, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
        assert self._parts, "connect first"
        return handle(self._parts, scope, receive, send)
