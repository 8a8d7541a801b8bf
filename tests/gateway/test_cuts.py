"""A call that Farebox cuts is charged for the work that the provider will bill."""

import json
import time
from decimal import Decimal

import pytest

from tests.gateway.conftest import full_catalog, logged
from tests.gateway.test_provider_fields import PDF_URL, advisor, messages, responses, routed, said
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.cli import run_cli
from tests.support.provider import Gate, Reply, Stall, frame
from tests.support.requests import CHAT, DONE, RESPONSES, body_for, chat, delta, finish, receipt_of, usage_chunk
from tests.support.waiting import wait_until

CREATED = frame({"type": "response.created", "response": {"service_tier": "auto"}})
SLOW_MCP = {"type": "mcp", "server_label": "slow", "server_url": "https://example.invalid/mcp"}
LINKED_FILE = said({"type": "input_file", "file_url": PDF_URL})
ENDLESS = [step for _ in range(300) for step in (delta("word"), Stall(0.1))]
STREAMED = chat(model="full/m", stream=True, stream_options={"include_usage": True})


def item(**fields):
    return frame({"type": "response.output_item.done", "item": fields})


def started(input_tokens):
    return frame({"type": "message_start", "message": {"usage": {"input_tokens": input_tokens, "output_tokens": 1}}})


def block(**fields):
    return frame({"type": "content_block_start", "content_block": fields})


def counted(event, name, **wanted):
    lines = [line for line in event["bill"]["lines"] if all(line.get(key) == value for key, value in wanted.items())]
    return sum(line["count"] for line in lines if line["item"] == name)


@pytest.fixture
def cut(shipped_gateway, provider, new_account):
    """The settle event of a request whose provider sends these frames and then nothing, for the second that we wait."""
    account = new_account("1000")

    def cut(request, *frames, then=()):
        path, body = request
        provider.script(Reply.sse(*frames, Stall()) if frames else Reply(before=[Stall()]), *then)
        response = shipped_gateway.call(path, body | {"stream": bool(frames)}, key=account.key)
        assert (b"stream_interrupted" if frames else b"provider_timeout") in response.body
        (event,) = account.events("generation.settled")
        assert (event["cut"], event["estimated"]) == ("silence", True)
        assert account.charges() == [Decimal(event["charge_usd"])]
        assert logged(shipped_gateway, response)["CutCalls"] == [1]
        assert receipt_of(shipped_gateway, account, response)["cut"] == "silence"
        return event

    return cut


@pytest.mark.parametrize(
    ("asked", "frames"),
    [
        (responses("gpt-5.5-pro", ceiling=128_000), []),
        (responses("gpt-5.5-pro", ceiling=128_000), [CREATED, item(type="reasoning", encrypted_content="x")]),
        (messages("claude-fable-5-1", ceiling=128_000), [started(20), block(type="thinking", thinking="")]),
        (routed("openrouter/google/gemini-4-argon", ceiling=None), [b": PROCESSING\n\n"]),
    ],
    ids=["no stream", "hidden reasoning", "omitted thinking", "excluded reasoning"],
)
def test_time_with_no_output_is_charged_as_output(cut, asked, frames):
    event = cut(asked, *frames)
    assert 49 <= counted(event, "output") < 500
    assert counted(event, "input") > 0
    assert Decimal(event["charge_usd"]) <= Decimal(event["hold_usd"])


def test_frames_that_carry_no_text_do_not_hide_the_time(cut):
    event = cut(routed(), *[step for _ in range(5) for step in (delta(""), Stall(0.2))])
    assert counted(event, "output") >= 88


def test_time_in_which_output_was_arriving_is_not_counted_twice(hasty_gateway, provider, account):
    provider.script(Reply.sse(*ENDLESS))
    body = hasty_gateway.call(CHAT, STREAMED, key=account.key).body
    (event,) = account.events("generation.settled")
    assert event["cut"] == "deadline"
    assert body.count(b"word") <= counted(event, "output") < body.count(b"word") + 100  # Three seconds would be 150.


def test_the_estimate_stops_at_the_ceiling_and_is_at_the_tier_that_was_asked_for(cut):
    event = cut(responses("gpt-6.3-astra", ceiling=20, service_tier="priority"), CREATED)
    assert counted(event, "output", rate_usd="80.00") == 20


def test_finished_pictures_and_those_shown_in_part_are_charged(cut):
    pictures = [item(type="image_generation_call", id=f"ig_{number}", result="AAAA") for number in range(4)]
    previews = [frame({"type": "response.image_generation_call.partial_image", "item_id": f"ig_{n}"}) for n in (3, 4)]
    event = cut(responses(tools=[{"type": "image_generation"}, SLOW_MCP]), CREATED, *previews, *pictures)
    assert counted(event, "image_output") == 5 * 8_000
    assert Decimal(event["charge_usd"]) >= Decimal("1.05")


def test_finished_searches_are_charged_with_what_the_model_read_again(cut):
    results = block(type="web_search_tool_result", content=[{"encrypted_content": "x" * 400}])
    failure = block(type="web_search_tool_result", content={"error_code": "unavailable"})
    event = cut(messages(tools=[{"type": "web_search_20250305"}]), started(100), results, results, failure)
    assert counted(event, "web_search", reported=True) == 2
    assert counted(event, "input", reported=None) > 2 * 40_000


