"""Which handler serves each path. A billed request reads top to bottom from `generate`."""

from collections.abc import Awaitable, Callable
from functools import partial

from farebox.gateway.admission import admit
from farebox.gateway.endpoints.cancel import cancel_generation
from farebox.gateway.endpoints.funds import show_credits, show_generation, show_usage
from farebox.gateway.endpoints.models import list_models, show_model
from farebox.gateway.endpoints.openapi import show_openapi
from farebox.gateway.endpoints.uploads import create_upload
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import Refusal
from farebox.gateway.relaying.forward import forward
from farebox.gateway.relaying.generation import Generation
from farebox.gateway.services import Services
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
# What comes before and after the id. The first that fits is taken.
_ROUTES_WITH_ID: dict[tuple[str, str], tuple[str, Handler]] = {
    ("/v1/models/", ""): ("GET", show_model),
    ("/v1/generations/", "/cancel"): ("POST", cancel_generation),
    ("/v1/generations/", ""): ("GET", show_generation),
}


def dispatch(services: Services, exchange: Exchange) -> Awaitable[None]:
    method, handler, arguments = _route(exchange.scope["path"])
    if exchange.scope["method"] != method:
        exchange.response_headers.append((b"allow", method.encode()))
        raise Refusal("method_not_allowed", f"Use {method} on this endpoint.")
    return handler(services, exchange, *arguments)


def _route(path: str) -> tuple[str, Handler, list[str]]:
    if route := _ROUTES.get(path) or _ROUTES.get(path.removesuffix("/")):
        return *route, []
    for (prefix, suffix), route in _ROUTES_WITH_ID.items():
        if path.startswith(prefix) and path.endswith(suffix):
            return *route, [path.removeprefix(prefix).removesuffix(suffix)]
    advice = "The OpenAI SDK's base URL ends in /v1 and the Anthropic SDK's does not"
    raise Refusal("not_found", f"There is no such endpoint. {advice}; GET /openapi.json lists the endpoints.")
