"""Traffic that takes each deployed function down every path that calls AWS or emits a metric."""

import asyncio
import json
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from farebox.ledger.callers import Callers
from farebox.ledger.connect import open_store
from farebox.ledger.ending import expire
from farebox.ledger.holding import place_hold
from farebox.ledger.rules.clock import iso, system_ms
from farebox.ledger.rules.keys import hash_of
from farebox.ledger.usage.rows import FIGURES
from farebox.operations.credit import grant
from farebox.operations.keys import create_key
from tests.deployment.deployed import VAULT_MODEL
from tests.support.catalog import MODEL
from tests.support.function_url import url_event
from tests.support.http import call
from tests.support.provider import RESET, Gate, Reply, Stall, frame, standard_answer

CHAT = {"model": MODEL, "max_tokens": 50, "messages": [{"role": "user", "content": "Hello"}]}
PATH = "/v1/chat/completions"

_HOUR_MS = 3_600_000


def work_out(deployed):
    account = deployed.account()
    requests = (_serve, _fail, _misreport, _keep_provider_ids, _catch_up, _upload, _settle_late, _lose_the_ledger)
    for step in (_move_old_usage, *requests, _issue_keys, _abandon, _expire_credit, _administer, _tamper):
        step(deployed, account)
        deployed.pump.drain()
    assert not deployed.pump.failed


def _chat(deployed, key, status=200, **changes):
    reply = deployed.gateway.call(PATH, CHAT | changes, key=key)
    assert reply.status == status, reply.body
    return reply


def _move_old_usage(deployed, account):
    day = iso(system_ms() - 72 * _HOUR_MS)[:10]
    row = {"pk": f"usage#{day}", "sk": "old#default#key_1#a/b", "usage_of": [day, "old", "default", "key_1", "a/b"]}

    async def as_format_1(store):
        progress = {"pk": "moved", "sk": "usage", "next_day": day}
        await store.write_state([row | dict.fromkeys(FIGURES, 1), progress])

    _with_store(as_format_1)
    deployed.pump.sweep()


def _issue_keys(deployed, account):
    manager = "fb_" + uuid4().hex
    _with_store(lambda store: create_key(store, account.name, manage=True, secret=manager))
    made = deployed.gateway.call("/v1/keys", {"budgets": [{"limit_usd": "1"}]}, key=manager).json
    _chat(deployed, made["key"])
    for method, path in (("GET", "keys"), ("GET", "generations"), ("DELETE", f"keys/{made['id']}")):
        assert deployed.gateway.call(f"/v1/{path}", key=manager, method=method).status == 200


def _serve(deployed, account):
    key = account.key_for("app", "--budget", "1/day")
    generation = _chat(deployed, key).headers["x-farebox-generation-id"]
    _chat(deployed, key, model=VAULT_MODEL, stream=True)
    for path in ("credits", "models", "usage", f"generations/{generation}"):
        assert deployed.gateway.call(f"/v1/{path}", key=key).status == 200


def _fail(deployed, account):
    body = standard_answer(output_tokens=100_000).body("chat")
    text = frame({"choices": [{"index": 0, "delta": {"content": "Hello"}}]})
    deployed.provider.script(
        Reply.json(body | {"service_tier": "unheard-of"}),
        Reply.sse(text, RESET),
        Reply.json({}, status=500),
        Reply(b"{", RESET),
    )
    _chat(deployed, account.key)
    _chat(deployed, account.key, stream=True)
    _chat(deployed, account.key, 500)
    _chat(deployed, account.key, 502)
    _chat(deployed, "fb_unknown", 401)
    broken_adapter = {"x-amzn-lambda-context": "{}"}
    assert deployed.gateway.call(PATH, CHAT, key=account.key, headers=broken_adapter).status == 500


def _misreport(deployed, account):
    """One reply says that it used nothing, and one is cut by the deadline before it says anything."""
    first, *_ = standard_answer().frames("chat", {})
    deployed.provider.script(lambda request: Reply.standard(request, 0, 0), Reply.sse(first, Stall()))
    _chat(deployed, account.key)
    assert deployed.gateway.call(PATH, CHAT | {"stream": True}, key=account.key, seconds_left=2).status == 200


def _keep_provider_ids(deployed, account):
    body = {"model": MODEL, "input": "Hello", "max_output_tokens": 50}
    assert deployed.gateway.call("/v1/responses", body, key=account.key).status == 200


def _catch_up(deployed, account):
    """Credit for one hold and a little, with no settlement between the calls. It then falls below its threshold."""
    poor = deployed.account("0.003", "--low-balance", "0.0029")
    for _ in range(4):
        _chat(deployed, poor.key)


