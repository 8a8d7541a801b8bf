"""What a request asks for, as far as that decides what it can cost."""

import math
from dataclasses import dataclass

import msgspec

from farebox.wire.body import Body
from farebox.wire.members import opening
from farebox.wire.prompt import Prompt
from farebox.wire.protocols import EMBEDDINGS, PROTOCOLS, Protocol
from farebox.wire.usage import MAX_COUNT

# A generation is one model, one synchronous call and nothing stored.
UNSUPPORTED_FIELDS = (
    "store",
    "background",
    "models",
    "fallbacks",
    "previous_response_id",
    "prompt",
    "conversation",
    "thread",
)

_CHOICE_FIELDS = ("n", "best_of", "n_cmpl")
_TIER_FIELDS = ("service_tier", "speed", "inference_geo")
_CACHE_FIELDS = ("cache_control", "prompt_cache_options")
_SERVER_TOOL_FIELDS = ("plugins", "mcp_servers", "search_parameters", "data_sources", "compaction")
_MAX_COUNTED_INPUTS = 100_000

_ALWAYS_READ = ("model", *UNSUPPORTED_FIELDS)
_READ_FOR_OUTPUT = (
    *("stream", "stream_options", "max_tokens", "max_completion_tokens", "n_predict", "prediction"),
    *("system", "instructions", "tools", "modalities", "web_search_options", "context_management"),
    *(*_CHOICE_FIELDS, *_TIER_FIELDS, *_CACHE_FIELDS, *_SERVER_TOOL_FIELDS),
)

FIELDS_READ = {
    protocol: frozenset(
        (*_ALWAYS_READ, protocol.prompt_field, *protocol.ceiling_fields)
        + (_READ_FOR_OUTPUT if protocol.ceiling_fields else ())
    )
    for protocol in PROTOCOLS
}


@dataclass(slots=True)
class Demand:
    protocol: Protocol
    prompt: Prompt
    text_bytes: int  # The whole body, less inline media.
    prompt_bytes: int  # The prompt's fields alone, less inline media.
    inputs: int
    ceiling: int | None  # None where the model's own maximum is the only bound.
    choices: int
    predicted_bytes: int
    tiers: frozenset[str]
    modalities: frozenset[str]


def read_demand(protocol: Protocol, body: Body) -> Demand:
    prompt = Prompt()
    prompt_fields = [field for field in (protocol.prompt_field, "system", "instructions", "tools") if field in body]
    if protocol is not EMBEDDINGS:
        for field in prompt_fields:
            prompt.survey(body, field)
    for options in body.values(_CACHE_FIELDS):
        prompt.add_cache_options(options)
    prompt.server_tools += len(body.active(_SERVER_TOOL_FIELDS))
    prompt.server_tools += body.value("web_search_options") is not None  # Even {} turns search on.
    prompt.server_tools += body.count("context_management", b"compact") > 0
    return Demand(
        protocol=protocol,
        prompt=prompt,
        text_bytes=len(body.content) - prompt.media_bytes,
        prompt_bytes=sum(len(body.raw(field)) for field in prompt_fields) - prompt.media_bytes,
        inputs=_embedding_inputs(body) if protocol is EMBEDDINGS else 1,
        ceiling=_ceiling(protocol, body),
        choices=max(map(_choices, body.values(_CHOICE_FIELDS)), default=1),
        predicted_bytes=len(body.raw("prediction")) if body.is_active("prediction") else 0,
        tiers=_names(body.values(_TIER_FIELDS)),
        modalities=_names(body.value("modalities")),
    )


def _ceiling(protocol: Protocol, body: Body) -> int | None:
    given = [value for value in body.values(protocol.ceiling_fields) if value is not None]
    # llama.cpp lets n_predict override the ceiling, and takes -1 or "2" for no limit.
    if not given or body.is_active("n_predict") or any(type(value) is not int or value < 1 for value in given):
        return None
    return min(max(given), MAX_COUNT)


def _choices(value: object) -> int:
    if not isinstance(value, int | float | str):
        return MAX_COUNT if value is ... else 1
    try:
        return max(1, math.ceil(min(float(value), MAX_COUNT)))
    except OverflowError:
        return MAX_COUNT
    except ValueError:
        return 1


def _names(values: object) -> frozenset[str]:
    return (
        frozenset(name.lower() for name in values if name and isinstance(name, str))
        if type(values) is list
        else frozenset()
    )


def _embedding_inputs(body: Body) -> int:
    raw = body.raw("input")
    if opening(raw) != b"[":
        return 1
    if not body.count("input", b'"'):
        return max(1, body.count("input", b"[") - 1)  # Token ids: one array, or an array of them.
    at_most = body.count("input", b",") + 1
    return at_most if at_most > _MAX_COUNTED_INPUTS else len(msgspec.json.decode(raw, type=list[msgspec.Raw]))
