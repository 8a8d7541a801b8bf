"""Classifying text and pictures. It is free at OpenAI, and priced by the token elsewhere."""

from farebox.wire.body import Body
from farebox.wire.survey.findings import Findings
from farebox.wire.survey.parts import survey_prompt
from farebox.wire.tasks.task import Result, Size, Task, Work
from farebox.wire.usage import BYTES_PER_TOKEN, count_in

_TEMPLATE_TOKENS = 1_000


def _measure(body: Body, findings: Findings) -> Size:
    findings.param, raw = "input", body.raw("input")
    if body.count("input", b"{"):
        survey_prompt(findings, raw, has_stored_items=False)
    text_bytes, pictures = len(raw) - findings.media_bytes, {"input": findings.media.images}
    return Size(
        Work(0, {"input": text_bytes + _TEMPLATE_TOKENS}, pictures),
        Work(0, {"input": -(-text_bytes // BYTES_PER_TOKEN)}, pictures),
    )


def reported_input(result: Result) -> dict[str, int]:
    usage = result.usages[-1] if result.usages else {}
    by_kind = count_in(usage, "text_tokens") + count_in(usage, "image_tokens")  # Cohere's.
    tokens = max(by_kind, count_in(usage, "total_tokens", "input_tokens", "prompt_tokens"))
    return {"input": tokens} if tokens else {}


TASK = Task((), _measure, lambda result: Work(tokens=reported_input(result)))
