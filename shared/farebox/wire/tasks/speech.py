"""Text to speech. Audio comes as bare bytes, with no usage, so it is priced from the request."""

import math

import msgspec

from farebox.wire.body import Body
from farebox.wire.members import opening
from farebox.wire.survey.findings import Findings
from farebox.wire.tasks.task import Result, Size, Task, Unsupported, Work
from farebox.wire.usage import BYTES_PER_TOKEN, count_in

_MAX_INPUT_BYTES = 1 << 20
# Of audio, for each byte of text at the ordinary speed. Digits and slow voices take longest.
_MOST_TOKENS_PER_BYTE = 8
_USUAL_TOKENS_PER_BYTE = 1.5
_SLOWEST_SPEED = 0.25
_LEAST_TOKENS = 500


def _measure(body: Body, findings: Findings) -> Size:
    raw = body.raw("input")
    if opening(raw) != b'"' or len(raw) > _MAX_INPUT_BYTES:
        raise Unsupported("input", f"it must be a string of at most {_MAX_INPUT_BYTES:,} bytes")
    text: str = msgspec.json.decode(raw, type=str)
    findings.param, voice = "voice", body.raw("voice")
    is_custom = str(body.value("voice")).startswith("voice_")
    findings.add_ids("voice", voice if is_custom else findings.reader.object(voice).raw("id"))
    findings.param = "voice_id"  # Mistral's.
    findings.add_ids("voice", body.raw("voice_id"))

    speed = body.value("speed")
    pace = 1 if speed is None else max(speed, _SLOWEST_SPEED) if type(speed) in (int, float) else _SLOWEST_SPEED
    spoken = len(text.encode()) / min(pace, 1)
    read_bytes = len(text.encode()) + len(body.raw("instructions"))
    most = {"input": len(body.content) + 100, "audio_output": math.ceil(spoken * _MOST_TOKENS_PER_BYTE) + _LEAST_TOKENS}
    likely = {"input": -(-read_bytes // BYTES_PER_TOKEN), "audio_output": math.ceil(spoken * _USUAL_TOKENS_PER_BYTE)}
    return Size(Work(len(text), most), Work(len(text), likely), has_exact_units=True)


def _reported(result: Result) -> Work:
    usage = result.usages[-1] if result.usages else {}
    read, spoken = (
        count_in(usage, "input_tokens", "prompt_tokens"),
        count_in(usage, "output_tokens", "completion_tokens"),
    )
    return Work(tokens={"input": read, "audio_output": spoken} if spoken else {})


TASK = Task(("voice", "voice_id", "speed"), _measure, _reported)
