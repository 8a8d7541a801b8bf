"""Metering a provider's answer as it passes: its usage, its output, and how it ended."""

import re
from codecs import BOM_UTF8
from decimal import Decimal
from enum import Enum, auto
from typing import Any

import msgspec
from msgspec import Raw

from farebox.wire.members import TooManyMembers, is_empty, mask_surrogates, opening
from farebox.wire.output import Output
from farebox.wire.protocols import EMBEDDINGS, Protocol
from farebox.wire.renaming import rename
from farebox.wire.sse import FrameSplitter, data_of
from farebox.wire.tasks import TASKS
from farebox.wire.tasks.results import add_result
from farebox.wire.tasks.task import Result
from farebox.wire.usage import Json, Usage, has_counts, merge, named_pass, read_usage

_NOTHING = Raw()
_CLOSING_TYPES = frozenset({"message_stop", "response.completed", "response.incomplete", "response.failed"})
_OPENING_TYPES = ("message_start", "response.created", "response.in_progress", "response.queued")
_ERROR_EVENT = re.compile(rb"(?:\A|[\r\n])event: ?error[\r\n]")
# Anthropic reports the usage of such a refusal, and does not bill it if it comes before any output.
_UNBILLED_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")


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
    stop_details: Any = None
    container: Any = None
    item_id: Any = None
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
    def __init__(self, protocol: Protocol, model_id: str, *, has_hosted_shell: bool = False) -> None:
        self._protocol = protocol
        self._model = msgspec.json.encode(model_id)
        self._usage: Json = {}
        self._tool_usage: Json = {}
        self._tier: Any = None
        self.has_vectors = False
        self._output_bytes_at_usage: int | None = None  # None until a usage that is more than a first reading.
        self.output = Output(has_hosted_shell=has_hosted_shell)
        self.result = Result() if protocol.name in TASKS else None
        self.has_spoken = False  # Some JSON has come, and not only comments.
        self.error: Any = None  # The provider's own account of what went wrong.
        self.failed = False  # The provider reported an error, perhaps inside a 200.
        self.sdk_raises = False  # That error is in a form that this protocol's SDK raises.
        self.closed = False

    @property
    def has_usage(self) -> bool:
        """Whether usage has come, with no output since."""
        return self._output_bytes_at_usage == self.output.text_bytes

    @property
    def has_had_usage(self) -> bool:
        return self._output_bytes_at_usage is not None

    @property
    def has_input_usage(self) -> bool:
        return bool(self._usage.get("input_tokens") or self._usage.get("prompt_tokens"))

    @property
    def has_output(self) -> bool:
        if self.result:
            return bool(self.result.count or self.result.has_begun)
        return bool(self.output.text_bytes or self.output.items or self.has_vectors)

    @property
    def has_finished(self) -> bool:
        """Whether the model has said that it is done."""
        return self.closed or self.output.finishes > 0

    @property
    def is_complete(self) -> bool:
        """Whether a clean close now is an ending and not a break."""
        return self.has_finished or self.failed or self.has_usage

    @property
    def is_unbilled_refusal(self) -> bool:
        details = self.output.stop.get("details")
        category = details.get("category") if type(details) is dict else None
        return self.output.stop.get("reason") == "refusal" and category in _UNBILLED_REFUSALS and not self.has_output

    def reported(self) -> Usage:
        """What the provider has reported so far, with the fees of its finished items."""
        usage = read_usage(self._protocol, self._usage, self._tool_usage, self.output.calls(), self._tier)
        usage.passes += [named_pass(item.svg_usage) for item in self.output.items if item.svg_usage]
        return usage

    def add_plain(self, text: bytes) -> None:
        """A task's whole result, which is not JSON whatever it looks like."""
        assert self.result
        self.result.has_begun, self.result.text_bytes, self.closed = True, len(text), True

    def read_whole(self, content: bytes) -> bytes:
        renamed, payload = self._read(content, content, 0)
        if payload or b"data:" not in content[:4096]:
            self.closed = payload is not None
            return renamed
        splitter = FrameSplitter()  # A stream under the wrong content type must still be paid for.
        return b"".join(self.read_frame(frame)[0] for frame in [*splitter.feed(content), splitter.rest()])

    def read_frame(self, frame: bytes) -> tuple[bytes, Role]:
        data, offset = data_of(frame)
        finishes = self.output.finishes
        frame, payload = self._read(frame, data, offset)
        if self.failed and payload and not self.sdk_raises:
            by_name = self._protocol.errors_need_event_name
            self.sdk_raises = bool(_ERROR_EVENT.search(frame) if by_name else payload.error)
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
        may_end = self.failed or self.output.finishes > finishes or (finishes and payload.usage)
        return frame, Role.MAYBE_LAST if may_end else Role.CONTENT

    def _read(self, original: bytes, data: bytes, offset: int) -> tuple[bytes, _Payload | None]:
        try:
            try:
                payload = _decode(data)
            except ValueError:
                if not data.removeprefix(BOM_UTF8).lstrip().startswith(b"{"):
                    return original, None
                data = _made_readable(data)
                payload = _decode(data)
            served = self._take(payload)
            if self.result:
                self.output.finishes += add_result(self.result, data)
            return rename(original, data, offset, served, self._model) if served else original, payload
        except (ValueError, ArithmeticError, TooManyMembers):
            return original, None
        except RecursionError:
            self.output.add_unread(len(data))  # A caller can ask for deep output, and must not get it free.
            return original, None

    def _take(self, payload: _Payload) -> list[Raw]:
        """Note what the payload says, and return its `model` values."""
        self.has_spoken = True
        if payload.choices and (usage := self.output.add_choices(payload.choices)):
            self._take_usage(usage, is_first_reading=False)
        if payload.delta:
            self.output.add_delta(payload.delta)
        elif payload.content_block:
            self.output.add_block(payload.content_block)
        elif payload.type == "response.output_item.done":
            self.output.finish_item(payload.item)
        elif payload.type == "response.output_item.added":
            self.output.start_item(payload.item)
        elif payload.type == "response.image_generation_call.partial_image":
            self.output.add_partial_image(payload.item_id)
        if payload.data and self._protocol is EMBEDDINGS:
            self.has_vectors = True
        if payload.type in ("error", "response.failed"):
            self.failed = True
        models = [payload.model] if payload.model else []
        self._take_report(payload, is_first_reading=False)
        if (nested := payload.response or payload.message) and opening(nested) == b"{":
            inner = _decode(nested)
            self._take_report(inner, is_first_reading=payload.type in _OPENING_TYPES and not inner.stop_reason)
            models += [inner.model] if inner.model else []
        return models

    def _take_report(self, payload: _Payload, *, is_first_reading: bool) -> None:
        if payload.error:
            self.failed, self.error = True, payload.error
        if payload.stop_reason or payload.container:
            self.output.add_ending(payload.stop_reason, payload.stop_details, payload.container)
        if payload.output or payload.content:
            self.output.add_whole(payload.output or payload.content)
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
                self._output_bytes_at_usage = self.output.text_bytes


def _made_readable(data: bytes) -> bytes:
    """The same length, without what providers send and msgspec rejects: lone surrogates, NaN, odd bytes."""
    masked = bytes(mask_surrogates(data)).replace(b"NaN", b"0  ").replace(b"Infinity", b"0       ")
    return masked.replace(BOM_UTF8, b"   ").translate(b" " * 32 + bytes(range(32, 128)) + b"?" * 128)
