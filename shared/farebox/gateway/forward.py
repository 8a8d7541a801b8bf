"""Sending the body to each of a route's models in turn, until one answers or none is left."""

from functools import lru_cache
from urllib.parse import urlsplit

from farebox.gateway.generation import Generation
from farebox.gateway.refusals import Refusal
from farebox.gateway.relay import is_stream, read_whole, relay_stream, relay_whole
from farebox.ledger.rules.events import Attempt
from farebox.providers.client import Answer, ConnectionLost
from farebox.telemetry import Metric, log
from farebox.wire.members import splice

_FORWARDED_HEADERS = (b"anthropic-version", b"anthropic-beta", b"openai-beta")
_OPERATOR_FAULTS = (401, 402)
_NEEDS_OPERATOR = "The provider refused this gateway's own account. Tell the operator; nothing was charged."


class _TryNext(Exception):
    """The provider's own failure, which is relayed only if it is the last model's."""


async def forward(generation: Generation) -> None:
    """Whatever happens, the generation has its end event by the time that this returns."""
    exchange, candidates = generation.exchange, generation.plan.candidates
    if generation.hold:
        exchange.response_headers.append(generation.services.header("generation-id", generation.hold.generation_id))
    try:
        for generation.candidate in candidates:
            is_last = generation.candidate is candidates[-1]
            try:
                return await _attempt(generation, is_last)
            except _TryNext as failure:
                outcome = str(failure)
            except Refusal as refusal:
                outcome = str(refusal.code)
                if is_last or refusal.code == "upstream_response_too_large" or generation.provider_seconds_left() <= 0:
                    generation.metrics[Metric.PROVIDER_FAILURES] = len(generation.attempts) + 1
                    await generation.end(None, outcome)
                    return await exchange.refuse(refusal)
            generation.attempts.append(Attempt(generation.candidate.model.id, outcome))
            generation.metrics[Metric.PROVIDER_FAILURES] = len(generation.attempts)
    finally:
        await generation.end(None, "internal_error")


async def _attempt(generation: Generation, is_last: bool) -> None:
    answer = None
    try:
        async with generation.provider_time():
            answer = await _post(generation)
            if answer.status == 401 and await _has_rotated(generation):
                answer.close()
                answer = await _post(generation)
            if answer.status in _OPERATOR_FAULTS:
                details = {"provider": generation.candidate.model.entry.provider, "status": answer.status}
                log.error("a provider refused our key or our account's credit", extra=details)
                raise Refusal("provider_auth_failed", _NEEDS_OPERATOR)
            if not is_last and (answer.status in (408, 429) or answer.status >= 500):
                raise _TryNext(f"status_{answer.status}")
            content = None if is_stream(generation, answer) else await read_whole(generation, answer)
        await (relay_stream(generation, answer) if content is None else relay_whole(generation, answer, content))
    except ConnectionLost as error:
        if answer and answer.status == 200:
            generation.metrics[Metric.UNBILLED_CALLS] = 1
        generation.exchange.log_fields["cause"] = str(error)
        raise Refusal(
            "provider_unreachable", "The connection to the provider failed. Nothing was charged; try again."
        ) from None
    except TimeoutError:
        generation.metrics[Metric.UNBILLED_CALLS] = 1
        message = "The provider did not answer in time. Nothing was charged; stream long replies, or ask for less."
        raise Refusal("provider_timeout", message, final=True) from None
    finally:
        if answer:
            answer.close()


async def _post(generation: Generation) -> Answer:
    candidate, exchange, plan = generation.candidate, generation.exchange, generation.plan
    provider = candidate.model.provider
    scheme = "Bearer " if provider.auth_header == "authorization" else ""
    headers: list[tuple[str, str]] = [(provider.auth_header, scheme + candidate.provider_key)]
    headers += [
        (name.decode(), value.decode(errors="replace"))
        for name, value in exchange.scope["headers"]
        if name in _FORWARDED_HEADERS
    ]
    url = _url(provider.base_url, plan.demand.protocol.path, exchange.query.get("beta") == "true")
    pieces = splice(plan.body.content, [edit for edits in candidate.edits.values() for edit in edits])
    return await generation.services.upstream.post(url, headers, pieces)


@lru_cache(maxsize=1024)
def _url(base_url: str, path: str, is_beta: bool) -> str:
    base = urlsplit(base_url)
    query = "&".join(filter(None, (base.query, "beta=true" * is_beta)))
    return base._replace(path=base.path.rstrip("/") + path, query=query).geturl()


async def _has_rotated(generation: Generation) -> bool:
    candidate = generation.candidate
    key = await generation.services.provider_keys.get(candidate.model.entry.provider, reread=True)
    if key is None or key == candidate.provider_key:
        return False
    candidate.provider_key = key
    return True
