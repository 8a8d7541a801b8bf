"""Which handler serves each path. A billed request reads top to bottom from `generate`."""

import re
from collections.abc import Awaitable, Callable
from functools import partial

from farebox.gateway.admission import admit
from farebox.gateway.endpoints.cancel import cancel_generation
from farebox.gateway.endpoints.funds import show_credits, show_usage
from farebox.gateway.endpoints.generations import list_generations, show_generation
from farebox.gateway.endpoints.keys import create_key, list_keys, revoke_key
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
Methods = dict[str, Handler]


async def generate(services: Services, exchange: Exchange, protocol: Protocol) -> None:
    admitted = await admit(services, exchange, protocol)
    await forward(Generation(services, exchange, admitted))


async def show_health(services: Services, exchange: Exchange) -> None:
    await exchange.respond_json({"status": "ok"})


_ROUTES: dict[str, Methods] = {
    **{f"/v1{protocol.path}": {"POST": partial(generate, protocol=protocol)} for protocol in PROTOCOLS},
    "/v1/uploads": {"POST": create_upload},
    "/v1/usage": {"GET": show_usage},
    "/v1/models": {"GET": list_models},
    "/v1/credits": {"GET": show_credits},
    "/v1/generations": {"GET": list_generations},
    "/v1/keys": {"GET": list_keys, "POST": create_key},
    "/openapi.json": {"GET": show_openapi},
    "/health": {"GET": show_health},
}
_ROUTES["/v2/rerank"] = _ROUTES["/v1/rerank"]  # Where Cohere's SDK sends it.
# What comes before and after the id. The first that fits is taken.
_ROUTES_WITH_ID: dict[tuple[str, str], Methods] = {
    ("/v1/models/", ""): {"GET": show_model},
    ("/v1/generations/", "/cancel"): {"POST": cancel_generation},
    ("/v1/generations/", ""): {"GET": show_generation},
    ("/v1/keys/", ""): {"DELETE": revoke_key},
}


def dispatch(services: Services, exchange: Exchange) -> Awaitable[None]:
    methods, arguments = _route(exchange.scope["path"])
    if not (handler := methods.get(exchange.scope["method"])):
        exchange.response_headers.append((b"allow", ", ".join(methods).encode()))
        raise Refusal("method_not_allowed", f"Use {' or '.join(methods)} on this endpoint.")
    return handler(services, exchange, *arguments)


def _route(path: str) -> tuple[Methods, list[str]]:
    if methods := _ROUTES.get(path) or _ROUTES.get(path.removesuffix("/")):
        return methods, []
    for (prefix, suffix), methods in _ROUTES_WITH_ID.items():
        if path.startswith(prefix) and path.endswith(suffix):
            return methods, [path.removeprefix(prefix).removesuffix(suffix)]
    if path.startswith("/v1/") and not path.startswith("/v1/v1/"):
        # A refusal is logged, and a part that is not a plain word may be a key.
        words = (word if re.fullmatch(r"[a-z_]{0,24}", word) else "*" for word in path.split("/", 5)[2:5])
        cause = f"This gateway does not serve /v1/{'/'.join(words)}."
    else:
        cause = "There is no such endpoint. The OpenAI SDK's base URL ends in /v1 and the Anthropic SDK's does not."
    raise Refusal("not_found", f"{cause} GET /openapi.json lists the endpoints.")
