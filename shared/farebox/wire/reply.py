"""Reading a provider's answer as it passes: its usage, how it ended, and its `model` field, which we replace."""

from decimal import Decimal
from enum import Enum, auto
from typing import Any

import msgspec
from msgspec import Raw

from farebox.wire.members import Edit, TooManyMembers, is_empty, mask_surrogates, members, opening, splice
from farebox.wire.output import Output
from farebox.wire.protocols import EMBEDDINGS, Protocol
from farebox.wire.sse import FrameSplitter, data_of
from farebox.wire.usage import Json, Usage, has_counts, merge, read_usage

BYTES_PER_TOKEN = 4

_NOTHING = Raw()
_CLOSING_TYPES = frozenset({"message_stop", "response.completed", "response.incomplete", "response.failed"})
_INPUT_KINDS = ("input", "cache_read", "cache_write", "cache_write_1h", "audio_input")


class Role(Enum):
    """What a frame means for the stream."""

    CONTENT = auto()
    USAGE_ONLY = auto()  # The chunk that `include_usage` adds.
    MAYBE_LAST = auto()  # Some providers end here, with no closing frame.
    LAST = auto()


class _Payload(msgspec.Struct, gc=False):
    """A JSON reply, a stream chunk, or the `response` or `message` inside one."""

    type: Any = None
    model: Raw = _NOTHING
    usage: Any = None
    tool_usage: Any = None
    service_tier: Any = None
    error: Any = None
    x_groq: Any = None
    response: Raw = _NOTHING
    message: Raw = _NOTHING
    choices: Raw = _NOTHING
    delta: Raw = _NOTHING
    item: Raw = _NOTHING
    output: Raw = _NOTHING
    content: Raw = _NOTHING
    content_block: Raw = _NOTHING
    data: Raw = _NOTHING


_decode = msgspec.json.Decoder(_Payload, float_hook=Decimal).decode


