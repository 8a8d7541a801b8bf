"""Sending the body to each of a route's models in turn, until one answers or none is left."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial

from farebox.catalog import Model
from farebox.gateway.refusals import Refusal
from farebox.gateway.relaying.binary import is_binary, relay_binary
from farebox.gateway.relaying.generation import Cut, Generation
from farebox.gateway.relaying.stream import Stream, is_stream
from farebox.gateway.relaying.whole import MAX_REPLY_BYTES, TOO_LARGE, charge_headers, relay_whole
from farebox.gateway.running import CutReason
from farebox.gateway.upstream import TooLarge, read_whole, send_body
from farebox.providers.client import Answer, ConnectionLost
from farebox.providers.secrets import SecretUnreadable
from farebox.telemetry import Metric, log
from farebox.wire.errors import is_operators_trouble

_FAILURE_SECONDS = 2
_CHARGED = "The provider's work until then is charged as an estimate."
_NEEDS_OPERATOR = "The provider refused this gateway's own account. Tell the operator; nothing was charged."
_UNREACHABLE = "The connection to the provider failed. Nothing was charged; try again."


class _Failed(Exception):
    """The provider's own failure. `refusal` is what the caller gets if there is no other model to try."""

    def __init__(self, outcome: str, refusal: Refusal | None = None) -> None:
        self.outcome = outcome
        self.refusal = refusal


async def forward(generation: Generation) -> None:
    """Whatever happens, the generation has its end event by the time that this returns."""
    services, exchange = generation.services, generation.exchange
    if generation.hold:
        exchange.response_headers.append(services.header("generation-id", generation.hold.generation_id))
    services.running.add(exchange.request_id, generation.cut)
    try:
        await _try_each_model(generation)
    except Cut as cut:
        # The provider may be at work still, so no other is tried.
        refusal = _refusal_for_cut(cut.reason, is_charged=generation.call.may_be_working)
        generation.note_told(refusal.status, refusal.code, str(refusal))
        await generation.end_cut(cut.reason, str(refusal.code))
        await _refuse(generation, refusal)
    finally:
        services.running.remove(exchange.request_id)
        if not generation.has_ended:
            await generation.end_cut("error", "internal_error")


async def _try_each_model(generation: Generation) -> None:
    for next_candidate in [*generation.plan.candidates[1:], None]:
        try:
            await _try(generation)
            return
        except _Failed as failure:
            generation.note_provider_failure()
            if next_candidate:
                generation.move_on(next_candidate, failure.outcome)
            elif failure.refusal:
                generation.note_told(failure.refusal.status, failure.refusal.code, str(failure.refusal))
                await generation.end(generation.call.usage(is_broken=True), failure.outcome)
                await _refuse(generation, failure.refusal)


async def _try(generation: Generation) -> None:
    """Relays this model's answer, or raises before the caller has had a byte of it."""
    call = generation.call
    try:
        async with generation.waiting_for_provider():
            relay = await _await_answer(generation, await _send(generation))
        if call.was_accepted and not call.reply.failed:
            generation.services.health.note_answer(call.candidate.model.entry.provider)
        await relay()
    except ConnectionLost as error:
        if call.may_be_working and error.may_have_arrived:
            generation.metrics[Metric.UNBILLED_CALLS] = 1
        generation.exchange.log_fields["cause"] = str(error)
        raise _Failed("provider_unreachable", Refusal("provider_unreachable", _UNREACHABLE)) from None
    finally:
        call.close()


async def _await_answer(generation: Generation, answer: Answer) -> Callable[[], Awaitable[None]]:
    """Read as much as shows that this is an answer for the caller, and return what relays it."""
    call = generation.call
    if call.was_accepted and is_binary(generation, answer):
        if first := await answer.read():
            return partial(relay_binary, generation, answer, first)
        raise ConnectionLost("an empty reply")
    if call.was_accepted and is_stream(generation, answer):
        stream = Stream(generation, answer)
        if not call.is_last and await stream.fails_at_once():
            raise _Failed("provider_error")
        return stream.relay
    return partial(relay_whole, generation, answer, await _read(generation, answer))


