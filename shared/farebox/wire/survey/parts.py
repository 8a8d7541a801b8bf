"""The prompt: its media, the tools that it declares on the way, and the stored things that it refers to."""

import re
from collections.abc import Callable
from itertools import islice

import msgspec
from msgspec import Raw

from farebox.wire.members import is_empty, opening, small_value
from farebox.wire.survey import table
from farebox.wire.survey.fields import survey_field
from farebox.wire.survey.findings import Findings, Media
from farebox.wire.survey.settings import Json, Unreadable
from farebox.wire.survey.tools import survey_tools

_MAX_DEPTH = 8
_MAX_ODD_BYTES = 1 << 18
_NOTHING = Raw()
_MEDIA_PARTS = table.IMAGE_PARTS | table.SOUND_PARTS | table.FILE_PARTS
_TEXT_PARTS = frozenset(
    {"text", "input_text", "output_text", "thinking", "tool_use", "tool_result", "message"}
    | {"function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"}
)
_DATA_URL = re.compile(rb'"data:')

# Past this many parts, the survey would take more memory than the body does.
MAX_PARTS = 200_000
_NEXT_OBJECT = re.compile(rb"\}\s*+,\s*+\{")


class _Part(msgspec.Struct, gc=False):
    """A message, an input item or a content part, in any protocol. Text is skipped, never built."""

    type: str | None = None
    role: str | None = None
    id: Raw = _NOTHING
    content: Raw = _NOTHING
    output: Raw = _NOTHING
    cache_control: Raw = _NOTHING
    prompt_cache_breakpoint: Raw = _NOTHING
    # Tools and settings that arrive in the middle of a conversation.
    tools: Raw = _NOTHING
    tool: Raw = _NOTHING
    tool_changes: Raw = _NOTHING
    tool_references: Raw = _NOTHING
    reasoning: Raw = _NOTHING
    # Media.
    source: Raw = _NOTHING
    image_url: Raw = _NOTHING
    input_audio: Raw = _NOTHING
    audio: Raw = _NOTHING
    audio_url: Raw = _NOTHING
    video_url: Raw = _NOTHING
    document_url: Raw = _NOTHING
    file: Raw = _NOTHING
    file_data: Raw = _NOTHING
    file_url: Raw = _NOTHING
    result: Raw = _NOTHING
    frames: Raw = _NOTHING
    # Ids.
    file_id: Raw = _NOTHING
    container_id: Raw = _NOTHING
    environment: Raw = _NOTHING
    approval_request_id: Raw = _NOTHING
    # What else shows that an item has its own content.
    call_id: Raw = _NOTHING
    encrypted_content: Raw = _NOTHING
    action: Raw = _NOTHING
    arguments: Raw = _NOTHING
    code: Raw = _NOTHING
    queries: Raw = _NOTHING

    def has(self, field: str) -> bool:
        value = getattr(self, field)
        return not is_empty(value) if isinstance(value, Raw) else bool(value)


_decode_parts = msgspec.json.Decoder(list[_Part] | _Part).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode


def has_too_many_parts(raw: Json) -> bool:
    return next(islice(_NEXT_OBJECT.finditer(raw), MAX_PARTS, None), None) is not None


def stands_for_stored(item_type: str | None, has: Callable[[str], object]) -> bool:
    """Whether an item that has an id is only a reference. `has` says whether a field of it is filled in."""
    if item_type in table.NEVER_STORED:
        return False
    item_type = item_type or ("message" if has("role") else "item_reference")
    return not any(map(has, table.OWN_CONTENT.get(item_type, table.OWN_CONTENT_OF_OTHERS)))


def survey_prompt(findings: Findings, raw: Json, *, has_stored_items: bool) -> None:
    parts = _parts(raw, is_result=False)
    if has_stored_items:
        _add_stored_items(findings, parts)
    _survey(findings, parts, 0, is_result=False)


def _parts(raw: Json, *, is_result: bool) -> list[_Part]:
    """A function's result may be any JSON, so there an odd shape is data. Elsewhere it could hide anything."""
    if opening(raw) not in (b"[", b"{"):
        return []
    try:
        parts: list[_Part] | _Part = _decode_parts(raw)
        return parts if isinstance(parts, list) else [parts]
    except msgspec.ValidationError:
        is_list = opening(raw) == b"["
    if is_list and len(raw) <= _MAX_ODD_BYTES:
        elements = _decode_list(raw)
        if is_result or all(opening(element) != b"[" for element in elements):
            objects = (element for element in elements if opening(element) == b"{")
            return [part for element in objects for part in _parts(element, is_result=is_result)]
    if is_result and not is_list:
        return []
    raise Unreadable("a message or a part of one has a shape that no protocol has")


