"""Verify finds any damage to State, rebuild mends it, and a poison record blocks nobody."""

import json
import os

import pytest

from farebox.operations.repair import logged_events
from farebox.workers import handlers
from tests.support.accounts import tables
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.cli import run_cli
from tests.support.provider import Gate, Reply
from tests.support.requests import CHAT, DONE, at_once, chat, delta, error_of, finish, usage_chunk
from tests.support.waiting import wait_until


def state_table():
    return {"TableName": os.environ["FAREBOX_STATE_TABLE"]}


def key_of(pk, sk):
    return {"pk": {"S": pk}, "sk": {"S": sk}}


def wipe(account):
    """Delete every State item that mentions the account."""
    for page in tables().get_paginator("scan").paginate(**state_table()):
        for item in page["Items"]:
            if account.name in str(item):
                tables().delete_item(**state_table(), Key={name: item[name] for name in ("pk", "sk")})


def update(sk, expression, value):
    def damage(account):
        key = key_of(f"account#{account.name}", sk)
        tables().update_item(
            **state_table(), Key=key, UpdateExpression=expression, ExpressionAttributeValues={":v": value}
        )

    return damage


def delete_key(account):
    tables().delete_item(**state_table(), Key=key_of(f"key#{account.key_id}", "key"))


def forge_resource(account):
    item = tables().get_item(**state_table(), Key=key_of(f"account#{account.name}", "resource#app#0"))["Item"]
    tables().put_item(**state_table(), Item=item | {"sk": {"S": "resource#forged#0"}})


DAMAGE = {
    "an empty table": wipe,
    "a nanodollar of room": update("purse#0", "ADD room_credit :v", {"N": "1"}),
    "the balance": update("purse#0", "ADD room_credit :v, left_credit :v", {"N": "5000"}),
    "a word for a number": update("purse#0", "SET held = :v", {"S": "lots"}),
    "an older hold count": update("purse#0", "SET hold_count = :v", {"N": "0"}),
    "a budget": update("resource#app#0", "SET left_budget_month = :v, room_budget_month = :v", {"N": "5000000000"}),
    "a status": update("resource#app#0", "SET terms = :v", {"M": {"status": {"S": "closed"}}}),
    "a reference": update("credit#opening", "SET last_change = :v", {"N": "1"}),
    "a key": delete_key,
    "a stray resource": forge_resource,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_verify_finds_damage_and_rebuild_restores_everything(gateway, account, damage):
    app_key, revoked = account.key_for("app", "--budget", "5/month"), account.run("key", "create")
    account.run("credit", "adjust", "--amount=-1.50", "--reference", "refund", "--reason", "returned")
    for key in (account.key, app_key, revoked["key"]):
        gateway.call(CHAT, chat(), key=key)
    run_cli("key", "revoke", revoked["id"])

    def everything():
        shown = [account.run(*command) for command in (("account", "show"), ("resource", "list"), ("key", "list"))]
        return account.charges(), shown, gateway.call("/v1/usage", key=app_key).json

    before = everything()
    DAMAGE[damage](account)
    found = run_cli("ledger", "verify", account.name)
    assert (found.status, account.name in found.stdout) == (1, True)
    assert run_cli("ledger", "rebuild", account.name).status == 0
    assert everything() == before
    assert [gateway.call(CHAT, chat(), key=key).status for key in (account.key, app_key, revoked["key"])] == [
        200,
        200,
        401,
    ]
    assert not account.run("credit", "grant", "10", "--reference", "opening")["applied"]
    assert len(account.charges()) == 5


def test_rebuild_stops_the_account_and_waits_for_a_running_request(gateway, provider, account):
    gate = Gate()
    provider.script(Reply.sse(delta("a"), gate, finish(), usage_chunk(), DONE))
    with gateway.open_call(CHAT, chat(stream=True), key=account.key) as response:
        wipe(account)
        (rebuilding,) = at_once(1, lambda _: run_cli("ledger", "rebuild", account.name))
        wait_until(
            lambda: "Item" in tables().get_item(**state_table(), Key=key_of(f"account#{account.name}", "purse#0"))
        )
        assert error_of(gateway.call(CHAT, chat(), key=account.key)) == (503, "ledger_unavailable", None)
        with pytest.raises(TimeoutError):
            rebuilding.result(timeout=1.5)
        gate.open()
        response.read()
    assert rebuilding.result().status == 0
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_verify_redoes_each_sum(gateway, account, pump):
    gateway.call(CHAT, chat(), key=account.key)
    (event,) = account.events("generation.settled")
    pump.stop()
    item = {
        "TableName": os.environ["FAREBOX_LEDGER_TABLE"],
        "Key": {name: {"S": event[name]} for name in ("account", "entry")},
    }
    original = tables().get_item(**item)["Item"]
    tables().put_item(TableName=item["TableName"], Item=original | {"charge_usd": {"N": "0.0001"}})
    assert "its counts and rates give $0.0002" in run_cli("ledger", "verify", account.name).stdout
    tables().put_item(TableName=item["TableName"], Item=original)
    assert account.charges() == [STANDARD_CHARGE_USD]


def test_a_poison_record_blocks_nobody_else(gateway, account, pump):
    pump.stop()
    gateway.call(CHAT, chat(), key=account.key)
    ledger = {"TableName": os.environ["FAREBOX_LEDGER_TABLE"], "ExpressionAttributeValues": {":a": {"S": account.name}}}
    good = tables().query(**ledger, KeyConditionExpression="account = :a")["Items"][-1]
    flaws = [
        {"charge_usd": {"S": "a lot"}},
        {"at": {"S": "noon"}},
        {"schema_version": {"N": "99"}},
        {"bill": {"NULL": True}},
    ]
    images = [good | flaw for flaw in flaws] + [
        good | {"account": {"S": "nobody"}, "type": {"S": "hold.released"}},
        {},
        good,
    ]
    keys = {name: good[name] for name in ("account", "entry")}
    records = [
        {"eventName": "INSERT", "dynamodb": {"Keys": keys, "NewImage": image, "SequenceNumber": str(number)}}
        for number, image in enumerate(images)
    ]
    assert handlers.settle({"Records": [{}, *records]}, None) == {"batchItemFailures": []}
    assert account.stored()["balance_usd"] == 10 - STANDARD_CHARGE_USD


def test_verify_and_rebuild_leave_the_gateways_own_items_alone(account):
    keys = [key_of(f"{prefix}#{account.name}", "item") for prefix in ("issued", "cancel")]
    for key in keys:
        tables().put_item(**state_table(), Item=key | {"account": {"S": account.name}})
    assert run_cli("ledger", "verify", account.name).status == 0
    assert run_cli("ledger", "rebuild", account.name, "--no-wait").status == 0
    assert all("Item" in tables().get_item(**state_table(), Key=key) for key in keys)


@pytest.mark.parametrize("quoted", ['"unrecorded_event":{', '{"unrecorded_event": {"type": "forged"}}'])
def test_recover_takes_no_event_from_a_callers_words_in_a_log_line(quoted):
    line = json.dumps({"level": "INFO", "message": "refused", "timestamp": "2027-01-01T00:00:00Z", "reason": quoted})
    assert logged_events([line, json.dumps({"events": [{"message": line}]})]) == []
