"""The faults that other tests inject really happen on the wire."""

import gzip
import time
import zlib

import openai
import pytest
import zstandard

from tests.support.http import call, open_call
from tests.support.provider import RESET, Gate, Reply, Stall


def test_a_gate_holds_back_the_rest_and_a_reset_breaks_the_connection(provider):
    gate = Gate()
    provider.script(Reply.sse(b"one\n", gate, b"two\n", RESET))
    with open_call(provider.url, b"{}") as response:
        assert response.read1() == b"one\n"
        gate.wait_for()
        gate.open()
        assert response.read1() == b"two\n"
        with pytest.raises(ConnectionResetError):
            response.read1()


def test_a_stall_can_come_before_the_status_line(provider):
    provider.script(Reply.json({}, status=429, headers={"Retry-After": "3"}, before=[Stall(0.1)]))
    started = time.monotonic()
    response = call(provider.url, b"{}")
    assert time.monotonic() - started >= 0.1
    assert (response.status, response.headers["retry-after"], response.body) == (429, "3", b"{}")


@pytest.mark.parametrize(
    ("encoding", "inflate"),
    [("gzip", gzip.decompress), ("deflate", zlib.decompress), ("zstd", lambda data: zstandard.decompress(data, 99))],
)
def test_a_reply_can_be_compressed(provider, encoding, inflate):
    provider.script(Reply.sse(b"one", b"two", compress=encoding))
    assert inflate(call(provider.url, b"{}").body) == b"onetwo"


def test_the_largest_body_is_recorded_as_sent(provider):
    body = b'{ "model" : "m" }'.ljust(50 * 1024 * 1024)
    response = call(f"{provider.base_url}/messages?beta=true", body, key="secret")
    assert response.json["usage"] == {"input_tokens": 100, "output_tokens": 50}
    (request,) = provider.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/messages?beta=true", "Bearer secret")
    assert request.body == body


def test_the_real_model_reports_usage_within_its_ceiling(real_model):
    with openai.OpenAI(base_url=real_model.base_url, api_key=real_model.key) as client:
        messages = [{"role": "user", "content": "Hello"}]
        reply = client.chat.completions.create(model=real_model.model, messages=messages, max_tokens=4)
    assert 0 < reply.usage.completion_tokens <= 4
