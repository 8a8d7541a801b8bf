"""Seeded chat requests shaped like an agent's: tool schemas, then turns of tool calls and their results."""

import base64
import json
import random
from typing import Any

Json = dict[str, Any]

_VOCABULARY = """
account buffer cache client column config cursor deadline event field handler header index item limit message module
option parser path query record reply request result retry schema session stream table timeout token value
"""
_WORDS = _VOCABULARY.split()
_FOREIGN = ("naïve café", "Größe überschritten", "接続がタイムアウトしました", "ошибка чтения", "✓ passed", "→ 🚀")
_LINES = (
    "def {0}_{1}(self, {2}: str) -> dict[str, int]:",
    '\tif {0}.get("{1}") is None: raise ValueError("no {2} in {0}")',
    '    {0} = re.compile(r"^\\s*{1}\\.(\\d+)\\\\{2}$")',
    "src/{0}/{1}.py:{3}: warning: unused {2}",
    '{{"{0}": {3}, "{1}": ["{2}", null, true]}}',
    "    # The {0} keeps its {1} until the next {2} arrives.",
    "\x1b[32mPASSED\x1b[0m tests/test_{0}.py::test_{1}_{2} ({3} ms)",
    "C:\\work\\{0}\\{1}\\{2}.txt\r",
)


def encode(value: Any) -> bytes:
    """As the official SDKs do: compact, with text outside ASCII left unescaped."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def chat(size_bytes: int, seed: int, model: str = "bench/model", **fields: Any) -> bytes:
    chance = random.Random(seed)
    messages = [{"role": "system", "content": _prose(chance, 150)}, {"role": "user", "content": ""}]
    body = {"model": model, "max_tokens": 1024, "temperature": 0.2, "messages": messages, **fields}
    messages[-1]["content"] = _prose(chance, size_bytes - len(encode(body)))
    return encode(body)


def agent(size_bytes: int, seed: int) -> bytes:
    chance = random.Random(seed)
    tools = [_tool(chance, number) for number in range(24)]
    messages: list[Json] = [
        {"role": "system", "content": _prose(chance, 8000)},
        {"role": "user", "content": _prose(chance, 400)},
    ]
    body = {"model": "bench/model", "max_tokens": 4096, "messages": messages, "tools": tools, "tool_choice": "auto"}
    left_bytes = size_bytes - len(encode(body))
    while True:
        turn = _turn(chance, chance.choice(tools)["function"])
        if (turn_bytes := len(encode(turn))) > left_bytes - 100:
            break
        messages += turn
        left_bytes -= turn_bytes
    messages.append({"role": "user", "content": ""})
    messages[-1]["content"] = _prose(chance, size_bytes - len(encode(body)))
    return encode(body)


def image(size_bytes: int, seed: int) -> bytes:
    chance = random.Random(seed)
    picture = base64.b64encode(b"\x89PNG\r\n\x1a\n" + chance.randbytes((size_bytes - 400) * 3 // 4)).decode()
    content = [
        {"type": "text", "text": _prose(chance, 200)},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}},
    ]
    return encode({"model": "bench/model", "max_tokens": 1024, "messages": [{"role": "user", "content": content}]})


def _prose(chance: random.Random, length: int) -> str:
    return " ".join(chance.choices(_WORDS, k=length // 5 + 1))[:length]


def _tool(chance: random.Random, number: int) -> Json:
    kinds: list[Json] = [{"type": "string"}, {"type": "integer", "minimum": 0}, {"type": "string", "enum": _WORDS[:4]}]
    properties = {
        name: {**chance.choice(kinds), "description": _prose(chance, 90)}
        for name in chance.sample(_WORDS, chance.randint(2, 6))
    }
    schema = {"type": "object", "properties": properties, "required": [*properties][:1], "additionalProperties": False}
    function = {"name": f"{chance.choice(_WORDS)}_{number}", "description": _prose(chance, 500), "parameters": schema}
    return {"type": "function", "function": function}


def _turn(chance: random.Random, function: Json) -> list[Json]:
    call_id = f"call_{chance.randbytes(12).hex()}"
    arguments = json.dumps({name: _prose(chance, 30) for name in function["parameters"]["properties"]})
    call = {"id": call_id, "type": "function", "function": {"name": function["name"], "arguments": arguments}}
    lines = (
        chance.choice(_FOREIGN)
        if chance.random() < 0.03
        else chance.choice(_LINES).format(*chance.choices(_WORDS, k=3), chance.randrange(2000))
        for _ in range(min(400, int(chance.lognormvariate(3.3, 1)) + 1))
    )
    return [
        {"role": "assistant", "content": _prose(chance, chance.randint(20, 300)), "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "\n".join(lines)},
    ]
