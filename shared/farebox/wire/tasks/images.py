"""Generating and editing pictures."""

import math
import re
from collections import Counter

from farebox.wire.body import Body
from farebox.wire.members import opening
from farebox.wire.survey.findings import Findings
from farebox.wire.survey.settings import dearest_count
from farebox.wire.survey.table import GIF_FRAMES
from farebox.wire.tasks.task import Result, Size, Task, Unsupported, Work, listed
from farebox.wire.usage import BYTES_PER_TOKEN, count_in, object_in

# No table of tokens is published for every size and quality. The image allowance covers this many pixels at "high".
_ORDINARY_PIXELS = 1536 * 1024
_LARGEST_PIXELS = 3840 * 2160
_AUTOMATIC_PIXELS = 2 * _ORDINARY_PIXELS
_ORDINARY_QUALITIES = (None, "auto", "low", "medium", "high", "standard", "hd")
_DEAREST_QUALITY = 4
_MOST_INPUT_PICTURES = 16
_MOST_LISTED = 1_000
_COUNT_FIELDS = ("n", "num_images", "batch_size")
_PICTURE_FIELDS = ("image", "images", "mask", "markup", "image_url", "reference_images", "input_references")
_SIZE = re.compile(r"(\d{1,6})x(\d{1,6})")
_NOT_SERVED = {
    "previous_request_id": "it reopens an edit that the provider has stored, which all customers share",
    "svg": "it runs a second model",
}


def _measure(body: Body, findings: Findings) -> Size:
    for field, cause in _NOT_SERVED.items():
        if body.is_active(field):
            raise Unsupported(field, cause)
    if body.value("output_format") not in (None, "png", "jpeg", "webp", "gif"):
        raise Unsupported("output_format", "only png, jpeg, webp and gif are drawn by the model itself")
    count = max([dearest_count(value) or 1 for value in body.values(_COUNT_FIELDS)], default=1)
    frames = dearest_count(body.value("frame_count")) or (GIF_FRAMES if body.value("output_format") == "gif" else 1)
    quality = 1 if body.value("quality") in _ORDINARY_QUALITIES else _DEAREST_QUALITY
    area = math.ceil(_pixels(body) / _ORDINARY_PIXELS)
    given, prompt_bytes = _input_pictures(body, findings), len(body.raw("prompt"))
    most = {"image_input": count * given, "image_output": count * frames * quality * area}
    likely = {"image_input": given, "image_output": count * frames}
    return Size(
        Work(count, {"input": count * (prompt_bytes + 100)}, most),
        Work(count, {"input": -(-prompt_bytes // BYTES_PER_TOKEN)}, likely),
    )


def _pixels(body: Body) -> int:
    """Providers take a size in different ways, so the largest that is asked for counts."""
    asked = [_pixels_of_size(size) for size in body.values(("size", "resolution")) if size]
    if edges := [dearest_count(edge) or 1 for edge in body.values(("width", "height")) if edge]:
        asked.append(edges[0] * edges[-1])
    return max(asked, default=_AUTOMATIC_PIXELS)


def _pixels_of_size(size: object) -> int:
    if size in ("auto", "1K", "1k"):
        return _AUTOMATIC_PIXELS
    edges = _SIZE.fullmatch(size) if isinstance(size, str) else None
    return max(1, int(edges[1]) * int(edges[2])) if edges else _LARGEST_PIXELS


def _input_pictures(body: Body, findings: Findings) -> int:
    """Attached to a form, or given in JSON by URL or id."""
    count = len(body.files) + _MOST_INPUT_PICTURES * body.is_active("encrypted_edit_state")
    for field in _PICTURE_FIELDS:
        findings.param, raw = field, body.raw(field)
        for picture in listed(body, field, _MOST_LISTED) if opening(raw) == b"[" else [raw]:
            findings.add_ids("file_id", findings.reader.object(picture).raw("file_id"))
            count += opening(picture) in (b'"', b"{")
    return count


def _reported(result: Result) -> Work:
    tokens: Counter[str] = Counter()
    for usage in result.usages:
        inputs = count_in(usage, "input_tokens", "prompt_tokens")
        of_input = object_in(usage, "input_tokens_details", "prompt_tokens_details")
        pictured = min(inputs, count_in(of_input, "image_tokens"))
        outputs = count_in(usage, "output_tokens", "completion_tokens")
        written = min(outputs, count_in(object_in(usage, "output_tokens_details"), "text_tokens"))
        tokens.update(input=inputs - pictured, image_input=pictured, output=written, image_output=outputs - written)
    return Work(result.count, tokens if tokens["image_output"] else {})


TASK = Task(
    (
        *("size", "resolution", "width", "height", "quality", "output_format", "frame_count", "encrypted_edit_state"),
        *(*_COUNT_FIELDS, *_PICTURE_FIELDS, *_NOT_SERVED),
    ),
    _measure,
    _reported,
    comes_in_units=True,
)