async def _send(generation: Generation) -> Answer:
    call = generation.call
    call.note_sent()
    generation.services.health.note_try(call.candidate.model.entry.provider, generation.services.store.now_ms())
    call.answer = await send_body(generation.services, generation.exchange, generation.plan, call.candidate)
    if call.answer.status == 401 and await _has_rotated(generation):  # It did no work, so this is no repeat.
        call.close()
        call.answer = None
        call.answer = await send_body(generation.services, generation.exchange, generation.plan, call.candidate)
    return call.answer


async def _read(generation: Generation, answer: Answer) -> bytes:
    """The content for the caller, unless it is a failure that the caller is not to see."""
    call = generation.call
    is_passed_over = not call.is_last and (answer.status in (408, 429) or answer.status >= 500)
    try:
        # Such a failure is read only for any usage in it, which is not worth a long wait.
        async with asyncio.timeout(_FAILURE_SECONDS) if is_passed_over else nullcontext():
            content = await read_whole(answer, generation.exchange.memory, MAX_REPLY_BYTES)
    except (TooLarge, TimeoutError) as error:
        if is_passed_over:
            raise _Failed(f"status_{answer.status}") from None
        if isinstance(error, TimeoutError):
            raise
        call.reply.output.add_unread(error.size)
        raise Cut("size") from None
    reply = call.reply
    is_json = "json" in answer.headers.get("content-type", "").lower()
    if call.was_accepted and generation.plan.demand.protocol.has_plain_replies and not is_json:
        reply.add_plain(content)
        return content
    renamed = reply.read_whole(content)
    is_page = "html" in answer.headers.get("content-type", "").lower()  # A proxy's, and no answer.
    if call.was_accepted and reply.result and content and not (reply.has_spoken or is_page):
        reply.add_plain(content)  # A bare list or string, or a picture's bytes.
    has_no_answer = not call.was_accepted or (reply.failed and not reply.has_output)
    if has_no_answer and (
        is_operators_trouble(answer.status, reply.error) or _is_denied_by_aws(call.candidate.model, answer)
    ):
        details = {"provider": call.candidate.model.entry.provider, "status": answer.status}
        log.error("a provider refused our key or our account's credit", extra=details)
        raise _Failed("provider_auth_failed", Refusal("provider_auth_failed", _NEEDS_OPERATOR))
    if is_passed_over:
        raise _Failed(f"status_{answer.status}")
    if call.was_accepted and not call.is_last and (has_no_answer or not (reply.has_spoken or reply.has_output)):
        raise _Failed("provider_error")
    return renamed if call.was_accepted else content


def _is_denied_by_aws(model: Model, answer: Answer) -> bool:
    """A bad signature or a missing permission. The text has no fixed form, and names the operator's role."""
    return answer.status == 403 and (model.provider.auth == "aws" or "x-amzn-errortype" in answer.headers)


async def _has_rotated(generation: Generation) -> bool:
    candidate = generation.call.candidate
    with suppress(SecretUnreadable):
        auth = await generation.services.provider_keys.auth(candidate.model.entry.provider, reread=True)
        if auth and auth != candidate.auth:
            candidate.auth = auth
            return True
    return False


def _refusal_for_cut(reason: CutReason, *, is_charged: bool) -> Refusal:
    charged = _CHARGED if is_charged else "Nothing was charged."
    if reason == "size":
        message = f"The provider's reply is {TOO_LARGE}. {charged} Ask for less, or stream it."
        return Refusal("upstream_response_too_large", message, final=True)
    if reason == "shutdown":
        return Refusal("gateway_stopped", f"The gateway is shutting down. {charged} Send the request again.")
    message = f"The provider did not answer in time. {charged} Stream long replies, or ask for less."
    return Refusal("provider_timeout", message, final=True)


async def _refuse(generation: Generation, refusal: Refusal) -> None:
    refusal.headers += charge_headers(generation)
    await generation.exchange.refuse(refusal)
