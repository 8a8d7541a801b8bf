"""Fields that reach stored data or raise a bill, on the shipped catalog: each is refused, or held for in full."""

from decimal import Decimal

import pytest

from tests.gateway.conftest import shipped_catalog
from tests.support.accounts import Account
from tests.support.provider import Reply
from tests.support.requests import (
    CHAT,
    COUNT_INPUT_TOKENS,
    COUNT_TOKENS,
    MESSAGES,
    RESPONSES,
    at_once,
    body_for,
    charge_of,
    error_of,
    receipt_of,
)

ROUTER = "openrouter/deepseek/deepseek-v4-pro"
PDF_URL = "https://example.invalid/report.pdf"


def request(path, model, ceiling=1_000, **fields):
    limit = {"max_output_tokens" if path == RESPONSES else "max_tokens": ceiling}
    return path, body_for(path, model=model, **limit) | fields


def responses(model="gpt-6-luna", **fields):
    return request(RESPONSES, model, **fields)


def messages(model="claude-haiku-5-5", **fields):
    return request(MESSAGES, model, **fields)


def routed(model=ROUTER, **fields):
    return request(CHAT, model, **fields)


def said(*parts, role="user"):
    return [{"role": role, "content": list(parts)}]


def advisor(model="claude-fable-5-1"):
    return {"type": "advisor_20260301", "name": "advisor", "model": model, "max_uses": 3}


def added(tool):
    return said({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}, role="system")


def used(input_tokens, output_tokens, **more):
    return {"usage": {"input_tokens": input_tokens, "output_tokens": output_tokens} | more}


def svg(model):
    return {"type": "image_generation", "output_format": "svg", "svg": {"model": model}}


NAMED_CONTAINER = {"environment": {"type": "container_reference", "container_id": "main"}}
SKILL = {"type": "skill_reference", "skill_id": "skill_9"}
PERSISTENT = {"experimental": {"persistent": {"deadline": "24h"}}}

# The request, and the name that its refusal must give.
REFUSED = {
    "a router's files": (routed(tools=[{"type": "openrouter:files"}]), "openrouter:files"),
    "a router's named container": (
        responses(ROUTER, tools=[{"type": "openrouter:shell", "parameters": NAMED_CONTAINER}]),
        "openrouter:shell",
    ),
    "a router's session": (routed(session_id="s", tools=[{"type": "openrouter:bash"}]), "openrouter:bash"),
    "a router's advisor": (routed(tools=[{"type": "openrouter:advisor"}]), "openrouter:advisor"),
    "a router's fusion": (routed(tools=[{"type": "openrouter:fusion"}]), "openrouter:fusion"),
    "the fusion plugin": (routed(plugins=[{"id": "web"}, {"id": "fusion"}]), "fusion"),
    "a plugin that routes": (routed(plugins=[{"id": "pareto-router"}]), "pareto-router"),
    "a preset": (routed(preset="helpdesk"), "preset"),
    "a host's options": (routed(provider={"order": ["a"], "options": {"a": {"b": 1}}}), "provider.options"),
    "a route": (routed(route="fallback"), "route"),
    "a router's own limit": (routed(stop_server_tools_when=[{"type": "max_cost"}]), "stop_server_tools_when"),
    "store": (responses(store=True), "30 days"),
    "an earlier response": (responses(previous_response_id="resp_9"), "previous_response_id"),
    "an item": (responses(input=[{"type": "item_reference", "id": "msg_9"}], store=False), "msg_9"),
    "an item with no type": (responses(input=[{"id": "msg_9"}], store=False), "msg_9"),
    "reasoning": (responses(input=[{"type": "reasoning", "id": "rs_9", "summary": []}]), "rs_9"),
    "a drawing": (responses(input=[{"type": "image_generation_call", "id": "ig_9", "result": None}]), "ig_9"),
    "a file": (responses(input=said({"type": "input_file", "file_id": "file-9"})), "file-9"),
    "a file in a chat": (
        routed("gpt-6-luna", messages=said({"type": "file", "file": {"file_id": "file-9"}})),
        "file-9",
    ),
    "a document": (messages(messages=said({"type": "document", "source": {"type": "file", "file_id": "f9"}})), "f9"),
    "a vector store": (responses(tools=[{"type": "file_search", "vector_store_ids": ["vs_9"]}]), "vs_9"),
    "a container": (responses(tools=[{"type": "code_interpreter", "container": "cntr_9"}]), "cntr_9"),
    "a skill": (responses(tools=[{"type": "shell", "environment": {"skills": [SKILL]}}]), "skill_9"),
    "a tunnel": (responses(tools=[{"type": "mcp", "tunnel_id": "tunnel_9"}]), "tunnel_9"),
    "Claude's container": (messages(container={"id": "container_9"}), "container_9"),
    "Claude's skill": (messages(container={"skills": [SKILL | {"type": "custom"}]}), "skill_9"),
    "a spoken reply": (
        routed("gpt-audio-1.5", messages=[{"role": "assistant", "audio": {"id": "audio_9"}}]),
        "audio_9",
    ),
    "a voice": (routed("gpt-audio-1.5", audio={"voice": {"id": "voice_9"}}), "voice_9"),
    "a stored cache": (routed(extra_body={"google": {"cached_content": "cache_9"}}), "cache_9"),
    "access programs": (responses(access_programs={"cyber": "daybreak_blue"}), "access_programs"),
    "storage": (responses(storage_routing={"routing_key": "k"}), "storage_routing"),
    "an advisor that is not in the catalog": (messages(tools=[advisor("claude-mythos-5-1")]), "claude-mythos-5-1"),
    "an advisor at another provider": (messages(tools=[advisor("gpt-6-luna")]), "gpt-6-luna"),
    "an author with no name": (responses(tools=[svg(None)]), "svg.model"),
    "subagents": (responses(multi_agent={"enabled": True}), "multi_agent"),
    "persistent reasoning": (responses(reasoning=PERSISTENT), "persistent"),
    "persistent reasoning, later": (
        responses(input=[{"type": "configuration_update", "reasoning": PERSISTENT}]),
        "persistent",
    ),
}

