"""The only changes that Farebox makes to a body. Each is declared to the caller."""

import msgspec

from farebox.catalog import Model
from farebox.wire.body import Body
from farebox.wire.members import Edit
from farebox.wire.protocols import CHAT, MESSAGES, Protocol

Edits = dict[str, list[Edit]]  # By the name that the caller is told.

ASK_FOR_USAGE = "stream_options.include_usage"
_BYTE_ORDER_MARK = "byte_order_mark"


def possible_rewrites(model: Model, protocol: Protocol, *, fits_output: bool = False) -> list[str]:
    names = ["model"]
    if model.provider.requires_max_tokens and model.entry.max_output_tokens and protocol in (CHAT, MESSAGES):
        names.append("max_tokens")
    if model.provider.ask_for_stream_usage and protocol is CHAT:
        names.append(ASK_FOR_USAGE)
    return names + (kept_ceilings(model, protocol) if fits_output else [])


def edits_for(model: Model, protocol: Protocol, body: Body) -> Edits:
    possible = possible_rewrites(model, protocol)
    edits = {}
    if model.entry.upstream_model != body.value("model"):
        edits["model"] = [body.assign("model", msgspec.json.encode(model.entry.upstream_model))]
    if "max_tokens" in possible and "max_tokens" not in body and "max_completion_tokens" not in body:
        edits["max_tokens"] = [body.assign("max_tokens", msgspec.json.encode(model.entry.max_output_tokens))]
    if ASK_FOR_USAGE in possible and body.is_active("stream") and (asking := body.ask_for_usage()):
        edits[ASK_FOR_USAGE] = asking
    if dropping := body.drop_mark():
        edits[_BYTE_ORDER_MARK] = dropping
    return edits


def kept_ceilings(model: Model, protocol: Protocol) -> list[str]:
    return [field for field in protocol.ceiling_fields if field not in model.ignored_ceilings]


def can_lower_ceiling(model: Model, protocol: Protocol, body: Body) -> bool:
    """A ceiling such as 0 or "5" is left alone, since a number in its place could raise it."""
    given = [value for value in body.values(protocol.ceiling_fields) if value is not None]
    is_plain = all(type(value) is int and value > 0 for value in given) and not body.is_active("n_predict")
    return is_plain and bool(kept_ceilings(model, protocol))


def lowered_ceiling(model: Model, protocol: Protocol, body: Body, ceiling: int) -> Edits:
    """Lowers each ceiling field that is above `ceiling`, and adds one if the provider keeps to none of them."""
    kept = kept_ceilings(model, protocol)
    given = {field: value for field in protocol.ceiling_fields if (value := body.value(field)) is not None}
    fields: list[str] = [field for field, value in given.items() if value > ceiling]
    if given.keys().isdisjoint(kept):
        # OpenAI's reasoning models refuse `max_tokens`, so it is the last choice.
        fields.append(kept[0] if model.provider.requires_max_tokens else kept[-1])
    return {field: [body.assign(field, b"%d" % ceiling)] for field in fields}
