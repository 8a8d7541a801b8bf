"""Frames go out whole, in order and as they arrive, and a stream is charged once however it ends."""

import json
import time
from decimal import Decimal

import anthropic
import openai
import pytest

from farebox.wire.sse import FrameSplitter
from tests.support.catalog import PROVIDER_KEY, STANDARD_CHARGE_USD
from tests.support.provider import RESET, Gate, Reply, Stall, frame, standard_answer
from tests.support.requests import (
    CHAT,
    DONE,
    MESSAGES,
    PATHS,
    STANDARD_USAGE,
    body_for,
    chat,
    completion,
    delta,
    finish,
    renamed,
    usage_chunk,
)
from tests.support.waiting import wait_until

STREAMED = chat(stream=True, stream_options={"include_usage": True})
ENDING = (finish(), usage_chunk(), DONE)


def read_exactly(response, expected):
    assert response.read(len(expected)) == expected


def interruption(body):
    """What came before our closing error frame."""
    before, _, error = body.rpartition(b"event: error\ndata: ")
    assert json.loads(error)["error"]["code"] == "stream_interrupted"
    assert error.endswith(b"\n\n")
    return before


def test_the_caller_has_the_first_frame_before_the_provider_sends_the_second(gateway, provider, account):
    gate = Gate()
    provider.script(Reply.sse(delta("one"), gate, delta("two"), *ENDING))
    with gateway.open_call(CHAT, STREAMED, key=account.key, timeout_seconds=10) as response:
        read_exactly(response, renamed(delta("one")))
        gate.open()
        assert response.read() == renamed(delta("two") + b"".join(ENDING))
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_crlf_frame_cut_between_cr_and_lf_arrives_first(gateway, provider, account):
    first, *rest = (piece.replace(b"\n", b"\r\n") for piece in (delta("one"), delta("two"), *ENDING))
    gate = Gate()
    provider.script(Reply.sse(first[:-1], Stall(0.05), b"\n" + rest[0][:-3], gate, rest[0][-3:], *rest[1:]))
    with gateway.open_call(CHAT, STREAMED, key=account.key, timeout_seconds=10) as response:
        read_exactly(response, renamed(first))
        gate.open()
        assert response.read() == renamed(b"".join(rest))
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_stream_cut_at_every_byte_leaves_the_same(gateway, provider, account):
    stream = 'data: {"choices":[{"delta":{"content":"北🙂\u2028"}}]}\n\n'.encode() + usage_chunk() + DONE
    provider.script(Reply.sse(*(step for byte in stream for step in (bytes([byte]), Stall(0.001)))))
    assert gateway.call(CHAT, STREAMED, key=account.key).body == renamed(stream)
    assert account.charges() == [STANDARD_CHARGE_USD]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_the_splitter_finds_the_same_frames_wherever_a_stream_is_cut(end):
    frames = [b": wait" + end * 2, b"id: 1" + end + "data: 北🙂".encode() + end * 2, b"data: x" + end * 2]
    stream = b"".join(frames)
    for cut in range(len(stream)):
        splitter = FrameSplitter()
        assert splitter.feed(stream[:cut]) + splitter.feed(stream[cut:]) == frames


def test_only_the_replys_own_model_field_changes(gateway, provider, account):
    tricky = b'data: {"choices":[{"delta":{"content":"small-1","model":"small-1"}}], "model" : %b}\n\n'
    split = b'id: 7\ndata: {"model":\ndata: %b,"choices":[{"logprobs":[NaN],"delta":{"content":"\\ud83d"}}]}\n\n'
    provider.script(Reply.sse(b": wait\n\n", tricky % b'"small-1"', split % b'"x"', *ENDING))
    expected = b": wait\n\n" + tricky % b'"fake/small"' + split % b'"fake/small"' + renamed(b"".join(ENDING))
    assert gateway.call(CHAT, STREAMED, key=account.key).body == expected


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
def test_every_protocol_streams_under_the_catalog_id(gateway, provider, account, protocol):
    frames = standard_answer().frames(protocol, STREAMED)
    provider.script(Reply.sse(*frames))
    response = gateway.call(PATHS[protocol], STREAMED, key=account.key)
    assert response.body == renamed(b"".join(frames)) != b"".join(frames)
    assert account.charges() == [STANDARD_CHARGE_USD]


