"""The admin API, over signed HTTP to a stand-in for its function URL."""

import json
import secrets
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from urllib.parse import quote

import boto3
import pytest

from farebox.admin import reports
from farebox.admin.handler import handler
from farebox.operations.reports import events
from tests.support.catalog import MODEL
from tests.support.cli import run_cli
from tests.support.console import MemoryLedger
from tests.support.function_url import CALLER, FunctionUrl, url_event

CHAT = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 100}


@pytest.fixture(scope="module")
def admin(cloud):
    with closing(FunctionUrl(handler)) as url:
        yield url.call


@pytest.fixture
def path(account):
    return f"/accounts/{account.name}"


def new_idempotency_key():
    return {"Idempotency-Key": str(uuid.uuid4())}


def chat(gateway, key):
    return gateway.call("/v1/chat/completions", CHAT, key=key)


def every_page(admin, target):
    items, cursor = [], ""
    while cursor is not None:
        page = admin("GET", target + (cursor and f"&cursor={cursor}")).json
        items, cursor = items + page["data"], page["next_cursor"]
    return items


def test_a_backend_opens_funds_and_bills_an_account(admin, gateway, pump):
    name = f"cus_{secrets.token_hex(4)}"
    path = f"/accounts/{name}"
    assert admin("POST", "/accounts", {"name": name}).status == 201
    assert admin("POST", f"{path}/grants", {"amount_usd": "5", "reference": "pi_1"}).json["balance_usd"] == "5.00"
    key = admin("POST", f"{path}/keys", {}, new_idempotency_key()).json
    assert chat(gateway, key["key"]).status == 200
    pump.drain()

    balance = {"account": name, "balance_usd": "4.9998", "held_usd": "0.00", "available_usd": "4.9998"}
    assert admin("GET", f"{path}/balance").json == balance
    assert admin("GET", path).json == run_cli("account", "show", name, "--json").json
    [settled] = admin("GET", f"{path}/events?type=generation").json["data"]
    receipt = admin("GET", f"{path}/generations/{settled['generation_id']}").json
    assert (receipt["status"], receipt["charge_usd"]) == ("settled", "0.0002")
    assert [event["type"] for event in receipt["events"]] == ["hold.placed", "generation.settled"]
    [row] = admin("GET", f"{path}/usage?by=model,key").json["data"]
    assert (row["model"], row["key"], row["requests"], row["charge_usd"]) == (MODEL, key["id"], 1, "0.0002")
    assert name in [row["account"] for row in every_page(admin, "/usage?limit=50")]


@pytest.mark.parametrize("authorizer", [None, {}, {"iam": None}, {"iam": {"userArn": ""}}, {"jwt": {"claims": {}}}])
def test_a_request_with_no_iam_identity_is_refused(account, path, authorizer):
    event = url_event("POST", f"{path}/grants", {"amount_usd": "5", "reference": "free"}, caller=None)
    event["requestContext"]["authorizer"] = authorizer
    reply = handler(event, None)
    assert (reply["statusCode"], json.loads(reply["body"])["error"]["code"]) == (403, "forbidden")
    assert account.balance()["balance_usd"] == 10


def test_the_public_gateway_serves_no_admin_path(admin, gateway, account):
    for template, methods in admin("GET", "/openapi.json").json["paths"].items():
        target = template.format(account=account.name, resource="default", key_id=account.key_id, generation_id="g")
        for method in methods:
            for prefix in ("", "/admin"):
                assert gateway.call(prefix + target, {}, method=method.upper(), key=account.key).status == 404, target


@pytest.mark.parametrize("name", ["a/b", "100%", "%2F", "a/keys", "é 日本 😀", "?x=1#y&+", "..", "{account}", "a\\b"])
def test_any_printable_text_is_a_name(admin, pump, name):
    path = f"/accounts/{quote(name, safe='')}"
    admin("POST", "/accounts", {"name": name})
    admin("POST", f"{path}/resources", {"name": name})
    shown = admin("GET", f"{path}/resources/{quote(name, safe='')}").json
    assert (shown["account"], shown["resource"]) == (name, name)


