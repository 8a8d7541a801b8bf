"""Requests of a given size in each protocol, with what the provider answers and what they cost."""

import gzip
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from benchmarks import bodies
from benchmarks.features.books import INPUT_TOKENS, OUTPUT_TOKENS
from benchmarks.features.catalogs import MODEL, PROFILE, UPSTREAM_MODEL
from benchmarks.features.rows import expect
from benchmarks.features.surroundings import Script
from benchmarks.stack import CHARGE_USD
from farebox.gateway.http.content import zstd
from farebox.local.replies import PROTOCOLS, Answer

Json = dict[str, Any]

_SEED = 7
_DIMENSIONS = 1536
_PATHS = {protocol: path for path, protocol in PROTOCOLS.items()}
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "zstd": zstd.compress}


@dataclass(frozen=True)
class Call:
    path: str
    body: bytes
    forwarded: bytes
    script: Script
    charge_usd: Decimal
    headers: dict[str, str] = field(default_factory=dict)

    def check(self, status: int, reply: bytes, forwarded: list[bytes]) -> None:
        """Both ways, only the model's name may have changed."""
        expect(f"the status of {reply[:300]!r}", status, 200)
        expect("what the provider got", forwarded, [self.forwarded])
        renamed = b"".join(self.script.pieces).replace(bodies.encode(UPSTREAM_MODEL), bodies.encode(MODEL))
        expect("the reply", reply, renamed)


def _call(protocol: str, request: Json, pieces: list[str] | None = None, vectors: int = 1) -> Call:
    chance = random.Random(_SEED)
    rows = [[round(chance.gauss(0, 0.03), 9) for _ in range(_DIMENSIONS)] for _ in range(vectors)]
    answer = Answer(UPSTREAM_MODEL, pieces or _words(60), INPUT_TOKENS, OUTPUT_TOKENS, vectors=rows)
    if request.get("stream"):
        request = request | ({"stream_options": {"include_usage": True}} if protocol == "chat" else {})
        script = Script(answer.frames(protocol, request), is_stream=True)
    else:
        script = Script([bodies.encode(answer.body(protocol))])
    charge_usd = Decimal(INPUT_TOKENS) / 10**6 if protocol == "embeddings" else CHARGE_USD
    forwarded = bodies.encode(request | {"model": UPSTREAM_MODEL})
    return Call(_PATHS[protocol], bodies.encode(request), forwarded, script, charge_usd)


def _words(count: int) -> list[str]:
    return [f" word{number}" for number in range(count)]


def _chat(**fields: Any) -> Json:
    return dict(json.loads(bodies.chat(1000, _SEED))) | fields


def _agent(protocol: str, size_bytes: int) -> Json:
    """The same conversation, as Claude Code or Codex would send it."""
    chat: Json = json.loads(bodies.agent(size_bytes, _SEED))
    if protocol == "chat":
        return chat
    system, *messages = chat["messages"]
    functions = [tool["function"] for tool in chat["tools"]]
    if protocol == "responses":
        items = [item for message in messages for item in _response_items(message)]
        tools = [{"type": "function", **function} for function in functions]
        settings = {"max_output_tokens": 4096, "store": False, "include": ["reasoning.encrypted_content"]}
        return {"model": MODEL, "instructions": system["content"], "input": items, "tools": tools} | settings
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions]
    cached = [{"type": "text", "text": system["content"], "cache_control": {"type": "ephemeral"}}]
    turns = list(map(_message, messages))
    return {"model": MODEL, "max_tokens": 4096, "system": cached, "messages": turns, "tools": tools}


def _response_items(message: Json) -> list[Json]:
    text = message["content"]
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": text}]
    kind = "input_text" if message["role"] == "user" else "output_text"
    items = [{"type": "message", "role": message["role"], "content": [{"type": kind, "text": text}]}]
    for call in message.get("tool_calls", ()):
        items.append({"type": "reasoning", "summary": [], "encrypted_content": call["id"] * 20})
        items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return items


def _message(message: Json) -> Json:
    text = message["content"]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": text}
        return {"role": "user", "content": [result]}
    blocks = [{"type": "text", "text": text}]
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {"role": message["role"], "content": blocks}


def agent(protocol: str, kilobytes: int) -> Call:
    return _call(protocol, _agent(protocol, kilobytes * 1000))


def stream(protocol: str, chunks: int) -> Call:
    return _call(protocol, _agent(protocol, 40_000) | {"stream": True}, _words(chunks))


def embeddings(vectors: int) -> Call:
    return _call("embeddings", {"model": MODEL, "input": _words(vectors)}, vectors=vectors)


def fallback(kilobytes: int) -> Call:
    return _call("chat", _agent("chat", kilobytes * 1000) | {"model": PROFILE})


def compressed(encoding: str, kilobytes: int) -> Call:
    call = agent("chat", kilobytes)
    return replace(call, body=_COMPRESSORS[encoding](call.body), headers={"content-encoding": encoding})


def tiny_unknown(values: int) -> Call:
    return _call("chat", _chat(unknown=[0, {}, "a", []] * (values // 4)))


def tiny_messages(values: int) -> Call:
    """A message is three values: itself, its role and its content."""
    return _call("chat", _chat(messages=[{"role": "user", "content": "a"}] * (values // 3)))


def token_ids(values: int) -> Call:
    batches = [list(range(1000))] * (values // 1000)
    return _call("embeddings", {"model": MODEL, "input": batches})


def one_byte_reads(size_bytes: int) -> Call:
    """Nearly all in one frame, so that reading it again for each byte would show."""
    call = _call("chat", _chat(stream=True), ["a" * size_bytes])
    pieces = [bytes([byte]) for byte in b"".join(call.script.pieces)]
    return replace(call, script=replace(call.script, pieces=pieces, is_paced=True))


def large_frame(kilobytes: int) -> Call:
    return _call("chat", _chat(stream=True), ["a line\n" * (kilobytes * 1000 // 8)])
