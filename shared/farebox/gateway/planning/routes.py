"""From the name in a request to the catalog models that may serve it."""

import re
from dataclasses import replace

from farebox.catalog import Catalog, Model
from farebox.catalog.schema import MODEL_ID
from farebox.gateway.refusals import Refusal
from farebox.ledger.callers import Caller
from farebox.pricing.offer import Offer
from farebox.wire.members import TOO_LARGE

_SEE_LIST = "GET /v1/models lists what this key can call."
_MAX_SUGGESTIONS = 5
_WINDOW_HINT = re.compile(r"\[\d{1,4}[km]\]\Z", re.IGNORECASE)  # Claude Code's note to itself, such as [1m].


def offer_for(catalog: Catalog, caller: Caller) -> Offer:
    terms, key = caller.account.terms, caller.key
    team, maker = caller.team, key.maker
    others = caller.resource.terms.models, team.terms.models if team else None, maker.models if maker else None
    return Offer(catalog, terms.markup_percent, terms.models, key.models, others)


def requested_route(name: object) -> str:
    """From the value of `model`."""
    if name is None or name == "" or (name is not TOO_LARGE and not isinstance(name, str)):
        raise Refusal(None, f"`model` must be a model id, as a string. {_SEE_LIST}", "model")
    if isinstance(name, str) and name.endswith("]"):
        name = _WINDOW_HINT.sub("", name)
    if not isinstance(name, str) or not MODEL_ID.fullmatch(name):
        shape = "`provider/name`, in at most 128 ASCII letters, digits and . _ : / @ -"
        raise Refusal(None, f"`model` must look like {shape}. {_SEE_LIST}", "model")
    return name


def resolve(offer: Offer, name: str) -> list[Model]:
    """The live models that `name` leads to for this key, in the order to try them."""
    allowed = offer.members(name)
    if not allowed and name.find("/") < 1 and not _is_public_alias(offer.catalog, name):
        raise Refusal("model_id_not_pinned", f"`{name}` names no provider. {_suggestion(offer, name)}", "model")
    if not allowed:
        message = f"There is no model `{name}` for this key. {_SEE_LIST}"
        raise Refusal("model_not_found", message, "model", note=_why_not(offer, name))
    live = [model for model in allowed if model.entry.status != "retired"]
    if not live:
        raise Refusal("model_retired", f"`{name}` has been retired. {_SEE_LIST}", "model")
    return live


def _why_not(offer: Offer, name: str) -> str:
    """For the operator alone: a caller must not learn of a model that it cannot call."""
    catalog = offer.catalog
    target = catalog.aliases.get(name, name)
    if target not in catalog.models and target not in catalog.profiles:
        return "the catalog has no such model"
    if replace(offer, other_models=()).members(name):
        return "the allowlist of the key's resource, team or maker leaves it out"
    if Offer(catalog, account_models=offer.account_models).members(name):
        return "the key's allowlist leaves it out"
    if Offer(catalog).members(name):
        return "the account's allowlist leaves it out"
    return "it is private, and the account's allowlist does not name it"


def _is_public_alias(catalog: Catalog, name: str) -> bool:
    """An alias of a private model must be refused as a name that nobody has is."""
    target = catalog.models.get(catalog.aliases.get(name, ""))
    return name in catalog.aliases and not (target and target.entry.private)


def _suggestion(offer: Offer, name: str) -> str:
    wanted = name.strip("/").lower()
    alike = [
        model
        for model in offer.catalog.models.values()
        if wanted in model.id.lower() or wanted == model.entry.upstream_model.lower()
    ]
    matches = [model.id for model in offer.models(alike) if model.entry.status != "retired"]
    matches.sort(key=lambda model_id: not model_id.lower().endswith(f"/{wanted}"))
    shown = " or ".join(f"`{model_id}`" for model_id in matches[:_MAX_SUGGESTIONS])
    return f"Did you mean {shown}?" if matches else f"Write it as `provider/name`. {_SEE_LIST}"