def test_a_repeated_write_changes_nothing_and_a_different_one_is_a_conflict(admin, account, path):
    writes = [
        ("/accounts", {"name": account.name}, {"overdraft_usd": "1"}),
        (f"{path}/resources", {"name": "app", "budgets": [{"limit_usd": "5", "period": "day"}]}, {"budgets": []}),
        (f"{path}/grants", {"amount_usd": "0.1", "reference": "a"}, {"amount_usd": "0.2"}),
        (f"{path}/adjustments", {"amount_usd": "-0.000000001", "reference": "b", "reason": "x"}, {"amount_usd": "1"}),
    ]
    for target, body, difference in writes:
        assert admin("POST", target, body).status in (200, 201)
        events = account.events()
        assert admin("POST", target, body).status in (200, 201)
        assert admin("POST", target, body | difference).json["error"]["code"] == "conflict"
        assert account.events() == events
    assert account.balance()["balance_usd"] == Decimal("10.099999999")


def test_a_change_leaves_alone_what_it_does_not_name(admin, path):
    caps = [{"limit_usd": "5", "period": "hour"}]
    admin("PATCH", path, {"spend_caps": caps, "low_balance_usd": "2", "overdraft_usd": "1"})
    shown = admin("PATCH", path, {"rate_limits": [{"limit": 60, "period": "minute"}]}).json
    assert (shown["low_balance_usd"], shown["overdraft_usd"]) == ("2.00", "1.00")
    assert [limit["kind"] for limit in shown["limits"]] == ["requests", "spend_cap"]
    shown = admin("PATCH", path, {"spend_caps": [], "low_balance_usd": None}).json
    assert (shown["low_balance_usd"], [limit["limit"] for limit in shown["limits"]]) == (None, [60])


@pytest.mark.parametrize("scope", ["", "/resources/default"])
def test_a_lifecycle_change_reaches_the_next_request(admin, gateway, account, path, scope):
    for action, status in (("suspend", 403), ("resume", 200), ("close", 403), ("close", 403)):
        assert admin("POST", f"{path}{scope}/{action}").status == 200
        assert chat(gateway, account.key).status == status
    assert admin("POST", f"{path}{scope}/resume").status == 409


def test_a_key_is_changed_and_revoked(admin, gateway, account):
    path = f"/keys/{account.key_id}"
    admin("PATCH", path, {"name": "ci", "models": ["other/*"], "expires_at": "2400-01-01T01:00:00+01:00"})
    assert chat(gateway, account.key).status == 404
    shown = admin("PATCH", path, {"models": None}).json
    assert (shown["name"], shown["models"], shown["expires_at"]) == ("ci", None, "2400-01-01T00:00:00.000Z")
    assert admin("POST", f"{path}/revoke").json == admin("GET", path).json == shown | {"status": "revoked"}
    assert chat(gateway, account.key).status == 401


def test_retries_of_a_key_make_one_working_key(admin, gateway, account, path):
    headers = new_idempotency_key()
    with ThreadPoolExecutor(4) as pool:
        keys = list(pool.map(lambda _: admin("POST", f"{path}/keys", {"name": "app"}, headers).json, range(4)))
    assert keys == [keys[0]] * 4
    assert len(account.events("key.created")) == 2
    assert chat(gateway, keys[0]["key"]).status == 200


def test_an_idempotency_key_serves_one_request_only(admin, new_account, path):
    headers = new_idempotency_key()
    admin("POST", f"{path}/resources", {"name": "app"})
    key = admin("POST", f"{path}/keys", {}, headers).json
    for other in ({"name": "x"}, {"models": ["a/*"]}, {"expires_at": "2400-01-01T00:00:00Z"}, {"resource": "app"}):
        assert admin("POST", f"{path}/keys", other, headers).status == 409
    assert admin("POST", f"/accounts/{new_account().name}/keys", {}, headers).status == 409
    admin("POST", f"/keys/{key['id']}/revoke")
    assert "revoked" in admin("POST", f"{path}/keys", {}, headers).json["error"]["message"]


