"""Profiles, aliases, the brand and the model list."""

from decimal import Decimal

import pytest

from farebox.gateway.planning.health import Health
from tests.gateway.conftest import full_catalog
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.provider import RESET, Gate, Reply, Stall, frame
from tests.support.requests import (
    CHAT,
    DONE,
    MESSAGES,
    PATHS,
    body_for,
    chat,
    delta,
    error_of,
    plain_hold_usd,
    renamed,
    usage_chunk,
)

AUTO = chat(model="farebox/auto")
ERROR = {"error": {"message": "overloaded"}}
NO_ANSWERS = [
    Reply.json(ERROR),
    Reply(b"<html>"),
    Reply(b" ", Stall(), status=503),
    Reply.sse(),
    Reply.sse(b": wait\n\n", frame(ERROR)),
    Reply.sse(frame({"type": "response.created"}), frame({"type": "error", "message": "overloaded"})),
    Reply.sse(b": wait\n\n", RESET),
]
FAILURES = [Reply.json({}, status=status) for status in (401, 402, 408, 429, 502)]


@pytest.mark.parametrize("failure", [*FAILURES, Reply(before=[RESET]), Reply(b"{", RESET), *NO_ANSWERS])
def test_a_profile_moves_on_under_one_hold_and_one_charge(hasty_gateway, provider, account, failure):
    provider.script(failure)
    assert hasty_gateway.call(CHAT, AUTO, key=account.key).json["model"] == "fake/triple"
    assert [request.json["model"] for request in provider.requests] == ["small-1", "triple-1"]
    (event,) = account.events("generation.settled")
    assert (event["model"], event["route"]) == ("fake/triple", "farebox/auto")
    assert [attempt["model"] for attempt in event["attempts"]] == ["fake/small", "fake/triple"]
    assert Decimal(event["hold_usd"]) == 3 * plain_hold_usd(AUTO)
    assert (len(account.events("hold.placed")), account.charges()) == (1, [Decimal("0.0006")])


def test_a_profile_does_not_move_on_from_a_model_that_may_still_be_at_work(hasty_gateway, provider, account):
    provider.script(Reply(before=[Stall()]))
    assert error_of(hasty_gateway.call(CHAT, AUTO, key=account.key)) == (504, "provider_timeout", None)
    assert (len(provider.requests), len(account.charges())) == (1, 1)


def test_usage_that_a_failed_model_reported_is_in_the_one_charge(gateway, provider, account):
    failure = Reply.json(ERROR | {"usage": {"prompt_tokens": 1_000, "completion_tokens": 0}}, status=500)
    provider.script(failure, Reply.standard, failure, Reply.json(ERROR, status=500))
    assert [gateway.call(CHAT, AUTO, key=account.key).status for _ in range(2)] == [200, 500]
    assert account.charges() == [Decimal("0.0016"), Decimal("0.001")]
    assert account.events("generation.settled")[0]["bill"]["lines"][0]["model"] == "fake/small"


def test_a_route_streams_whole_and_does_not_wait_long_for_its_first_output(gateway, provider, account):
    gate, opening = Gate(), frame({"type": "message_start", "message": {}})
    provider.script(Reply.sse(b": wait\n\n", opening, gate, delta("one"), usage_chunk(), DONE))
    body = AUTO | {"stream": True, "stream_options": {"include_usage": True}}
    with gateway.open_call(CHAT, body, key=account.key, timeout_seconds=10) as response:
        assert response.read(8 + len(opening)) == b": wait\n\n" + opening
        gate.open()
        assert response.read() == renamed(delta("one") + usage_chunk() + DONE)
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_claude_codes_hint_of_a_window_is_not_part_of_the_name(gateway, provider, account):
    for name in ("small-latest[1m]", "fake/small[1M]", "best[200k]"):
        assert gateway.call(MESSAGES, body_for(MESSAGES, model=name), key=account.key).status == 200
        assert provider.requests[-1].json["model"] == "small-1"


def test_a_400_and_the_last_models_failure_are_relayed(gateway, provider, account):
    provider.script(
        Reply.json({"n": 1}, status=400), Reply.json({"n": 2}, status=500), Reply.json({"n": 3}, status=529)
    )
    replies = [gateway.call(CHAT, AUTO, key=account.key) for _ in range(2)]
    assert [(reply.status, reply.json) for reply in replies] == [(400, {"n": 1}), (529, {"n": 3})]
    assert account.charges() == []


def test_a_profile_never_moves_on_once_the_caller_has_a_byte(gateway, provider, account):
    provider.script(Reply.sse(delta("one"), RESET))
    assert b"stream_interrupted" in gateway.call(CHAT, AUTO | {"stream": True}, key=account.key).body
    assert len(provider.requests) == 1


def test_a_profile_skips_models_that_cannot_take_the_request(start_gateway, provider, account):
    gateway = start_gateway(full_catalog(provider.url))
    assert gateway.call(MESSAGES, body_for(MESSAGES, model="profile/odd"), key=account.key).status == 200
    assert account.events("generation.settled")[0]["attempts"] == [
        {"model": "down/m", "outcome": "provider_unreachable"},
        {"model": "fake/small", "outcome": "ok"},
    ]


