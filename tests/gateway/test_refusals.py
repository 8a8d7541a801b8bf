"""Our refusals: each has its status, code and param, reaches no provider and costs nothing."""

import gzip
import json
import socket
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farebox.gateway.http.content import zstd
from farebox.ledger.rules.keys import hash_of
from farebox.wire.demand import FIELDS_READ
from tests.support.accounts import Account
from tests.support.catalog import MODEL, standard_catalog
from tests.support.cli import run_cli
from tests.support.processes import free_port
from tests.support.requests import CHAT, COUNT_TOKENS, MESSAGES, PATHS, RESPONSES, body_for, chat, error_of
from tests.support.waiting import wait_until

LIMIT = 52_428_800


def raw(text):
    return b'{"model":"fake/small","messages":[],%b}' % text.encode()


@pytest.fixture(scope="module")
def untouched(session_pump):
    account = Account(session_pump)
    yield account
    assert {event["type"] for event in account.events()} == {"account.created", "credit.granted", "key.created"}
    assert account.stored()["available_usd"] == 10


BAD_BODIES = {
    "empty": (b"", 400, "invalid_json", None),
    "array": (b"[]", 400, "invalid_json", None),
    "two objects": (raw('"a":1') + b"{}", 400, "invalid_json", None),
    "cut short": (raw('"a":1')[:-1], 400, "invalid_json", None),
    "NaN": (raw('"a":NaN'), 400, "invalid_json", None),
    "two byte order marks": (b"\xef\xbb\xbf" * 2 + raw('"a":1'), 400, "invalid_json", None),
    "UTF-16": (raw('"a":1').decode().encode("utf-16"), 400, "invalid_json", None),
    "bad UTF-8 in a value": (raw('"a":["x"]').replace(b"x", b"\xff"), 400, "invalid_json", None),
    "1,001 fields": (raw(",".join(f'"f{n}":0' for n in range(999))), 400, "invalid_json", None),
    "very deep": (raw('"a":' + "[" * 200_000 + "]" * 200_000), 400, "invalid_json", None),
    "repeated": (raw('"model":"fake/triple"'), 400, "ambiguous_field", "model"),
    "repeated with an escape": (raw(r'"mod\u0065l":"x"'), 400, "ambiguous_field", "model"),
    "other casing": (raw('"MAX_TOKENS":5'), 400, "ambiguous_field", "max_tokens"),
    "Kelvin sign": (raw('"max_to\u212aen\u017f":5'), 400, "ambiguous_field", "max_tokens"),
    "Stream": (raw('"Stream":true'), 400, "ambiguous_field", "stream"),
    "no model": (b"{}", 400, None, "model"),
    "empty model": (chat(model=""), 400, None, "model"),
    "model a number": (chat(model=4), 400, None, "model"),
    "long model": (chat(model="a/" + "b" * 127), 400, None, "model"),
    "huge model": (chat(model="a/" + "b" * 10_000), 400, None, "model"),
    "odd model": (chat(model="fake/smäll"), 400, None, "model"),
    "model with a newline": (chat(model="fake/small\n"), 400, None, "model"),
    "bare model": (chat(model="small"), 400, "model_id_not_pinned", "model"),
    "unknown model": (chat(model="fake/none"), 404, "model_not_found", "model"),
    "unknown profile": (chat(model="profile/none"), 404, "model_not_found", "model"),
    "retired before store": (chat(model="fake/retired", store=True), 410, "model_retired", "model"),
    "long prompt": (chat(messages=[{"content": "x" * (16 << 20)}]), 400, "context_length_exceeded", "messages"),
    "no bound": (chat(model="fake/boundless", max_tokens="5"), 503, "model_not_priceable", None),
    "no price": (chat(model="fake/unpriced"), 503, "model_not_priceable", None),
    "no provider key": (chat(model="keyless/m"), 503, "provider_not_configured", None),
    "too many choices": (chat(n=10**40), 402, "insufficient_credit", None),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_body_gets_its_refusal(gateway, provider, untouched, case):
    body, *expected = BAD_BODIES[case]
    response = gateway.call(CHAT, body, key=untouched.key)
    assert error_of(response) == tuple(expected)
    assert response.json["type"] == "error"
    assert response.json["request_id"] == response.headers["x-request-id"] == response.headers["request-id"]
    assert "x-farebox-generation-id" not in response.headers
    assert not provider.requests


@pytest.mark.parametrize("path", [*PATHS.values(), COUNT_TOKENS])
def test_stored_state_and_other_models_are_refused_on_every_protocol(gateway, untouched, path):
    for field in ("store", "background", "models", "fallbacks", "previous_response_id", "prompt", "conversation"):
        for value in (True, "x", 0, ["x"]):
            response = gateway.call(path, body_for(path, **{field: value}), key=untouched.key)
            assert error_of(response) == (400, "unsupported_value", field)


def test_options_that_an_sdk_leaves_unset_are_not_active(gateway, account):
    body = raw('"store":false,"background":null,"models":[ ],"prompt":"","conversation":{\n},"thread":{}')
    assert gateway.call(CHAT, body, key=account.key).status == 200


def test_bodies_at_the_limits_are_served(gateway, account):
    for text in ('"a":' + "[" * 255 + "]" * 255, r'"\ud800":"\udc00"', ",".join(f'"f{n}":0' for n in range(998))):
        assert gateway.call(CHAT, raw(text), key=account.key).status == 200
    assert gateway.call(CHAT, raw('"user":"a","user":"b","User":"c"'), key=account.key).status == 200


def test_messages_name_the_next_step(gateway, untouched):
    def refusal(path=CHAT, **fields):
        return gateway.call(path, body_for(path, **fields), key=untouched.key)

    assert "`fake/small`" in refusal(model="small").json["error"]["message"]
    assert "GET /v1/models" in refusal(model="a b").json["error"]["message"]
    assert error_of(refusal(MESSAGES, model="fake/chat-only")) == (400, "protocol_not_supported", "model")
    assert error_of(refusal(RESPONSES, input="x" * (17 << 20))) == (400, "context_length_exceeded", "input")
    boundless = refusal(RESPONSES, model="fake/boundless")
    assert "max_output_tokens" in boundless.json["error"]["message"]
    assert boundless.headers["x-should-retry"] == "false"
    assert "NO_SUCH_KEY" not in refusal(model="keyless/m").body.decode()
    assert "NO_SUCH_KEY" in gateway.log


def test_the_ceiling_that_a_402_offers_is_the_largest_that_fits(gateway, new_account):
    account = new_account("0.01")
    message = gateway.call(CHAT, chat(max_tokens=8000), key=account.key).json["error"]["message"]
    ceiling = int(message.split("`max_tokens` at ")[1].split()[0])
    assert "$0.01 is left" in message
    assert gateway.call(CHAT, chat(max_tokens=ceiling + 1), key=account.key).status == 402
    assert gateway.call(CHAT, chat(max_tokens=ceiling), key=account.key).status == 200


def test_bad_keys_get_one_plain_401(gateway, account, cloud):
    soon = datetime.now(UTC) + timedelta(seconds=2)
    expiring = account.run("key", "create", "--expires", soon.isoformat())["key"]
    for key in (account.key, expiring):
        assert gateway.call(CHAT, chat(), key=key).status == 200
    run_cli("key", "revoke", account.key_id)
    wait_until(lambda: datetime.now(UTC) > soon)
    keys = [account.key, expiring, "fb_" + "0" * 48, "sk-other"]
    # The body is bad too, and the key comes first.
    replies = [gateway.call(CHAT, body, key=key) for key in [*keys, None] for body in (b"{", chat())]
    assert {error_of(reply) for reply in replies} == {(401, "invalid_api_key", None)}
    assert len({reply.json["error"]["message"] for reply in replies}) == 1
    seen = gateway.log + "".join(reply.body.decode() for reply in replies)
    for secret in (*keys, *map(hash_of, keys), cloud.env["FAREBOX_STATE_TABLE"]):
        assert secret not in seen


def test_a_key_is_read_from_either_header(gateway, account):
    for headers in ({"x-api-key": account.key}, {"x-api-key": account.key, "authorization": "Bearer sk-ant-other"}):
        assert gateway.call(CHAT, chat(), headers=headers).status == 200


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_a_compressed_body_is_served_unless_it_inflates_past_the_limit(gateway, provider, account, encoding, compress):
    def send(content):
        return gateway.call(CHAT, content, key=account.key, headers={"content-encoding": encoding})

    body = json.dumps(chat()).encode()
    assert error_of(send(compress(body.ljust(LIMIT + 1)))) == (413, "request_too_large", None)
    assert error_of(send(compress(body)[:-5])) == error_of(send(body)) == (400, "invalid_json", None)
    assert not account.events("hold.placed")
    assert send(compress(body)).status == 200
    assert [request.body for request in provider.requests] == [body.replace(MODEL.encode(), b"small-1")]
    assert "content-encoding" not in provider.requests[0].headers


def test_one_byte_over_the_limit_is_refused_before_it_is_sent(gateway, untouched):
    with socket.create_connection(gateway.url.removeprefix("http://").split(":"), timeout=10) as connection:
        head = f"POST {CHAT} HTTP/1.1\r\nhost: x\r\nx-api-key: {untouched.key}\r\ncontent-length: {LIMIT + 1}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_other_mistakes_get_the_same_envelope(gateway, untouched):
    assert error_of(gateway.call("/v1/images", {}, key=untouched.key)) == (404, "not_found", None)
    assert error_of(gateway.call("/events", {})) == (404, "not_found", None)
    assert error_of(gateway.call(CHAT, key=untouched.key)) == (405, "method_not_allowed", None)
    assert gateway.call(CHAT, b"x", key=untouched.key, headers={"content-encoding": "br"}).status == 415
    for path in ("models/%ff%00", "models/", "generations/%23", "generations/" + "a" * 3000, "usage?since=x"):
        assert gateway.call(f"/v1/{path}", key=untouched.key).status in (200, 400, 404)


def test_nothing_is_served_when_the_ledger_is_out_of_reach(start_gateway, provider, account):
    gateway = start_gateway(
        standard_catalog(provider.base_url), {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}
    )
    assert error_of(gateway.call(CHAT, chat(), key=account.key)) == (503, "ledger_unavailable", None)
    assert not provider.requests


NAMES = st.sampled_from(
    [
        "type",
        "content",
        "source",
        "image_url",
        "tools",
        "max_uses",
        "cache_control",
        "ttl",
        "include_usage",
        "output",
        "id",
        "model",
        "container",
        "memory_limit",
        "file_id",
        "definition",
        "role",
        "budget_tokens",
        "skills",
    ]
)
WORDS = st.sampled_from(
    [
        "advisor",
        "shell",
        "image_generation",
        "image",
        "document",
        "text",
        "web_search",
        "1h",
        "4",
        "nan",
        "inf",
        "1e999",
        "\ud800",
        "٣",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**30), 10**400) | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)
READ_FIELDS = sorted(set().union(*FIELDS_READ.values()) - {"model"})


def test_nothing_that_a_caller_sends_gives_a_500(gateway, provider, new_account):
    account = new_account("1000")

    @settings(max_examples=300, suppress_health_check=list(HealthCheck))
    @given(
        st.sampled_from([f"/v1{protocol.path}" for protocol in FIELDS_READ if protocol.name in PATHS]),
        st.dictionaries(st.sampled_from(READ_FIELDS), VALUES, max_size=3),
    )
    def check(path, fields):
        assert gateway.call(path, body_for(path) | fields, key=account.key).status in (200, 400, 402)

    check()
    assert len(account.charges()) > 50
