"""From the name in a request to the catalog models that may serve it."""

import re

from farebox.catalog import Catalog, Model
from farebox.catalog.schema import MODEL_ID
from farebox.gateway.refusals import Refusal
from farebox.ledger.rules.keys import Key
from farebox.wire.members import TOO_LARGE

_SEE_LIST = "GET /v1/models lists what this key can call."
_MAX_SUGGESTIONS = 5
_WINDOW_HINT = re.compile(r"\[\d{1,4}[km]\]\Z", re.IGNORECASE)  # Claude Code's note to itself, such as [1m].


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


def resolve(catalog: Catalog, key: Key, name: str) -> list[Model]:
    """The live models that `name` leads to for this key, in the order to try them."""
    if name not in catalog.aliases and name.find("/") < 1:
        raise Refusal("model_id_not_pinned", f"`{name}` names no provider. {_suggestion(catalog, key, name)}", "model")

    allowed = allowed_members(catalog, key, name)
    if not allowed:
        raise Refusal("model_not_found", f"There is no model `{name}` for this key. {_SEE_LIST}", "model")
    live = [model for model in allowed if model.entry.status != "retired"]
    if not live:
        raise Refusal("model_retired", f"`{name}` has been retired. {_SEE_LIST}", "model")
    return live


def allowed_members(catalog: Catalog, key: Key, name: str) -> list[Model]:
    """An allowlist filters a profile's members. One that names only the profile or alias allows them all."""
    target = catalog.aliases.get(name, name)
    members = [catalog.models[target]] if target in catalog.models else list(catalog.profiles.get(target, ()))
    allowed = [model for model in members if key.allows(model.id)]
    return allowed or (members if key.allows(name) or key.allows(target) else [])


def _suggestion(catalog: Catalog, key: Key, name: str) -> str:
    wanted = name.strip("/").lower()
    matches = [
        model.id
        for model in catalog.models.values()
        if wanted in model.id.lower() or wanted == model.entry.upstream_model.lower()
        if model.entry.status != "retired" and key.allows(model.id)
    ]
    matches.sort(key=lambda model_id: not model_id.lower().endswith(f"/{wanted}"))
    shown = " or ".join(f"`{model_id}`" for model_id in matches[:_MAX_SUGGESTIONS])
    return f"Did you mean {shown}?" if matches else f"Write it as `provider/name`. {_SEE_LIST}"