def test_a_container_that_has_started_is_charged(cut):
    tool = {"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "4g"}}
    begun = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1", "status": "in_progress"}
    event = cut(responses(tools=[tool]), frame({"type": "response.output_item.added", "item": begun}))
    assert counted(event, "code_interpreter") == 4


def test_what_a_callers_own_server_fed_the_model_is_charged(cut):
    event = cut(responses(tools=[SLOW_MCP]), CREATED, item(type="mcp_call", output="x" * 400_000))
    assert counted(event, "input") > 100_000


def test_advice_is_charged_at_the_advisors_rates(cut):
    advice = block(type="advisor_tool_result", content={"text": "x" * 40_000})
    event = cut(messages(tools=[advisor()]), started(100), block(type="server_tool_use", name="advisor"), advice)
    assert counted(event, "output", model="anthropic/claude-fable-5-1") == 10_000


@pytest.mark.parametrize(
    ("count", "tokens"), [(Reply.json({"input_tokens": 900_000}), 900_000), (Reply(status=500), 100_000)]
)
def test_a_file_is_estimated_by_the_counter_or_else_by_its_allowance(cut, provider, count, tokens):
    answer = frame({"type": "response.output_text.delta", "delta": "Yes."})
    event = cut(responses("gpt-6.3-astra", input=LINKED_FILE, tools=[SLOW_MCP]), CREATED, answer, then=[count])
    assert provider.requests[1].path == "/v1/responses/input_tokens"
    assert tokens <= counted(event, "input") < tokens + 100


def test_what_was_reported_is_never_capped_at_the_hold(cut):
    event = cut(messages("claude-fable-5-1"), started(990_000))
    assert Decimal(event["hold_usd"]) < 1 < Decimal("9.9") < Decimal(event["charge_usd"])


def test_a_frame_that_never_ends_is_cut_at_64_mib(gateway, provider, account):
    provider.script(Reply.sse(b"data: ", *[b"x" * (1 << 20)] * 200, Stall()))
    assert b"one frame was over 67,108,864 bytes" in gateway.call(CHAT, chat(stream=True), key=account.key).body
    (event,) = account.events("generation.settled")
    assert (event["cut"], counted(event, "output")) == ("size", 8_192)


def test_a_cut_is_refunded_once(hasty_gateway, provider, account):
    provider.script(Reply(before=[Stall()]))
    generation_id = hasty_gateway.call(CHAT, chat(), key=account.key).headers["x-farebox-generation-id"]
    assert account.balance()["balance_usd"] < 10
    for _ in range(2):
        assert run_cli("credit", "refund", generation_id).status == 0
        assert account.balance()["balance_usd"] == 10


def cancel(gateway, response, key):
    return gateway.call(f"/v1/generations/{response.headers['x-farebox-generation-id']}/cancel", b"", key=key)


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_cancel_stops_a_stream_within_three_seconds(gateway, hasty_gateway, provider, account, is_elsewhere):
    provider.script(Reply.sse(*ENDLESS))
    with gateway.open_call(CHAT, STREAMED, key=account.key) as response:
        assert cancel(hasty_gateway if is_elsewhere else gateway, response, account.key).status == 200
        asked = time.monotonic()
        body = response.read()
        assert time.monotonic() - asked < 3
    assert "cancelled" in json.loads(body.rpartition(b"data: ")[2])["error"]["message"]
    (event,) = account.events("generation.settled")
    assert (event["cut"], event["estimated"]) == ("cancelled", True)
    assert 0 < account.charges()[0] < Decimal("0.001")
    assert cancel(gateway, response, account.key).json["status"] == "ended"


def test_only_its_own_resource_can_cancel_a_stream(gateway, provider, account, new_account):
    gate, others = Gate(), [account.key_for("other"), new_account().key]
    provider.script(Reply.sse(delta("one"), gate, finish(), usage_chunk(), DONE))
    with gateway.open_call(CHAT, STREAMED, key=account.key) as response:
        assert [cancel(gateway, response, key).status for key in others] == [404, 404]
        time.sleep(2.2)  # One poll.
        gate.open()
        assert response.read().endswith(DONE)
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_provider_that_runs_on_is_read_to_its_end(gateway, provider, account):
    gate = Gate()
    provider.script(Reply.sse(delta("one"), gate, finish(), usage_chunk(), DONE))
    with gateway.open_call(CHAT, STREAMED | {"model": "plain/m"}, key=account.key) as response:
        assert cancel(gateway, response, account.key).json["status"] == "running"
        gate.open()
        assert response.read().endswith(DONE)
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_hang_up_stops_a_provider_that_stops(gateway, provider, account):
    provider.script(Reply.sse(*ENDLESS))
    with gateway.open_call(CHAT, STREAMED, key=account.key) as response:
        response.readline()
    (event,) = wait_until(lambda: account.events("generation.settled"))
    assert (event["cut"], len(account.charges())) == ("hung_up", 1)


def test_a_hang_up_just_before_the_usage_is_charged_that_usage(gateway, provider, account):
    provider.script(Reply.sse(delta("one"), Stall(0.2), finish(), usage_chunk(), DONE))
    with gateway.open_call(CHAT, STREAMED, key=account.key) as response:
        response.readline()
    wait_until(lambda: account.events("generation.settled"))
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_the_catalog_sets_the_rate_of_hidden_output(start_gateway, provider, account):
    catalog = "output_tokens_per_second = 2_000\n" + full_catalog(provider.url)
    gateway = start_gateway(catalog, {"FAREBOX_PROVIDER_SILENCE_SECONDS": 0.5})
    provider.script(Reply(before=[Stall()]))
    gateway.call(RESPONSES, body_for(RESPONSES), key=account.key)
    assert counted(account.events("generation.settled")[0], "output") >= 990
