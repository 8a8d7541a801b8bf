"""What a prompt holds besides text: media, tools that run at the provider, and long-lived cache writes."""

from dataclasses import dataclass

import msgspec
from msgspec import Raw

from farebox.wire.body import Body, small_value
from farebox.wire.members import opening

# Past this many objects the survey would take more memory than the body does.
_MAX_OBJECTS = 200_000
_MAX_DEPTH = 4
_NOTHING = Raw()

_IMAGES = frozenset({"image", "image_url", "input_image", "computer_screenshot", "image_generation_call"})
_SOUNDS = frozenset({"input_audio", "audio", "audio_url"})
_FILES = frozenset(
    {"file", "input_file", "document", "document_url", "video_url", "input_video", "container_upload", "item_reference"}
)
_MEDIA = _IMAGES | _SOUNDS | _FILES
_CALLER_TOOLS = frozenset({None, "function", "custom", "namespace"})
# These run at the caller too, but the provider adds a prompt of its own for them.
_BUILTIN_TOOLS = ("bash", "text_editor", "computer", "memory", "local_shell", "apply_patch")


class _Part(msgspec.Struct, gc=False):
    """A message, an input item, a content part or a tool, in any protocol. Text is skipped, never built."""

    type: str | None = None
    content: Raw = _NOTHING
    output: Raw = _NOTHING
    tools: Raw = _NOTHING
    max_uses: Raw = _NOTHING
    execution: Raw = _NOTHING
    cache_control: Raw = _NOTHING
    source: Raw = _NOTHING
    image_url: Raw = _NOTHING
    input_audio: Raw = _NOTHING
    audio_url: Raw = _NOTHING
    video_url: Raw = _NOTHING
    document_url: Raw = _NOTHING
    file: Raw = _NOTHING
    file_data: Raw = _NOTHING
    result: Raw = _NOTHING


_decode_parts = msgspec.json.Decoder(list[_Part] | _Part).decode


@dataclass(slots=True)
class Prompt:
    media_bytes: int = 0
    images: int = 0
    sounds: int = 0
    files: int = 0
    builtin_tools: int = 0
    server_tools: int = 0
    draws: bool = False  # One of the server tools makes images.
    server_tool_uses: int = 0  # The sum of the `max_uses` that the caller gave.
    long_cache: bool = False
    unread: bool = False  # Too intricate to survey, so anything may be in it.

    def survey(self, body: Body, field: str) -> None:
        raw = body.raw(field)
        if opening(raw) != b"[":
            return
        if len(raw) > 2 * _MAX_OBJECTS and _most_objects(body, field) > _MAX_OBJECTS:
            self.unread = True
        elif field == "tools":
            self._add_tools(raw, 0)
        else:
            self._add_parts(raw, 0)

    def add_cache_options(self, options: object) -> None:
        if options is ... or (isinstance(options, dict) and options.get("ttl") not in (None, "5m", "30m")):
            self.long_cache = True

    def _parts(self, raw: memoryview | Raw, depth: int) -> list[_Part]:
        if opening(raw) not in (b"[", b"{"):
            return []
        try:
            parts: list[_Part] | _Part | None = _decode_parts(raw) if depth <= _MAX_DEPTH else None
        except (msgspec.ValidationError, RecursionError):
            parts = None
        if parts is None:
            self.files += 1  # An odd shape could hide media from us.
            return []
        return parts if isinstance(parts, list) else [parts]

    def _add_parts(self, raw: memoryview | Raw, depth: int) -> None:
        for part in self._parts(raw, depth):
            if part.cache_control:
                self.add_cache_options(small_value(part.cache_control))
            if part.type in _MEDIA:
                self._add_media(part, depth)
            if part.content:
                self._add_parts(part.content, depth + 1)
            if part.output:
                self._add_parts(part.output, depth + 1)
            if part.tools:
                self._add_tools(part.tools, depth + 1)

    def _add_media(self, part: _Part, depth: int) -> None:
        if part.type == "document":
            for source in self._parts(part.source, depth):
                if source.type in ("text", "content"):
                    self._add_parts(source.content, depth + 1)
                    return
        self.images += part.type in _IMAGES
        self.sounds += part.type in _SOUNDS
        self.files += part.type in _FILES
        payloads = (part.source, part.image_url, part.input_audio, part.audio_url, part.video_url, part.document_url)
        self.media_bytes += sum(map(len, (*payloads, part.file, part.file_data, part.result)))

    def _add_tools(self, raw: memoryview | Raw, depth: int) -> None:
        for tool in self._parts(raw, depth):
            if tool.cache_control:
                self.add_cache_options(small_value(tool.cache_control))
            if tool.tools:
                self._add_tools(tool.tools, depth + 1)
            if tool.type in _CALLER_TOOLS:
                continue
            searches_at_caller = tool.type == "tool_search" and small_value(tool.execution) == "client"
            if searches_at_caller or (tool.type and tool.type.startswith(_BUILTIN_TOOLS)):
                self.builtin_tools += 1
                continue
            self.server_tools += 1
            self.draws |= tool.type == "image_generation"
            uses = small_value(tool.max_uses)
            if type(uses) is int and uses > 0:
                self.server_tool_uses += uses


def _most_objects(body: Body, field: str) -> int:
    """A brace before a backslash is inside a string, as in quoted code or JSON."""
    braces = body.count(field, b"{")
    return braces if braces <= _MAX_OBJECTS else braces - body.count(field, b"{\\")
