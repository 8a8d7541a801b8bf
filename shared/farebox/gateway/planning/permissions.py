"""Keeping a request to one model, one synchronous call, and nobody else's data."""

from farebox.catalog import Model
from farebox.gateway.planning.routes import offer_for
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger import issued
from farebox.ledger.callers import Caller
from farebox.ledger.issued import Issued, Owner
from farebox.pricing.prompt import Known
from farebox.wire.body import Body
from farebox.wire.demand import Demand
from farebox.wire.protocols import Protocol
from farebox.wire.survey.findings import Reference, Tool
from farebox.wire.survey.table import ISSUED_KINDS, LARGEST_CONTAINER_GB, NEVER_SERVED, Kind

_MAX_REFERENCES = 5_000
_IDS_PER_READ = 100
_MAX_PROVIDER_TOOLS = 1_000
_SHOWN_CHARACTERS = 80
_STORE_REFUSED = (
    "`store` cannot be turned on here, since what the provider stores belongs to the operator's account. "
    "Leave it out, and the provider's default applies: OpenAI then keeps a Responses call for 30 days or more. "
    "Send `false` to ask that it keeps none."
)


def refuse_never_served(protocol: Protocol, body: Body) -> None:
    for field in body:
        if field in NEVER_SERVED and field != protocol.prompt_field and body.is_active(field):
            message = f"`{field}` is not supported: {NEVER_SERVED[field]}. Leave it out."
            raise Refusal("unsupported_value", message, field)


async def permit(services: Services, caller: Caller, model: Model, body: Body, demand: Demand) -> Known:
    """Raises a refusal, or returns what was learned on the way. Only a provider's id costs a read."""
    findings = demand.findings
    if body.is_active("store") and not model.provider.allows("store"):
        raise _refusal(model, "store", _STORE_REFUSED, "store")
    known = Known(container_gb=findings.container_gb or 1)
    for tool in findings.tools:
        if tool.facts.kind is Kind.CALLER or (not tool.is_field and model.provider.leaves_to_caller(tool.name)):
            known.caller_tools += 1
        else:
            _permit_tool(services, caller, model, tool, known)
    if findings.references:
        await _permit_references(services, caller, model, findings.references, known)
    return known


def _permit_tool(services: Services, caller: Caller, model: Model, tool: Tool, known: Known) -> None:
    name = _shown(tool.name)
    if tool.facts.kind is Kind.REFUSED and not model.provider.allows(tool.name):
        message = f"`{name}` is not supported: {tool.facts.reason}. Leave it out, or ask the operator to allow it."
        raise _refusal(model, name, message, tool.param)
    if len(known.tools) == _MAX_PROVIDER_TOOLS:
        message = f"The request has over {_MAX_PROVIDER_TOOLS:,} tools that run at the provider. Declare fewer."
        raise Refusal("unsupported_value", message, tool.param)
    if tool.facts.model_at and tool.model not in known.named:
        entries = services.catalog.at_provider_of(model, tool.model)
        allowed = offer_for(services.catalog, caller).models(entries)
        if not (tool.model and allowed):
            place = ".".join(tool.facts.model_at)
            named = f"`{_shown(tool.model)}`" if tool.model else "no model"
            message = (
                f"The `{name}` tool runs another model, and names {named}. Its `{place}` must be the provider's own "
                "name for a model that this key can call at the same provider. GET /v1/models lists them."
            )
            raise Refusal("unsupported_value", message, tool.param)
        known.named[tool.model] = allowed[0]
    known.tools.append(tool)


async def _permit_references(
    services: Services, caller: Caller, model: Model, references: list[Reference], known: Known
) -> None:
    unique = list({(reference.kind, reference.id): reference for reference in references}.values())
    if len(unique) > _MAX_REFERENCES:
        message = f"The request refers to over {_MAX_REFERENCES:,} of the provider's ids. Send their content instead."
        raise Refusal("unsupported_value", message, unique[0].param)
    owner = Owner(caller.account_name, caller.key.resource, model.entry.provider)
    tokens_by_generation = {}
    # A batch at a time, so that made-up ids cost one read.
    for start in range(0, len(unique), _IDS_PER_READ):
        batch = unique[start : start + _IDS_PER_READ]
        found = await issued.look_up(services.store, owner, [each.id for each in batch if each.kind in ISSUED_KINDS])
        for reference in batch:
            record = found.get(reference.id) if reference.kind in ISSUED_KINDS else None
            record = record or _of_unknown_size(model, reference)
            if reference.kind in ("item_reference", "audio"):
                tokens_by_generation[record.generation_id] = record.tokens
            if reference.kind == "container":
                known.container_gb = max(known.container_gb, record.container_gb)
            known.has_stored_sound |= reference.kind == "audio"
    known.stored_tokens = sum(tokens_by_generation.values())


def _of_unknown_size(model: Model, reference: Reference) -> Issued:
    """An id that was not given to this resource, which only `allow` lets through."""
    if model.provider.allows(reference.kind):
        return Issued("", model.entry.context_window, LARGEST_CONTAINER_GB)
    message = (
        f"`{_shown(reference.id)}` ({reference.kind}) names something stored at the provider. An id works only for "
        "the resource whose request was given it, at the same provider. Send the content itself instead."
    )
    raise _refusal(model, reference.kind, message, reference.param)


def _refusal(model: Model, name: str, message: str, param: str) -> Refusal:
    note = f'allow = ["{name}"] under [providers.{model.entry.provider}] lifts this'
    return Refusal("unsupported_value", message, param, note=note)


def _shown(name: str) -> str:
    return name[:_SHOWN_CHARACTERS]
