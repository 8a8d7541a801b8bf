"""Codex, with the shipped catalog and the documented settings."""

import json
import tomllib

import pytest

from tests.agents.reasoning_model import Usage, response_events, stream_of
from tests.support.provider import Reply, standard_answer

DEFAULT = "gpt-6.3-astra"
EXEC = ("codex", "exec", "--skip-git-repo-check", "--strict-config")


@pytest.fixture(autouse=True)
def config(bench):
    bench.set_up("Codex")
    assert tomllib.loads(bench.codex_config.read_text())["analytics"] == {"enabled": False}
    return bench.codex_config


def output(item):
    return stream_of(response_events(standard_answer(DEFAULT).body("responses") | {"output": [item]}))


def command(**arguments):
    script = f"text(await tools.exec_command({json.dumps(arguments)}))"
    return output(
        {"type": "custom_tool_call", "call_id": "1", "namespace": "functions", "name": "exec", "input": script}
    )


def collaborate(name, **arguments):
    call = {"type": "function_call", "call_id": name, "namespace": "collaboration", "name": name}
    return output(call | {"arguments": json.dumps(arguments)})


def test_a_turn_needs_no_model_to_be_named(bench):
    assert bench.turn(*EXEC, "Say hello") == [DEFAULT]
    bench.assert_hold_is_documented("Codex")


def test_every_model_that_it_offers_is_served(bench, provider):
    known = json.loads(bench.run("codex", "debug", "models"))["models"]
    offered = [model["slug"] for model in known if model["visibility"] == "list"]
    assert DEFAULT in offered
    for name in offered[:-1]:
        bench.run(*EXEC, "--model", name, "Say hello")
    assert bench.turn(*EXEC, "--model", offered[-1], "Say hello") == offered


def test_a_small_model_has_a_small_hold(bench):
    assert bench.turn(*EXEC, "--model", "openai/gpt-6-luna", "Say hello") == ["gpt-6-luna"]
    bench.assert_hold_is_documented("Codex, on a small model")


def test_its_own_tool_search_holds_only_its_text(bench, provider):
    bench.turn(*EXEC, "--model", "gpt-5.5", "Say hello")
    (request,) = provider.requests
    assert "tool_search" in [tool["type"] for tool in request.json["tools"]]
    assert max(bench.holds()) < Usage("gpt-5.5", input=2 * len(request.body), output=128_000).bill_usd


def test_its_hidden_reviewer_model_is_served(bench):
    assert bench.turn(*EXEC, "--model", "codex-auto-review", "Say hello") == ["gpt-5.6-luna"]


def test_a_code_review_is_served(bench):
    assert bench.turn(*EXEC, "review", "Look at everything") == [DEFAULT]


def test_a_tools_output_goes_back_to_the_model(bench, provider):
    provider.script(command(cmd="expr 1000 + 337"))
    assert bench.turn(*EXEC, "Add them") == [DEFAULT] * 2
    assert '"output":"1337' in provider.requests[1].json["input"][-1]["output"][-1]["text"]


def test_an_automatic_approval_is_served(bench, provider):
    verdict = [{"type": "output_text", "text": json.dumps({"outcome": "deny", "rationale": "Sums can wait."})}]
    provider.script(
        command(cmd="expr 1000 + 337", sandbox_permissions="require_escalated", justification="To add."),
        output({"type": "message", "role": "assistant", "content": verdict}),
    )
    assert bench.turn(*EXEC, "--approve-for-me", "Add them") == [DEFAULT] * 3
    assert b"Sums can wait." in provider.requests[2].body


def test_a_subagent_is_served(bench, provider):
    steps = [collaborate("spawn_agent", task_name="greet", message="Say hello"), collaborate("wait_agent")]

    def is_subagents(request):
        return any(item.get("recipient") == "/root/greet" for item in request.json["input"])

    provider.always(lambda request: steps.pop(0) if steps and not is_subagents(request) else Reply.standard(request))
    assert set(bench.turn(*EXEC, "Delegate")) == {DEFAULT}
    assert any(map(is_subagents, provider.requests))


@pytest.mark.parametrize("is_disabled", [True, False])
def test_the_setting_keeps_web_search_out_of_the_hold(bench, config, is_disabled):
    if not is_disabled:
        config.write_text(config.read_text().replace('web_search = "disabled"', ""))
    assert bench.turn(*EXEC, "--model", "farebox/auto", "Say hello") == ["gpt-6.2-sol"]
    bench.assert_hold_is_documented("Codex, on a route" if is_disabled else "Codex, on a route with web search")
