"""Tools and plugins, wherever they are declared."""

from typing import Literal

import msgspec
from msgspec import Raw

from farebox.wire.members import opening
from farebox.wire.survey import table
from farebox.wire.survey.findings import Findings, Tool
from farebox.wire.survey.settings import Json, Settings, Unreadable, dearest_count
from farebox.wire.survey.table import Facts, Kind

_MAX_DEPTH = 6
_FUNCTIONS = ("function", "custom")
_WRAPPED = ("tools", "definition", "reference", "add", "replace")  # Where one declaration holds others.
_NOTHING = Raw()


class _Function(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """An ordinary function. Any other field or type, even a repeated one, fails to decode."""

    type: Literal["function", "custom"] = "function"
    function: Raw = _NOTHING
    name: Raw = _NOTHING
    description: Raw = _NOTHING
    parameters: Raw = _NOTHING
    input_schema: Raw = _NOTHING
    strict: Raw = _NOTHING
    defer_loading: Raw = _NOTHING


_decode_functions = msgspec.json.Decoder(list[_Function]).decode


def survey_tools(findings: Findings, raw: Json, depth: int = 0) -> None:
    """`raw` is a tool, a list of tools, or a change to them."""
    if depth > _MAX_DEPTH:
        raise Unreadable("its tools are nested too deeply")
    if _has_only_functions(raw):
        return
    for tool in findings.reader.objects(raw):
        for name in ("cache_control", "caching"):
            if options := tool.raw(name):
                findings.add_cache_options(options)
        tool_type = tool.value("type")
        if tool_type in _FUNCTIONS:
            continue
        if tool_type is not None:
            _add_tool(findings, tool, _name(tool_type, "a tool's `type`"))
        for name in _WRAPPED:
            if inner := tool.raw(name):
                survey_tools(findings, inner, depth + 1)


def survey_plugins(findings: Findings, raw: Json) -> None:
    for plugin in findings.reader.objects(raw):
        plugin_id = _name(plugin.value("id"), "a plugin's `id`")
        facts = table.plugin_facts(plugin_id)
        if facts.kind is not Kind.OWN and plugin.value("enabled") is not False:
            uses = dearest_count(plugin.value("max_uses") or plugin.value("max_results"))
            findings.tools.append(Tool(plugin_id, facts, findings.param, is_field=True, max_uses=uses))


def _has_only_functions(raw: Json) -> bool:
    """The usual case, and several times quicker than a strict reading."""
    try:
        _decode_functions(raw)
    except msgspec.ValidationError:
        return False
    return True


def _add_tool(findings: Findings, tool: Settings, tool_type: str) -> None:
    facts = _facts(tool, tool_type)
    if facts.kind is Kind.OWN:
        return
    for path, kind in table.IDS_IN_TOOL.items():
        findings.add_ids(kind, tool.raw(*path.split(".")))
    if facts.kind is not Kind.CALLER:
        for name in ("container", "environment"):
            _add_container(findings, tool.raw(name))
    model = tool.value(*facts.model_at) if facts.model_at else None
    max_tokens = tool.value("max_tokens") if facts.keeps_max_uses else None
    findings.tools.append(
        Tool(
            tool_type,
            facts,
            findings.param,
            max_uses=dearest_count(tool.value("max_uses") or tool.value("parameters", "max_uses")),
            model=model if isinstance(model, str) else None,
            max_tokens=max_tokens if type(max_tokens) is int and max_tokens > 0 else None,
            images=_images_for_each_use(tool) if facts.fee == "image_generation" else 0,
        )
    )


def _facts(tool: Settings, tool_type: str) -> Facts:
    if tool_type in table.VARIANTS:
        path, value, variant = table.VARIANTS[tool_type]
        names_a_model = variant.model_at and tool.is_active(*variant.model_at)
        if tool.value(*path) == value or names_a_model:
            return variant
    return table.tool_facts(tool_type)


def _add_container(findings: Findings, raw: Json) -> None:
    if opening(raw) != b"{":
        return
    container = findings.reader.object(raw)
    findings.add_skills(container)
    limit = container.value("memory_limit")
    gigabytes = dearest_count(limit.removesuffix("g")) if isinstance(limit, str) else None
    findings.container_gb = max(findings.container_gb, 1 if limit is None else gigabytes or table.LARGEST_CONTAINER_GB)


def _images_for_each_use(tool: Settings) -> int:
    frames = dearest_count(tool.value("frame_count"))
    return frames or (table.GIF_FRAMES if tool.value("output_format") == "gif" else 1)


def _name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise Unreadable(f"{what} is not a short string")
    return value
