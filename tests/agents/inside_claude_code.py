"""Claude Code, with the shipped catalog and the documented settings."""

import json
from decimal import Decimal

import pytest

from tests.agents.reasoning_model import message_events, stream_of
from tests.support.provider import standard_answer

OPUS, SONNET, HAIKU, FABLE = "claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5", "claude-fable-5-2"
ASK = ("claude", "--print", "Say hello")


@pytest.fixture(autouse=True)
def settings(bench):
    bench.set_up("Claude Code")
    assert bench.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] == "1"


def tool_use(name, **arguments):
    message = standard_answer(OPUS).body("messages")
    block = {"type": "tool_use", "id": "toolu_1", "name": name, "input": arguments}
    return stream_of(message_events(message | {"content": [block], "stop_reason": "tool_use"}))


def test_a_turn_needs_no_model_to_be_named(bench):
    assert bench.turn(*ASK) == [OPUS]
    bench.assert_hold_is_documented("Claude Code")


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("haiku", HAIKU),
        ("sonnet", SONNET),
        ("opus", OPUS),
        ("fable", FABLE),
        ("best", OPUS),
        ("opusplan", SONNET),
        ("sonnet[1m]", SONNET),
        ("opus[1m]", OPUS),
        ("claude-sonnet-5-6[1m]", SONNET),
        ("anthropic/claude-sonnet-5-6", SONNET),
        ("anthropic/claude-sonnet-5-6[1m]", SONNET),
    ],
)
def test_each_shorthand_is_served(bench, name, model):
    assert bench.turn(*ASK, "--model", name) == [model]


def test_a_tools_output_goes_back_to_the_model(bench, provider):
    provider.script(tool_use("Bash", command="expr 1000 + 337"))
    assert bench.turn(*ASK, "--allowedTools", "Bash") == [OPUS, OPUS]
    parts = provider.requests[1].json["messages"][-1]["content"]
    assert [part["content"] for part in parts if part["type"] == "tool_result"] == ["1337"]


@pytest.mark.parametrize(
    ("choice", "model"),
    [
        ({"subagent_type": "Explore"}, OPUS),
        ({"subagent_type": "statusline-setup"}, SONNET),
        ({"model": "haiku"}, HAIKU),
    ],
)
def test_a_subagent_is_served(bench, provider, choice, model):
    provider.script(tool_use("Agent", description="Greet", prompt="Say hello", run_in_background=False, **choice))
    assert bench.turn(*ASK) == [OPUS, model, OPUS]


def test_a_tool_that_it_loads_later_holds_only_its_text(bench, provider):
    provider.script(tool_use("ToolSearch", query="select:WebFetch"))
    assert bench.turn(*ASK) == [OPUS, OPUS]
    assert b'"tool_reference"' in provider.requests[1].body
    assert max(bench.holds()) - min(bench.holds()) < Decimal("0.05")


def test_a_background_task_runs_on_the_small_model(bench):
    hooks = {"Stop": [{"hooks": [{"type": "prompt", "prompt": "Is it done?"}]}]}
    assert bench.turn(*ASK, "--settings", json.dumps({"hooks": hooks})) == [OPUS, HAIKU]


def test_auto_modes_safety_check_reaches_the_provider(bench, provider):
    bench.turn(*ASK, "--permission-mode", "auto")
    assert provider.requests[0].json["safeguards"]
    assert "dangerous-tool-use" in provider.requests[0].headers["anthropic-beta"]


def test_a_web_search_is_served_with_a_larger_hold(bench, provider):
    provider.script(tool_use("WebSearch", query="bus fares"))
    assert bench.turn(*ASK, "--allowedTools", "WebSearch") == [OPUS] * 3
    bench.assert_hold_is_documented("Claude Code, during a web search")


def test_web_search_can_be_turned_off(bench, provider):
    provider.script(tool_use("WebSearch", query="bus fares"))
    assert bench.turn(*ASK, "--disallowedTools", "WebSearch") == [OPUS] * 2
    bench.assert_hold_is_documented("Claude Code")


def test_a_lower_ceiling_lowers_the_hold(bench):
    bench.env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = "32000"
    bench.turn(*ASK)
    bench.assert_hold_is_documented("Claude Code, with `CLAUDE_CODE_MAX_OUTPUT_TOKENS=32000`")


def test_an_overdraft_lets_a_small_balance_work(bench, new_account):
    bench.account = new_account("1", "--overdraft", "20")
    bench.env["ANTHROPIC_AUTH_TOKEN"] = bench.account.key
    assert bench.turn(*ASK) == [OPUS]


def test_a_balance_below_the_hold_is_refused_in_words_that_the_user_sees(bench, new_account, provider):
    bench.env["ANTHROPIC_AUTH_TOKEN"] = new_account("1").key
    assert "needs a hold of" in bench.run(*ASK, status=1)
    assert bench.refusals() == ["insufficient_credit"]
    assert provider.requests == []
