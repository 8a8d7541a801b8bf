"""What a provider sends in each protocol, for a given text and usage."""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

PROTOCOLS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/embeddings": "embeddings",
    "/v1/messages/count_tokens": "count_tokens",
    "/v1/responses/compact": "compact",
    "/v1/responses/input_tokens": "input_tokens",
}
STREAMED_PROTOCOLS = ("chat", "responses", "messages")


def frame(data: Json | str, event: str | None = None) -> bytes:
    """One SSE frame. Text is sent as it is; an object, as JSON."""
    text = data if isinstance(data, str) else json.dumps(data)
    return (f"event: {event}\ndata: {text}\n\n" if event else f"data: {text}\n\n").encode()


@dataclass(frozen=True)
class Answer:
    model: str
    pieces: Sequence[str]
    input_tokens: int
    output_tokens: int
    cut_short: bool = False  # by the output ceiling
    vectors: Sequence[Sequence[float]] = ()
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    created: int = field(default_factory=lambda: int(time.time()))

    def body(self, protocol: str) -> Json:
        text = "".join(self.pieces)
        match protocol:
            case "chat":
                choice = self._choice("message", {"role": "assistant", "content": text}, last=True)
                return self._chat("chat.completion", [choice]) | self._chat_usage()
            case "responses":
                return self._response(text)
            case "messages":
                return self._message([{"type": "text", "text": text}], self.output_tokens) | self._stop()
            case "embeddings":
                data = [{"object": "embedding", "index": n, "embedding": row} for n, row in enumerate(self.vectors)]
                usage = {"prompt_tokens": self.input_tokens, "total_tokens": self.input_tokens}
                return {"object": "list", "data": data, "model": self.model, "usage": usage}
            case "compact":
                summary = {"type": "compaction", "id": f"cmp_{self.id}", "encrypted_content": text}
                kept = {name: self._response(text)[name] for name in ("id", "created_at", "usage")}
                return kept | {"object": "response.compaction", "output": [summary]}
            case "input_tokens":
                return {"object": "response.input_tokens", "input_tokens": self.input_tokens}
        return {"input_tokens": self.input_tokens}

    def frames(self, protocol: str, request: Json) -> list[bytes]:
        """As at OpenAI, a chat stream reports usage only if the request asks."""
        if protocol == "chat":
            options = request.get("stream_options")
            chunks = self._chat_chunks(isinstance(options, dict) and bool(options.get("include_usage")))
            return [*map(frame, chunks), frame("[DONE]")]
        if protocol == "responses":
            events = [event | {"sequence_number": number} for number, event in enumerate(self._response_events())]
        else:
            events = list(self._message_events())
        return [frame(event, str(event["type"])) for event in events]

    def _chat(self, kind: str, choices: list[Json]) -> Json:
        head = {"id": f"chatcmpl-{self.id}", "object": kind, "created": self.created}
        return head | {"model": self.model, "choices": choices}

    def _choice(self, name: str, content: Json, last: bool = False) -> Json:
        return {"index": 0, name: content, "finish_reason": ("length" if self.cut_short else "stop") if last else None}

    def _chat_usage(self) -> Json:
        usage = {"prompt_tokens": self.input_tokens, "completion_tokens": self.output_tokens}
        return {"usage": usage | {"total_tokens": self.input_tokens + self.output_tokens}}

    def _chat_chunks(self, with_usage: bool) -> Iterator[Json]:
        kind = "chat.completion.chunk"
        for delta in [{"role": "assistant", "content": ""}, *({"content": piece} for piece in self.pieces)]:
            yield self._chat(kind, [self._choice("delta", delta)])
        yield self._chat(kind, [self._choice("delta", {}, last=True)])
        if with_usage:
            yield self._chat(kind, []) | self._chat_usage()

    def _response(self, text: str) -> Json:
        status = "incomplete" if self.cut_short else "completed"
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{self.id}", "status": status, "role": "assistant", "content": content}
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": self.created,
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if self.cut_short else None,
            "model": self.model,
            "output": [item],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": self.input_tokens,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": self.output_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": self.input_tokens + self.output_tokens,
            },
        }

    def _response_events(self) -> Iterator[Json]:
        response = self._response("".join(self.pieces))
        (item,) = response["output"]
        (part,) = item["content"]
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        begun: Json = {"status": "in_progress"}
        empty: Json = {"output": [], "usage": None, "incomplete_details": None}
        yield {"type": "response.created", "response": response | begun | empty}
        yield {"type": "response.output_item.added", "output_index": 0, "item": item | begun | {"content": []}}
        yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
        for piece in self.pieces:
            yield {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []}
        yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **place, "part": part}
        yield {"type": "response.output_item.done", "output_index": 0, "item": item}
        yield {"type": f"response.{response['status']}", "response": response}

    def _message(self, content: list[Json], output_tokens: int) -> Json:
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": self.input_tokens, "output_tokens": output_tokens},
        }

    def _stop(self) -> Json:
        return {"stop_reason": "max_tokens" if self.cut_short else "end_turn", "stop_sequence": None}

    def _message_events(self) -> Iterator[Json]:
        yield {"type": "message_start", "message": self._message([], min(1, self.output_tokens))}
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        for piece in self.pieces:
            yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": self._stop(), "usage": {"output_tokens": self.output_tokens}}
        yield {"type": "message_stop"}