def test_a_guessable_idempotency_key_is_refused(admin, account, path):
    guessable = [
        *("", "1", "a" * 64, "0123456789abcdef" * 2, "create-key-for-customer-1234567890-attempt-1"),
        *("abcdefghijklmnopqrstuvwxyzABCDEFGHIJ", "00000000-0000-4000-8000-000000000001", secrets.token_hex(8)),
        *(secrets.token_hex(8) * 2, str(uuid.uuid5(uuid.NAMESPACE_DNS, "acme"))),
    ]
    for text in guessable:
        assert admin("POST", f"{path}/keys", {}, {"Idempotency-Key": text}).status == 400, text
    assert admin("POST", f"{path}/keys", {}).json["error"]["field"] == "Idempotency-Key"
    assert len(account.events("key.created")) == 1
    for text in (secrets.token_hex(16), secrets.token_urlsafe(24), str(uuid.uuid4()).upper()):
        assert admin("POST", f"{path}/keys", {}, {"Idempotency-Key": text}).status == 201


def test_neither_tables_nor_log_hold_a_secret_or_its_source(admin, cloud, path, caplog):
    headers = new_idempotency_key()
    secret = admin("POST", f"{path}/keys", {}, headers).json["key"]
    assert secret not in admin("GET", f"/keys/{secret}").body.decode()
    scan = boto3.client("dynamodb").get_paginator("scan").paginate
    written = str([list(scan(TableName=cloud.env[f"FAREBOX_{table}_TABLE"])) for table in ("LEDGER", "STATE")])
    logged = str([vars(record) for record in caplog.records if record.name.startswith(("farebox", "mangum"))])
    assert CALLER in logged
    assert secret not in written + logged
    assert headers["Idempotency-Key"] not in written + logged


def test_pages_give_each_item_once(admin, gateway, account, path, pump):
    for name in ("a", "a b", "a#0", "é"):
        admin("POST", f"{path}/resources", {"name": name})
        chat(gateway, admin("POST", f"{path}/keys", {"resource": name}, new_idempotency_key()).json["key"])
    pump.drain()
    for target, count in (("resources?", 5), ("keys?", 5), ("events?", 19), ("usage?by=day,resource&", 4)):
        whole = admin("GET", f"{path}/{target}limit=500").json["data"]
        assert (every_page(admin, f"{path}/{target}limit=2"), len(whole)) == (whole, count)
    assert every_page(admin, f"{path}/events?limit=3&order=newest") == account.events()[::-1]
    names = [view["account"] for view in every_page(admin, "/accounts?limit=7")]
    assert account.name in names
    assert names == sorted(set(names))


def test_usage_by_resource_keeps_apart_customers_whose_resources_share_a_name(admin, new_account, gateway, pump):
    calls = {new_account(): 1, new_account(): 2}
    for account, count in calls.items():
        for _ in range(count):
            assert chat(gateway, account.key).status == 200
    pump.drain()
    assert admin("GET", "/usage?by=resource").json["by"] == ["account", "resource"]
    rows = every_page(admin, "/usage?by=resource&limit=1")
    requests = {(row["account"], row["resource"]): row["requests"] for row in rows}
    assert [requests[account.name, "default"] for account in calls] == [1, 2]
    assert rows == run_cli("usage", "--by", "resource", "--json").json["rows"]


def test_events_since_a_time_are_read_in_few_queries_and_within_the_cap():
    ledger = MemoryLedger()
    key = ledger.open("shop")
    ledger.generate(key, times=520)
    ledger.now_ms += 60_000
    since_ms = ledger.now_ms
    generation = ledger.generate(key)

    def page(cursor):
        ledger.calls.clear()
        found = ledger.do(reports.list_events, "shop", since=since_ms, limit=2, cursor=cursor)
        assert ledger.calls.count("Query") <= 5
        return found

    first = page(None)
    assert first["data"] == []  # The cap, since 1,040 earlier events might have ended after that time.
    second = page(first["next_cursor"])
    assert ([event["generation_id"] for event in second["data"]], second["next_cursor"]) == ([generation] * 2, None)


def test_a_filter_reads_a_bounded_stretch_for_each_page(admin, account, path, monkeypatch):
    monkeypatch.setattr(events, "MOST_EVENTS_READ", 2)
    assert admin("GET", f"{path}/events?type=key").json["data"] == []
    assert every_page(admin, f"{path}/events?type=key") == account.events("key.created")
    assert every_page(admin, f"{path}/events?until=2020-01-01T00:00:00Z") == []


