"""The provider receives the caller's bytes, but for the declared edits."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farebox.wire.demand import FIELDS_READ
from tests.support.catalog import PROVIDER_KEY
from tests.support.provider import Reply
from tests.support.requests import CHAT, MESSAGES, PATHS, RESPONSES, body_for, chat, completion

READ = set().union(*FIELDS_READ.values())

SPACE = st.text(" \t\r\n", max_size=2)
STRINGS = st.one_of(
    st.builds(json.dumps, st.text(max_size=8), ensure_ascii=st.booleans()),
    st.sampled_from([r'"\ud800"', r'"\\"', r'"\"model\":\"fake/small\""', '"fake/small"', r'"\/\u00e9"', '"}"']),
)
SCALARS = STRINGS | st.sampled_from(["1.10", "9007199254740993", "-0.0", "1E+400", "null", "true", "false"])


def object_of(members):
    return "{" + ",".join(f"{a}{name}{b}:{c}{value}{d}" for name, value, (a, b, c, d) in members) + "}"


def members_of(names, values):
    return st.lists(st.tuples(names, values, st.tuples(SPACE, SPACE, SPACE, SPACE)), max_size=4)


VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda values: f"[{' ,'.join(values)}]")
        | members_of(STRINGS | st.just('"model"'), inner).map(object_of)
    ),
    max_leaves=6,
)
OTHERS = members_of(STRINGS.filter(lambda name: json.loads(name).casefold() not in READ), VALUES)


def test_any_body_arrives_byte_for_byte_but_for_its_model(gateway, provider, account):
    provider.always(Reply.json(completion()))

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(list(PATHS.values())), OTHERS, OTHERS, st.tuples(SPACE, SPACE, SPACE, SPACE), st.booleans())
    def check(path, before, after, spaces, is_escaped):
        def body(model):
            name = r'"m\u006fdel"' if is_escaped else '"model"'
            return (spaces[0] + object_of([*before, (name, model, spaces), *after]) + spaces[1]).encode()

        response = gateway.call(path, body(r'"fake\/small"' if is_escaped else '"fake/small"'), key=account.key)
        assert (response.status, response.headers["x-farebox-rewrites"]) == (200, "model")
        assert provider.requests[-1].body == body('"small-1"')

    check()


def test_a_byte_order_mark_is_left_off_as_a_declared_edit(gateway, provider, account):
    body = '{"model":"%s","messages":[{"content":"é\\ud800"}]}'
    response = gateway.call(CHAT, (body % "fake/small").encode("utf-8-sig"), key=account.key)
    assert provider.requests[0].body == (body % "small-1").encode()
    assert response.headers["x-farebox-rewrites"] == "model, byte_order_mark"


def test_unknown_fields_nulls_and_number_spellings_arrive(gateway, provider, account):
    body = b'{"model":"%b","enable_thinking":false,"stop":null,"seed":9007199254740993,"top_p":1.10,"messages":[]}'
    gateway.call(CHAT, body % b"fake/small", key=account.key)
    assert provider.requests[0].body == body % b"small-1"


@pytest.mark.parametrize(
    ("path", "fields", "added"),
    [
        (CHAT, {}, True),
        (MESSAGES, {}, True),
        (RESPONSES, {}, False),
        (CHAT, {"max_tokens": None}, False),
        (CHAT, {"max_completion_tokens": "lots"}, False),
        (MESSAGES, {"max_completion_tokens": 5}, False),
    ],
)
def test_max_tokens_is_added_only_where_required_and_absent(gateway, provider, account, path, fields, added):
    body = body_for(path, model="strict/m", **fields)
    response = gateway.call(path, body, key=account.key)
    expected = json.dumps(body | {"model": "m-1"})[:-1] + (',"max_tokens":8192}' if added else "}")
    assert provider.requests[0].body.decode() == expected
    assert response.headers["x-farebox-rewrites"] == ("model, max_tokens" if added else "model")


@pytest.mark.parametrize(
    ("sent", "arrives"),
    [
        ('"stream":true', '"stream":true,"stream_options":{"include_usage":true}'),
        ('"stream":"true"', '"stream":"true","stream_options":{"include_usage":true}'),
        ('"stream_options":null,"stream":1', '"stream_options":{"include_usage":true},"stream":1'),
        (
            '"stream":true,"stream_options":{ "a":1.0 }',
            '"stream":true,"stream_options":{ "a":1.0,"include_usage":true }',
        ),
        (
            '"stream":true,"stream_options":{"include_usage":true,"Include_Usage":false}',
            '"stream":true,"stream_options":{"include_usage":true,"Include_Usage":true}',
        ),
    ],
)
def test_stream_usage_is_asked_for_and_its_chunk_removed(gateway, provider, account, sent, arrives):
    response = gateway.call(CHAT, b'{"model":"fake/small",%b}' % sent.encode(), key=account.key)
    assert provider.requests[0].body.decode() == f'{{"model":"small-1",{arrives}}}'
    assert response.headers["x-farebox-rewrites"] == "model, stream_options.include_usage"
    assert b"usage" not in response.body
    assert not account.events("generation.settled")[0]["estimated"]


def test_a_caller_who_asks_for_usage_gets_it_with_no_edit(gateway, account):
    response = gateway.call(CHAT, chat(stream=True, stream_options={"include_usage": True}), key=account.key)
    assert response.headers["x-farebox-rewrites"] == "model"
    assert b'"prompt_tokens": 100' in response.body


def test_usage_is_not_asked_of_a_provider_that_does_not_need_it(gateway, provider, account):
    gateway.call(CHAT, chat(model="plain/m", stream=True), key=account.key)
    assert b"stream_options" not in provider.requests[0].body


def test_only_the_version_and_beta_headers_are_forwarded(gateway, provider, account):
    forwarded = {"anthropic-beta": "new-2099-01-01,other", "anthropic-version": "2023-06-01", "openai-beta": "x=v2"}
    kept = {"openai-organization": "org", "cookie": "a=b", "x-codex-exclude": "usage", "x-amzn-lambda-context": "{"}
    body = body_for(MESSAGES, context_management={"edits": [{"type": "clear_thinking_20251015"}]})
    assert gateway.call(f"{MESSAGES}?beta=true&key=x", body, key=account.key, headers=forwarded | kept).status == 200
    (request,) = provider.requests
    assert request.path == "/v1/messages?beta=true"
    assert request.body == json.dumps(body | {"model": "small-1"}).encode()
    assert forwarded.items() <= request.headers.items()
    assert not kept.keys() & request.headers.keys()
    assert account.key not in str(request.headers)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("plain/m", {"authorization": f"Bearer {PROVIDER_KEY}"}),
        ("strict/m", {"x-api-key": PROVIDER_KEY}),
        ("azure/m", {"api-key": PROVIDER_KEY}),
    ],
)
def test_the_provider_key_goes_in_the_header_that_its_entry_names(gateway, provider, account, model, expected):
    gateway.call(CHAT, chat(model=model), key=account.key)
    assert {name: value for name, value in provider.requests[0].headers.items() if PROVIDER_KEY in value} == expected
