"""What costs money is seen wherever the SDKs let it stand and however it is spelt. The caller's own data is not."""

import asyncio
import json
import tomllib
from decimal import Decimal
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farebox.catalog import build_catalog
from farebox.gateway.planning.plan import make_plan
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.callers import Caller
from farebox.ledger.rules.keys import Key
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.terms import Terms
from farebox.wire.protocols import CHAT, MESSAGES, RESPONSES
from farebox.wire.survey import table
from tests.gateway.conftest import RICH_PRICE, model, provider_table
from tests.wire import sdk_types
from tests.wire.sdk_types import placed

REFUSED = Decimal("Infinity")
TOML = (
    provider_table("fake", "http://127.0.0.1")
    + model("m", price=f"cache_write_1h = 11, {RICH_PRICE}")
    + model("dear", price="input = 9, output = 90")
)

COSTLY_TOOLS = [
    *(
        {"type": name}
        for name in sorted(sdk_types.tool_types())
        if table.tool_facts(name).kind.name in ("CHOSEN", "FED")
    ),
    {"type": "advisor_20260301", "model": "dear-1", "max_uses": 20},
    {"type": "image_generation", "output_format": "svg", "svg": {"model": "dear-1"}},
    {"type": "image_generation", "output_format": "gif", "frame_count": 16},
    {"type": "web_search_20260318", "max_uses": 90},
    {"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "64g"}},
    {"type": "shell", "environment": {"type": "container_auto", "memory_limit": "16g"}},
    {"type": "mcp", "tunnel_id": "t"},
    {"type": "openrouter:files"},
    {"type": "made_up_next_year"},
]
COSTLY_FIELDS = [
    {"modalities": ["text", "audio"]},
    {"service_tier": "priority"},
    {"speed": "fast", "inference_geo": "us"},
    {"n": 5},
    {"tools": [{"type": "web_search"}], "max_tool_calls": 80},
    {"prompt_cache_options": {"ttl": "12h"}},
    {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
    {"context_management": {"edits": [{"type": "clear_thinking_20251015"}, {"type": "compact_20260112"}]}},
    {"context_management": [{"type": "compaction"}]},
    {"compaction": {"type": "summarize"}},
    {"reasoning": {"effort": "low", "mode": "pro"}},
    {"reasoning": {"experimental": {"persistent": {"deadline": "24h"}}}},
    {"multi_agent": {"enabled": True}},
    {"web_search_options": {}},
    {"mcp_servers": [{"url": "u"}]},
    {"plugins": [{"id": "web"}]},
    {"provider": {"options": {"a": 1}}},
]


class NoIds:
    state = "State"

    async def get_many(self, table, keys):
        return []


@pytest.fixture(scope="module")
def hold_of():
    """The hold less what the body's own bytes add, in nanodollars, or REFUSED."""
    services = Services(build_catalog(tomllib.loads(TOML, parse_float=Decimal)), NoIds(), None)
    purses = (Purse.unused(PurseId("account", resource), Terms(), 1) for resource in (None, "default"))
    caller = Caller(Key("key", "", "default", ""), *purses)

    def hold(protocol, body, spell=json.dumps):
        content = spell({"model": "fake/m"} | body).encode().ljust(30_000)
        try:
            plan = runner.run(make_plan(services, SimpleNamespace(headers={}), caller, protocol, content))
        except Refusal as refusal:
            assert refusal.code in ("unsupported_value", "ambiguous_field")
            return REFUSED
        return plan.hold_nanos

    with asyncio.Runner() as runner:
        yield hold


def disguised(random):
    """Writes JSON with escapes in any string, and with padding past what a small read would take."""
    padding = [5_000] * 3

    def space():
        return " " * padding.pop() if padding and random.random() < 0.15 else random.choice(("", "", " ", "\n"))

    def spell(value):
        if isinstance(value, dict):
            members = [f"{spell(name)}{space()}:{space()}{spell(member)}" for name, member in value.items()]
            random.shuffle(members)
            return "{" + space() + ",".join(members) + "}"
        if isinstance(value, list):
            return "[" + space() + ",".join(map(spell, value)) + space() + "]"
        if isinstance(value, str):
            return '"' + "".join(f"\\u{ord(each):04x}" if random.random() < 0.3 else each for each in value) + '"'
        return json.dumps(value)

    return spell


def test_the_table_classifies_every_tool_type_of_the_installed_sdks():
    assert len(sdk_types.tool_types()) > 45
    assert [name for name in sdk_types.tool_types() if table.tool_facts(name) is table.UNKNOWN] == []


def test_a_costly_tool_holds_no_less_in_any_place_or_spelling(hold_of):
    places = sdk_types.tool_places()
    assert {"tools", "definition", "reference"} == {path[-1][1] for _, path in places}
    assert len(places) >= 12
    random = Random(1)
    for tool in COSTLY_TOOLS:
        for protocol, path in places:
            plain = hold_of(protocol, {"tools": [tool]})
            assert plain > 2 * hold_of(protocol, {}), tool
            assert hold_of(protocol, placed(tool, path), disguised(random)) >= plain, (tool, path)


@settings(max_examples=300)
@given(st.sampled_from(COSTLY_FIELDS), st.sampled_from([CHAT, RESPONSES, MESSAGES]), st.integers())
def test_a_costly_field_holds_no_less_in_any_spelling(hold_of, fields, protocol, seed):
    plain = hold_of(protocol, fields)
    assert plain > hold_of(protocol, {})
    assert hold_of(protocol, fields, disguised(Random(seed))) >= plain


def test_a_long_cache_is_seen_in_every_place(hold_of):
    places = sdk_types.places_of("cache_control", "prompt_cache_breakpoint", "caching")
    assert len(places) > 100
    for seed, (protocol, path) in enumerate(places):
        short, long = (hold_of(protocol, placed({"ttl": ttl}, path), disguised(Random(seed))) for ttl in ("5m", "1h"))
        assert long > short or long == REFUSED, path


def test_anothers_id_is_refused_in_every_place(hold_of):
    names = ("file_id", "file_ids", "vector_store_ids", "container_id", "skill_id", "tunnel_id")
    random = Random(3)
    # A citation or a search result only mentions a file, and the provider's own skills are nobody's.
    places = [
        (protocol, path)
        for protocol, path in sdk_types.places_of(*names)
        if not {"annotations", "results"} & {field for _, field, _ in path} and ("type", "anthropic") not in path[-1][0]
    ]
    assert len(places) > 70
    for protocol, path in places:
        assert hold_of(protocol, placed("theirs", path), disguised(random)) == REFUSED, path


def test_media_is_seen_in_every_place(hold_of):
    places = sdk_types.places_of("image_url", "audio_url", "file_url", "file_data", "input_audio")
    for protocol, path in places:
        if not {"results", "input_image_mask"} & {field for _, field, _ in path}:
            assert hold_of(protocol, placed("https://example.invalid/a", path)) > hold_of(protocol, {}), path


WORDS = st.sampled_from([*COSTLY_TOOLS, *COSTLY_FIELDS, {"file_id": "f", "id": "i", "container_id": "c"}, {"type": 1}])
DATA = st.recursive(
    WORDS,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["tools", "tool", "content", "definition", "output", "model"]), inner, max_size=2
        )
    ),
    max_leaves=4,
).filter(lambda data: "cache_control" not in json.dumps(data))


