"""Reading what a task's reply, or a frame of it, delivers."""

import re
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from farebox.wire.members import opening
from farebox.wire.tasks.task import Result
from farebox.wire.usage import Json, object_in

_NOTHING = Raw()
_FINISHED_PICTURES = ("image_generation.completed", "image_edit.completed")
_FINISHED_SOUNDS = ("transcript.text.done", "transcription.done", "speech.audio.done")
_ON_THE_WAY = (".partial_image", ".delta", ".segment", ".chunk")
_DECIMAL = re.compile(r"[0-9]{1,12}\.[0-9]{1,20}")


class _Payload(msgspec.Struct, gc=False):
    type: Any = None
    object: Any = None  # Together's, in place of `type`.
    usage: Any = None
    meta: Any = None  # Cohere's.
    duration: Any = None  # Of a verbose transcript.
    text: Any = None
    delta: Any = None
    data: Raw = _NOTHING
    results: Raw = _NOTHING


_decode = msgspec.json.Decoder(_Payload, float_hook=Decimal).decode


def add_result(result: Result, data: bytes) -> bool:
    """Returns whether a stream may end with this."""
    payload = _decode(data)
    if opening(listed := payload.data or payload.results) == b"[":
        result.count += len(msgspec.json.decode(listed, type=list[Raw]))
    is_finished = payload.type in (*_FINISHED_PICTURES, *_FINISHED_SOUNDS)
    result.count += is_finished
    is_piece = str(payload.type or payload.object).endswith(_ON_THE_WAY)
    result.has_begun |= is_piece
    if isinstance(payload.delta, str):
        result.text_bytes += len(payload.delta.encode())
    if isinstance(payload.text, str):
        size = len(payload.text.encode())
        result.text_bytes = result.text_bytes + size if is_piece else max(result.text_bytes, size)
        result.has_begun = True
    if usage := _usage(payload):
        result.usages.append(usage)
    return is_finished


def _usage(payload: _Payload) -> Json:
    """Of the places that give a count, the later is the better."""
    seconds = payload.duration
    is_quoted = isinstance(seconds, str) and _DECIMAL.fullmatch(seconds)  # vLLM's is.
    places = (
        {"seconds": Decimal(seconds) if is_quoted else seconds},
        object_in(payload.meta, "billed_units") if type(payload.meta) is dict else {},
        payload.usage if type(payload.usage) is dict else {},
    )
    return {name: value for place in places for name, value in place.items() if value}
