"""A provider's usage object as counts that do not overlap. One rule serves every provider."""

from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Decimal
from typing import Any

from farebox.wire.protocols import Protocol

# No real count comes near this, and a sum of such counts still fits a DynamoDB number.
MAX_COUNT = 10**12
BYTES_PER_TOKEN = 4  # In an estimate.

_MAX_TOOL_KINDS = 16  # Whatever a provider sends, the settle event must fit in one item.
_TOOL_REPORTS = {
    "server_tool_use": "_requests",
    "server_tool_use_details": "_requests",
    "server_side_tool_usage_details": "_calls",
}

_INPUT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")

Json = dict[str, Any]


@dataclass(slots=True)
class Pass:
    """One run of a model. `model` is set where another model than the request's ran."""

    tokens: dict[str, int]  # As reported.
    model: str | None = None
    is_tool: bool = False  # A tool runs a model of its own, which the tier does not reach.
    estimated: dict[str, int] = field(default_factory=dict)  # Tokens on top of those.


@dataclass(slots=True)
class Usage:
    passes: list[Pass]
    calls: dict[str, int] = field(default_factory=dict)  # Of tools that ran at the provider, or of a task's unit.
    estimated_calls: dict[str, int] = field(default_factory=dict)
    tiers: frozenset[str] = frozenset()  # The tier, speed and region that served.
    cost_usd: Decimal | None = None
    own_key_cost_usd: Decimal | None = None  # What a router's upstream bills the operator directly.
    estimated: bool = False


def merge(earlier: Json, later: Json) -> None:
    """Usage frames are running totals. A later one may leave a field out, or give zero for what it does not know."""
    moves_input = "input_tokens" in earlier and _moves_input(earlier, later)
    if moves_input and later.get("cache_creation_input_tokens") == 0:
        earlier.pop("cache_creation", None)
    for name, value in later.items():
        if isinstance(value, dict) and isinstance(earlier.get(name), dict):
            merge(earlier[name], value)
        elif value is not None and (value or not earlier.get(name) or (moves_input and name in _INPUT_FIELDS)):
            earlier[name] = value


def _moves_input(earlier: Json, later: Json) -> bool:
    """Whether the input that a later report gives as zero has gone, for the most part, to another of its fields."""
    zeroed = sum(count_in(earlier, name) for name in _INPUT_FIELDS if later.get(name) == 0)
    grown = sum(max(0, count_in(later, name) - count_in(earlier, name)) for name in _INPUT_FIELDS)
    return 0 < zeroed <= 2 * grown


def has_counts(usage: Json) -> bool:
    names = ("prompt_tokens", "input_tokens", "completion_tokens", "output_tokens", "total_tokens")
    return any(type(usage[name]) is int or _number(usage[name]) is not None for name in usage.keys() & names)


def read_usage(protocol: Protocol, usage: Json, tool_usage: Json, seen_calls: dict[str, int], tier: Any) -> Usage:
    """`seen_calls` were counted in the output, and stand only where the provider gives no count of its own."""
    if protocol.cache_outside_input:
        iterations = usage.get("iterations")
        runs = [run for run in iterations if isinstance(run, dict)] if isinstance(iterations, list) else []
        passes = [_anthropic_pass(run) for run in runs or [usage]]
    else:
        passes = [_openai_pass(usage, has_output=protocol.writes_text)]
    calls = dict(seen_calls)
    if (drawing := object_in(tool_usage, "image_gen")) and count_in(drawing, "output_tokens"):
        text = {"image_text_input": count_in(object_in(drawing, "input_tokens_details"), "text_tokens")}
        drawn = _divide(count_in(drawing, "input_tokens"), text, "image_input")
        drawn["image_output"] = count_in(drawing, "output_tokens")
        passes.append(Pass(drawn, is_tool=True))
        calls.pop("image_generation", None)
    for name, report in tool_usage.items():
        if isinstance(report, dict) and "num_requests" in report:
            calls[name] = count_in(report, "num_requests")
    for field_name, suffix in _TOOL_REPORTS.items():
        if report := object_in(usage, field_name):
            calls |= {name.removesuffix(suffix): count_in(report, name) for name in report if name.endswith(suffix)}

    tiers = (usage.get("service_tier", tier), usage.get("speed"), usage.get("inference_geo"))
    cost_usd, own_key_cost_usd = reported_costs(usage)
    return Usage(
        passes,
        calls=dict([(name[:40], count) for name, count in calls.items() if count][:_MAX_TOOL_KINDS]),
        tiers=frozenset(name.lower() for name in tiers if name and isinstance(name, str)),
        cost_usd=cost_usd,
        own_key_cost_usd=own_key_cost_usd,
    )


