"""The official SDKs against llama.cpp, through a gateway. Each charge is worked out here from the server's usage."""

import json
import math
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import anthropic
import openai
import pytest

from tests.support.real_model import RealModel

MODEL = "local/smol"
INPUT_RATE, CACHE_READ_RATE, OUTPUT_RATE = "0.3371937", "0.0419113", "1.7320507"

# The model's own template has no tool calls, and llama.cpp learns from the template how to parse them.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Answer with a call to one of these tools: {{ tools | map(attribute="function") | map(attribute="name") | join(", ") }}
{{- "<|im_end|>" }}
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] -%}
<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

GREEDY = {"extra_body": {"temperature": 0}}
QUESTION = [{"role": "user", "content": "Name a café in Zürich."}]
TOOL = {"name": "weather", "description": "The weather in a city."}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


class Tokens(NamedTuple):
    uncached: int
    cached: int
    output: int

    @property
    def charge_usd(self):
        rates = map(Fraction, (INPUT_RATE, CACHE_READ_RATE, OUTPUT_RATE))
        nanos = sum(count * rate * 1000 for count, rate in zip(self, rates, strict=True))
        return Decimal(math.ceil(nanos)) / 10**9


class Turn(NamedTuple):
    model: str
    text: str
    calls: list  # of (id, name, arguments)
    tokens: Tokens | None


class Chat:
    def __init__(self, server, key, model):
        self.client, self.model = openai.OpenAI(base_url=server.base_url, api_key=key, max_retries=0), model

    def ask(self, way, messages, ceiling, *, with_tool=False, with_usage=True):
        request = {"model": self.model, "messages": messages, "max_completion_tokens": ceiling, **GREEDY}
        if with_tool:
            request["tools"] = [{"type": "function", "function": TOOL | {"parameters": SCHEMA, "strict": True}}]
        if way == "json":
            return self._whole(self.client.chat.completions.create(**request))
        if with_usage:
            request["stream_options"] = {"include_usage": True}
        if way == "helper":
            with self.client.chat.completions.stream(**request) as stream:
                return self._whole(stream.until_done().current_completion_snapshot)
        chunks = list(self.client.chat.completions.create(**request, stream=True))
        assert with_usage or all(chunk.choices for chunk in chunks)
        deltas = [choice.delta for chunk in chunks for choice in chunk.choices]
        parts = [part for delta in deltas for part in delta.tool_calls or ()]
        arguments = "".join(part.function.arguments or "" for part in parts)
        calls = [(part.id, part.function.name, json.loads(arguments)) for part in parts if part.id]
        (model,) = {chunk.model for chunk in chunks}
        return Turn(model, "".join(delta.content or "" for delta in deltas), calls, self._tokens(chunks[-1].usage))

    def _whole(self, reply):
        message = reply.choices[0].message
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()
        ]
        return Turn(reply.model, message.content, calls, self._tokens(reply.usage))

    def _tokens(self, usage):
        if usage is None:
            return None
        cached = usage.prompt_tokens_details.cached_tokens
        return Tokens(usage.prompt_tokens - cached, cached, usage.completion_tokens)

    def call(self, call_id, name, arguments):
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        return {"role": "assistant", "tool_calls": [call]}

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}


class Responses(Chat):
    def ask(self, way, messages, ceiling, *, with_tool=False):
        request = {"model": self.model, "input": messages, "max_output_tokens": ceiling, **GREEDY}
        if with_tool:
            request["tools"] = [{"type": "function", **TOOL, "parameters": SCHEMA}]
        if way == "json":
            reply = self.client.responses.create(**request)
        else:
            events = list(self.client.responses.create(**request, stream=True))
            reply = events[-1].response
            pieces = [event.delta for event in events if event.type == "response.output_text.delta"]
            assert "".join(pieces) == reply.output_text
        items = [item for item in reply.output if item.type == "function_call"]
        calls = [(item.call_id, item.name, json.loads(item.arguments)) for item in items]
        cached = reply.usage.input_tokens_details.cached_tokens
        tokens = Tokens(reply.usage.input_tokens - cached, cached, reply.usage.output_tokens)
        return Turn(reply.model, reply.output_text, calls, tokens)

    def call(self, call_id, name, arguments):
        return {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}


