"""The charge is the one that the provider's invoice would show, times the markup."""

import math
from decimal import Decimal
from fractions import Fraction

import pytest

from tests.gateway.conftest import logged
from tests.support.provider import Reply, frame
from tests.support.requests import (
    CHAT,
    DONE,
    EMBEDDINGS,
    MESSAGES,
    RESPONSES,
    body_for,
    charge_of,
    chat,
    completion,
    delta,
    error_of,
    receipt_of,
    usage_chunk,
)


def tokens(prompt=100, output=50, **more):
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": output} | more}


def counts(prompt=100, output=50, **more):
    return {"usage": {"input_tokens": prompt, "output_tokens": output} | more}


def search(action):
    return {"type": "web_search_call", "action": {"type": action}}


def shell(place):
    return {"type": "shell_call", "environment": {"type": place, "container_id": "cntr_1"}}


# The model, the path, the reply and the charge in millionths of a dollar. fake/rich: input 1, output 2, cache
# read 0.1, audio 10 and 20, priority 3, flex 0.5, and input 2 and output 3 above 100,000 tokens.
CASES = {
    "reasoning inside": (
        "rich",
        CHAT,
        tokens(total_tokens=150, completion_tokens_details={"reasoning_tokens": 30}),
        200,
    ),
    "reasoning outside": (
        "rich",
        CHAT,
        tokens(100, 20, total_tokens=150, completion_tokens_details={"reasoning_tokens": 30}),
        200,
    ),
    "zero": ("rich", CHAT, completion(tokens(0, 0)["usage"]), 0),
    "cache write": ("rich", CHAT, tokens(prompt_tokens_details={"cache_write_tokens": 80}), 20 + 100 + 100),
    "cache over the prompt": ("rich", CHAT, tokens(10, 0, prompt_tokens_details={"cached_tokens": 161}), 1),
    "12 hour writes": (
        "rich",
        RESPONSES,
        counts(input_tokens_details={"cache_write_tokens": 100, "cache_write_tokens_details": {"ttl_12h_tokens": 60}}),
        50 + 120 + 100,
    ),
    "1 hour writes": (
        "rich",
        MESSAGES,
        counts(cache_creation_input_tokens=100, cache_creation={"ephemeral_1h_input_tokens": 60}),
        100 + 50 + 120 + 100,
    ),
    "audio": (
        "rich",
        CHAT,
        tokens(prompt_tokens_details={"audio_tokens": 60}, completion_tokens_details={"audio_tokens": 40}),
        40 + 600 + 20 + 800,
    ),
    "audio outside": ("rich", CHAT, tokens(total_tokens=180, prompt_tokens_details={"audio_tokens": 30}), 500),
    "at the long threshold": ("rich", CHAT, tokens(100_000), 100_100),
    "past it by the cache": ("rich", MESSAGES, counts(1, cache_read_input_tokens=100_000), 2 + 20_000 + 150),
    "priority": ("rich", CHAT, tokens() | {"service_tier": "priority"}, 600),
    "flex": ("rich", RESPONSES, counts() | {"service_tier": "flex"}, 100),
    "list priority": ("small", CHAT, tokens() | {"service_tier": "priority"}, 400),
    "speed and region": ("rich", MESSAGES, counts(speed="fast", inference_geo="us", service_tier="standard"), 440),
    "searches": (
        "rich",
        MESSAGES,
        counts(speed="fast", server_tool_use={"web_search_requests": 2, "web_fetch_requests": 3}),
        400 + 20_000,
    ),
    "search items": (
        "rich",
        RESPONSES,
        counts() | {"output": [search("search"), search("open_page"), {"type": "file_search_call"}]},
        200 + 10_000 + 4_000,
    ),
    "tool usage beats items": (
        "rich",
        RESPONSES,
        counts() | {"output": [search("search")], "tool_usage": {"web_search": {"num_requests": 3}}},
        30_200,
    ),
    "compaction": ("rich", MESSAGES, counts(iterations=[counts(90_000, 0)["usage"], counts(20_000)["usage"]]), 110_100),
    "a first pass that writes nothing": (
        "rich",
        MESSAGES,
        counts(iterations=[counts(100, 0)["usage"], counts()["usage"]]) | {"content": [{"text": "x" * 400}]},
        300,
    ),
    "advisor": ("rich", MESSAGES, counts(iterations=[counts()["usage"], counts(model="triple-1")["usage"]]), 800),
    "its own passes under another name": (
        "triple",
        MESSAGES,
        counts(iterations=[counts(type="message", model="small-1")["usage"]]),
        600,
    ),
    "reported searches": (
        "rich",
        RESPONSES,
        counts(server_side_tool_usage_details={"web_search_calls": 2, "mcp_calls": 1}),
        20_200,
    ),
    "a failed search": ("rich", RESPONSES, counts() | {"output": [search("search") | {"status": "failed"}]}, 200),
    "a hosted shell, once for its container": (
        "rich",
        RESPONSES,
        counts() | {"output": [shell("container_reference"), shell("container_reference")]},
        30_200,
    ),
    "a local shell": ("rich", RESPONSES, counts() | {"output": [shell("local"), {"type": "shell_call"}]}, 200),
    "usage in a choice": ("rich", CHAT, {"choices": [{"finish_reason": "stop"} | tokens()]}, 200),
    "only a total": ("rich", CHAT, {"usage": {"total_tokens": 7}}, 14),
    "embeddings have no output": ("rich", EMBEDDINGS, {"usage": {"prompt_tokens": 1, "total_tokens": 7}}, 7),
    "embeddings": ("rich", EMBEDDINGS, {"data": [], "usage": {"total_tokens": 7}}, 7),
    "cost is not asked for": ("rich", CHAT, tokens(cost=5), 200),
    "rounded once, up": ("marked-up", CHAT, tokens(7, 3), Decimal("5.478")),
}
UNPRICED = {
    "audio": ("small", CHAT, tokens(prompt_tokens_details={"audio_tokens": 100}), 300),
    "drawing, which no tier discounts": (
        "rich",
        RESPONSES,
        counts() | {"service_tier": "flex", "tool_usage": {"image_gen": {"output_tokens": 10}}},
        300,
    ),
    "drawing with no counts": ("small", RESPONSES, counts() | {"output": [{"type": "image_generation_call"}]}, 30_200),
    "a new tool": ("small", MESSAGES, counts(server_tool_use={"teleport_requests": 1}), 30_200),
    "a new tier": ("rich", CHAT, tokens() | {"service_tier": "ludicrous"}, 600),
    "an unknown advisor": ("small", MESSAGES, counts(iterations=[counts(model="other")["usage"]]), 200),
}


