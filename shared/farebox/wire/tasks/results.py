"""Reading what a task's reply, or a frame of it, delivers."""

from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw

from farebox.wire.members import opening
from farebox.wire.tasks.task import Result
from farebox.wire.usage import object_in

_NOTHING = Raw()
_FINISHED_PICTURES = ("image_generation.completed", "image_edit.completed")
_FINISHED_SOUNDS = ("transcript.text.done", "speech.audio.done")
_ON_THE_WAY = (".partial_image", ".delta", ".segment")


class _Payload(msgspec.Struct, gc=False):
    type: Any = None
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
    result.has_begun |= str(payload.type).endswith(_ON_THE_WAY)
    if isinstance(payload.delta, str):
        result.text_bytes += len(payload.delta.encode())
    if isinstance(payload.text, str):
        result.text_bytes = max(result.text_bytes, len(payload.text.encode()))
        result.has_begun = True
    usage = {"seconds": payload.duration} if payload.duration else {}
    usage |= object_in(payload.meta, "billed_units") if type(payload.meta) is dict else {}
    if usage := usage | (payload.usage if type(payload.usage) is dict else {}):
        result.usages.append(usage)
    return is_finished
