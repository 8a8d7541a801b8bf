"""A provider that needs no key and no network. A word is a token, so its usage can be checked by eye."""

import asyncio
import hashlib
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from aiohttp import web

from farebox.local.demo_tasks import TASK_MODELS, TASK_PATHS
from farebox.local.replies import PROTOCOLS, STREAMED_PROTOCOLS, Answer, Json

CHAT_MODEL = "demo/chat"
EMBEDDING_MODEL = "demo/embed"
KEY_ENV = {"FAREBOX_DEMO_API_KEY": "sk-demo-provider-key"}

_CONTEXT_WINDOW = 200_000
_FRAME_SECONDS = 0.015
_TEXT = (
    "Hello from the Farebox demo model. Credit was held before this reply began, "
    "and you are charged only for the tokens used, at one token a word."
)
_WORD = re.compile(r"\S+")
_PIECES = re.findall(r"\s*\S+", _TEXT)
_PROMPT_FIELDS = ("system", "instructions", "messages", "input", "content", "text")
_CEILING_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def with_demo_models(catalog: Json, url: str) -> Json:
    """A catalog's TOML with the demo provider at `url` added. The catalog's own entries win."""
    providers, models = catalog.get("providers", {}), catalog.get("models", {})
    if not (isinstance(providers, dict) and isinstance(models, dict)):
        return catalog  # for validation to refuse
    name = "built-in-demo" if "demo" in providers else "demo"
    provider = {
        "base_url": f"{url}/v1",
        "protocols": [*STREAMED_PROTOCOLS, "embeddings", *(entry["protocols"][0] for entry in TASK_MODELS.values())],
        "api_key": f"env:{next(iter(KEY_ENV))}",
        "ask_for_stream_usage": True,
        "counts_tokens": True,
        "stops_on_close": True,
    }
    common = {"provider": name, "context_window": _CONTEXT_WINDOW}
    chat = {"upstream_model": "chat", "protocols": list(STREAMED_PROTOCOLS), "max_output_tokens": 4096}
    embedding = {"upstream_model": "embed", "protocols": ["embeddings"]}
    demo_models = {
        CHAT_MODEL: common | chat | {"price": {"input": 1, "output": 2}},
        EMBEDDING_MODEL: common | embedding | {"price": {"input": 1, "output": 0}},
    }
    demo_models |= {
        f"demo/{task}": {"provider": name, "upstream_model": task} | entry for task, entry in TASK_MODELS.items()
    }
    return catalog | {"providers": {name: provider} | providers, "models": demo_models | models}


async def serve_demo(request: web.Request) -> web.StreamResponse:
    protocol = PROTOCOLS.get(request.path)
    if protocol is None and request.path not in TASK_PATHS:
        return _refusal(404, "The demo provider has no such endpoint.")
    try:
        if protocol is None:
            is_form = request.content_type.startswith("multipart/")
            return TASK_PATHS[request.path](dict(await request.post()) if is_form else await request.json())
        body = json.loads(await request.read())
        answer = _answer(protocol, body)
    except (ValueError, TypeError, RecursionError) as error:
        return _refusal(400, str(error))
    if not (body.get("stream") and protocol in STREAMED_PROTOCOLS):
        return web.json_response(answer.body(protocol))
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        for frame in answer.frames(protocol, body):
            await response.write(frame)
            await asyncio.sleep(_FRAME_SECONDS)
    return response


def _answer(protocol: str, body: Any) -> Answer:
    prompt_field = "input" if protocol in ("responses", "compact", "input_tokens", "embeddings") else "messages"
    if not isinstance(body, dict) or not body.get(prompt_field):
        raise ValueError(f"`{prompt_field}` is required.")
    model, input_tokens = str(body.get("model")), 0
    for _ in _tokens(body):
        if (input_tokens := input_tokens + 1) > _CONTEXT_WINDOW:
            raise ValueError(f"The prompt is over the demo model's {_CONTEXT_WINDOW} words.")
    if protocol == "embeddings":
        inputs = body["input"]
        is_batch = isinstance(inputs, list) and not isinstance(inputs[0], int)
        return Answer(model, (), input_tokens, 0, vectors=[_vector(one) for one in (inputs if is_batch else [inputs])])
    ceilings = [body[name] for name in _CEILING_FIELDS if body.get(name) is not None]
    if not all(type(ceiling) is int and ceiling > 0 for ceiling in ceilings):
        raise ValueError("The output ceiling must be a positive integer.")
    pieces = _PIECES[: min(ceilings, default=None)]
    return Answer(model, pieces, input_tokens, len(pieces), cut_short=len(pieces) < len(_PIECES))


def _tokens(value: Any) -> Iterator[object]:
    if isinstance(value, str):
        yield from _WORD.finditer(value)
    elif isinstance(value, int):
        yield value
    elif isinstance(value, list):
        for member in value:
            yield from _tokens(member)
    elif isinstance(value, dict):
        yield from _tokens([value[name] for name in _PROMPT_FIELDS if name in value])


def _vector(value: Any) -> list[float]:
    """A unit vector that depends on the input alone."""
    parts = [byte - 127.5 for byte in hashlib.sha256(json.dumps(value).encode()).digest()]
    length = math.hypot(*parts)
    return [part / length for part in parts]


def _refusal(status: int, message: str) -> web.Response:
    error = {"type": "invalid_request_error", "message": message}
    return web.json_response({"type": "error", "error": error}, status=status)