ADVICE = used(9, 9, iterations=[used(2_000, 100_000, type="advisor_message", model="claude-fable-5-1")["usage"]] * 3)
DRAWING = {"image_gen": {"input_tokens": 100, "input_tokens_details": {"text_tokens": 100}, "output_tokens": 7_000}}
AUTHORED = {"type": "image_generation_call", "svg_usage": {"model": "gpt-6.3-astra"} | used(3_750, 48_000)["usage"]}
OWN_KEY = {"is_byok": True, "cost": 0.05, "cost_details": {"upstream_inference_cost": 1}}
WRITTEN_FOR_12_HOURS = {"cache_write_tokens": 16_000, "cache_write_tokens_details": {"ttl_12h_tokens": 16_000}}
SEARCH = {"type": "web_search"}
COMPACTED = used(0, 0, iterations=[used(1_000, 1_000, type="compaction")["usage"], used(2_000, 1_000)["usage"]])


def searched(count):
    return used(9_000 * count, 0) | {"tool_usage": {"web_search": {"num_requests": count}}}


def ran(item_type):
    return used(0, 0) | {"output": [{"type": item_type, "container_id": "cntr_1"}] * 3}


# The request, what the provider reports, and the bill for that.
SERVED = {
    "store left out": (responses(), used(100, 50), "0.000035"),
    "store null": (responses(store=None), used(100, 50), "0.000035"),
    "cache keys": (
        responses(prompt_cache_key="k", safety_identifier="k", prompt_cache_options={"comparison_response_id": "r"}),
        used(100, 50),
        "0.000035",
    ),
    "opaque tokens": (
        messages(diagnostics={"previous_message_id": "m"}, resumption={"token": "t"}, fallback_credit_token="t"),
        used(100, 50),
        "0.000035",
    ),
    "an advisor": (messages(tools=[advisor()]), ADVICE, "15.06"),
    "an advisor that is added later": (messages(messages=added(advisor())), ADVICE, "15.06"),
    "the operator's own key at a router": (
        routed("openrouter/anthropic/claude-sonnet-5.6", ceiling=100_000),
        used(100, 99_980, **OWN_KEY),
        "1.05275",
    ),
    "a router's fee on credit": (routed(), used(100, 50, cost=0.001), "0.001055"),
    "a drawing": (responses(tools=[{"type": "image_generation"}]), used(0, 0) | {"tool_usage": DRAWING}, "0.2105"),
    "an author": (
        responses(tools=[svg("gpt-6.3-astra")]),
        used(0, 0) | {"tool_usage": DRAWING, "output": [AUTHORED]},
        "2.1605",
    ),
    "a large shell": (
        responses(tools=[{"type": "shell", "environment": {"type": "container_auto", "memory_limit": "64g"}}]),
        ran("shell_call"),
        "1.92",
    ),
    "a large interpreter": (
        responses(tools=[{"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "64g"}}]),
        ran("code_interpreter_call"),
        "1.92",
    ),
    "a long cache on a part": (
        responses(
            "gpt-6.3-astra",
            ceiling=16,
            input=said({"type": "input_text", "text": "x" * 16_000, "prompt_cache_breakpoint": {"ttl": "12h"}}),
        ),
        used(16_000, 0, input_tokens_details=WRITTEN_FOR_12_HOURS),
        "0.32",
    ),
    "Claude at priority": (messages("claude-opus-5-6"), used(10, 1_000, service_tier="priority"), "0.02004"),
    "pro mode": (responses("gpt-5.6-sol", ceiling=16, reasoning={"mode": "pro"}), used(1_549, 16), "0.008225"),
    "a linked file": (
        responses("gpt-5.5-pro", input=said({"type": "input_file", "file_url": PDF_URL})),
        used(900_000, 1_000),
        "54.27",
    ),
    "a linked file on Astra": (
        responses("gpt-6.3-astra", ceiling=16, input=said({"type": "input_file", "file_url": PDF_URL})),
        used(900_000, 16),
        "14.40096",
    ),
    "a linked document": (
        messages("claude-fable-5-1", messages=said({"type": "document", "source": {"type": "url", "url": PDF_URL}})),
        used(990_000, 1_000),
        "9.95",
    ),
    "one search": (responses(tools=[SEARCH], max_tool_calls=1), searched(1), "0.0109"),
    "a hundred searches": (responses(tools=[SEARCH], max_tool_calls=100), searched(100), "1.18"),
    "searches that are added later": (
        responses(input=[{"type": "configuration_update", "tools": {"add": [SEARCH]}}]),
        searched(10),
        "0.109",
    ),
    "a trigger for compaction": (responses(input=[{"type": "compaction_trigger"}]), used(30_000, 1_000), "0.0035"),
    "compaction": (messages(context_management={"edits": [{"type": "compact_20260112"}]}), COMPACTED, "0.0013"),
    "ten pages": (
        messages("claude-fable-5-1", tools=[{"type": "web_fetch_20260318", "max_uses": 10}]),
        used(4_950_000, 10_000),
        "50",
    ),
    "usage in a refusal": (routed("gpt-6.3-astra"), used(100, 50) | {"error": {"message": "no"}}, "0.0028"),
}


@pytest.fixture(scope="module")
def rich(session_pump):
    return Account(session_pump, "100000")


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_by_name_with_nothing_held(shipped_gateway, provider, rich, case):
    (path, body), name = REFUSED[case]
    counter = {RESPONSES: [COUNT_INPUT_TOKENS], MESSAGES: [COUNT_TOKENS]}.get(path, [])
    for each in (path, *counter):
        response = shipped_gateway.call(each, body, key=rich.key)
        assert error_of(response)[:2] == (400, "unsupported_value")
        assert name in response.json["error"]["message"]
        assert error_of(response)[2] in body
    assert (provider.requests, rich.stored()["held_usd"], rich.events("hold.placed")) == ([], 0, [])


@pytest.mark.parametrize("case", SERVED)
def test_it_is_charged_its_bill_under_a_hold_that_covers_it(shipped_gateway, provider, new_account, case):
    (path, body), reply, bill = SERVED[case]
    account = new_account("1000")
    provider.script(Reply.json(reply, status=400 if "error" in reply else 200))
    response = shipped_gateway.call(path, body, key=account.key)
    receipt = receipt_of(shipped_gateway, account, response)
    assert Decimal(receipt["hold_usd"]) >= charge_of(response) == Decimal(bill)
    assert not (receipt["unpriced"] or receipt["estimated"])


def test_a_key_for_one_model_reaches_no_other(shipped_gateway, provider, new_account):
    key = new_account("1000").run("key", "create", "--models", "anthropic/claude-haiku-5-5", "--models", "*-luna")[
        "key"
    ]
    for (path, body), status in [
        (messages("claude-fable-5-1"), 404),
        (routed(f"{ROUTER}:online"), 404),
        (messages(tools=[advisor()]), 400),
        (messages(messages=added(advisor())), 400),
        (responses(tools=[svg("gpt-6.3-astra")]), 400),
    ]:
        assert shipped_gateway.call(path, body, key=key).status == status
    assert not provider.requests
    assert shipped_gateway.call(*messages(tools=[advisor("claude-haiku-5-5")]), key=key).status == 200


def test_twenty_calls_with_an_added_advisor_cannot_overspend_two_cents(shipped_gateway, provider, new_account):
    account = new_account("0.02")
    provider.always(Reply.json(ADVICE))
    calls = at_once(20, lambda _: shipped_gateway.call(*messages(messages=added(advisor())), key=account.key))
    assert {error_of(call.result())[1] for call in calls} == {"insufficient_credit"}
    assert (provider.requests, account.charges()) == ([], [])


def test_tools_that_run_at_the_caller_are_not_held_as_the_providers(shipped_gateway, new_account):
    account = new_account()
    for path, body in [
        responses("gpt-6.3-astra"),
        responses("gpt-6.3-astra", tools=[{"type": "shell", "environment": {"type": "local"}}]),
        messages("claude-opus-5-6", tools=[{"type": "wait_20261101", "name": "wait"}]),
    ]:
        response = shipped_gateway.call(path, body, key=account.key)
        assert Decimal(receipt_of(shipped_gateway, account, response)["hold_usd"]) < Decimal("0.08")


def test_a_project_whose_default_is_priority_is_covered_once_the_catalog_says_so(start_gateway, provider, account):
    catalog = shipped_catalog(provider.url).replace(
        "[providers.openai]", '[providers.openai]\ndefault_tier = "priority"'
    )
    gateway = start_gateway(catalog)
    provider.script(Reply.json(used(10, 1_000) | {"service_tier": "priority"}))
    response = gateway.call(*responses("gpt-6.3-astra"), key=account.key)
    assert Decimal(receipt_of(gateway, account, response)["hold_usd"]) >= charge_of(response) == Decimal("0.08016")
