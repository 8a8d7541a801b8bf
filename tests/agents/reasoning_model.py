"""A provider that reasons, calls tools, caches, counts tokens and stores what it says, as OpenAI and Anthropic do."""

import json
import secrets
import tomllib
from dataclasses import dataclass, field
from decimal import Decimal

from tests.support.processes import ROOT
from tests.support.provider import TEXT, Reply, frame, standard_answer

BYTES_PER_TOKEN = 4
_REMARK = "Let me look that up."
_CATALOG = tomllib.loads((ROOT / "catalog.toml").read_text(), parse_float=Decimal)


@dataclass(frozen=True)
class Usage:
    model: str
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def bill_usd(self):
        """At the shipped prices, for a prompt that is too short for the long-context ones."""
        price = _CATALOG["models"][_CATALOG["aliases"][self.model]]["price"]
        kinds = ("input", "cache_read", "cache_write", "output")
        return Decimal(sum(getattr(self, kind) * price[kind] for kind in kinds if getattr(self, kind))) / 10**6


@dataclass
class ReasoningModel:
    """One conversation, for `provider.always`. It makes `tool_call` until it has been sent `tool_turns` results.

    `tool_call` is a name and a dict of arguments, or a name and a custom tool's text.
    """

    tool_call: tuple = ()
    tool_turns: int = 0
    output_tokens: int = 600  # unless the request's ceiling is lower
    cached_tokens: int = 0  # the start of the prompt that is in the cache
    stored: dict = field(default_factory=dict)  # an item's id, and the tokens that it adds to a prompt
    usages: list = field(default_factory=list)

    def __call__(self, request):
        path, body = request.path.split("?")[0], request.json
        if missing := set(references(body)) - set(self.stored):
            error = {"message": f"Items not found: {missing}", "type": "invalid_request_error"}
            return Reply.json({"error": error}, status=404)
        prompt_tokens = len(request.body) // BYTES_PER_TOKEN + sum(self.stored[name] for name in references(body))
        if path.endswith(("/count_tokens", "/input_tokens")):
            return Reply.json({"input_tokens": prompt_tokens})

        is_openai = path.endswith("/responses")
        usage = self._use(body, prompt_tokens, uses_cache=is_openai or b'"cache_control"' in request.body)
        reply = self._response(body, usage) if is_openai else self._message(body, usage)
        if not body.get("stream"):
            return Reply.json(reply)
        return stream_of(response_events(reply) if is_openai else message_events(reply))

    def bills(self):
        return [usage.bill_usd for usage in self.usages]

    def _use(self, body, prompt_tokens, uses_cache):
        output = min(self.output_tokens, body.get("max_output_tokens") or body.get("max_tokens") or 128_000)
        if uses_cache:
            read, self.cached_tokens = min(self.cached_tokens, prompt_tokens), prompt_tokens
            usage = Usage(body["model"], cache_read=read, cache_write=prompt_tokens - read, output=output)
        else:
            usage = Usage(body["model"], input=prompt_tokens, output=output)
        self.usages.append(usage)
        return usage

    def _response(self, body, usage):
        prompt_tokens = usage.input + usage.cache_read + usage.cache_write
        response = standard_answer(usage.model, prompt_tokens, usage.output).body("responses")
        cache = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
        response["usage"]["input_tokens_details"] = cache

        is_calling = sum(item.get("type", "").endswith("_output") for item in body["input"]) < self.tool_turns
        part = {"type": "output_text", "text": _REMARK if is_calling else TEXT, "annotations": []}
        reasoning = {"type": "reasoning", "id": _new_id("rs"), "summary": []}
        output = [reasoning, response["output"][0] | {"id": _new_id("msg"), "content": [part]}]
        if is_calling:
            output.append(_call_item(*self.tool_call))

        sizes = {item["id"]: len(json.dumps(item)) // BYTES_PER_TOKEN for item in output[1:]}
        hidden_tokens = max(0, usage.output - sum(sizes.values()))
        response["usage"]["output_tokens_details"]["reasoning_tokens"] = hidden_tokens
        if "reasoning.encrypted_content" in (body.get("include") or ()):
            reasoning["encrypted_content"] = _opaque(hidden_tokens)
        is_stored = body.get("store") is not False
        if is_stored:
            self.stored |= sizes | {reasoning["id"]: hidden_tokens}
        return response | {"output": output, "store": is_stored}

    def _message(self, body, usage):
        blocks = [block for turn in body["messages"] if isinstance(turn["content"], list) for block in turn["content"]]
        is_calling = sum(block["type"] == "tool_result" for block in blocks) < self.tool_turns
        content = [{"type": "text", "text": _REMARK if is_calling else TEXT}]
        if "thinking" in body:
            content.insert(0, {"type": "thinking", "thinking": "", "signature": _opaque(usage.output // 2)})
        if is_calling:
            name, arguments = self.tool_call
            content.append({"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": arguments})
        message = standard_answer(usage.model, usage.input, usage.output).body("messages")
        message["usage"].update(cache_read_input_tokens=usage.cache_read, cache_creation_input_tokens=usage.cache_write)
        return message | {"content": content, "stop_reason": "tool_use" if is_calling else "end_turn"}


def references(body):
    """The ids that OpenAI has to look up, because their items come without any content."""
    contents = {"content", "encrypted_content", "arguments", "input", "output", "tools"}
    return [item["id"] for item in body.get("input", ()) if "id" in item and not contents & set(item)]


def stream_of(events):
    return Reply.sse(*(frame(event, event["type"]) for event in events))


def response_events(response):
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(response["output"]):
        place = {"item_id": item.get("id"), "output_index": index}
        emptied = {name: type(item[name])() for name in ("content", "arguments") if name in item}
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | emptied})
        for part in item.get("content", ()):
            place["content_index"] = 0
            events.append({"type": "response.content_part.added", **place, "part": part | {"text": ""}})
            events.append({"type": "response.output_text.delta", **place, "delta": part["text"], "logprobs": []})
        if "arguments" in item:
            events.append({"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": response})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def message_events(message):
    begun = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": begun}
    for index, block in enumerate(message["content"]):
        match block:
            case {"text": text}:
                emptied, delta = {"text": ""}, {"type": "text_delta", "text": text}
            case {"signature": signature}:
                emptied, delta = {"signature": ""}, {"type": "signature_delta", "signature": signature}
            case {"input": arguments}:
                emptied, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _call_item(name, arguments):
    call = {"call_id": _new_id("call"), "status": "completed", "name": name}
    if isinstance(arguments, str):
        return call | {"type": "custom_tool_call", "id": _new_id("ctc"), "namespace": "functions", "input": arguments}
    return call | {"type": "function_call", "id": _new_id("fc"), "arguments": json.dumps(arguments)}


def _new_id(prefix):
    return f"{prefix}_{secrets.token_hex(24)}"


def _opaque(tokens):
    """Encrypted reasoning, which a later request brings back."""
    return secrets.token_urlsafe(tokens * BYTES_PER_TOKEN)[: tokens * BYTES_PER_TOKEN]