class Reply:
    def __init__(self, protocol: Protocol, model_id: str) -> None:
        self._protocol = protocol
        self._model = msgspec.json.encode(model_id)
        self._output = Output()
        self._usage: Json = {}
        self._tool_usage: Json = {}
        self._tier: Any = None
        self._output_bytes_at_usage: int | None = None  # None until a usage that is more than a first reading.
        self.failed = False  # The provider reported an error inside its 200.
        self.closed = False

    @property
    def is_complete(self) -> bool:
        """Whether a clean close now is an ending and not a break."""
        return self.closed or self.failed or self._output.finishes > 0 or self._output_bytes_at_usage is not None

    def read_whole(self, content: bytes) -> bytes:
        renamed, payload = self._read(content, content, 0)
        if payload or b"data:" not in content[:4096]:
            self.closed = True
            return renamed
        splitter = FrameSplitter()  # A stream under the wrong content type must still be paid for.
        return b"".join(self.read_frame(frame)[0] for frame in [*splitter.feed(content), splitter.rest()])

    def read_frame(self, frame: bytes) -> tuple[bytes, Role]:
        data, offset = data_of(frame)
        start = data[:64].lstrip() or data.lstrip()
        if start.startswith(b"[DONE]"):
            self.closed = True
            return frame, Role.LAST
        finishes = self._output.finishes
        frame, payload = self._read(frame, data, offset) if start.startswith(b"{") else (frame, None)
        if payload is None:
            return frame, Role.CONTENT
        if type(payload.type) is str and payload.type in _CLOSING_TYPES:
            self.closed = True
            return frame, Role.LAST
        if payload.usage and not payload.error and not payload.type and is_empty(payload.choices):
            return frame, Role.USAGE_ONLY
        may_end = self.failed or self._output.finishes > finishes or (finishes and payload.usage)
        return frame, Role.MAYBE_LAST if may_end else Role.CONTENT

    def usage(self, prompt_bytes: int, *, broken: bool = False) -> Usage | None:
        """What to charge for; None when there was neither usage nor output."""
        output = self._output
        usage = read_usage(self._protocol, self._usage, self._tool_usage, output.calls(), self._tier)
        reported_at = self._output_bytes_at_usage
        ended_well = self.is_complete and not (broken or self.failed) and (self.closed or output.finishes)
        if reported_at is not None and (ended_well or output.text_bytes == reported_at):
            return usage
        if not self._usage and not output.arrived:
            return None
        tokens = usage.passes[0].tokens
        if not any(tokens.get(kind) for kind in _INPUT_KINDS):
            tokens["input"] = -(-prompt_bytes // BYTES_PER_TOKEN)
        tokens["output"] = max(tokens["output"], -(-output.text_bytes // BYTES_PER_TOKEN))
        usage.cost_usd = None
        usage.estimated = True
        return usage

    def _read(self, original: bytes, data: bytes, offset: int) -> tuple[bytes, _Payload | None]:
        try:
            try:
                payload = _decode(data)
            except ValueError:
                data = _made_readable(data)
                payload = _decode(data)
            return self._rename(original, data, offset, self._take(payload)), payload
        except (ValueError, ArithmeticError, TooManyMembers):
            return original, None
        except RecursionError:
            self._output.add_bytes(len(data))  # A caller can ask for deep output, and must not get it free.
            return original, None

    def _take(self, payload: _Payload) -> list[Raw]:
        """Note what the payload says, and return its `model` values."""
        if payload.choices:
            self._output.add_choices(payload.choices)
        if payload.delta or payload.content_block:
            self._output.add_delta(payload.delta or payload.content_block)
        if payload.item and payload.type == "response.output_item.done":
            self._output.add_item(payload.item)
        if payload.data and self._protocol is EMBEDDINGS:
            self._output.arrived = True
        if payload.error or payload.type == "error":
            self.failed = True
        models = [payload.model]
        self._take_report(payload, is_first_reading=False)
        for nested in (payload.response, payload.message):
            if nested and opening(nested) == b"{":
                inner = _decode(nested)
                self._take_report(inner, is_first_reading=payload.type == "message_start")
                models.append(inner.model)
        return [model for model in models if model and opening(model) == b'"']

    def _take_report(self, payload: _Payload, *, is_first_reading: bool) -> None:
        if payload.output or payload.content:
            self._output.add_whole(payload.output or payload.content)
        if payload.service_tier:
            self._tier = payload.service_tier
        if type(payload.tool_usage) is dict:
            merge(self._tool_usage, payload.tool_usage)
        for usage in (payload.x_groq.get("usage") if type(payload.x_groq) is dict else None, payload.usage):
            if type(usage) is dict and has_counts(usage):
                merge(self._usage, usage)
                if not is_first_reading:
                    self._output_bytes_at_usage = self._output.text_bytes

    def _rename(self, original: bytes, data: bytes, offset: int, models: list[Raw]) -> bytes:
        if not models:
            return original
        if len(models) == 1:
            served = bytes(models[0])
            start = data.find(served)
            if data.find(served, start + 1) < 0:  # The usual case, and much quicker than finding every member.
                return original[: offset + start] + self._model + original[offset + start + len(served) :]
        spans = members(data)
        for parent in [span for span in spans if span.name in ("response", "message") and data[span.start] == ord("{")]:
            spans += members(memoryview(data)[parent.start : parent.end], parent.start)
        edits = [
            Edit(offset + span.start, offset + span.end, self._model)
            for span in spans
            if span.name == "model" and data[span.start] == ord('"')
        ]
        return b"".join(splice(original, edits))


def _made_readable(data: bytes) -> bytes:
    """The same length, without what providers send and msgspec rejects: lone surrogates, NaN, split characters."""
    masked = bytes(mask_surrogates(data)).replace(b"NaN", b"0  ").replace(b"Infinity", b"0       ")
    return masked.translate(bytes(range(128)) + b"?" * 128)
