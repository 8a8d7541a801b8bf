"""Every client, given only the gateway's address and a key: it works, and says why when a limit stops it."""

import re
from decimal import Decimal

import pytest

from tests.agents.clients import CLIENTS
from tests.agents.reasoning_model import ReasoningModel, references
from tests.support.provider import TEXT, Reply

TOOL_TURNS = 5
# The ids that a client sends without their content, for each earlier turn.
REFERENCES = {"vercel": ["rs", "msg"], "vercel_streamed": ["rs", "msg"], "langchain": ["rs"], "agents_sdk": ["rs"]}


@pytest.mark.parametrize("name", CLIENTS)
def test_a_tool_loop_is_served_and_charged(bench, provider, name):
    client = CLIENTS[name]
    model = ReasoningModel(client.tool_call, TOOL_TURNS)
    provider.always(model)
    bench.set_up(client.heading)
    if name == "codex":  # The docs turn its web search off, which is not its default.
        bench.codex_config.write_text(bench.codex_config.read_text().replace('web_search = "disabled"', ""))

    assert bench.run(*client.command).strip() == TEXT

    assert bench.refusals() == []
    assert len(provider.requests) == TOOL_TURNS + 1
    last = provider.requests[-1]
    assert last.body.count(client.tool_result.encode()) >= TOOL_TURNS
    assert [reference.split("_")[0] for reference in references(last.json)] == REFERENCES.get(name, []) * TOOL_TURNS
    assert sorted(bench.account.charges()) == sorted(model.bills())
    holds = bench.holds()
    assert max(holds) < min(holds) * 11 / 10, "a few short turns should add little to a hold"


@pytest.mark.parametrize("name", ["pydantic_ai", "pydantic_ai_anthropic"])
def test_pydantic_ais_own_price_for_an_alias_is_the_charge(bench, provider, name):
    provider.always(ReasoningModel(CLIENTS[name].tool_call, tool_turns=1))
    bench.set_up(CLIENTS[name].heading)
    assert Decimal(bench.run(*CLIENTS[name].command, "--cost")) == sum(bench.account.charges()) > 0


@pytest.mark.usefixtures("within_one_day")
@pytest.mark.parametrize("limit", ["account's spend cap", "resource's budget"])
@pytest.mark.parametrize("name", ["claude_code", "codex", "vercel", "langchain", "pydantic_ai_anthropic", "agents_sdk"])
def test_a_monthly_limits_reason_is_shown_within_30_seconds(bench, provider, new_account, name, limit):
    if limit == "account's spend cap":
        key = new_account("100", "--spend-cap", "10/month").key
    else:
        key = bench.account.key_for("app", "--budget", "10/month")
    spend_nearly_ten_dollars(bench, key)
    bench.set_up(CLIENTS[name].heading, key)

    shown = bench.run(*CLIENTS[name].command, status=1, timeout_seconds=30)

    assert re.search(rf"\$0\.07\d* is left of the {limit} of \$10\.00 per month\. It resets at \d{{4}}-\d\d-01", shown)
    assert provider.requests == []


def spend_nearly_ten_dollars(bench, key):
    request = {"model": "gpt-6.3-astra", "input": "Write a book.", "max_output_tokens": 124_000}
    bench.provider.always(lambda received: Reply.standard(received, output_tokens=request["max_output_tokens"]))
    for _ in range(2):
        assert bench.gateway.call("/v1/responses", request, key=key).status == 200
        bench.account.balance()  # waits for settlement
    bench.provider.reset()