@pytest.mark.parametrize("frames_read", [1, 4])
def test_a_caller_who_hangs_up_is_charged_what_the_provider_reports(gateway, provider, account, frames_read):
    gate = Gate()
    frames = [delta("one"), *ENDING]
    provider.script(Reply.sse(*frames[:frames_read], gate, *frames[frames_read:]))
    with gateway.open_call(CHAT, STREAMED, key=account.key) as response:
        read_exactly(response, renamed(b"".join(frames[:frames_read])))
    time.sleep(0.1)
    gate.open()
    wait_until(lambda: account.events("generation.settled"))
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_caller_who_stops_reading_is_charged_and_loses_nothing(gateway, provider, account):
    frames = [delta("x" * 100_000)] * 200 + list(ENDING)
    provider.script(Reply.sse(*frames))
    with gateway.open_call(CHAT, STREAMED, key=account.key) as response:
        wait_until(lambda: account.events("generation.settled"))
        assert account.charges() == [STANDARD_CHARGE_USD]
        assert response.read() == renamed(b"".join(frames))


def test_a_caller_who_stalls_a_huge_stream_is_charged_by_the_deadline(hasty_gateway, provider, account):
    provider.script(Reply.sse(*[delta("x" * 1_000_000)] * 60, *ENDING))
    with hasty_gateway.open_call(CHAT, STREAMED, key=account.key):
        (event,) = wait_until(lambda: account.events("generation.settled"))
    assert Decimal(event["charge_usd"]) >= STANDARD_CHARGE_USD


def test_a_frame_of_many_megabytes_passes(gateway, provider, account):
    frames = [delta("é" * 3_000_000), *ENDING]
    provider.script(Reply.sse(*frames))
    assert gateway.call(CHAT, STREAMED, key=account.key).body == renamed(b"".join(frames))


@pytest.mark.parametrize(
    "ending", [(finish(usage=STANDARD_USAGE),), (finish(), usage_chunk()[:-1]), (*ENDING[:2], DONE[:-2])]
)
def test_a_clean_close_after_usage_is_no_break(gateway, provider, account, ending):
    provider.script(Reply.sse(delta("one"), *ending))
    assert gateway.call(CHAT, STREAMED, key=account.key).body == renamed(delta("one") + b"".join(ending))
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_provider_that_stays_connected_after_its_last_frame_delays_nothing(gateway, provider, account):
    provider.script(Reply.sse(*ENDING, Stall()))
    with gateway.open_call(CHAT, STREAMED, key=account.key, timeout_seconds=10) as response:
        read_exactly(response, renamed(b"".join(ENDING)))
        assert account.charges() == [STANDARD_CHARGE_USD]
        assert response.read() == b""


