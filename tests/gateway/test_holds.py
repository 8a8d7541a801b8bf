"""The hold is the most that a request could cost."""

import json
from decimal import Decimal

import pytest

from tests.support.requests import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, body_for, chat, plain_hold_usd, receipt_of

MILLION = 1_000_000


@pytest.fixture
def hold_of(gateway, new_account):
    account = new_account("1000")

    def hold(body, path=CHAT):
        response = gateway.call(path, body, key=account.key)
        assert response.status == 200, response.body
        return Decimal(receipt_of(gateway, account, response)["hold_usd"])

    return hold


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def test_the_output_ceiling(hold_of):
    for fields, ceiling in [
        ({}, 8_192),
        ({"max_tokens": 10}, 10),
        ({"max_tokens": 10, "max_completion_tokens": 20}, 20),
        ({"max_tokens": None, "max_completion_tokens": 20}, 20),
        ({"max_tokens": 10**6}, 8_192),
        ({"max_tokens": 10, "n_predict": 500}, 8_192),
        *(({"max_tokens": odd, "max_completion_tokens": 20}, 8_192) for odd in (0, -1, "2", 2.0, True, [])),
        *(({"max_tokens": 10, "n": four}, 40) for four in (4, "4", 4.0)),
        *(({"max_tokens": 10, "n": odd}, 10) for odd in (0, None, "x")),
    ]:
        assert hold_of(chat(**fields)) == plain_hold_usd(chat(**fields), ceiling), fields
    body = body_for(RESPONSES, max_output_tokens=7, max_tokens=1)
    assert hold_of(body, RESPONSES) == plain_hold_usd(body, 7)
    body = chat(model="fake/boundless", max_tokens=100_000)
    assert hold_of(body) == plain_hold_usd(body, 100_000)


def test_input_is_capped_at_the_window_for_each_embeddings_input(hold_of):
    assert hold_of(chat(model="fake/narrow", max_tokens=1, user="x" * 9_000)) * MILLION == 2_000 * Decimal("1.25") + 2
    for inputs, count in [("a,b" * 3_000, 1), (["a,b" * 3_000] * 3, 3), ([1] * 9_000, 1), ([[1] * 9_000] * 2, 2)]:
        assert hold_of({"model": "fake/narrow", "input": inputs}, EMBEDDINGS) * MILLION == 2_000 * count


def test_inline_media_adds_an_allowance_in_place_of_its_bytes(hold_of):
    data = "A" * 400_000
    for path, field, part, allowance in [
        (CHAT, "messages", {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}, 8_000),
        (CHAT, "messages", {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}, 8_000),
        (RESPONSES, "input", {"type": "input_image", "image_url": data}, 8_000),
        (CHAT, "messages", {"type": "input_audio", "input_audio": {"data": data}}, 50_000),
        (
            MESSAGES,
            "messages",
            {"type": "tool_result", "content": [{"type": "image", "source": {"data": data}}]},
            8_000,
        ),
    ]:
        rate = 2 if "audio" in part["type"] else Decimal("1.25")
        input_tokens = (hold_of(body_for(path, **{field: user(part)}), path) * MILLION - 2 * 8_192) / rate
        assert 1_000 < input_tokens - allowance < 1_200, part["type"]


def test_a_file_holds_the_context_window_whatever_its_size(hold_of):
    for path, field, part in [
        (CHAT, "messages", {"type": "file", "file": {"file_data": "A"}}),
        (RESPONSES, "input", {"type": "input_file", "file_url": "https://example.com/a.pdf"}),
        (RESPONSES, "input", {"type": "new_in_2030", "file_url": "https://example.com/a.pdf"}),
        (MESSAGES, "messages", {"type": "document", "source": {"type": "base64", "data": "A" * 400_000}}),
    ]:
        assert hold_of(body_for(path, **{field: user(part)}), path) * MILLION == 250_000 + 2 * 8_192


def test_a_ceiling_that_the_provider_ignores_holds_the_models_maximum(hold_of):
    for fields, ceiling in [({"max_completion_tokens": 5}, 8_192), ({"max_completion_tokens": 5, "max_tokens": 9}, 9)]:
        body = chat(model="fake/deaf", **fields)
        assert hold_of(body) == plain_hold_usd(body, ceiling)


def test_a_beta_that_lifts_the_models_maximum_lifts_the_hold(gateway, account):
    body = body_for(MESSAGES, max_tokens=200_000)
    response = gateway.call(MESSAGES, body, key=account.key, headers={"anthropic-beta": "a,output-300k-2026-03-24"})
    assert Decimal(receipt_of(gateway, account, response)["hold_usd"]) == plain_hold_usd(body, 200_000)


def test_text_that_looks_like_media_is_held_as_text(hold_of):
    data = "data:image/png;base64," + "A" * 50_000
    for part in [
        {"type": "text", "text": data},
        {"type": "text", "text": json.dumps({"type": "image_url", "image_url": data})},
        {"type": "document", "source": {"type": "text", "data": data}},
        {"type": "tool_use", "input": {"type": "image", "source": data}},
    ]:
        body = body_for(MESSAGES, messages=user(part))
        assert hold_of(body, MESSAGES) == plain_hold_usd(body)


