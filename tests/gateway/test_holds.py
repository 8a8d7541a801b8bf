"""The hold is the most that a request could cost."""

import json
import tomllib
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farebox.catalog import build_catalog
from farebox.pricing.bill import make_bill
from farebox.pricing.hold import output_ceiling, quote
from farebox.wire.body import Body
from farebox.wire.demand import FIELDS_READ, read_demand
from farebox.wire.protocols import CHAT as CHAT_PROTOCOL
from farebox.wire.reply import Reply as Reading
from tests.gateway.conftest import model, provider_table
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
        (CHAT, "messages", {"type": "file", "file": {"file_data": data}}, 100_000),
        (RESPONSES, "input", {"type": "input_image", "image_url": data}, 8_000),
        (RESPONSES, "input", {"type": "input_file", "file_url": "https://example.com/a.pdf"}, 100_000),
        (
            MESSAGES,
            "messages",
            {"type": "tool_result", "content": [{"type": "image", "source": {"data": data}}]},
            8_000,
        ),
    ]:
        input_tokens = (hold_of(body_for(path, **{field: user(part)}), path) * MILLION - 2 * 8_192) / Decimal("1.25")
        assert 1_000 < input_tokens - allowance < 1_200, part["type"]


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


def test_tools_that_run_at_the_provider_add_tokens_and_fees(hold_of):
    search = {"type": "web_search"}
    for path, fields, more in [
        (CHAT, {"tools": [{"type": "function", "function": search}]}, 0),
        (MESSAGES, {"tools": [{"name": "mine", "input_schema": search}]}, 0),
        (MESSAGES, {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}, 0),
        (MESSAGES, {"tools": [{"type": "memory_20250818"}]}, "0.0025"),
        (RESPONSES, {"tools": [{"type": "tool_search", "execution": "client"}]}, "0.0025"),
        (RESPONSES, {"tools": [search]}, "0.6"),
        (RESPONSES, {"tools": [{"type": "image_generation"}]}, "0.76"),
        (
            RESPONSES,
            {"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [search]}]}]},
            "0.6",
        ),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "max_uses": 50}]}, "1"),
        (CHAT, {"web_search_options": {}}, "0.6"),
        (CHAT, {"plugins": [{"id": "web"}]}, "0.6"),
    ]:
        body = body_for(path, **fields)
        assert hold_of(body, path) == plain_hold_usd(body) + Decimal(more), fields


def test_the_dearest_rates_that_the_request_could_incur_are_held(hold_of):
    cached = user({"type": "text", "text": "a", "cache_control": {"type": "ephemeral", "ttl": "1h"}})
    for fields, input_rate, output_rate in [
        ({"service_tier": "priority"}, "3.75", 6),
        ({"service_tier": ""}, "1.25", 2),
        ({"service_tier": "flex"}, "1.25", 2),
        ({"speed": "fast", "inference_geo": "us"}, "2.75", "4.4"),
        ({"messages": cached}, 2, 2),
        ({"prompt_cache_options": {"ttl": "12h"}}, 2, 2),
        ({"modalities": ["text", "audio"]}, "1.25", 20),
        ({"user": "x" * 100_000}, "2.5", 3),
    ]:
        body = chat(model="fake/rich", max_tokens=10, **fields)
        expected = (len(json.dumps(body)) + 1_000) * Decimal(input_rate) + 10 * Decimal(output_rate)
        assert hold_of(body) * MILLION == expected, fields.keys()


def test_a_model_that_can_draw_holds_for_it_unasked(hold_of):
    body = chat(model="fake/painter", max_tokens=10)
    assert hold_of(body) == plain_hold_usd(body, 10 * 30)


RATES = st.decimals(0, 100, places=6)


@settings(max_examples=400)
@given(st.data(), st.lists(RATES, min_size=7, max_size=7), st.text(), st.integers(1, 20_000), st.integers(1, 4))
def test_a_plain_text_charge_never_exceeds_its_hold(data, rates, text, max_tokens, choices):
    threshold = data.draw(st.integers(1, 1_500))
    optional = data.draw(st.sets(st.sampled_from(["cache_read", "cache_write"])))
    price = [f"input = {rates[0]}", f"output = {rates[1]}"]
    price += [f"{name} = {rate}" for name, rate in zip(sorted(optional), rates[2:4], strict=False)]
    price += [f"long_context = {{ above_tokens = {threshold}, input = {rates[4]}, output = {rates[5]} }}"]
    entry = model("m", price=", ".join(price), markup_percent=rates[6], context_window=data.draw(st.integers(1, 3_000)))
    catalog = build_catalog(tomllib.loads(provider_table("fake", "http://127.0.0.1") + entry, parse_float=Decimal))
    served = catalog.models["fake/m"]
    tier = data.draw(st.sampled_from([None, "priority", "flex"]))
    body = chat(messages=[{"role": "user", "content": text}], max_tokens=max_tokens, n=choices, service_tier=tier)
    content = json.dumps(body, ensure_ascii=False).encode()
    demand = read_demand(CHAT_PROTOCOL, Body(content, FIELDS_READ[CHAT_PROTOCOL]))
    hold = quote(served, demand, output_ceiling(served, demand)).hold_nanos

    def up_to(most):
        return most - data.draw(st.integers(0, most))  # Drawn from the top, where a hold would fall short.

    prompt = up_to(min(len(content) + 1_000, served.entry.context_window))
    details = {"cache_write_tokens": up_to(prompt), "cached_tokens": data.draw(st.integers(0, prompt))}
    usage = {"prompt_tokens": prompt, "completion_tokens": up_to(min(max_tokens, 8_192) * choices)}
    reading = Reading(CHAT_PROTOCOL, served.id)
    reply = {
        "usage": usage | {"prompt_tokens_details": details},
        "service_tier": data.draw(st.sampled_from([tier, "default"])),
    }
    reading.read_whole(json.dumps(reply).encode())
    assert make_bill(catalog, served, reading.usage(len(content))).charge_nanos() <= hold