def in_a_function(data):
    """Its schema, its arguments and its result, in each protocol."""
    text = json.dumps(data)
    yield CHAT, {"tools": [{"type": "function", "function": {"parameters": data}}], "functions": [{"parameters": data}]}
    yield CHAT, {"messages": [{"tool_calls": [{"function": {"arguments": text}}]}, {"role": "tool", "content": data}]}
    yield RESPONSES, {"tools": [{"type": "function", "parameters": data, "output_schema": data}]}
    yield RESPONSES, {"text": {"format": {"schema": data}}, "input": [{"type": "tool_search_call", "arguments": data}]}
    for output in (text, data, [{"type": "input_text", "text": text}]):
        yield RESPONSES, {"input": [{"type": "function_call_output", "call_id": "c", "output": output}]}
    yield MESSAGES, {"tools": [{"name": "mine", "input_schema": data, "input_examples": [data]}]}
    for block in ({"type": "tool_use", "input": data}, {"type": "tool_result", "content": data}):
        yield MESSAGES, {"messages": [{"role": "user", "content": [block]}]}


@settings(max_examples=100)
@given(DATA)
def test_the_same_words_in_a_functions_own_data_change_nothing(hold_of, data):
    for protocol, body in in_a_function(data):
        assert hold_of(protocol, body) == hold_of(protocol, {}), body


@pytest.mark.parametrize(
    "text",
    [
        '"tools":[{"type":"mcp","type":"function"}]',
        '"tools":[{"Type":"mcp"}]',
        '"tools":[{"type":"web_fetch_20260318","max_uses":99,"max_uses":1}]',
        '"tools":[{"type":["mcp"]}]',
        '"tools":[[{"type":"mcp"}]]',
        '"tools":[' + '{"tools":[' * 9 + '{"type":"mcp"}' + "]}" * 9 + "]",
        '"input":[{"role":"user","content":[{"type":"item_reference","id":"theirs"}]}]',
        '"tools":[' + '{"type":"function"},' * 60_000 + '{"type":"mcp"}]',
        '"input":[[{"id":"theirs"}]]',
        '"input":[7,"a",{"id":"theirs"}]',
        '"input":[{"id":"theirs","content":"no role"}]',
        '"input":[{"type":{},"id":"theirs"}]',
        '"input":[' + "{}," * 200_001 + '{"id":"theirs"}]',
        '"input":[' + '{"content":[' * 12 + '{"type":"input_file","file_id":"theirs"}' + "]}" * 12 + "]",
        '"container":{"id":5}',
    ],
    ids=lambda text: text[:50],
)
def test_what_cannot_be_read_is_refused(hold_of, text):
    assert hold_of(RESPONSES, {}, lambda body: f'{{"model":"fake/m",{text}}}') == REFUSED