def named_pass(usage: Json) -> Pass:
    """The usage that an item gives of a model that it ran."""
    model = usage.get("model")
    return Pass(_openai_pass(usage, has_output=True).tokens, model if isinstance(model, str) else "", is_tool=True)


def reported_costs(usage: Json) -> tuple[Decimal | None, Decimal | None]:
    """The provider's own, and what its upstream bills to the operator's own key."""
    upstream = object_in(usage, "cost_details").get("upstream_inference_cost") if usage.get("is_byok") else None
    return _cost_usd(usage), _number(upstream)


def _cost_usd(usage: Json) -> Decimal | None:
    if ticks := _number(usage.get("cost_in_usd_ticks")):
        return ticks.scaleb(-10)
    return _number(object_in(usage, "cost").get("total_cost", usage.get("cost")))


def _anthropic_pass(usage: Json) -> Pass:
    lifetimes = object_in(usage, "cache_creation")
    long_writes = count_in(lifetimes, "ephemeral_1h_input_tokens")
    writes = count_in(usage, "cache_creation_input_tokens")
    tokens = {
        "input": count_in(usage, "input_tokens"),
        "cache_read": count_in(usage, "cache_read_input_tokens"),
        "cache_write": max(writes - long_writes, count_in(lifetimes, "ephemeral_5m_input_tokens")),
        "cache_write_1h": long_writes,
        "output": count_in(usage, "output_tokens"),
    }
    # The serving model's own passes may carry its maker's name for it, which the catalog may know as another's.
    model = None if usage.get("type") in ("message", "compaction") else usage.get("model")
    return Pass(tokens, model if isinstance(model, str) else None)


def _openai_pass(usage: Json, *, has_output: bool) -> Pass:
    inputs = count_in(usage, "prompt_tokens", "input_tokens")
    outputs = count_in(usage, "completion_tokens", "output_tokens")
    of_input = object_in(usage, "prompt_tokens_details", "input_tokens_details", "prompt_token_details")
    of_output = object_in(usage, "completion_tokens_details", "output_tokens_details")
    audio = count_in(of_input, "audio_tokens")

    # Some providers show audio input, or hidden reasoning, only in the total. Embeddings have nothing but input.
    surplus = max(0, count_in(usage, "total_tokens") - inputs - outputs)
    more_input = min(surplus, audio) if has_output else surplus
    inputs += more_input
    outputs += surplus - more_input

    reads = count_in(usage, "prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens", "cache_read_input_tokens")
    long_writes = count_in(object_in(of_input, "cache_write_tokens_details"), "ttl_12h_tokens")
    writes = max(
        count_in(of_input, "cache_write_tokens", "cache_creation_input_tokens"),
        count_in(usage, "cache_creation_input_tokens"),
    )
    parts_of_input = {
        "cache_read": max(reads, count_in(of_input, "cached_tokens")),
        "cache_write_1h": long_writes,
        "cache_write": max(0, writes - long_writes),
        "audio_input": audio,
    }
    parts_of_output = {
        "audio_output": count_in(of_output, "audio_tokens"),
        "image_output": count_in(of_output, "image_tokens"),
    }
    return Pass(_divide(inputs, parts_of_input, "input") | _divide(outputs, parts_of_output, "output"))


def _divide(total: int, parts: dict[str, int], rest: str) -> dict[str, int]:
    """Take each part out of the total in turn; providers have reported parts larger than their whole."""
    divided = {rest: total}
    for kind, count in parts.items():
        if count:
            divided[kind] = min(count, divided[rest])
            divided[rest] -= divided[kind]
    return divided


def object_in(parent: Json, *names: str) -> Json:
    for name in names:
        if name in parent and type(child := parent[name]) is dict:
            return child
    return {}


def count_in(parent: Json, *names: str, rounding_up: bool = False) -> int:
    """The largest of several names for one count."""
    largest = 0
    for name in names:
        if name in parent:
            value = parent[name]
            count = value if type(value) is int and value < MAX_COUNT else _whole(value, rounding_up)
            if count > largest:
                largest = count
    return largest


def _whole(value: object, rounding_up: bool) -> int:
    number = _number(value) or Decimal(0)
    return int(number.to_integral_value(ROUND_CEILING) if rounding_up else number)


def _number(value: object) -> Decimal | None:
    if isinstance(value, str) and value.isascii() and value.isdigit():
        value = Decimal(value)
    if isinstance(value, bool) or not isinstance(value, int | Decimal) or value < 0:
        return None
    return Decimal(min(value, MAX_COUNT))
