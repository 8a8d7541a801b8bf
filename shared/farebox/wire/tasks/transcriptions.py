"""Speech to text. The request does not state its length, so that is bounded by its bytes and its file's header."""

import math

from farebox.wire.body import Body
from farebox.wire.survey.findings import Findings
from farebox.wire.tasks.audio import stated_seconds
from farebox.wire.tasks.task import Result, Size, Task, Unsupported, Work
from farebox.wire.usage import BYTES_PER_TOKEN, count_in, object_in

_LEAST_BYTES_PER_SECOND = 750  # Opus at its lowest bitrate, 6 kbit/s.
_USUAL_BYTES_PER_SECOND = 8_000
_MOST_TEXT_BYTES_PER_SECOND = 40  # Of quick speech, with the time stamps of subtitles.
_MOST_TOKENS_PER_SECOND = 32
_USUAL_TOKENS_PER_SECOND = 12
_LEAST_SECONDS = 10  # Some providers bill this much for any file.
_ELSEWHERE = ("file", "url", "file_url", "source_url", "file_id", "input_audio")  # As text, `file` may be a URL.


def _measure(body: Body, findings: Findings) -> Size:
    for field in _ELSEWHERE:
        if body.is_active(field):
            raise Unsupported(field, "only the length of an attached file has a bound, so attach one, with a file name")
    if len(body.files) != 1:
        raise Unsupported("file", "send multipart/form-data with one audio file")
    (audio,) = body.files
    stated, other_bytes = stated_seconds(audio), len(body.content) - len(audio)
    most = max(stated or 0, len(audio) // _LEAST_BYTES_PER_SECOND) + _LEAST_SECONDS
    likely = stated or math.ceil(len(audio) / _USUAL_BYTES_PER_SECOND)
    most_tokens = most * _MOST_TOKENS_PER_SECOND
    prompt_tokens = len(body.raw("prompt")) // BYTES_PER_TOKEN
    return Size(
        Work(most, {"input": other_bytes, "audio_input": most_tokens, "output": most_tokens}),
        Work(likely, {"input": prompt_tokens}),
    )


def _reported(result: Result) -> Work:
    usage = result.usages[-1] if result.usages else {}
    outputs = count_in(usage, "output_tokens", "completion_tokens")
    # Mistral shows the audio only in the total.
    inputs = max(count_in(usage, "input_tokens", "prompt_tokens"), count_in(usage, "total_tokens") - outputs)
    details = object_in(usage, "input_token_details", "input_tokens_details", "prompt_tokens_details")
    audio = min(inputs, count_in(details, "audio_tokens") or inputs - min(inputs, count_in(details, "text_tokens")))
    tokens = {"input": inputs - audio, "audio_input": audio, "output": outputs} if inputs else {}
    return Work(count_in(usage, "seconds", "prompt_audio_seconds", rounding_up=True), tokens)


def _estimated(likely: Work, result: Result) -> Work:
    """A header can be forged, but a long transcript cannot come from a short recording."""
    seconds = _reported(result).units or max(likely.units, result.text_bytes // _MOST_TEXT_BYTES_PER_SECOND)
    heard = {"audio_input": seconds * _USUAL_TOKENS_PER_SECOND, "output": -(-result.text_bytes // BYTES_PER_TOKEN)}
    return Work(seconds, likely.tokens | heard)


TASK = Task(_ELSEWHERE, _measure, _reported, _estimated)