def _survey(findings: Findings, parts: list[_Part], depth: int, *, is_result: bool) -> None:
    if depth > _MAX_DEPTH and parts:
        if is_result:
            return
        raise Unreadable("its messages are nested too deeply")
    for part in parts:
        if part.cache_control:
            findings.add_cache_options(part.cache_control)
        if part.prompt_cache_breakpoint:
            findings.add_cache_options(part.prompt_cache_breakpoint)
        if part.type in _MEDIA_PARTS:
            _add_media(findings, part, depth, is_result=is_result)
        elif part.type not in _TEXT_PARTS and not is_result:
            _add_envelope(findings, part, depth)
        if part.content:
            holds_result = is_result or part.type in table.RESULT_PARTS or part.role in table.RESULT_ROLES
            _survey_within(findings, part.content, depth, is_result=holds_result)
        if part.output:
            _survey_within(findings, part.output, depth, is_result=True)


def _survey_within(findings: Findings, raw: Raw, depth: int, *, is_result: bool) -> None:
    if parts := _parts(raw, is_result=is_result):
        _survey(findings, parts, depth + 1, is_result=is_result)


def _add_envelope(findings: Findings, part: _Part, depth: int) -> None:
    """What a part other than text or media may carry, whatever its type says."""
    if part.tools:
        survey_tools(findings, part.tools)
    if part.audio:
        findings.add_ids("audio", findings.reader.object(part.audio).raw("id"))
    if part.file_id:
        findings.add_ids("file_id", part.file_id)
    if part.image_url or part.audio_url or part.video_url or part.file_url or part.file_data:
        as_media = msgspec.structs.replace(part, type="input_image" if part.image_url else "input_file")
        _add_media(findings, as_media, depth, is_result=False)
    if part.type is None:
        return
    if part.type == "item_reference":
        findings.add_ids("item_reference", part.id)
    if part.tool:
        survey_tools(findings, part.tool)
    for inner in (part.tool_changes, part.tool_references):
        if inner:
            _survey_within(findings, inner, depth, is_result=False)
    if part.reasoning:
        survey_field(findings, "reasoning", part.reasoning)
    if part.container_id:
        findings.add_ids("container", part.container_id)
    if part.environment:
        findings.add_ids("container", findings.reader.object(part.environment).raw("container_id"))
    if part.type == "compaction_trigger":
        findings.add_field(part.type, table.COMPACTION)
    elif part.type == "video_read_call_output":
        for video in _parts(part.output, is_result=True):
            for frame in _parts(video.frames, is_result=True):
                _add_media(findings, msgspec.structs.replace(frame, type="input_image"), depth, is_result=True)
            for sound in _parts(video.audio, is_result=True):
                _add_media(findings, msgspec.structs.replace(sound, type="input_audio"), depth, is_result=True)


def _add_media(findings: Findings, part: _Part, depth: int, *, is_result: bool) -> None:
    source = findings.reader.object(part.source)
    if part.type == "document" and source.value("type") in ("text", "content"):
        _survey_within(findings, source.raw("content"), depth, is_result=is_result)
        return
    file = findings.reader.object(part.file)
    for file_id in (part.file_id, source.raw("file_id"), file.raw("file_id")):
        findings.add_ids("file_id", file_id)

    urls = [part.image_url, part.audio_url, part.video_url, part.document_url, part.file_url, source.raw("url")]
    size = sum(map(len, (*urls[:-1], part.source, part.input_audio, part.file, part.file_data, part.result)))
    findings.media_bytes += size
    findings.sound_bytes += size if part.type in table.SOUND_PARTS else 0
    _count(findings.media, part)
    if any(not is_empty(url) and not _DATA_URL.match(url) for url in urls):
        _count(findings.linked, part)


def _count(media: Media, part: _Part) -> None:
    media.images += part.type in table.IMAGE_PARTS
    media.sounds += part.type in table.SOUND_PARTS
    media.files += part.type in table.FILE_PARTS


def _add_stored_items(findings: Findings, items: list[_Part]) -> None:
    for item in items:
        if item.id and stands_for_stored(item.type, item.has):
            findings.add_ids("item_reference", item.id)
    if approvals := [item.approval_request_id for item in items if item.approval_request_id]:
        inline = {str(small_value(item.id)) for item in items if item.type == "mcp_approval_request"}
        for request_id in approvals:
            if str(small_value(request_id)) not in inline:
                findings.add_ids("item_reference", request_id)
