"""Passing on an answer that is not a stream."""

from farebox.gateway.http.exchange import Headers
from farebox.gateway.relaying.generation import Generation
from farebox.gateway.relaying.ids import ids_to_record, record_ids
from farebox.money import usd_text
from farebox.providers.client import Answer
from farebox.telemetry import Metric

MAX_REPLY_BYTES = 64 * 1024 * 1024  # Of JSON, or of one frame of a stream.
TOO_LARGE = f"over {MAX_REPLY_BYTES:,} bytes, or more than the gateway has memory for"

_RELAYED_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")


async def relay_whole(generation: Generation, answer: Answer, content: bytes) -> None:
    """The reply has been read, and `content` is what the caller is to get."""
    call, exchange = generation.call, generation.exchange
    generation.note_first_byte()
    reply, usage, status = call.reply, call.usage(), answer.status
    if not call.was_accepted:
        outcome = f"status_{status}"
    elif reply.failed:
        outcome = "provider_error"
        status = status if reply.has_output else 502  # No SDK raises an error that comes under a 200.
    else:
        outcome = "refusal" if reply.is_unbilled_refusal else "ok"
    if status >= 300:
        generation.note_told(status, "provider_error", "The provider's own error, passed on as it came.")
    if status >= 500:
        generation.note_provider_failure()
    if usage is None and outcome == "ok":
        generation.metrics[Metric.UNBILLED_CALLS] = 1
    await generation.end(usage, outcome)

    content = call.candidate.auth.redact(content)
    headers = [*answer_headers(generation, answer), *charge_headers(generation)]
    if records := ids_to_record(generation):
        await exchange.send(exchange.head(status, [*headers, (b"content-length", b"%d" % len(content))]))
        await exchange.send({"type": "http.response.body", "body": content[:-1], "more_body": True})
        await record_ids(generation, records)
        await exchange.send({"type": "http.response.body", "body": content[-1:]})
    else:
        await exchange.respond(status, content, headers)


def answer_headers(generation: Generation, answer: Answer) -> Headers:
    candidate = generation.call.candidate
    headers = [
        (name.encode(), candidate.auth.redact(value.encode("ascii", "replace")))
        for name in _RELAYED_HEADERS
        if (value := answer.headers.get(name))
    ]
    if edits := candidate.all_edits:
        headers.append(generation.services.header("rewrites", ", ".join(edits)))
    if candidate.model.entry.status == "deprecated":
        headers.append(generation.services.header("model-status", "deprecated"))
    return headers


def charge_headers(generation: Generation) -> Headers:
    return [generation.services.header("charge-usd", usd_text(generation.charge_nanos))] if generation.hold else []
