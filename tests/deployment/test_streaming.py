"""The built run.sh, read-only and frozen between requests, as Lambda Web Adapter hosts it."""

import gzip
import json

import pytest

from farebox.wire.body import MAX_BODY_BYTES
from tests.deployment.stack import Stack
from tests.deployment.workout import CHAT, PATH
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.http import call
from tests.support.provider import Gate, Reply, Stall, standard_answer

FRAMES = standard_answer().frames("chat", {"stream_options": {"include_usage": True}})
STREAMED = CHAT | {"stream": True, "stream_options": {"include_usage": True}}

ADAPTER_MB = 20


def charges(account):
    """From the Ledger, while the gateway is frozen."""
    return [event["charge_usd"] for event in account.events("generation.settled")]


def test_each_frame_arrives_before_the_provider_sends_the_next(deployed):
    account = deployed.account()
    gates = [Gate() for _ in range(3)]
    deployed.provider.script(
        Reply.sse(*(step for pair in zip(FRAMES, gates, strict=False) for step in pair), *FRAMES[3:])
    )
    with deployed.gateway.open_call(PATH, STREAMED, key=account.key, timeout_seconds=10) as response:
        for sent, gate in zip(FRAMES, gates, strict=False):
            assert json.loads(response.readline()[6:])["choices"] == json.loads(sent[6:])["choices"]
            assert response.readline() == b"\n"
            gate.open()
        assert response.read().endswith(b"data: [DONE]\n\n")
    assert charges(account) == [str(STANDARD_CHARGE_USD)]


@pytest.mark.parametrize("body", [CHAT, STREAMED], ids=["whole", "streamed"])
def test_a_freeze_loses_no_charge_and_a_thaw_survives_dead_connections(deployed, body):
    account = deployed.account()
    assert deployed.gateway.call(PATH, body, key=account.key).status == 200
    for count in range(2, 6):
        resets, requests = deployed.to_cloud.resets, len(deployed.provider.requests)
        deployed.to_cloud.cut()
        deployed.to_provider.cut()
        assert deployed.gateway.call(PATH, body, key=account.key).status == 200
        assert deployed.to_cloud.resets > resets
        assert not deployed.to_provider.resets  # A body must never be sent twice, so no connection is kept.
        assert len(deployed.provider.requests) == requests + 1
        assert charges(account) == [str(STANDARD_CHARGE_USD)] * count
    assert account.balance()["available_usd"] == 10 - 5 * STANDARD_CHARGE_USD


def test_a_stream_is_ended_and_charged_before_lambdas_deadline(deployed):
    account = deployed.account()
    deployed.provider.script(Reply.sse(*FRAMES[:2], Stall()))
    reply = deployed.gateway.call(PATH, STREAMED, key=account.key, seconds_left=2, timeout_seconds=2)
    assert b"stream_interrupted" in reply.body
    assert len(charges(account)) == 1


def largest_body():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * (MAX_BODY_BYTES - 1000)}}
    return json.dumps(CHAT | {"messages": [{"role": "user", "content": [image]}]}).encode()


def test_the_default_memory_holds_the_largest_upload(deployed):
    account, gateway, content = deployed.account(), deployed.start("GatewayFunction"), largest_body()
    upload = gateway.call("/v1/uploads", {"bytes": len(content)}, key=account.key).json
    assert call(upload["url"], content, method="PUT", headers=upload["headers"]).status == 200
    assert gateway.call(f"{PATH}?upload={upload['id']}", b"", key=account.key).status == 200
    assert gateway.peak_memory_mb + ADAPTER_MB < int(deployed.stack["GatewayFunction"]["MemorySize"])


def test_the_least_memory_holds_the_largest_compressed_body(deployed, template):
    least = Stack(
        template, Uploads="disabled", GatewayMemoryMb=template["Parameters"]["GatewayMemoryMb"]["AllowedValues"][0]
    )
    account, gateway = deployed.account(), deployed.start("GatewayFunction")
    content = gzip.compress(largest_body(), 1)
    assert gateway.call(PATH, content, key=account.key, headers={"content-encoding": "gzip"}).status == 200
    assert gateway.peak_memory_mb + ADAPTER_MB < int(least["GatewayFunction"]["MemorySize"])
