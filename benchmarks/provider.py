"""The fake provider. Its reply holds a digest of the prompt, so a gateway that damages either one is caught."""

import asyncio
from contextlib import suppress
from typing import Any
from zlib import crc32

import msgspec

from benchmarks import asgi

USAGE = {"prompt_tokens": 250, "completion_tokens": 400, "total_tokens": 650}
# For each model: the chunks of a stream, and the seconds between two.
PACES = {"model": (400, 0.005), "crowd": (4, 0.5), "brief": (2, 0.3)}
OPEN_STREAMS = 1000
_CROWD_WAIT_SECONDS = 60
# After its first chunk, a stream of the model "crowd" waits here for the others, however slowly they open.
_crowd = asyncio.Barrier(OPEN_STREAMS)


class Message(msgspec.Struct):
    role: str
    content: Any = None


class Request(msgspec.Struct):
    model: str
    messages: list[Message]
    tools: list[msgspec.Raw] = []
    stream: bool = False
    stream_options: dict[str, Any] = {}


read_request = msgspec.json.Decoder(Request).decode


def answer_pieces(request: Request) -> list[str]:
    digest = f"{len(request.tools)} tools, messages {crc32(msgspec.json.encode(request.messages)):08x}:"
    chunks = PACES[request.model.rpartition("/")[2]][0] if request.stream else 60
    return [digest, *(f" word{number}" for number in range(1, chunks))]


async def app(scope: Any, receive: Any, send: Any) -> None:
    request = read_request(await asgi.read_body(receive))
    pieces = answer_pieces(request)
    head = {"id": "chatcmpl-bench", "object": "chat.completion", "created": 1798761600, "model": request.model}
    if not request.stream:
        choice = {"index": 0, "message": {"role": "assistant", "content": "".join(pieces)}, "finish_reason": "stop"}
        reply = msgspec.json.encode({**head, "choices": [choice], "usage": USAGE})
        await asgi.start_reply(send, 200, "application/json", len(reply))
        await asgi.send_body(send, reply)
        return

    def frame(**fields: Any) -> bytes:
        return b"data: %b\n\n" % msgspec.json.encode({**head, "object": "chat.completion.chunk", **fields})

    model = request.model.rpartition("/")[2]
    await asgi.start_reply(send, 200, "text/event-stream")
    for number, piece in enumerate(pieces):
        delta = {"content": piece} if number else {"role": "assistant", "content": piece}
        await asgi.send_body(send, frame(choices=[{"index": 0, "delta": delta, "finish_reason": None}]), more=True)
        if model == "crowd" and number == 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(_crowd.wait(), _CROWD_WAIT_SECONDS)
        await asyncio.sleep(PACES[model][1])
    ending = frame(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    if request.stream_options.get("include_usage"):
        ending += frame(choices=[], usage=USAGE)
    await asgi.send_body(send, ending + b"data: [DONE]\n\n")


if __name__ == "__main__":
    asgi.serve(app)