class Messages:
    def __init__(self, server, key, model):
        self.client, self.model = anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0), model

    def ask(self, way, messages, ceiling, *, with_tool=False):
        request = {"model": self.model, "messages": messages, "max_tokens": ceiling, **GREEDY}
        if with_tool:
            request["tools"] = [TOOL | {"input_schema": SCHEMA}]
        if way == "json":
            return self._whole(self.client.messages.create(**request))
        if way == "helper":
            with self.client.messages.stream(**request) as stream:
                return self._whole(stream.get_final_message())
        start, *middle, last, _stop = self.client.messages.create(**request, stream=True)
        deltas = [event.delta for event in middle if event.type == "content_block_delta"]
        blocks = [event.content_block for event in middle if event.type == "content_block_start"]
        arguments = "".join(delta.partial_json for delta in deltas if delta.type == "input_json_delta")
        calls = [(block.id, block.name, json.loads(arguments)) for block in blocks if block.type == "tool_use"]
        usage = start.message.usage
        tokens = Tokens(usage.input_tokens, usage.cache_read_input_tokens, last.usage.output_tokens)
        text = "".join(delta.text for delta in deltas if delta.type == "text_delta")
        return Turn(start.message.model, text, calls, tokens)

    def _whole(self, reply):
        text = "".join(block.text for block in reply.content if block.type == "text")
        calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        usage = reply.usage
        tokens = Tokens(usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens)
        return Turn(reply.model, text, calls, tokens)

    def call(self, call_id, name, arguments):
        return {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": arguments}]}

    def result(self, call_id, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}


# `responses.stream()` is missing because it needs a `content_index` that llama.cpp does not send, gateway or none.
every_way = pytest.mark.parametrize(
    ("protocol", "way"),
    [
        *((protocol, way) for protocol in (Chat, Responses, Messages) for way in ("json", "stream")),
        (Chat, "helper"),
        (Messages, "helper"),
    ],
)


@pytest.fixture(scope="module")
def real_model():
    with RealModel("--chat-template", TEMPLATE) as model:
        yield model


@pytest.fixture(scope="module")
def real_gateway(make_gateway, real_model):
    catalog = f"""
[providers.local]
base_url = "{real_model.base_url}"
protocols = ["chat", "responses", "messages", "embeddings"]
ask_for_stream_usage = true

[models."{MODEL}"]
provider = "local"
upstream_model = "{real_model.model}"
context_window = 2048
max_output_tokens = 256
price = {{ input = {INPUT_RATE}, cache_read = {CACHE_READ_RATE}, output = {OUTPUT_RATE} }}
"""
    with make_gateway(catalog, {"LOCAL_API_KEY": real_model.key}) as gateway:
        yield gateway


@pytest.fixture
def caller(protocol, real_gateway, account):
    caller = protocol(real_gateway, account.key, MODEL)
    with caller.client:
        yield caller


@pytest.fixture
def direct(protocol, real_model):
    """The same SDK with no gateway between."""
    caller = protocol(real_model, real_model.key, real_model.model)
    with caller.client:
        yield caller


def repeatable_turn(direct, way):
    """Once the prompt is cached, the server gives the same text and counts each time."""
    direct.ask(way, QUESTION, 1)
    turn = direct.ask(way, QUESTION, 6)
    assert turn.text
    assert all(turn.tokens)
    return turn._replace(model=MODEL)


@every_way
def test_a_reply_is_the_servers_own_and_is_charged_by_its_usage(caller, direct, way, account):
    expected = repeatable_turn(direct, way)
    assert caller.ask(way, QUESTION, 6) == expected
    assert account.charges() == [expected.tokens.charge_usd]


@pytest.mark.parametrize(("protocol", "way"), [(Chat, "stream"), (Chat, "helper")])
def test_a_stream_is_charged_exactly_though_its_caller_did_not_ask_for_usage(caller, direct, way, account):
    expected = repeatable_turn(direct, way)
    assert caller.ask(way, QUESTION, 6, with_usage=False) == expected._replace(tokens=None)
    assert account.charges() == [expected.tokens.charge_usd]


@every_way
def test_a_tool_is_called_and_its_result_answered(caller, way, account):
    messages = []
    for city in ("Rome", "Oslo"):  # So small a model calls a tool only by imitation.
        messages += [{"role": "user", "content": f"Weather in {city}?"}, caller.call(city, "weather", {"city": city})]
    messages.append({"role": "user", "content": "Weather in Paris?"})
    first = caller.ask(way, messages, 60, with_tool=True)
    ((call_id, name, arguments),) = first.calls
    assert (first.model, name, list(arguments)) == (MODEL, "weather", ["city"])

    second = caller.ask(way, [messages[-1], caller.call(call_id, name, arguments), caller.result(call_id, "Sunny")], 4)
    assert second.text
    assert account.charges() == [first.tokens.charge_usd, second.tokens.charge_usd]


@pytest.mark.parametrize("protocol", [Chat])
@pytest.mark.parametrize("texts", ["Café", ["One fare", "and another one"]], ids=["one", "batch"])
def test_embeddings_are_the_servers_own_and_are_charged_by_their_input(caller, direct, texts, account):
    expected, reply = (each.client.embeddings.create(model=each.model, input=texts) for each in (direct, caller))
    assert (reply.model, reply.usage) == (MODEL, expected.usage)
    for ours, theirs in zip(reply.data, expected.data, strict=True):
        assert math.dist(ours.embedding, theirs.embedding) < 0.05  # The server's sums vary with its batching.
    assert expected.usage.prompt_tokens > 0
    assert account.charges() == [Tokens(expected.usage.prompt_tokens, 0, 0).charge_usd]


@pytest.mark.parametrize("protocol", [Messages])
def test_counting_tokens_is_free_and_foretells_the_input(caller, account):
    counted = caller.client.messages.count_tokens(model=MODEL, messages=QUESTION)
    assert account.charges() == []
    tokens = caller.ask("json", QUESTION, 1).tokens
    assert counted.input_tokens == tokens.uncached + tokens.cached


@pytest.mark.parametrize("protocol", [Chat, Messages])
def test_the_model_is_listed_and_retrieved(caller):
    assert [model.id for model in caller.client.models.list()] == [MODEL]
    assert caller.client.models.retrieve(MODEL).id == MODEL
