"""What to charge for: the usage that was reported, and an estimate of the work that was done and never reported."""

from collections import Counter
from dataclasses import dataclass

from farebox.catalog.schema import Model
from farebox.pricing import rates
from farebox.pricing.hold import asked_tiers
from farebox.pricing.prompt import Known, context_window, likely_tokens
from farebox.pricing.tasks import task_usage
from farebox.wire.demand import Demand
from farebox.wire.output import Item
from farebox.wire.reply import Reply
from farebox.wire.survey.table import CONTAINER_FEES
from farebox.wire.usage import BYTES_PER_TOKEN, Pass, Usage

_SEARCH_FEES = ("web_search", "file_search")


@dataclass(frozen=True, slots=True)
class Request:
    """A request on one model, as admission saw it."""

    model: Model
    demand: Demand
    known: Known
    ceiling: int


def usage_of(request: Request, reply: Reply, *, is_broken: bool = False) -> Usage | None:
    """For a call that the provider ended, well or badly. None when there is nothing to charge."""
    if reply.result and request.demand.task_size:
        is_done = reply.has_output or reply.result.usages or (reply.closed and not (is_broken or reply.failed))
        return (
            task_usage(request.model, request.demand.protocol, request.demand.task_size, reply.result)
            if is_done
            else None
        )
    usage = _reported(request, reply)
    if reply.is_unbilled_refusal and not usage.cost_usd:
        return None
    tokens = _model_tokens(usage)
    has_ended_well = reply.has_finished and not (is_broken or reply.failed)
    # Text may trail the usage of a reply that ends well, but a usage with no output cannot have covered it.
    is_reported = reply.has_usage or (has_ended_well and reply.has_had_usage and _output_tokens(tokens))
    lacks_output = reply.output.text_bytes and _input_tokens(tokens) and not _output_tokens(tokens)
    if is_reported and (usage.cost_usd or not lacks_output):
        return usage
    if not (any(tokens.values()) or reply.output.text_bytes or usage.calls or usage.passes[1:] or reply.has_vectors):
        return None
    input_tokens = likely_tokens(request.model, request.demand, request.known, with_media=has_ended_well)
    _estimate(request, usage, input_tokens, _tokens_in(reply.output.text_bytes))
    return usage


def usage_when_cut(request: Request, reply: Reply, quiet_ms: int) -> Usage:
    """For a call that Farebox cut. The model is taken to have been at work while no output was arriving."""
    if reply.result and request.demand.task_size:  # It is taken to have done the whole task.
        return task_usage(request.model, request.demand.protocol, request.demand.task_size, reply.result, is_cut=True)
    usage = _reported(request, reply)
    if reply.has_usage and reply.has_finished:
        return usage
    model, demand = request.model, request.demand
    prompt_tokens = _input_tokens(usage.passes[0].tokens) or likely_tokens(
        model, demand, request.known, with_media=True
    )
    seen_tokens = max(_tokens_in(reply.output.text_bytes), _output_tokens(_model_tokens(usage)))
    hidden_tokens = quiet_ms * model.output_tokens_per_second // 1000 * demand.choices
    if named := _named_work(request, reply.output.items, prompt_tokens, quiet_ms):
        usage.passes.append(named)
    _estimate(request, usage, prompt_tokens, min(seen_tokens + hidden_tokens, request.ceiling * demand.choices))
    if not reply.has_had_usage and (reread := _reread_tokens(request, reply.output.items, prompt_tokens)):
        estimated = usage.passes[0].estimated
        estimated["input"] = estimated.get("input", 0) + reread
    return usage


def is_zero_with_output(usage: Usage, reply: Reply) -> bool:
    is_zero = not (usage.estimated or any(any(run.tokens.values()) for run in usage.passes))
    return is_zero and reply.has_output and not reply.result


def _reported(request: Request, reply: Reply) -> Usage:
    """With what the items leave unsaid: the size of a container, and the tokens of a picture."""
    usage = reply.reported()
    if not usage.calls:
        return usage
    assert request.model.price
    for fee in usage.calls.keys() & CONTAINER_FEES:
        usage.calls[fee] *= request.known.container_gb
    is_priced_by_token = (
        request.model.price.image_output is not None and "image_generation" not in request.model.price.fees
    )
    if is_priced_by_token and not usage.cost_usd and (pictures := usage.calls.pop("image_generation", 0)):
        frames = max([1, *(tool.images for tool in request.known.tools)])
        drawn = {"image_output": pictures * frames * request.model.allowances.image_tokens}
        usage.passes.append(Pass({}, is_tool=True, estimated=drawn))
        usage.estimated = True
    return usage


def _estimate(request: Request, usage: Usage, input_tokens: int, output_tokens: int) -> None:
    """Reported input stands. Reported output is made up to `output_tokens`."""
    run, findings = usage.passes[0], request.demand.findings
    if not _input_tokens(run.tokens):
        sound_tokens = min(input_tokens, findings.media.sounds * request.model.allowances.audio_tokens)
        is_sound = sound_tokens and input_tokens > _tokens_in(request.demand.prompt_bytes)
        run.estimated["audio_input"] = sound_tokens if is_sound else 0
        run.estimated["input"] = input_tokens - run.estimated["audio_input"]
    kind = "audio_output" if "audio" in request.demand.modalities else "output"
    run.estimated[kind] = max(0, output_tokens - _output_tokens(_model_tokens(usage)))
    if usage.tiers <= {"auto"}:  # The provider has not said which tier served.
        usage.tiers = asked_tiers(request.model, request.demand)
    usage.estimated = True


def _reread_tokens(request: Request, items: list[Item], prompt_tokens: int) -> int:
    """After each round of a tool the model reads the prompt again, with the results so far."""
    window = context_window(request.model, request.demand)
    result_tokens = tokens = 0
    for item in items:
        result_tokens += _tokens_in(item.result_bytes)
        if item.is_round:
            unseen = request.model.allowances.round_tokens if item.fee in _SEARCH_FEES else 0
            tokens += min(window, prompt_tokens + max(result_tokens, unseen))
    return tokens


def _named_work(request: Request, items: list[Item], prompt_tokens: int, quiet_ms: int) -> Pass | None:
    """An advisor's usage is reported only at the very end, though its advice arrives long before."""
    calls = sum(item.calls_advisor for item in items)
    advisor = rates.dearest_model(request.known.named.values())
    if not (calls and advisor):
        return None
    advice_tokens = _tokens_in(sum(item.result_bytes for item in items if item.type == "advisor_tool_result"))
    output_tokens = max(advice_tokens, quiet_ms * advisor.output_tokens_per_second // 1000)
    estimated = {"input": calls * prompt_tokens, "output": output_tokens}
    return Pass({}, advisor.entry.upstream_model, estimated=estimated)


def _model_tokens(usage: Usage) -> dict[str, int]:
    """As reported, over all the passes of the request's own model."""
    if len(usage.passes) == 1:
        return usage.passes[0].tokens
    return sum((Counter(run.tokens) for run in usage.passes if not (run.model or run.is_tool)), Counter())


def _input_tokens(tokens: dict[str, int]) -> int:
    return sum([count for kind, count in tokens.items() if kind in rates.INPUT_KINDS])


def _output_tokens(tokens: dict[str, int]) -> int:
    return sum([count for kind, count in tokens.items() if kind not in rates.INPUT_KINDS])


def _tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)
