"""Passing on audio as it arrives. It has no frames, so nothing can be put into it or read from it."""

from contextlib import suppress

from farebox.gateway.relaying.generation import Cut, Generation
from farebox.gateway.relaying.whole import answer_headers, charge_headers
from farebox.providers.client import Answer, ConnectionLost


def is_binary(generation: Generation, answer: Answer) -> bool:
    """Mangum cannot show a caller a break, and buffers every reply anyway, so there audio is read whole."""
    if not (generation.plan.demand.protocol.has_binary_replies and generation.exchange.extension):
        return False
    content_type = answer.headers.get("content-type", "").lower()
    return "json" not in content_type and "event-stream" not in content_type


async def relay_binary(generation: Generation, answer: Answer, first: bytes) -> None:
    """The charge follows from the request, so it is made before the first byte.

    A reply that breaks is left unfinished, which the server shows the caller by closing the connection.
    """
    exchange = generation.exchange
    generation.note_first_byte()
    generation.call.reply.add_plain(b"")
    await generation.end(generation.call.usage(), "ok")
    await exchange.send(
        exchange.head(answer.status, [*answer_headers(generation, answer), *charge_headers(generation)])
    )
    with suppress(Cut, ConnectionLost):
        async with generation.waiting_for_provider():
            chunk = first
            while chunk:
                await exchange.send({"type": "http.response.body", "body": chunk, "more_body": True})
                chunk = await answer.read()
        await exchange.send({"type": "http.response.body", "body": b""})
