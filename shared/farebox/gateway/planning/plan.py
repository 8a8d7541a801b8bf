"""From a body to the models that may serve it, each with its edits and its price."""

from dataclasses import dataclass, field

from farebox.catalog import Model
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.planning.edits import Edits, edits_for
from farebox.gateway.planning.permissions import permit, refuse_never_served
from farebox.gateway.planning.routes import offer_for, requested_route, resolve
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.callers import Caller
from farebox.pricing.hold import Quote, output_ceiling, quote
from farebox.pricing.offer import Offer
from farebox.pricing.prompt import Known
from farebox.providers.auth import Auth
from farebox.providers.secrets import SecretUnreadable
from farebox.wire.body import AmbiguousField, Body, InvalidJson
from farebox.wire.demand import FIELDS_READ, Demand, read_demand
from farebox.wire.form import Form, InvalidForm, is_form
from farebox.wire.protocols import Protocol
from farebox.wire.tasks.task import Unsupported


@dataclass(slots=True)
class Candidate:
    model: Model
    auth: Auth
    known: Known
    edits: Edits
    quote: Quote | None  # None where the endpoint is free.
    fitting_edits: Edits = field(default_factory=dict)  # Those that lower its output ceiling.

    @property
    def all_edits(self) -> Edits:
        return self.edits | self.fitting_edits if self.fitting_edits else self.edits


@dataclass(slots=True)
class Plan:
    route: str
    body: Body
    demand: Demand
    candidates: list[Candidate]
    shown_name: str | None  # For the reply's `model`, where that is not the id of the model that serves.
    has_asked_counter: bool = False

    @property
    def quotes(self) -> list[Quote]:
        return [candidate.quote for candidate in self.candidates if candidate.quote]

    @property
    def hold_nanos(self) -> int:
        return max([quote.hold_nanos for quote in self.quotes])


async def make_plan(
    services: Services, exchange: Exchange, caller: Caller, protocol: Protocol, content: bytes | bytearray
) -> Plan:
    fields, content_type = FIELDS_READ[protocol], exchange.headers.get(b"content-type", b"")
    try:
        body = (
            Form(content, fields, content_type)
            if protocol.takes_forms and is_form(content_type)
            else Body(content, fields)
        )
        return await _plan(services, exchange, caller, protocol, body)
    except InvalidForm as error:
        raise Refusal(None, f"The multipart body cannot be read: {error}.") from None
    except InvalidJson as error:
        raise Refusal("invalid_json", f"The body must be exactly one JSON object in UTF-8: {error}.") from None
    except AmbiguousField as error:
        message = f"`{error.field}` is repeated, or is there in another casing. Send it once, in lower case."
        raise Refusal("ambiguous_field", message, error.field) from None
    except Unsupported as error:
        raise Refusal(
            "unsupported_value", f"`{error.field}` is not supported as it is: {error}.", error.field
        ) from None


async def _plan(services: Services, exchange: Exchange, caller: Caller, protocol: Protocol, body: Body) -> Plan:
    offer = offer_for(services.catalog, caller)
    route = requested_route(body.value("model") or _default_route(offer, protocol, body))
    live = resolve(offer, route)
    models = [model for model in live if protocol.name in model.protocols]
    if not models:
        spoken = ", ".join(dict.fromkeys(name for model in live for name in model.protocols))
        message = f"`{route}` does not speak {protocol.name}, and nothing is translated. It speaks: {spoken}."
        raise Refusal("protocol_not_supported", message, "model")

    refuse_never_served(protocol, body)
    demand = read_demand(protocol, body, _betas(exchange))
    if demand.prompt_bytes > (limit := services.catalog.max_prompt_bytes):
        message = f"The prompt has {demand.prompt_bytes:,} bytes of text; the limit is {limit:,}. Shorten it."
        raise Refusal("context_length_exceeded", message, protocol.prompt_field)

    is_alias_of_a_model = services.catalog.aliases.get(route) in services.catalog.models
    plan = Plan(route, body, demand, [], route if is_alias_of_a_model else None)
    refusals = []
    for model in models:
        try:
            plan.candidates.append(await _candidate(services, caller, plan, model))
        except Refusal as refusal:
            refusals.append(refusal.with_traceback(None))
    if not plan.candidates:
        raise min(refusals, key=lambda refusal: refusal.status)  # What the caller can mend comes first.
    if len(plan.candidates) > 1:
        now_ms = services.store.now_ms()
        plan.candidates.sort(key=lambda each: services.health.is_resting(each.model.entry.provider, now_ms))
    return plan


def _default_route(offer: Offer, protocol: Protocol, body: Body) -> str | None:
    """Where the SDK sends no `model`, the first of the catalog's that can serve."""
    if not (protocol.may_omit_model and protocol.prompt_field in body):
        return None
    speakers = offer.models([model for model in offer.catalog.models.values() if protocol.name in model.protocols])
    return next((model.id for model in speakers if model.entry.status != "retired"), None)


async def _candidate(services: Services, caller: Caller, plan: Plan, model: Model) -> Candidate:
    """Raises the refusal that this model would give. A route skips such a model."""
    demand = plan.demand
    known = await permit(services, caller, model, plan.body, demand)
    price = _price(plan.route, model, demand, known) if demand.protocol.billed else None
    auth = await _auth(services, plan.route, model.entry.provider)
    return Candidate(model, auth, known, edits_for(model, demand.protocol, plan.body), price)


def _price(route: str, model: Model, demand: Demand, known: Known) -> Quote:
    ceiling = output_ceiling(model, demand)
    if ceiling is None:
        kept = [name for name in demand.protocol.ceiling_fields if name not in model.ignored_ceilings]
        remedy = f"Send `{kept[0]}` as a positive integer." if kept else "Tell the operator, or use another model."
        message = f"`{route}` publishes no maximum output, so its cost has no bound. {remedy}"
        raise Refusal("model_not_priceable", message, final=True)
    if not model.price:
        raise Refusal("model_not_priceable", f"`{route}` has no price here. Tell the operator, or use another model.")
    return quote(model, demand, ceiling, known)


async def _auth(services: Services, route: str, provider: str) -> Auth:
    try:
        auth = await services.provider_keys.auth(provider)
    except SecretUnreadable as error:
        raise unreadable_key(error) from None
    if auth is None:
        message = f"The provider of `{route}` is not set up here. Tell the operator, or use another model."
        raise Refusal("provider_not_configured", message, note=services.provider_keys.advice(provider))
    return auth


def unreadable_key(error: SecretUnreadable) -> Refusal:
    cause = "is throttling reads" if error.is_throttled else "did not answer, or refused"
    message = f"The provider's key cannot be read just now: the store of secrets {cause}. Try again shortly."
    return Refusal("provider_key_unavailable", message, retry_after_seconds=1, note=str(error))


def _betas(exchange: Exchange) -> str:
    if b"anthropic-beta" not in exchange.headers:
        return ""
    return ",".join(value.decode("latin-1") for name, value in exchange.scope["headers"] if name == b"anthropic-beta")
