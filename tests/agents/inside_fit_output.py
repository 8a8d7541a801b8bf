"""With `--fit-output` and no overdraft, the clients that ask for the most can use nearly all of their money."""

import itertools
import json
from decimal import Decimal

import pytest

from tests.agents.bench import Bench
from tests.agents.clients import CLIENTS, vercel
from tests.agents.reasoning_model import ReasoningModel
from tests.support.provider import TEXT

DAY_USD = 20
FULL_BYTES, TURN_BYTES = 400_000, 20_000
MOST_REQUESTS = 400


class Conversation:
    """A real agent's request after a tool call, made longer by repeating that call with a file as its result."""

    def __init__(self, bench, client):
        bench.provider.always(ReasoningModel(client.tool_call, tool_turns=1))
        bench.set_up(client.heading)
        bench.run(*client.command)
        first, second = bench.provider.requests
        self._gateway, self._path, self._request = bench.gateway, second.path, second.json
        self._headers = {name: text for name, text in second.headers.items() if name.startswith("anthropic-")}
        self._history = self._request.get("messages") or self._request["input"]
        turn = self._history[len(first.json.get("messages") or first.json["input"]) :]
        # An agent marks only its latest turn for the cache.
        unmarked = json.loads(
            json.dumps(turn), object_hook=lambda part: {n: part[n] for n in part if n != "cache_control"}
        )
        self._turn = json.dumps(unmarked).replace(client.tool_result, "A line of a file. " * (TURN_BYTES // 18), 1)
        self._insert_at = -len(turn)

    @property
    def body(self):
        return json.dumps(self._request, separators=(",", ":")).encode()

    def send(self, key):
        return self._gateway.call(self._path, self.body, key=key, headers=self._headers)

    def grow(self):
        """Add a turn, unless it is full, and say whether it did."""
        has_room = len(self.body) < FULL_BYTES
        if has_room:
            self._history[self._insert_at : self._insert_at] = json.loads(self._turn)
        return has_room


def ordinary_work(conversation, model):
    """Mostly short replies and a warm cache. The day ends with the conversation full, where a hold is largest."""
    for turn in itertools.count(1):
        model.output_tokens = 12_000 if turn % 10 == 0 else 600
        if turn % 4 == 0:
            model.cached_tokens = 0
        yield
        conversation.grow()


def dearest_work(conversation, model):
    """Each reply runs to the ceiling that it is sent, and each full prompt is written to the cache afresh."""
    while conversation.grow():
        pass
    model.output_tokens = 128_000
    while True:
        model.cached_tokens = 0
        yield


@pytest.mark.usefixtures("within_one_day")
@pytest.mark.parametrize("work", [ordinary_work, dearest_work])
@pytest.mark.parametrize(("limit", "code"), [("spend cap", "spend_rate_exceeded"), ("budget", "budget_exceeded")])
@pytest.mark.parametrize("name", ["claude_code", "codex"])
def test_an_agent_spends_most_of_a_day_and_no_more(bench, provider, pump, new_account, capsys, name, limit, code, work):
    conversation = Conversation(bench, CLIENTS[name])
    if limit == "spend cap":
        account = new_account("100", "--spend-cap", f"{DAY_USD}/day", "--fit-output")
        key = account.key
    else:
        account = new_account("100")
        key = account.key_for("agent", "--budget", f"{DAY_USD}/day", "--fit-output")
    model = ReasoningModel()
    provider.always(model)

    for _ in itertools.islice(work(conversation, model), MOST_REQUESTS):
        reply = conversation.send(key)
        if "retry-after" in reply.headers:  # an earlier request's hold has yet to come back
            pump.drain()
            reply = conversation.send(key)
        if reply.status != 200:
            break

    assert reply.status != 200 and reply.json["error"]["code"] == code
    assert len(conversation.body) >= FULL_BYTES
    assert sorted(account.charges()) == sorted(model.bills())
    share = sum(model.bills()) / DAY_USD
    with capsys.disabled():
        print(f"\n{name}, {limit}, {work.__name__}: {share:.1%} of the day in {len(model.usages)} requests")
    assert Decimal("0.85") <= share <= 1, reply.json


@pytest.mark.parametrize("name", ["claude_code", "codex"])
def test_an_agent_works_on_less_than_its_usual_hold(bench, provider, new_account, name):
    client = CLIENTS[name]
    bench.account = new_account("1", "--fit-output")
    model = ReasoningModel(client.tool_call, tool_turns=5)
    provider.always(model)
    bench.set_up(client.heading)

    assert bench.run(*client.command).strip() == TEXT
    assert [usage.output for usage in model.usages] == [model.output_tokens] * 6
    assert sorted(bench.account.charges()) == sorted(model.bills())


@pytest.fixture(scope="module")
def resellers_gateway(make_shipped_gateway):
    with make_shipped_gateway(markup_percent=20) as gateway:
        yield gateway


@pytest.mark.parametrize(
    ("maker", "name", "reply_tokens"),
    [("openai", "gpt-6.2-sol", 600), ("openai", "gpt-6.3-astra", 300), ("anthropic", "claude-opus-5-6", 600)],
)
def test_a_dollar_serves_a_chat_of_twenty_turns(
    resellers_gateway, provider, new_account, tmp_path, capsys, maker, name, reply_tokens
):
    client = vercel("chat", maker, name)
    bench = Bench(resellers_gateway, provider, new_account("1", "--fit-output"), tmp_path)
    model = ReasoningModel(output_tokens=reply_tokens)
    provider.always(model)
    bench.set_up(client.heading)

    assert bench.run(*client.command).splitlines() == [TEXT] * 20

    assert [usage.output for usage in model.usages] == [reply_tokens] * 20, "a ceiling cut a reply short"
    charges = bench.account.charges()
    assert sorted(charges) == sorted(bill * Decimal("1.2") for bill in model.bills())
    with capsys.disabled():
        print(f"\n{name}: the chat cost ${sum(charges):.2f}")
    assert bench.refusals() == []
    assert sum(charges) <= 1
