"""Reading a provider's answer as it passes: its usage, how it ended, and its `model` field, which we replace."""

from codecs import BOM_UTF8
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
_QUOTE, _COLON = b'":'
_CLOSING_TYPES = frozenset({"message_stop", "response.completed", "response.incomplete", "response.failed"})
_OPENING_TYPES = ("message_start", "response.created", "response.in_progress", "response.queued")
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
    stop_reason: Any = None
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
        self._has_vectors = False
        self._output_bytes_at_usage: int | None = None  # None until a usage that is more than a first reading.
        self.failed = False  # The provider reported an error inside its 200.
        self.closed = False

    @property
    def has_usage(self) -> bool:
        """Whether usage has come, with no output since."""
        return self._output_bytes_at_usage == self._output.text_bytes

    @property
    def is_complete(self) -> bool:
        """Whether a clean close now is an ending and not a break."""
        return self.closed or self.failed or self._output.finishes > 0 or self.has_usage

    def read_whole(self, content: bytes) -> bytes:
        renamed, payload = self._read(content, content, 0)
        if payload or b"data:" not in content[:4096]:
            self.closed = payload is not None
            return renamed
        splitter = FrameSplitter()  # A stream under the wrong content type must still be paid for.
        return b"".join(self.read_frame(frame)[0] for frame in [*splitter.feed(content), splitter.rest()])

    def read_frame(self, frame: bytes) -> tuple[bytes, Role]:
        data, offset = data_of(frame)
        finishes = self._output.finishes
        frame, payload = self._read(frame, data, offset)
        if payload is None:
            is_last = data.lstrip().startswith(b"[DONE]")
        else:
            is_last = type(payload.type) is str and payload.type in _CLOSING_TYPES
        if is_last:
            self.closed = True
            return frame, Role.LAST
        if payload is None:
            return frame, Role.CONTENT
        if payload.usage and not payload.error and not payload.type and is_empty(payload.choices):
            return frame, Role.USAGE_ONLY
        may_end = self.failed or self._output.finishes > finishes or (finishes and payload.usage)
        return frame, Role.MAYBE_LAST if may_end else Role.CONTENT

    def usage(self, prompt_bytes: int, *, broken: bool = False) -> Usage | None:
        """What to charge for; None when there was neither usage nor output."""
        output = self._output
        usage = read_usage(self._protocol, self._usage, self._tool_usage, output.calls(), self._tier)
        tokens = usage.passes[0].tokens
        # Text may trail the usage of a reply that ends well, but a usage with no output cannot have covered it.
        ended_well = (self.closed or output.finishes) and not (broken or self.failed)
        if self.has_usage or (ended_well and self._output_bytes_at_usage is not None and tokens["output"]):
            return usage
        if not (any(tokens.values()) or output.text_bytes or self._has_vectors):
            return None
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
                if not data.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
                    return original, None
                data = _made_readable(data)
                payload = _decode(data)
            return self._rename(original, data, offset, self._take(payload)), payload
        except (ValueError, ArithmeticError, TooManyMembers):
            return original, None
        except RecursionError:
            self._output.add_unread(len(data))  # A caller can ask for deep output, and must not get it free.
            return original, None

    def _take(self, payload: _Payload) -> list[Raw]:
        """Note what the payload says, and return its `model` values."""
        if payload.choices and (usage := self._output.add_choices(payload.choices)):
            self._take_usage(usage, is_first_reading=False)
        if payload.delta or payload.content_block:
            self._output.add_delta(payload.delta or payload.content_block)
        if payload.item and payload.type == "response.output_item.done":
            self._output.add_item(payload.item)
        if payload.data and self._protocol is EMBEDDINGS:
            self._has_vectors = True
        if payload.error or payload.type == "error":
            self.failed = True
        models = [payload.model] if payload.model else []
        self._take_report(payload, is_first_reading=False)
        if (nested := payload.response or payload.message) and opening(nested) == b"{":
            inner = _decode(nested)
            self._take_report(inner, is_first_reading=payload.type in _OPENING_TYPES and not inner.stop_reason)
            models += [inner.model] if inner.model else []
        return models

    def _take_report(self, payload: _Payload, *, is_first_reading: bool) -> None:
        if payload.output or payload.content:
            self._output.add_whole(payload.output or payload.content)
        if payload.service_tier:
            self._tier = payload.service_tier
        if type(payload.tool_usage) is dict:
            merge(self._tool_usage, payload.tool_usage)
        if type(payload.x_groq) is dict:
            self._take_usage(payload.x_groq.get("usage"), is_first_reading)
        if payload.usage:
            self._take_usage(payload.usage, is_first_reading)

    def _take_usage(self, usage: Any, is_first_reading: bool) -> None:
        if type(usage) is dict and has_counts(usage):
            merge(self._usage, usage)
            if not is_first_reading:
                self._output_bytes_at_usage = self._output.text_bytes

    def _rename(self, original: bytes, data: bytes, offset: int, models: list[Raw]) -> bytes:
        if not models:
            return original
        served = bytes(models[0])
        if len(models) == 1 and served[0] == _QUOTE:
            start = data.find(served)
            if data[start + len(served)] == _COLON:  # That was a member's name.
                start = data.find(served, start + 1)
            if data.find(served, start + 1) < 0:  # The usual case, and much quicker than finding every member.
                return original[: offset + start] + self._model + original[offset + start + len(served) :]
        spans = members(data)
        for parent in [span for span in spans if span.name in ("response", "message") and data[span.start] == ord("{")]:
            spans += members(memoryview(data)[parent.start : parent.end], parent.start)
        edits = [
            Edit(offset + span.start, offset + span.end, self._model)
            for span in spans
            if span.name == "model" and data[span.start] == _QUOTE
        ]
        return b"".join(splice(original, edits))


def _made_readable(data: bytes) -> bytes:
    """The same length, without what providers send and msgspec rejects: lone surrogates, NaN, odd bytes."""
    masked = bytes(mask_surrogates(data)).replace(b"NaN", b"0  ").replace(b"Infinity", b"0       ")
    return masked.replace(BOM_UTF8, b"   ").translate(b" " * 32 + bytes(range(32, 128)) + b"?" * 128)