def redo_sum(bill):
    total = sum(
        line["count"]
        * Fraction(line["rate_usd"])
        / line["per"]
        * (100 + Fraction(line.get("markup_percent", bill["markup_percent"])))
        / 100
        for line in bill["lines"]
    )
    return Decimal(math.ceil(total * 10**9)) / 10**9


@pytest.mark.parametrize(("unpriced", "case"), [(False, case) for case in CASES] + [(True, case) for case in UNPRICED])
def test_usage_is_priced_and_the_event_lets_anyone_redo_the_sum(gateway, provider, account, unpriced, case):
    model, path, reply, micros = (UNPRICED if unpriced else CASES)[case]
    provider.script(Reply.json(reply))
    response = gateway.call(path, body_for(path, model=f"fake/{model}"), key=account.key)
    (event,) = account.events("generation.settled")
    assert account.charges() == [charge_of(response)] == [redo_sum(event["bill"])] == [Decimal(micros) / 1_000_000]
    assert (event["estimated"], event["bill"].get("unpriced", False)) == (False, unpriced)
    assert ('"Unpriced"' in gateway.log.splitlines()[-1]) == unpriced


def test_cached_input_costs_the_same_in_both_shapes_streamed_or_not(gateway, provider, account):
    openai = tokens(1_000, 10, prompt_tokens_details={"cached_tokens": 900})
    anthropic = counts(100, 10, cache_read_input_tokens=900)
    start = frame({"type": "message_start", "message": counts(100, 1, cache_read_input_tokens=900)})
    closing = frame({"type": "message_delta", "usage": {"output_tokens": 10, "input_tokens": None}})
    for path, reply in [
        (CHAT, Reply.json(openai)),
        (CHAT, Reply.sse(delta("a"), usage_chunk(openai["usage"]), DONE)),
        (MESSAGES, Reply.json(anthropic)),
        (MESSAGES, Reply.sse(start, closing, frame({"type": "message_stop"}))),
    ]:
        provider.script(reply)
        gateway.call(path, body_for(path, model="fake/rich"), key=account.key)
    assert account.charges() == [Decimal("0.00021")] * 4