def _upload(deployed, account):
    content = json.dumps(CHAT).encode()
    upload = deployed.gateway.call("/v1/uploads", {"bytes": len(content)}, key=account.key).json
    assert call(upload["url"], content, method="PUT", headers=upload["headers"]).status == 200
    assert deployed.gateway.call(f"{PATH}?upload={upload['id']}", b"", key=account.key).status == 200
    deployed.client("dynamodb").update_item(
        TableName="StateTable",
        Key={"pk": {"S": f"upload#{upload['id']}"}, "sk": {"S": "upload"}},
        AttributeUpdates={"expires_ms": {"Value": {"N": "1"}}},
    )
    deployed.pump.sweep()


def _settle_late(deployed, account):
    async def expire_holds(store):
        for hold_id, nanos in (await store.purse(account.name)).holds.items():
            await expire(store, account.name, hold_id, nanos)

    gate = Gate()
    first, *rest = standard_answer().frames("chat", {"stream_options": {"include_usage": True}})
    deployed.provider.script(Reply.sse(first, gate, *rest))
    with deployed.gateway.open_call(PATH, CHAT | {"stream": True}, key=account.key) as response:
        _with_store(expire_holds)
        gate.open()
        response.read()
    assert len(account.events("generation.settled_late")) == 1


def _lose_the_ledger(deployed, account):
    deployed.cloud.is_ledger_down = True
    deployed.gateway.call(PATH, CHAT, key=account.key, seconds_left=1)
    deployed.cloud.is_ledger_down = False


def _abandon(deployed, account):
    async def hold_an_hour_ago(store):
        earlier = replace(store, now_ms=lambda: system_ms() - _HOUR_MS)
        caller = await Callers(store).fresh(hash_of(account.key))
        for _ in range(10):  # Enough for their ends to be sought by a query.
            await place_hold(earlier, caller, 1000, model=MODEL, protocol="chat", request_id="req_abandoned")

    _with_store(hold_an_hour_ago)
    assert deployed.pump.sweep()["expired"] == 10


def _expire_credit(deployed, _):
    account = deployed.account()  # The other has a hold open, which a write-off would wait for.

    async def grant_an_hour_ago(store):
        earlier = replace(store, now_ms=lambda: system_ms() - _HOUR_MS)
        await grant(earlier, account.name, 1000, "ended", system_ms() - 1)
        await grant(store, account.name, 1000, "ending", system_ms() + _HOUR_MS)

    _with_store(grant_an_hour_ago)
    deployed.pump.sweep()
    assert len(account.events("credit.expired")) == 1


def _administer(deployed, account):
    """Every route that the API's own document lists."""

    def ask(method, path, body=None):
        reply = deployed.admin.invoke(url_event(method, path, body, {"idempotency-key": str(uuid4())}))
        assert reply["statusCode"] in (200, 201), (method, path, reply["body"])
        return reply["body"]

    busy = deployed.account()
    key_id = busy.run("key", "create")["id"]
    generation = _chat(deployed, busy.key).headers["x-farebox-generation-id"]
    values = {"account": busy.name, "resource": "team", "key_id": key_id, "generation_id": generation}
    bodies = {
        "accounts": {"name": "by-api"},
        "resources": {"name": "team", "budgets": [{"limit_usd": "1"}]},
        "grants": {"amount_usd": "1", "reference": "paid"},
        "adjustments": {"amount_usd": "-1", "reference": "refunded", "reason": "A refund"},
        "{account}": {"overdraft_usd": "1"},
        "{resource}": {"overdraft_usd": "1"},
        "{key_id}": {"name": "renamed"},
        "keys": {},
        "boosts": {"amount_usd": "1", "until": (datetime.now(UTC) + timedelta(days=1)).isoformat()},
        "staff": {"file_base64": b64encode(b"name,per_day\nengineer,5\n").decode()},
    }
    deployed.cloud.collisions = 1
    ask("POST", f"/accounts/{busy.name}/grants", {"amount_usd": "1", "reference": "raced"})
    paths = json.loads(ask("GET", "/openapi.json"))["paths"]
    for path in sorted(paths, key=lambda path: (path.endswith("/close"), "{resource}" not in path and "close" in path)):
        for method in paths[path]:
            ask(
                method.upper(),
                path.format(**values),
                None if method in ("get", "delete") else bodies.get(path.split("/")[-1]),
            )


def _tamper(deployed, account):
    tables = deployed.client("dynamodb")
    key = {"account": {"S": "intruder"}, "entry": {"S": "0#2-end"}}
    tables.put_item(TableName="LedgerTable", Item=key | {"type": {"S": "generation.settled"}})
    tables.put_item(TableName="LedgerTable", Item=key | {"type": {"S": "credit.granted"}})
    tables.delete_item(TableName="LedgerTable", Key=key)


def _with_store(work):
    async def run():
        async with open_store() as store:
            await work(store)

    asyncio.run(run())
