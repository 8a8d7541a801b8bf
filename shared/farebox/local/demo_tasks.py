"""The demo provider's pictures, audio, moderation and reranking: real files and true counts, made with no model."""

import base64
import io
import math
import struct
import wave
import zlib
from collections.abc import Callable
from decimal import Decimal

from aiohttp import web

from farebox.local.replies import Json, frame

TASK_MODELS: dict[str, Json] = {
    "image": {"protocols": ["images"], "price": {"input": 1, "image_input": 1, "image_output": 2}},
    "transcribe": {"protocols": ["transcriptions"], "price": {"fees": {"second": Decimal("0.0001")}}},
    "speech": {"protocols": ["speech"], "price": {"fees": {"character": Decimal("0.00001")}}},
    "moderate": {"protocols": ["moderations"], "price": {"input": 0}},
    "rerank": {"protocols": ["rerank"], "price": {"fees": {"search_unit": Decimal("0.002")}}},
}

_EDGE = 64
_TOKENS_PER_PICTURE = 100
_SAMPLES_PER_SECOND = 8_000
_TRANSCRIPT = "The demo model hears nothing, but it times the recording."


def _draw(body: Json, stream_type: str) -> web.Response:
    prompt, count = _required(body, "prompt"), int(body.get("n") or 1)
    if not 1 <= count <= 10:
        raise ValueError("`n` must be from 1 to 10.")
    words, outputs = len(prompt.split()), count * _TOKENS_PER_PICTURE
    usage = {"input_tokens": words, "output_tokens": outputs, "total_tokens": words + outputs}
    reply = {"created": 0, "usage": usage | {"input_tokens_details": {"text_tokens": words, "image_tokens": 0}}}
    picture = {"b64_json": base64.b64encode(_png(zlib.crc32(prompt.encode()).to_bytes(4)[:3])).decode()}
    if _is_streamed(body):
        return _events({"type": stream_type} | picture | reply)
    return web.json_response(reply | {"data": [picture] * count})


def _png(colour: bytes) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = chunk(b"IHDR", struct.pack(">2I5B", _EDGE, _EDGE, 8, 2, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress((b"\0" + colour * _EDGE) * _EDGE))
    return b"\x89PNG\r\n\x1a\n" + head + rows + chunk(b"IEND", b"")


def _speak(body: Json) -> web.Response:
    """A tone, a second long for each ten characters, as WAV whatever was asked for."""
    tone = bytes(128 + round(40 * math.sin(step * math.tau / 20)) for step in range(_SAMPLES_PER_SECOND // 10))
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 1, _SAMPLES_PER_SECOND, 0, "NONE", ""))
        file.writeframes(tone * len(_required(body, "input")[:4096]))
    return web.Response(body=sound.getvalue(), content_type="audio/wav")


def _transcribe(body: Json) -> web.Response:
    with body["file"].file as upload:
        try:
            with wave.open(upload) as file:
                usage = {"usage": {"type": "duration", "seconds": math.ceil(file.getnframes() / file.getframerate())}}
        except (wave.Error, EOFError):
            usage = {}
    if body.get("response_format") in ("text", "srt", "vtt"):
        return web.Response(text=_TRANSCRIPT)
    if _is_streamed(body):
        whole = {"type": "transcript.text.done", "text": _TRANSCRIPT} | usage
        return _events({"type": "transcript.text.delta", "delta": _TRANSCRIPT}, whole)
    return web.json_response({"text": _TRANSCRIPT} | usage)


def _moderate(body: Json) -> web.Response:
    inputs = body.get("input")
    count = len(inputs) if isinstance(inputs, list) and all(isinstance(each, str) for each in inputs) else 1
    verdict = {"flagged": False, "categories": {}, "category_scores": {}, "category_applied_input_types": {}}
    return web.json_response({"id": "modr-demo", "model": body.get("model"), "results": [verdict] * count})


def _rerank(body: Json) -> web.Response:
    """By the share of the query's words that a document has."""
    words, documents = set(_required(body, "query").lower().split()) or {""}, body["documents"]
    scores = [len(words & set(str(document).lower().split())) / len(words) for document in documents]
    order = sorted(range(len(scores)), key=lambda index: -scores[index])[: int(body.get("top_n") or len(scores))]
    results = [{"index": index, "relevance_score": scores[index]} for index in order]
    return web.json_response({"results": results, "meta": {"billed_units": {"search_units": -(-len(scores) // 100)}}})


def _required(body: Json, name: str) -> str:
    if not (isinstance(text := body.get(name), str) and text):
        raise ValueError(f"`{name}` is required.")
    return text


def _is_streamed(body: Json) -> bool:
    return body.get("stream") in (True, "true")


def _events(*events: Json) -> web.Response:
    return web.Response(
        body=b"".join(frame(event, event["type"]) for event in events), content_type="text/event-stream"
    )


TASK_PATHS: dict[str, Callable[[Json], web.Response]] = {
    "/v1/images/generations": lambda body: _draw(body, "image_generation.completed"),
    "/v1/images/edits": lambda body: _draw(body, "image_edit.completed"),
    "/v1/audio/speech": _speak,
    "/v1/audio/transcriptions": _transcribe,
    "/v1/moderations": _moderate,
    "/v1/rerank": _rerank,
}
