"""Everything about a request that is decided before the ledger is asked: its models, its edits and its hold."""

from dataclasses import dataclass

import msgspec

from farebox.catalog import Model
from farebox.gateway.refusals import Refusal
from farebox.gateway.routes import resolve
from farebox.gateway.services import Services
from farebox.ledger.rules.keys import Key
from farebox.pricing.hold import Quote, output_ceiling, quote
from farebox.wire.body import AmbiguousField, Body, InvalidJson
from farebox.wire.demand import FIELDS_READ, UNSUPPORTED_FIELDS, Demand, read_demand
from farebox.wire.members import Edit
from farebox.wire.protocols import CHAT, MESSAGES, Protocol

ASK_FOR_USAGE = "stream_options.include_usage"


@dataclass(slots=True)
class Candidate:
    model: Model
    provider_key: str
    edits: dict[str, list[Edit]]  # By the name that the caller is told.
    quote: Quote | None  # None where the endpoint is free.


@dataclass(slots=True)
class Plan:
    route: str
    body: Body
    demand: Demand
    candidates: list[Candidate]

    @property
    def quotes(self) -> list[Quote]:
        return [candidate.quote for candidate in self.candidates if candidate.quote]

    @property
    def hold_nanos(self) -> int:
        return max(quote.hold_nanos for quote in self.quotes)


async def make_plan(services: Services, key: Key, protocol: Protocol, content: bytes | bytearray) -> Plan:
    try:
        return await _plan(services, key, protocol, Body(content, FIELDS_READ[protocol]))
    except InvalidJson as error:
        raise Refusal("invalid_json", f"The body must be exactly one JSON object in UTF-8: {error}.") from None
    except AmbiguousField as error:
        message = f"`{error.field}` is repeated, or is there in another casing. Send it once, in lower case."
        raise Refusal("ambiguous_field", message, error.field) from None


async def _plan(services: Services, key: Key, protocol: Protocol, body: Body) -> Plan:
    """Each step drops the models that cannot take the request, and refuses when none is left."""
    route = body.value("model")
    live = resolve(services.catalog, key, route)
    models = [model for model in live if protocol.name in model.protocols]
    if not models:
        spoken = ", ".join(dict.fromkeys(name for model in live for name in model.protocols))
        message = f"`{route}` does not speak {protocol.name}, and nothing is translated. It speaks: {spoken}."
        raise Refusal("protocol_not_supported", message, "model")

    for field in body.active(UNSUPPORTED_FIELDS):
        message = f"`{field}` is not supported: a request is one synchronous, unstored call to one model."
        raise Refusal("unsupported_value", f"{message} Leave it out.", field)
    demand = read_demand(protocol, body)
    if demand.prompt_bytes > services.catalog.max_prompt_bytes:
        message = (
            f"The prompt has {demand.prompt_bytes:,} bytes of text; the limit is {services.catalog.max_prompt_bytes:,}."
        )
        raise Refusal("context_length_exceeded", f"{message} Shorten it.", protocol.prompt_field)
    if protocol.billed:
        models = _priceable(route, models, demand)

    candidates = []
    for model in models:
        if provider_key := await services.provider_keys.get(model.entry.provider):
            price = quote(model, demand, output_ceiling(model, demand) or 0) if protocol.billed else None
            candidates.append(Candidate(model, provider_key, _edits(model, protocol, body, route), price))
    if not candidates:
        message = f"The provider of `{route}` is not set up here. Tell the operator, or use another model."
        raise Refusal("provider_not_configured", message, note=services.provider_keys.advice(models[0].entry.provider))
    return Plan(route, body, demand, candidates)


def _priceable(route: str, models: list[Model], demand: Demand) -> list[Model]:
    bounded = [model for model in models if output_ceiling(model, demand) is not None]
    if not bounded:
        field = demand.protocol.ceiling_fields[0]
        message = (
            f"`{route}` publishes no maximum output, so its cost has no bound. Send `{field}` as a positive integer."
        )
        raise Refusal("model_not_priceable", message, final=True)
    priced = [model for model in bounded if model.entry.price]
    if not priced:
        raise Refusal("model_not_priceable", f"`{route}` has no price here. Tell the operator, or use another model.")
    return priced


def possible_rewrites(model: Model, protocol: Protocol) -> list[str]:
    names = ["model"]
    if model.provider.requires_max_tokens and model.entry.max_output_tokens and protocol in (CHAT, MESSAGES):
        names.append("max_tokens")
    if model.provider.ask_for_stream_usage and protocol is CHAT:
        names.append(ASK_FOR_USAGE)
    return names


def _edits(model: Model, protocol: Protocol, body: Body, route: str) -> dict[str, list[Edit]]:
    possible = possible_rewrites(model, protocol)
    edits = {}
    if model.entry.upstream_model != route:
        edits["model"] = [body.assign("model", msgspec.json.encode(model.entry.upstream_model))]
    if "max_tokens" in possible and "max_tokens" not in body and "max_completion_tokens" not in body:
        edits["max_tokens"] = [body.assign("max_tokens", msgspec.json.encode(model.entry.max_output_tokens))]
    if ASK_FOR_USAGE in possible and body.is_active("stream") and (asking := body.ask_for_usage()):
        edits[ASK_FOR_USAGE] = asking
    return edits
