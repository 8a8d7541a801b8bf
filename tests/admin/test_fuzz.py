"""Nothing that a client sends to the admin API is a 500. Requests are made from its own OpenAPI document."""

import json
import re
import uuid
from random import Random
from urllib.parse import quote

import pytest

from farebox.admin.app import app
from farebox.admin.handler import handler
from farebox.admin.paging import cursor_at
from tests.support.cli import run_cli
from tests.support.function_url import url_event

DOCUMENT = app.openapi()
ROUTES = [
    (method.upper(), path, each) for path, methods in DOCUMENT["paths"].items() for method, each in methods.items()
]
TEXTS = [
    *("", " ", "a/b", "%", "%2F", "\0", "\ud800", "\U0010ffff", "😀" * 100, "😀" * 200, "x" * 5_000, "[", "#", "*"),
    *("0", "-0", "-1", "1e999", "NaN", "٣", "1000000000000", "9999999999999", "1\n", "fb_x", "gen_", "day,day"),
    *("0001-01-01", "9999-12-31", "9999-12-31T23:59:59-23:59", "1970-01-01T00:00:00+23:59", "2499-12-31T23:59:59Z"),
    *map(cursor_at, ([], [""], ["\U0010ffff"], ["😀" * 200], ["a", "b"], ["!"])),
]
VALUES = [*TEXTS, None, True, 0, -1, 10**40, 0.1, float("inf"), [], [[]], [None], {}, {"\ud800": 1}]
BODIES = [b"", b"{", b"\xff\xfe", b"[" * 100_000, b'{"limit": ' + b"9" * 5_000 + b"}", b"null", b'"text"']


def value_for(schema, random):
    """Mostly what the schema asks for, so that a request gets far enough for its one oddity to matter."""
    if random.random() < 0.12:
        return random.choice(VALUES)
    if "$ref" in schema:
        schema = DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    if "anyOf" in schema:
        return value_for(schema["anyOf"][0], random)
    if "properties" in schema:
        names = [name for name in schema["properties"] if name in schema.get("required", ()) or random.random() < 0.4]
        return {name: value_for(schema["properties"][name], random) for name in names}
    if "items" in schema:
        return [value_for(schema["items"], random) for _ in range(random.randrange(3))]
    if schema["type"] == "integer":
        return random.choice([1, 2, 500])
    moments = {"date": "2027-01-01", "date-time": "2400-01-01T00:00:00Z"}
    return moments.get(schema.get("format")) or random.choice(schema.get("enum") or schema.get("examples") or TEXTS)


@pytest.mark.parametrize(("method", "path", "operation"), ROUTES, ids=[route[2]["operationId"] for route in ROUTES])
def test_no_request_is_a_server_error(account, method, path, operation):
    random = Random(method + path)
    real = {"account": account.name, "resource": "default", "key_id": account.key_id, "generation_id": "gen_0"}

    def encoded(value):
        return quote(str(value), safe="", errors="surrogatepass")

    for _ in range(120):
        target = re.sub(
            r"{(\w+)}", lambda found: real[found[1]] if random.random() < 0.85 else encoded(random.choice(TEXTS)), path
        )
        query = [each for each in operation.get("parameters", ()) if each["in"] == "query" and random.random() < 0.3]
        target += "?" + "&".join(f"{each['name']}={encoded(value_for(each['schema'], random))}" for each in query)
        body = None
        if "requestBody" in operation:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            body = random.choice(BODIES) if random.random() < 0.1 else value_for(schema, random)
        headers = {"idempotency-key": str(uuid.UUID(int=random.getrandbits(128), version=4))}
        if random.random() < 0.1:
            headers[random.choice(["idempotency-key", "content-type", "x-forwarded-port"])] = random.choice(TEXTS)
        reply = handler(url_event(method, target, body, headers), None)
        assert reply["statusCode"] < 500, (target, body, reply)
        assert reply["statusCode"] < 300 or set(json.loads(reply["body"])["error"]) == {"code", "message", "field"}
    assert run_cli("ledger", "verify", account.name, "--json").json["ok"]
