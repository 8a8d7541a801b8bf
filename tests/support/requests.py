"""Requests and provider frames that many tests share."""

import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

from tests.support.catalog import MODEL
from tests.support.provider import frame

CHAT, RESPONSES, MESSAGES, EMBEDDINGS = "/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"
COUNT_TOKENS, COUNT_INPUT_TOKENS = "/v1/messages/count_tokens", "/v1/responses/input_tokens"
PATHS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES, "embeddings": EMBEDDINGS}

STANDARD_USAGE = {"prompt_tokens": 100, "completion_tokens": 50, "total_tokens": 150}
DONE = frame("[DONE]")


def body_for(path=CHAT, **fields):
    takes_input = path in (RESPONSES, COUNT_INPUT_TOKENS, EMBEDDINGS)
    prompt = {"input": "Hi"} if takes_input else {"messages": [{"role": "user", "content": "Hi"}]}
    return {"model": MODEL} | prompt | fields


def chat(**fields):
    return body_for(CHAT, **fields)


def plain_hold_usd(body, ceiling=8_192):
    """The documented hold of a text request at the standard prices: input at the cache write rate."""
    size = len(body if isinstance(body, bytes) else json.dumps(body))
    return ((size + 1_000) * Decimal("1.25") + ceiling * 2) / 1_000_000


def delta(text, model="small-1"):
    return frame({"model": model, "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": None}]})


def finish(**fields):
    return frame({"model": "small-1", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]} | fields)


def usage_chunk(usage=STANDARD_USAGE):
    return frame({"model": "small-1", "choices": [], "usage": usage})


def completion(usage=STANDARD_USAGE, **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hello"}, "finish_reason": "stop"}
    return {"model": "small-1", "choices": [choice], "usage": usage} | fields


def renamed(content):
    return content.replace(b'"small-1"', f'"{MODEL}"'.encode())


def error_of(response):
    """The status, code and param of a refusal."""
    error = response.json["error"]
    return response.status, error["code"], error["param"]


def charge_of(response):
    return Decimal(response.headers["x-farebox-charge-usd"])


def receipt_of(gateway, account, response):
    return gateway.call(f"/v1/generations/{response.headers['x-farebox-generation-id']}", key=account.key).json


def at_once(count, send):
    """Start `send(index)` in `count` threads, and return their futures without waiting."""
    pool = ThreadPoolExecutor(count)
    futures = [pool.submit(send, index) for index in range(count)]
    pool.shutdown(wait=False)
    return futures
