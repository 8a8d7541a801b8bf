"""GET /v1/models: what a key can call, in one shape that both SDKs accept. Prices are retail."""

import asyncio
from decimal import Decimal
from functools import lru_cache

import msgspec

from farebox.catalog import Model
from farebox.catalog.schema import Parameter
from farebox.gateway.admission import fits_output
from farebox.gateway.endpoints.reading import admit_read
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.planning.edits import possible_rewrites
from farebox.gateway.planning.plan import unreadable_key
from farebox.gateway.planning.routes import offer_for, resolve
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.views import Json, plain
from farebox.money import decimal_text
from farebox.pricing import rates
from farebox.pricing.bill import marked_up
from farebox.providers.secrets import SecretUnreadable
from farebox.wire.protocols import PROTOCOLS

_OUTPUTS: dict[tuple[str, ...], str] = {("embeddings",): "embedding", ("images",): "image", ("speech",): "audio"}


async def list_models(services: Services, exchange: Exchange) -> None:
    catalog = services.catalog
    offer = offer_for(catalog, await admit_read(services, exchange))
    ready = await _ready_providers(services, list(catalog.providers))
    entries = {model.id: _encoded(model) for model in offer.models() if _is_callable(model, ready)}
    for route in catalog.profiles:
        if members := [model for model in offer.members(route) if _is_callable(model, ready)]:
            entries[route] = msgspec.Raw(msgspec.json.encode(_profile(route, members, catalog.brand)))
    ends = {"first_id": next(iter(entries), None), "last_id": next(reversed(entries), None)}
    await exchange.respond_json({"object": "list", "data": list(entries.values()), "has_more": False} | ends)


async def show_model(services: Services, exchange: Exchange, name: str) -> None:
    caller = await admit_read(services, exchange)
    catalog = services.catalog
    offer = offer_for(catalog, caller)
    members = resolve(offer, name) if offer.members(name) else []
    ready = await _ready_providers(services, [model.entry.provider for model in members])
    members = [model for model in members if _is_callable(model, ready)]
    if not members:
        raise Refusal("model_not_found", "There is no such model for this key. GET /v1/models lists them.", "model")
    route = catalog.aliases.get(name, name)
    entry = _profile(route, members, catalog.brand) if route in catalog.profiles else _entry(members[0])
    spoken = [(model, protocol) for model in members for protocol in PROTOCOLS if protocol.name in model.protocols]
    fits = fits_output(caller)
    rewrites = dict.fromkeys(name for pair in spoken for name in possible_rewrites(*pair, fits_output=fits))
    common = [
        parameter
        for parameter in members[0].entry.parameters
        if all(parameter in model.entry.parameters for model in members)
    ]
    await exchange.respond_json(entry | {"rewrites": list(rewrites), "parameters": list(map(_parameter, common))})


async def _ready_providers(services: Services, providers: list[str]) -> set[str]:
    try:
        keys = await asyncio.gather(*map(services.provider_keys.auth, providers))
    except SecretUnreadable as error:  # A list that left its models out would say that they do not exist.
        raise unreadable_key(error) from None
    return {provider for provider, key in zip(providers, keys, strict=True) if key}


def _is_callable(model: Model, ready_providers: set[str]) -> bool:
    return model.entry.status != "retired" and model.entry.price is not None and model.entry.provider in ready_providers


def _identity(model_id: str, owner: str, display_name: str | None = None) -> Json:
    # The catalog does not know when a model came out, and both SDKs require the field.
    dates = {"created": 0, "created_at": "1970-01-01T00:00:00Z"}
    return {
        "id": model_id,
        "object": "model",
        "type": "model",
        "display_name": display_name or model_id,
        "owned_by": owner,
    } | dates


@lru_cache(maxsize=20_000)
def _encoded(model: Model) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(_entry(model)))


def _entry(model: Model) -> Json:
    entry = model.entry
    outputs = entry.output_modalities or (_OUTPUTS.get(model.protocols, "text"),)
    view = _identity(model.id, model.id.partition("/")[0], entry.display_name) | {
        "status": entry.status,
        "protocols": model.protocols,
        "modalities": {"input": entry.input_modalities, "output": outputs},
        "pricing": _pricing(model),
    }
    return view | _sizes([model])


def _sizes(members: list[Model]) -> Json:
    """The least of each, where every member has one."""
    names = ("context_window", "max_output_tokens")
    sizes = {name: min(getattr(model.entry, name) or 0 for model in members) for name in names}
    return {name: size for name, size in sizes.items() if size}


def _pricing(model: Model) -> Json:
    price = model.price
    assert price

    def retail(amounts: dict[str, Decimal]) -> Json:
        return {name: decimal_text(marked_up(usd, model.markup_percent)) for name, usd in amounts.items()}

    pricing = {"unit": "usd_per_million_tokens"} | retail(rates.token_rates(price))
    fees = rates.fees(price) if model.writes_text else price.fees  # The list's fees are for tools.
    pricing |= {"fees": retail(fees), "multipliers": plain(rates.LIST_MULTIPLIERS | price.multipliers)}
    if price.long_context:
        long_rates = retail(rates.token_rates(price, long=True))
        pricing["long_context"] = {"above_tokens": price.long_context.above_tokens} | long_rates
    return pricing


def _profile(route: str, members: list[Model], brand: str) -> Json:
    """A profile is priced by whichever member serves, so it shows its members and what holds for all of them."""
    view = _identity(route, brand) | {
        "status": "active",
        "models": [model.id for model in members],
        "protocols": list(dict.fromkeys(name for model in members for name in model.protocols)),
    }
    return view | _sizes(members)


def _parameter(parameter: Parameter) -> Json:
    def milli(number: object) -> int | None:
        return round(number * 1000) if isinstance(number, int | Decimal) else None

    return {
        "name": parameter.name,
        "type": parameter.type,
        "min_milli": milli(parameter.min),
        "max_milli": milli(parameter.max),
        "default_milli": milli(parameter.default) if parameter.type in ("integer", "number") else None,
        "enum_values": parameter.enum_values,
        "sent_by_default": parameter.sent_by_default,
        "note": parameter.note,
    }