def test_a_provider_that_keeps_failing_is_tried_last(start_gateway, provider, account):
    gateway = start_gateway(full_catalog(provider.url))
    for _ in range(5):
        assert gateway.call(MESSAGES, body_for(MESSAGES, model="profile/odd"), key=account.key).status == 200
    assert [len(event["attempts"]) for event in account.events("generation.settled")] == [2, 2, 2, 1, 1]
    provider.script(Reply.json(ERROR, status=500))
    gateway.call(MESSAGES, body_for(MESSAGES, model="profile/odd"), key=account.key)
    assert [attempt["model"] for attempt in account.events("hold.released")[0]["attempts"]] == ["fake/small", "down/m"]


def test_after_its_rest_one_request_finds_out_whether_a_provider_is_back():
    health = Health()
    for _ in range(3):
        health.note_failure("p", 0)
    assert [health.is_resting("p", ms) for ms in (29_999, 30_000)] == [True, False]
    health.note_try("p", 30_000)
    assert health.is_resting("p", 30_001)
    health.note_answer("p")
    assert not health.is_resting("p", 30_002)


def test_an_allowlist_filters_models_aliases_and_profile_members(gateway, account):
    key = account.run("key", "create", "--models", "fake/tri*")["key"]
    assert gateway.call(CHAT, AUTO, key=key).json["model"] == "fake/triple"
    for name in ("fake/small", "small-latest", "profile/odd", "fake/retired"):
        assert error_of(gateway.call(CHAT, chat(model=name), key=key)) == (404, "model_not_found", "model")
        assert gateway.call(f"/v1/models/{name}", key=key).status == 404
    assert "fake/small" not in gateway.call(CHAT, chat(model="small"), key=key).json["error"]["message"]
    listed = gateway.call("/v1/models", key=key).json["data"]
    assert [entry["id"] for entry in listed] == ["fake/triple", "profile/auto", "farebox/auto"]
    assert listed[1]["models"] == ["fake/triple"]


def test_a_key_for_a_profile_may_call_that_profile_alone(gateway, account):
    key = account.run("key", "create", "--models", "profile/auto")["key"]
    assert [gateway.call(CHAT, chat(model=name), key=key).status for name in ("profile/auto", "fake/small")] == [
        200,
        404,
    ]


def test_aliases_serve_bare_names_and_a_deprecated_model_is_marked(gateway, account):
    for name, shown in [("small-latest", "small-latest"), ("best", "fake/small")]:
        assert gateway.call(CHAT, chat(model=name), key=account.key).json["model"] == shown
    assert (
        gateway.call(CHAT, chat(model="fake/deprecated"), key=account.key).headers["x-farebox-model-status"]
        == "deprecated"
    )
    assert account.charges() == [STANDARD_CHARGE_USD] * 3


def test_the_brand_replaces_our_name(start_gateway, provider, account):
    gateway = start_gateway('brand = "acme"\n' + full_catalog(provider.url))
    response = gateway.call(CHAT, chat(model="acme/auto"), key=account.key)
    assert response.headers["x-acme-charge-usd"] == "0.0002"
    refused = gateway.call(CHAT, AUTO, key=account.key)
    assert refused.status == 404
    seen = str(response.headers) + str(gateway.call("/v1/models", key=account.key).json)
    assert "farebox" not in (seen + str(gateway.call("/openapi.json").json)).lower()


def test_the_list_has_what_can_be_called_at_retail_prices(gateway, account):
    listed = {entry["id"]: entry for entry in gateway.call("/v1/models?limit=1000", key=account.key).json["data"]}
    assert not listed.keys() & {"fake/retired", "fake/unpriced", "keyless/m"}
    assert listed["fake/marked-up"]["pricing"]["input"] == "0.391275"
    assert listed["fake/deprecated"]["status"] == "deprecated"
    assert (listed["fake/small"]["max_output_tokens"], listed["fake/small"]["context_window"]) == (8_192, 200_000)
    assert "max_output_tokens" not in listed["fake/boundless"]
    assert not any("parameters" in entry for entry in listed.values())


def test_one_model_has_its_parameters_and_rewrites(gateway, account):
    shown = gateway.call("/v1/models/fake/rich", key=account.key).json
    assert shown == gateway.call("/v1/models/fake%2Frich", key=account.key).json
    assert shown["rewrites"] == ["model", "stream_options.include_usage"]
    bounds = {"min_milli": 0, "max_milli": 2_000, "default_milli": 700}
    rest = {"enum_values": None, "sent_by_default": False, "note": None}
    assert shown["parameters"] == [{"name": "temperature", "type": "number"} | bounds | rest]
    assert gateway.call("/v1/models/strict/m", key=account.key).json["rewrites"] == ["model", "max_tokens"]
    assert gateway.call("/v1/models/fake/retired", key=account.key).status == 410


def test_the_openapi_document_needs_no_key_and_names_real_endpoints(gateway):
    paths = gateway.call("/openapi.json").json["paths"]
    assert set(PATHS.values()) < paths.keys()
    for path, operations in paths.items():
        for method in operations:
            assert gateway.call(path.replace("{id}", "x"), method=method.upper()).status == 401