@pytest.mark.parametrize("ending", [(), (RESET,), (delta("half")[:20],), (delta("half")[:20], RESET)])
def test_a_broken_stream_ends_in_an_error_and_is_estimated(hasty_gateway, provider, account, ending):
    provider.script(Reply.sse(delta("x" * 400), *ending))
    body = hasty_gateway.call(CHAT, STREAMED, key=account.key).body
    assert interruption(body).replace(b": keep-alive\n\n", b"") == renamed(delta("x" * 400))
    (event,) = account.events("generation.settled")
    prompt_tokens = -(-len(json.dumps(STREAMED["messages"])) // 4)
    assert (event["estimated"], Decimal(event["charge_usd"])) == (True, Decimal(prompt_tokens + 100 * 2) / 1_000_000)


def test_usage_that_came_just_before_a_reset_is_charged(gateway, provider, account):
    provider.script(Reply.sse(delta("one") + finish() + usage_chunk(), RESET))
    assert interruption(gateway.call(CHAT, STREAMED, key=account.key).body).endswith(renamed(usage_chunk()))
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_an_estimate_is_capped_at_the_hold(gateway, provider, account):
    provider.script(Reply.sse(delta("x" * 100_000), finish(), DONE))
    gateway.call(CHAT, STREAMED | {"max_tokens": 1}, key=account.key)
    (event,) = account.events("generation.settled")
    assert (event["estimated"], event["charge_usd"]) == (True, event["hold_usd"])
    assert account.charges()


def test_a_messages_stream_cut_before_its_last_usage_is_estimated(gateway, provider, account):
    start = frame({"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1}}})
    text = frame({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "x" * 200}})
    provider.script(Reply.sse(start, text))
    assert interruption(gateway.call(MESSAGES, body_for(MESSAGES, stream=True), key=account.key).body) == start + text
    assert account.events("generation.settled")[0]["estimated"]
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_first_reading_of_zero_is_neither_free_output_nor_a_reason_to_estimate(gateway, provider, account):
    zero = {"usage": {"input_tokens": 0, "output_tokens": 0}}
    start, stop = {"type": "message_start", "message": zero}, frame({"type": "message_stop"})
    for path, *frames in [
        (MESSAGES, frame(start | {"message": zero | {"stop_reason": "tool_use", "content": [{"input": "x"}]}}), stop),
        (MESSAGES, frame(start), frame({"type": "error", "error": {"type": "overloaded_error"}})),
        (CHAT, frame({"choices": [{"delta": {}}]} | zero), delta("x" * 400), finish(), DONE),
    ]:
        provider.script(Reply.sse(*frames))
        assert gateway.call(path, STREAMED, key=account.key).body.startswith(renamed(b"".join(frames)))
    assert account.charges() == [0, Decimal("0.000209")]
    provider.script(Reply.sse(frame({"type": "response.created", "response": zero})))
    assert interruption(gateway.call(PATHS["responses"], STREAMED, key=account.key).body)


def test_usage_that_follows_the_closing_frame_is_charged(gateway, provider, account):
    provider.script(Reply.sse(delta("a"), finish(), DONE, Stall(0.1), usage_chunk()))
    assert gateway.call(CHAT, chat(stream=True), key=account.key).body.endswith(DONE)
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_json_in_place_of_a_stream_is_relayed_and_charged(gateway, provider, account):
    provider.script(Reply.json(completion(), content_type="text/plain"))
    assert gateway.call(CHAT, STREAMED, key=account.key).json == completion(model="fake/small")
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_an_error_inside_a_200_is_relayed_and_not_charged(gateway, provider, account):
    error = frame({"error": {"message": "x" * 10_000}})
    provider.script(Reply.sse(error), Reply.json({"error": {"message": "overloaded"}}))
    assert gateway.call(CHAT, STREAMED, key=account.key).body == error
    response = gateway.call(CHAT, chat(), key=account.key)
    assert (response.status, response.json) == (502, {"error": {"message": "overloaded"}})
    assert (account.charges(), len(account.events("hold.released"))) == ([], 2)


@pytest.mark.parametrize("name", [b"", b"event: error\n"])
@pytest.mark.parametrize(
    "error",
    [
        {"error": {"message": "no"}},
        {"type": "error", "message": "no"},
        {"type": "response.failed", "response": {"error": {"message": "no"}}},
    ],
)
def test_an_error_inside_a_200_makes_each_sdk_raise(gateway, provider, account, name, error):
    provider.always(Reply.sse(b"%bdata: %b\n\n" % (name, json.dumps(error).encode())))
    with openai.OpenAI(base_url=gateway.base_url, api_key=account.key) as client, pytest.raises(openai.APIError):
        list(client.responses.create(model="fake/small", input="Hi", stream=True))
    with anthropic.Anthropic(base_url=gateway.url, api_key=account.key) as client, pytest.raises(anthropic.APIError):
        list(client.messages.create(model="fake/small", messages=[], max_tokens=9, stream=True))


def test_silence_gets_comments_and_the_deadline_ends_the_stream(hasty_gateway, provider, account):
    provider.script(Reply.sse(*[delta("word"), Stall(0.5)] * 20))
    started = time.monotonic()
    body = interruption(hasty_gateway.call(CHAT, STREAMED, key=account.key).body)
    assert time.monotonic() - started < 4
    assert body.count(b": keep-alive\n\n") >= 4
    assert set(body.split(b"\n\n")) == {b": keep-alive", renamed(delta("word")).rstrip(), b""}
    assert len(account.charges()) == 1


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "zstd"])
def test_a_compressed_reply_is_read_and_sent_plain(gateway, provider, account, encoding):
    provider.always(lambda request: Reply.standard(request, compress=encoding))
    assert gateway.call(CHAT, STREAMED, key=account.key).body.endswith(DONE)
    assert gateway.call(CHAT, chat(), key=account.key).json["model"] == "fake/small"
    assert account.charges() == [STANDARD_CHARGE_USD] * 2


@pytest.mark.parametrize("content_type", ["application/json", "text/plain"])
def test_a_stream_under_the_wrong_content_type_is_still_charged(gateway, provider, account, content_type):
    provider.script(Reply.sse(delta("one"), *ENDING, content_type=content_type))
    assert gateway.call(CHAT, STREAMED, key=account.key).body == renamed(delta("one") + b"".join(ENDING))
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_an_echoed_provider_key_is_redacted_even_across_reads(gateway, provider, account):
    echo = delta(f"key {PROVIDER_KEY}")
    middle = echo.index(PROVIDER_KEY.encode()) + 5
    provider.script(Reply.sse(echo[:middle], Stall(0.05), echo[middle:], *ENDING))
    assert gateway.call(CHAT, STREAMED, key=account.key).body.startswith(renamed(delta("key [redacted]")))
