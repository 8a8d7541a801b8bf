"""A 50 MiB body, sent directly and through an upload."""

import asyncio
import gzip
import hashlib
import json
import os
import re
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import anthropic
import boto3
import openai
import pytest

from farebox import uploads
from farebox.client import LargeBodies
from tests.support.catalog import MODEL, STANDARD_CHARGE_USD
from tests.support.http import call
from tests.support.ledger import later
from tests.support.provider import RESET, TEXT, Reply
from tests.support.requests import CHAT, COUNT_TOKENS, PATHS, at_once, body_for, chat, completion, error_of

LIMIT = 52_428_800


def upload(gateway, key, content, size=None):
    granted = gateway.call("/v1/uploads", {"bytes": size or len(content)}, key=key).json
    headers = granted["headers"] | {"content-length": str(len(content))}
    assert call(granted["url"], content, method="PUT", headers=headers).status == 200
    return granted


def stored_objects():
    listed = boto3.client("s3").list_objects_v2(Bucket=os.environ["FAREBOX_UPLOAD_BUCKET"])
    return [entry["Key"].removeprefix("uploads/") for entry in listed.get("Contents", [])]


def memory_bytes(process, name):
    return int(re.search(rf"{name}:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("text", ["Hi", "🙂 \\ud800"])
@pytest.mark.parametrize("is_uploaded", [False, True])
def test_the_largest_body_is_served_within_four_times_its_size(start_gateway, provider, account, is_uploaded, text):
    head = '{"model":"%s","messages":[{"content":[{"type":"text","text":"%s"},{"type":"image_url","image_url":"'
    tail = b'"}]}]}'
    content = (head % (MODEL, text)).encode().ljust(LIMIT - len(tail), b"A") + tail
    provider.always(Reply.json(completion()))
    gateway = start_gateway()
    gateway.call(CHAT, chat(), key=account.key)
    has_proc = sys.platform == "linux"
    before = has_proc and memory_bytes(gateway, "VmRSS")
    if is_uploaded:
        response = gateway.call(f"{CHAT}?upload={upload(gateway, account.key, content)['id']}", b"", key=account.key)
    else:
        response = gateway.call(CHAT, content, key=account.key)
    assert response.status == 200
    expected = content.replace(MODEL.encode(), b"small-1", 1)
    assert hashlib.sha256(provider.requests[1].body).digest() == hashlib.sha256(expected).digest()
    if has_proc:
        print("extra memory, in bodies:", (memory_bytes(gateway, "VmHWM") - before) / LIMIT)
        assert memory_bytes(gateway, "VmHWM") - before <= 4 * LIMIT
    assert error_of(gateway.call(CHAT, content + b" ", key=account.key)) == (413, "request_too_large", None)
    assert error_of(gateway.call("/v1/uploads", {"bytes": LIMIT + 1}, key=account.key))[0] == 413


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("failure", ["refused", "no credit", "reset", "bomb", "broken stream"])
def test_failed_requests_do_not_pile_up_in_memory(start_gateway, provider, new_account, failure):
    gateway, account = start_gateway(), new_account(None if failure == "no credit" else "10")
    content, headers = json.dumps(chat(user="x" * 8_000_000, store=failure == "refused")).encode(), {}
    if failure == "bomb":
        content, headers = gzip.compress(content.ljust(LIMIT + 1)), {"content-encoding": "gzip"}
    provider.always(Reply(before=[RESET]) if failure == "reset" else Reply.sse(b": wait\n\n", RESET))
    before = memory_bytes(gateway, "VmRSS")
    for _ in range(20):
        assert b'"error"' in gateway.call(CHAT, content, key=account.key, headers=headers).body
    assert memory_bytes(gateway, "VmHWM") - before < 80_000_000


@pytest.mark.parametrize("path", [*PATHS.values(), COUNT_TOKENS])
def test_an_upload_runs_against_any_endpoint_and_is_then_gone(gateway, provider, account, path):
    body = body_for(path)
    granted = upload(gateway, account.key, json.dumps(body).encode())
    assert granted["id"] in stored_objects()
    assert gateway.call(f"{path}?upload={granted['id']}", b"", key=account.key).status == 200
    assert (provider.requests[0].path, provider.requests[0].json) == (path, body | {"model": "small-1"})
    assert granted["id"] not in stored_objects()


def test_an_upload_is_for_one_key_and_one_use(gateway, provider, account):
    content = json.dumps(chat()).encode()
    granted = upload(gateway, account.key, content)
    target = f"{CHAT}?upload={granted['id']}"
    assert error_of(gateway.call(target, b"", key=account.run("key", "create")["key"])) == (
        404,
        "upload_not_found",
        "upload",
    )
    assert error_of(gateway.call(target, content, key=account.key)) == (400, None, "upload")
    statuses = [future.result().status for future in at_once(8, lambda _: gateway.call(target, b"", key=account.key))]
    assert sorted(statuses) == [200] + [404] * 7
    assert call(granted["url"], content, method="PUT", headers=granted["headers"]).status == 200
    assert gateway.call(target, b"", key=account.key).status == 404
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_the_upload_url_is_short_lived_and_signs_size_and_encryption(gateway, account):
    granted = upload(gateway, account.key, b"{}", size=1)
    query = parse_qs(urlsplit(granted["url"]).query)
    assert query["X-Amz-Expires"] == ["300"]
    assert query["X-Amz-SignedHeaders"] == ["content-length;host;if-none-match;x-amz-server-side-encryption"]
    # moto checks no signature, so this also shows that the gateway checks the size itself.
    assert gateway.call(f"{CHAT}?upload={granted['id']}", b"", key=account.key).status == 404
    assert granted["id"] not in stored_objects()


def test_an_upload_needs_a_key_credit_and_a_size(gateway, account, new_account):
    assert gateway.call("/v1/uploads", {"bytes": 5}).status == 401
    assert error_of(gateway.call("/v1/uploads", {"bytes": 5}, key=new_account(None).key))[:2] == (
        402,
        "insufficient_credit",
    )
    for wanted in (b"", b"\xff", {}, {"bytes": 0}, {"bytes": "5"}, []):
        assert error_of(gateway.call("/v1/uploads", wanted, key=account.key)) == (400, None, "bytes")
    for upload_id in ("../x", "%ff", "upl_" + "0" * 27):
        assert gateway.call(f"{CHAT}?upload={upload_id}", b"", key=account.key).status == 404


def test_an_uploaded_body_is_admitted_like_any_other(gateway, account):
    granted = upload(gateway, account.key, json.dumps(chat(store=True)).encode())
    assert error_of(gateway.call(f"{CHAT}?upload={granted['id']}", b"", key=account.key))[1] == "unsupported_value"
    assert granted["id"] not in stored_objects()


def test_an_unused_upload_is_swept(gateway, account, pump):
    granted = upload(gateway, account.key, b"{}")
    pump.sweep()
    assert granted["id"] in stored_objects()

    async def sweep(store):
        await uploads.sweep(store, [key async for key in store.marked_keys()])

    later(uploads.USE_SECONDS + 1, sweep)
    assert stored_objects() == []


def test_the_sdks_upload_large_bodies_by_themselves(gateway, provider, account, new_account):
    large = [{"role": "user", "content": "x" * 7_000_000}]
    before = gateway.log.count('"upload_id"')
    http = openai.DefaultHttpxClient(auth=LargeBodies())
    with openai.OpenAI(base_url=gateway.base_url, api_key=account.key, http_client=http) as client:
        stream = client.chat.completions.create(model=MODEL, messages=large, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == TEXT
        assert client.embeddings.create(model=MODEL, input="small").data
        with pytest.raises(openai.APIStatusError, match="needs credit"):
            client.with_options(api_key=new_account(None).key).chat.completions.create(model=MODEL, messages=large)

    async def ask():
        http = anthropic.DefaultAsyncHttpxClient(auth=LargeBodies())
        async with anthropic.AsyncAnthropic(base_url=gateway.url, api_key=account.key, http_client=http) as client:
            return await client.messages.create(model=MODEL, messages=large, max_tokens=9)

    assert asyncio.run(ask()).content[0].text == TEXT
    assert [request.json.get("messages") for request in provider.requests] == [large, None, large]
    assert gateway.log.count('"upload_id"') - before == 2