@pytest.mark.parametrize(
    ("method", "target", "body", "status", "cause"),
    [
        ("POST", "/grants", {"amount_usd": 10.1, "reference": "a"}, 400, "amount_usd: dollars are a decimal string"),
        ("POST", "/grants", {"amount_usd": "1e3", "reference": "a"}, 400, "decimal string"),
        ("POST", "/grants", {"amount_usd": "0.0000000001", "reference": "a"}, 400, "nine decimals"),
        ("POST", "/grants", {"amount_usd": "-1", "reference": "a"}, 400, "above zero"),
        ("POST", "/grants", {"amount_usd": "1", "reference": "a", "currency": "eur"}, 400, "currency: there is no"),
        ("POST", "/grants", [], 400, "JSON object"),
        ("POST", "/close", {"dry_run": True}, 400, "dry_run"),
        ("POST", "/close?dry_run=1", None, 400, "dry_run"),
        ("PATCH", "", {"budgets": []}, 400, "budgets"),
        ("GET", "/keys?cursor=nonsense", None, 400, "cursor"),
        ("GET", "/keys?limit=1&limit=2", None, 400, "twice"),
        ("GET", "/usage?by=colour", None, 400, "`by`"),
        ("GET", "/resources/%FF", None, 400, "UTF-8"),
        ("GET", "/resources/none", None, 404, "no resource"),
        ("GET", "/generations/gen_0", None, 404, "no generation"),
        ("GET", "/nothing", None, 404, "openapi.json"),
        ("DELETE", "", None, 405, "openapi.json"),
    ],
)
def test_a_mistake_gets_its_cause_and_changes_nothing(admin, account, path, method, target, body, status, cause):
    reply = admin(method, path + target, body)
    assert (reply.status, set(reply.json["error"])) == (status, {"code", "message", "field"})
    assert cause in reply.json["error"]["message"]
    assert len(account.events()) == 3


def test_a_ledger_that_cannot_be_read_is_a_503(cloud, monkeypatch):
    monkeypatch.setenv("FAREBOX_STATE_TABLE", "missing")
    reply = handler(url_event("GET", "/accounts"), None)
    assert (reply["statusCode"], json.loads(reply["body"])["error"]["code"]) == (503, "unavailable")


def test_the_openapi_document_gives_every_answer_a_schema(admin):
    document = admin("GET", "/openapi.json").json
    operations = [operation for methods in document["paths"].values() for operation in methods.values()]
    assert len({operation["operationId"] for operation in operations}) == len(operations) > 20
    for operation in operations:
        assert "422" not in operation["responses"]
        for content in (each["content"] for each in operation["responses"].values()):
            assert content.keys() == {"text/csv"} or "$ref" in content["application/json"]["schema"]
    grant = document["components"]["schemas"]["Grant"]
    assert (grant["properties"]["amount_usd"]["type"], grant["additionalProperties"]) == ("string", False)


@pytest.mark.parametrize("place", ["", "/resources/default"])
def test_fit_output_is_set_kept_and_cleared(admin, path, place):
    bodies = ({}, {"fit_output": True}, {"max_open_holds": 9}, {"fit_output": False})
    assert [admin("PATCH", path + place, body).json["fit_output"] for body in bodies] == [False, True, True, False]
    assert admin("PATCH", path + place, {"fit_output": "yes"}).json["error"]["field"] == "fit_output"


def test_a_refund_is_made_once_and_shows_on_the_receipt(admin, gateway, account, path):
    chat(gateway, account.key)
    [settled] = account.events("generation.settled")
    receipt = f"{path}/generations/{settled['generation_id']}"
    replies = [admin("POST", f"{receipt}/refund", body).json for body in ({"reason": "cut short"}, None)]
    assert [(reply["applied"], reply["balance_usd"]) for reply in replies] == [(True, "10.00"), (False, "10.00")]
    shown = admin("GET", receipt).json
    assert (shown["refunded_usd"], shown["events"][-1]["reason"]) == ("0.0002", "cut short")
    assert admin("POST", f"{path}/generations/gen_0/refund").status == 404