def test_tools_that_run_at_the_caller_add_only_their_prompt(hold_of):
    search = {"type": "web_search"}
    for path, fields, more in [
        (CHAT, {"tools": [{"type": "function", "function": search}]}, 0),
        (MESSAGES, {"tools": [{"name": "mine", "input_schema": search}]}, 0),
        (MESSAGES, {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}, 0),
        (RESPONSES, {"multi_agent": {"enabled": False}, "plugins": [{"id": "response-healing"}]}, 0),
        (MESSAGES, {"tools": [{"type": "memory_20250818"}]}, "0.0025"),
        (RESPONSES, {"tools": [{"type": "tool_search", "execution": "client"}]}, "0.0025"),
    ]:
        body = body_for(path, **fields)
        assert hold_of(body, path) == plain_hold_usd(body) + Decimal(more), fields


def test_each_round_of_a_providers_tool_adds_its_fee_and_what_the_model_reads_again(hold_of):
    search, fetch, window = {"type": "web_search"}, {"type": "web_fetch_20260318"}, 200_000
    for path, fields, rounds, fee, tokens in [
        (RESPONSES, {"tools": [search]}, 10, "0.01", None),
        (RESPONSES, {"tools": [search], "max_tool_calls": 2}, 2, "0.01", None),
        (RESPONSES, {"tools": [search], "max_tool_calls": "30"}, 30, "0.01", None),
        (RESPONSES, {"tools": [search | {"max_uses": 1}]}, 10, "0.01", None),
        (RESPONSES, {"tools": [search, {"type": "mcp"}], "max_tool_calls": 3}, 3, "0.01", window),
        (RESPONSES, {"tools": [{"type": "new_in_2030"}]}, 10, "0.03", window),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"memory_limit": "4g"}}]}, 10, "0.12", window),
        (RESPONSES, {"reasoning": {"mode": "pro"}}, 1, 0, None),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "max_uses": 50}]}, 50, "0.01", None),
        (MESSAGES, {"tools": [fetch | {"max_uses": 2}]}, 2, 0, window),
        (MESSAGES, {"tools": [fetch], "max_tool_calls": 1}, 10, 0, window),
        (CHAT, {"web_search_options": {}}, 10, "0.01", None),
        (CHAT, {"plugins": [{"id": "web"}]}, 10, "0.01", None),
    ]:
        body = body_for(path, **fields)
        each_usd = (tokens or len(json.dumps(body)) + 1_000 + 40_000) * Decimal("1.25") / MILLION + Decimal(fee)
        assert hold_of(body, path) == plain_hold_usd(body) + rounds * each_usd, fields


def test_where_the_ceiling_is_for_each_round_the_output_is_held_for_each(hold_of):
    tools = [{"type": "web_fetch_20260318", "max_uses": 3}]
    small, large = (hold_of(body_for(MESSAGES, tools=tools, max_tokens=most), MESSAGES) for most in (1_000, 2_000))
    assert (large - small) * MILLION == 4 * 1_000 * 2


def test_a_providers_settings_say_what_is_allowed_and_which_tier_is_usual(gateway, account, hold_of):
    body = chat(model="open/m", tools=[{"type": "mine_1"}])
    assert hold_of(body) == 2 * (plain_hold_usd(body) + Decimal("0.0025"))
    body = chat(model="open/m", service_tier="default", store=True)
    assert hold_of(body) == plain_hold_usd(body)
    for fields in ({"multi_agent": {"enabled": True}}, {"tools": [{"type": "openrouter:datetime"}]}):
        assert hold_of(chat(model="open/m", **fields)) > 10 * 200_000 * Decimal("2.5") / MILLION
    for fields in ({"preset": "p"}, {"tools": [{"type": "openrouter:files"}]}, {"background": True}):
        assert gateway.call(CHAT, chat(model="open/m", **fields), key=account.key).status == 400


def test_a_402_names_the_part_that_made_the_hold_large(gateway, new_account):
    key = new_account("0.001").key
    for fields, part in [
        ({}, "is for up to 8,192 tokens of output"),
        ({"max_tokens": 1, "user": "x" * 9_000}, "is for the prompt"),
        ({"messages": user({"type": "file", "file": {}})}, "is for a file"),
        ({"tools": [{"type": "web_search"}, {"type": "mcp"}]}, "is for 10 rounds of `mcp`"),
    ]:
        assert part in gateway.call(CHAT, chat(**fields), key=key).json["error"]["message"]


def test_the_dearest_rates_that_the_request_could_incur_are_held(hold_of):
    cached = user({"type": "text", "text": "a", "cache_control": {"type": "ephemeral", "ttl": "1h"}})
    for fields, input_rate, output_rate in [
        ({"service_tier": "priority"}, "3.75", 6),
        ({"service_tier": ""}, "1.25", 2),
        ({"service_tier": "flex"}, "1.25", 2),
        ({"speed": "fast", "inference_geo": "us"}, "2.75", "4.4"),
        ({"messages": cached}, 2, 2),
        ({"prompt_cache_options": {"ttl": "12h"}}, 2, 2),
        ({"messages": user({"type": "text", "prompt_cache_breakpoint": {"ttl": "12h"}})}, 2, 2),
        ({"modalities": ["text", "audio"]}, "1.25", 20),
        ({"modalities": ["text"] * 1_000 + ["audio"]}, "1.25", 20),
        ({"user": "x" * 100_000}, "2.5", 3),
    ]:
        body = chat(model="fake/rich", max_tokens=10, **fields)
        expected = (len(json.dumps(body)) + 1_000) * Decimal(input_rate) + 10 * Decimal(output_rate)
        assert hold_of(body) * MILLION == expected, fields.keys()


def test_a_model_that_can_draw_holds_for_it_unasked(hold_of):
    body = chat(model="fake/painter", max_tokens=10)
    assert hold_of(body) == plain_hold_usd(body, 10 * 30)
