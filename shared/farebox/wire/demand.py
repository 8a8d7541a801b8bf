"""What a request asks for, as far as that decides what it can cost and what it can reach."""

import re
from dataclasses import dataclass

import msgspec

from farebox.wire.body import Body
from farebox.wire.members import TOO_LARGE, opening
from farebox.wire.protocols import EMBEDDINGS, PROTOCOLS, WRITING_PROTOCOLS, Protocol
from farebox.wire.survey.fields import SURVEYED_FIELDS, survey_field
from farebox.wire.survey.findings import Findings
from farebox.wire.survey.parts import MAX_PARTS, has_too_many_parts, survey_prompt
from farebox.wire.survey.settings import Unreadable, dearest_count
from farebox.wire.survey.table import NEVER_SERVED
from farebox.wire.tasks import TASKS
from farebox.wire.tasks.task import Size, Unsupported
from farebox.wire.usage import MAX_COUNT

_CHOICE_FIELDS = ("n", "best_of", "n_cmpl")
_TIER_FIELDS = ("service_tier", "speed", "inference_geo")
_PROMPT_FIELDS = ("system", "instructions")
_MAX_COUNTED_INPUTS = 100_000
_UNREADABLE_TIER = "unreadable"  # No price lists it, so it takes the dearest multiplier.
_LIFTING_BETA = re.compile(r"\b(output|context)-(\d{1,6})([km])\b")

_ALWAYS_READ = ("model", "store", *NEVER_SERVED, *SURVEYED_FIELDS, *_PROMPT_FIELDS)
_READ_FOR_OUTPUT = (
    *("stream", "stream_options", "max_tokens", "max_completion_tokens", "n_predict", "prediction"),
    *("max_tool_calls", "modalities", "image_config", "thinking", *_CHOICE_FIELDS, *_TIER_FIELDS),
)

FIELDS_READ = {
    protocol: frozenset(
        (*_ALWAYS_READ, protocol.prompt_field, *protocol.ceiling_fields)
        + (_READ_FOR_OUTPUT if protocol.writes_text else ())
        + (TASKS[protocol.name].fields if protocol.name in TASKS else ())
    )
    for protocol in PROTOCOLS
}


@dataclass(slots=True)
class Demand:
    protocol: Protocol
    findings: Findings
    text_bytes: int  # The whole body, less inline media.
    prompt_bytes: int  # The prompt's fields alone, less inline media.
    inputs: int
    ceilings: dict[str, int]  # By field. Empty where the model's own maximum is the only bound.
    choices: int
    predicted_bytes: int
    max_tool_calls: int | None
    tiers: frozenset[str]
    modalities: frozenset[str]
    lifted: dict[str, int]  # What beta headers raise the model's "output" and "context" maximums to.
    task_size: Size | None  # Of a protocol that is no conversation.


def read_demand(protocol: Protocol, body: Body, betas: str = "") -> Demand:
    """Raises Unsupported for what cannot be read, or has no bound."""
    findings = Findings()
    try:
        _survey(findings, protocol, body)
        task_size = TASKS[protocol.name].measure(body, findings) if protocol.name in TASKS else None
    except (Unreadable, RecursionError) as error:
        cause = error if isinstance(error, Unreadable) else "it is nested too deeply"
        raise Unsupported(findings.param, f"what it would cost cannot be read, as {cause}") from None
    prompt_fields = (protocol.prompt_field, *_PROMPT_FIELDS, "tools")
    return Demand(
        protocol=protocol,
        findings=findings,
        text_bytes=len(body.content) - findings.media_bytes,
        prompt_bytes=sum([len(body.raw(field)) for field in prompt_fields if field in body]) - findings.media_bytes,
        inputs=_embedding_inputs(body) if protocol is EMBEDDINGS else 1,
        ceilings=_ceilings(protocol, body),
        choices=max([dearest_count(value) or 1 for value in body.values(_CHOICE_FIELDS)], default=1),
        predicted_bytes=len(body.raw("prediction")) if body.is_active("prediction") else 0,
        max_tool_calls=dearest_count(body.value("max_tool_calls")) if findings.tools else None,
        tiers=_tiers(body),
        modalities=_modalities(body),
        lifted=_lifted(betas) if betas else {},
        task_size=task_size,
    )


def thinking_budget(body: Body, demand: Demand) -> int:
    """The tokens that the request sets aside for reasoning, which its output ceiling must exceed."""
    reader = demand.findings.reader
    budgets = (
        reader.object(body.raw("thinking")).value("budget_tokens"),
        reader.object(body.raw("reasoning")).value("max_tokens"),
    )
    return max(dearest_count(budget) or 0 for budget in budgets)


def _survey(findings: Findings, protocol: Protocol, body: Body) -> None:
    prompt_fields = (*_PROMPT_FIELDS, protocol.prompt_field, "prediction")
    for field in body:
        findings.param, raw = field, body.raw(field)
        if len(raw) > 2 * MAX_PARTS and body.count(field, b"{") > MAX_PARTS and has_too_many_parts(raw):
            raise Unreadable(f"it has over {MAX_PARTS:,} parts")
        if field in SURVEYED_FIELDS:
            survey_field(findings, field, raw)
        elif field in prompt_fields and protocol.name in WRITING_PROTOCOLS:
            survey_prompt(findings, raw, has_stored_items=protocol.stores_items)


def _ceilings(protocol: Protocol, body: Body) -> dict[str, int]:
    given = {field: value for field in protocol.ceiling_fields if (value := body.value(field)) is not None}
    # llama.cpp lets n_predict override the ceiling, and takes -1 or "2" for no limit.
    if body.is_active("n_predict") or any(type(value) is not int or value < 1 for value in given.values()):
        return {}
    return {field: min(value, MAX_COUNT) for field, value in given.items()}


def _tiers(body: Body) -> frozenset[str]:
    asked = [value for value in body.values(_TIER_FIELDS) if value]
    return frozenset([tier.lower() if isinstance(tier, str) else _UNREADABLE_TIER for tier in asked])


def _modalities(body: Body) -> frozenset[str]:
    asked = body.value("modalities") or []
    if asked is TOO_LARGE or type(asked) is not list or not all(isinstance(name, str) for name in asked):
        return frozenset({"audio", "image"})
    implied = [name for field, name in (("audio", "audio"), ("image_config", "image")) if body.is_active(field)]
    return frozenset([name.strip().lower() for name in asked] + implied)


def _lifted(betas: str) -> dict[str, int]:
    lifted: dict[str, int] = {}
    for maximum, digits, unit in _LIFTING_BETA.findall(betas.lower()):
        lifted[maximum] = max(lifted.get(maximum, 0), int(digits) * (1_000 if unit == "k" else 1_000_000))
    return lifted


def _embedding_inputs(body: Body) -> int:
    raw = body.raw("input")
    if opening(raw) != b"[":
        return 1
    if not body.count("input", b'"'):
        return max(1, body.count("input", b"[") - 1)  # Token ids: one array, or an array of them.
    at_most = body.count("input", b",") + 1
    return at_most if at_most > _MAX_COUNTED_INPUTS else len(msgspec.json.decode(raw, type=list[msgspec.Raw]))