def test_reported_billing_charges_the_cost_where_it_is_above_zero(gateway, provider, account):
    for cost in (
        b"0.0133176",
        b"1.13e-05",
        b"0",
        b"null",
        b"-1",
        b'{"total_cost":1}',
        b'0,"cost_in_usd_ticks":10000000000',
    ):
        provider.script(Reply.json(b'{"usage":{"prompt_tokens":100,"completion_tokens":50,"cost":%b}}' % cost))
        gateway.call(CHAT, chat(model="router/m"), key=account.key)
    assert account.charges() == [
        Decimal("0.01464936"),
        Decimal("0.00001243"),
        *[Decimal("0.00022")] * 3,
        *[Decimal("1.1")] * 2,
    ]


def test_the_operators_own_key_at_a_router_is_part_of_the_cost(gateway, provider, account):
    for cost, is_byok in [(0.00001, True), (0, True), (0.0002, False)]:
        provider.script(
            Reply.json(tokens(cost=cost, is_byok=is_byok, cost_details={"upstream_inference_cost": 0.0002}))
        )
        gateway.call(CHAT, chat(model="router/m"), key=account.key)
    assert account.charges() == [Decimal(cost) * Decimal("1.1") for cost in ("0.00021", "0.0002", "0.0002")]


@pytest.mark.parametrize(
    ("last", "micros"),
    [
        ({"input_tokens": 0, "cache_read_input_tokens": 0}, 7_000 + 2_000),
        ({"input_tokens": 7_000, "cache_read_input_tokens": 0, "iterations": []}, 7_000 + 2_000),
        ({"input_tokens": 0, "cache_read_input_tokens": 27_000}, 2_700),
        ({"input_tokens": 1_000, "cache_read_input_tokens": 26_000}, 1_000 + 2_600),
        ({"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 27_000}, 33_750),
        ({"input_tokens": 6_000}, 6_000 + 2_000),
    ],
)
def test_a_later_report_may_move_input_but_not_erase_it(gateway, provider, account, last, micros):
    start = {"type": "message_start", "message": counts(7_000, 1, cache_read_input_tokens=20_000)}
    deltas = [{"type": "message_delta", "usage": last | {"output_tokens": output}} for output in (30, 0)]
    provider.script(Reply.sse(*map(frame, [start, *deltas, {"type": "message_stop"}])))
    gateway.call(MESSAGES, body_for(MESSAGES, model="fake/rich"), key=account.key)
    assert account.charges() == [Decimal(micros + 60) / 1_000_000]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("category", "content", "charges"),
    [
        (None, [], []),
        ("cyber", [], []),
        ("bio", [], [Decimal("0.04001")]),
        (None, [{"type": "text", "text": "Well"}], [Decimal("0.04001")]),
        (None, [{"type": "thinking", "thinking": ""}], [Decimal("0.04001")]),
    ],
)
def test_a_refusal_is_free_only_where_the_provider_does_not_bill_it(
    gateway, provider, account, is_streamed, category, content, charges
):
    ending = {"stop_reason": "refusal", "stop_details": {"category": category, "explanation": "No."}}
    events = [
        {"type": "message_start", "message": counts(40_000, 0)},
        *({"type": "content_block_start", "content_block": block} for block in content),
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
    whole = counts(40_000, 5) | ending | {"content": content}
    provider.script(Reply.sse(*map(frame, events)) if is_streamed else Reply.json(whole))
    response = gateway.call(MESSAGES, body_for(MESSAGES), key=account.key)
    assert (response.status, account.charges()) == (200, charges)
    assert "UnbilledCalls" not in logged(gateway, response)


@pytest.mark.parametrize("usage", [{"prompt_tokens": 100}, {"prompt_tokens": 100, "completion_tokens": 0}])
def test_output_that_the_usage_leaves_out_is_estimated(gateway, provider, account, usage):
    provider.script(Reply.json(completion(usage)), Reply.sse(delta("Hello"), usage_chunk(usage), DONE))
    for _ in range(2):
        gateway.call(CHAT, chat(), key=account.key)
    assert account.charges() == [Decimal("0.000104")] * 2
    assert all(event["estimated"] for event in account.events("generation.settled"))


def test_zero_usage_with_output_raises_a_metric(gateway, provider, account):
    provider.script(Reply.json(completion(tokens(0, 0)["usage"])))
    responses = [gateway.call(CHAT, chat(), key=account.key) for _ in range(2)]
    assert [logged(gateway, response).get("ZeroUsage") for response in responses] == [[1], None]


@pytest.mark.parametrize("header", ["x-request-id", "request-id", "X-Generation-Id"])
def test_the_providers_own_request_id_is_in_the_end_event_and_not_the_receipt(gateway, provider, account, header):
    provider.script(
        Reply.json(completion(), headers={header: "theirs"}), Reply(status=400, headers={header: "x" * 999})
    )
    response = gateway.call(CHAT, chat(), key=account.key)
    gateway.call(CHAT, chat(), key=account.key)
    assert account.events("generation.settled")[0]["provider_request_id"] == "theirs"
    assert account.events("hold.released")[0]["provider_request_id"] == "x" * 128
    assert "theirs" not in str(receipt_of(gateway, account, response)) + str(response.headers)


def test_usage_above_the_whole_balance_is_charged_in_full_and_stops_admission(gateway, provider, new_account):
    account = new_account("0.05")
    provider.script(Reply.json(tokens(1_000_000, 0)))
    assert charge_of(gateway.call(CHAT, chat(), key=account.key)) == 1
    assert '"Overruns"' in gateway.log.splitlines()[-1]
    assert error_of(gateway.call(CHAT, chat(max_tokens=1), key=account.key)) == (402, "insufficient_credit", None)
    assert (account.charges(), account.stored()["balance_usd"]) == ([1], Decimal("-0.95"))


@pytest.mark.parametrize("count", [10**60, -5, "7", 1.5, True, [], {"a": 1}])
def test_absurd_counts_never_lose_the_end_event(gateway, provider, account, count):
    provider.script(Reply.json(tokens(count, cost=count, prompt_tokens_details=count, iterations=count)))
    assert gateway.call(CHAT, chat(model="router/m"), key=account.key).status == 200
    assert account.charges()[0] > 0


def test_a_receipt_shows_retail_figures_to_its_own_resource_only(gateway, account, new_account):
    response = gateway.call(CHAT, chat(model="fake/marked-up"), key=account.key)
    receipt = receipt_of(gateway, account, response)
    assert (receipt["status"], receipt["model"]) == ("settled", "fake/marked-up")
    assert Decimal(receipt["charge_usd"]) == charge_of(response)
    assert receipt["lines"][0] == {"item": "input", "count": 100, "rate_usd": "0.391275", "per": 1_000_000}
    assert not any(word in str(receipt) for word in ("cost", "markup", "0.333"))
    for key in (account.key_for("other"), new_account().key):
        assert gateway.call(f"/v1/generations/{receipt['id']}", key=key).status == 404
