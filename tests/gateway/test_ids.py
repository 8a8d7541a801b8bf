"""A provider's id works only for the resource that was given it."""

import time
from decimal import Decimal

import pytest

from tests.gateway.conftest import full_catalog
from tests.support.ledger import TableProxy
from tests.support.provider import Reply, frame
from tests.support.requests import (
    CHAT,
    MESSAGES,
    RESPONSES,
    body_for,
    charge_of,
    error_of,
    plain_hold_usd,
    receipt_of,
)

USAGE = {"usage": {"input_tokens": 100, "output_tokens": 3_000}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
MADE_FILE = {"type": "container_file_citation", "file_id": "cfile_1"}
OPERATORS_FILE = {"type": "file_citation", "file_id": "file_private"}
MESSAGE = {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
CODE = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1", "code": "1"}
CITING = MESSAGE | {"content": [{"type": "output_text", "text": "Hi", "annotations": [MADE_FILE, OPERATORS_FILE]}]}
RESULT = {"type": "bash_code_execution_result", "content": [{"type": "bash_code_execution_output", "file_id": "f_1"}]}
CLAUDE = {
    "container": {"id": "container_1"},
    "content": [{"type": "bash_code_execution_tool_result", "content": RESULT}],
}


def with_file(file_id):
    return {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": file_id}]}]}


def streamed(*items):
    done = [frame({"type": "response.output_item.done", "item": item}) for item in items]
    return Reply.sse(*done, frame({"type": "response.completed", "response": USAGE}))


def whole(*items):
    return Reply.json(USAGE | {"output": items})


@pytest.mark.parametrize(
    ("path", "reply", "fields"),
    [
        (RESPONSES, whole(MESSAGE), {"input": [{"type": "item_reference", "id": "msg_1"}]}),
        (RESPONSES, streamed(MESSAGE), {"input": [{"id": "msg_1"}]}),
        (RESPONSES, streamed(REASONING), {"input": [REASONING | {"summary": [{"text": "Hm"}], "call_id": "c"}]}),
        (RESPONSES, whole(CODE), {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}),
        (RESPONSES, whole(CODE), {"input": [CODE]}),
        (RESPONSES, whole(CITING), with_file("cfile_1")),
        (MESSAGES, Reply.json(USAGE | CLAUDE), {"container": "container_1"}),
        (
            MESSAGES,
            Reply.json(USAGE | CLAUDE),
            {"messages": [{"content": [{"type": "container_upload", "file_id": "f_1"}]}]},
        ),
        (
            CHAT,
            Reply.json(USAGE | {"choices": [{"message": {"audio": {"id": "audio_1"}}}]}),
            {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]},
        ),
    ],
)
def test_an_id_serves_its_own_resource_on_any_gateway(
    gateway, hasty_gateway, provider, new_account, path, reply, fields
):
    account, body = new_account("100"), body_for(path, **fields)
    assert error_of(gateway.call(path, body, key=account.key))[:2] == (400, "unsupported_value")
    provider.script(reply)
    gateway.call(path, body_for(path), key=account.key)
    assert hasty_gateway.call(path, body, key=account.run("key", "create")["key"]).status == 200
    for key in (account.key_for("sibling"), new_account().key):
        assert error_of(gateway.call(path, body, key=key))[:2] == (400, "unsupported_value")
    assert gateway.call(path, body | {"model": "plain/m"}, key=account.key).status == 400
    assert len(provider.requests) == 2


def test_a_reply_cannot_be_made_to_hand_out_anothers_id(gateway, provider, account):
    call = {"type": "function_call", "id": "fc_1", "container_id": "stolen", "arguments": '{"file_id": "stolen"}'}
    fetched = {"type": "mcp_call", "id": "mcp_1", "output": [MADE_FILE | {"file_id": "stolen"}]}
    provider.script(whole(call, fetched, CITING))
    gateway.call(RESPONSES, body_for(RESPONSES), key=account.key)
    for file_id in ("stolen", "file_private"):
        assert gateway.call(RESPONSES, body_for(RESPONSES, **with_file(file_id)), key=account.key).status == 400


def test_an_item_with_its_own_content_is_no_reference(gateway, account):
    items = [
        MESSAGE,
        REASONING | {"encrypted_content": "x", "content": None},
        {"type": "function_call_output", "id": "fco_1", "call_id": "c", "output": ""},
        {"type": "additional_tools", "id": "at_1", "tools": []},
        {"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}},
        {"type": "mcp_approval_request", "id": "mcpr_1", "arguments": "{}"},
        {"type": "mcp_approval_response", "id": "x", "approval_request_id": "mcpr_1"},
    ]
    assert gateway.call(RESPONSES, body_for(RESPONSES, input=items), key=account.key).status == 200
    assert gateway.call(RESPONSES, body_for(RESPONSES, input=items[-1:]), key=account.key).status == 400


def test_references_hold_what_their_response_wrote_once(gateway, provider, account):
    provider.script(whole(REASONING, MESSAGE))
    gateway.call(RESPONSES, body_for(RESPONSES), key=account.key)
    body = body_for(RESPONSES, input=[{"id": "rs_1"}, {"id": "msg_1"}])
    receipt = receipt_of(gateway, account, gateway.call(RESPONSES, body, key=account.key))
    assert Decimal(receipt["hold_usd"]) == plain_hold_usd(body) + 3_100 * Decimal("1.25") / 1_000_000


def test_a_large_container_stays_large_when_it_is_named(gateway, provider, new_account):
    account = new_account("100")
    provider.always(whole(CODE))
    for container in ({"type": "auto", "memory_limit": "16g"}, "cntr_1"):
        body = body_for(RESPONSES, tools=[{"type": "code_interpreter", "container": container}])
        assert charge_of(gateway.call(RESPONSES, body, key=account.key)) == Decimal("0.4861")


def test_allow_opens_one_kind_of_id_and_holds_the_window_for_it(gateway, new_account):
    account = new_account("100")

    def send(**fields):
        return gateway.call(RESPONSES, body_for(RESPONSES, model="open/m", **fields), key=account.key)

    assert send(tools=[{"type": "file_search", "vector_store_ids": ["vs_shared"]}]).status == 200
    assert Decimal(receipt_of(gateway, account, send(input=[{"id": "any"}]))["hold_usd"]) > Decimal("0.5")
    assert send(**with_file("any")).status == 400
    assert 'allow = [\\"file_id\\"]' in gateway.log.splitlines()[-1]


def test_only_ids_cost_more_table_calls(start_gateway, provider, account):
    with TableProxy() as proxy:
        gateway = start_gateway(full_catalog(provider.url), proxy.env)

        def calls(reply, **fields):
            proxy.calls.clear()
            provider.always(reply)
            gateway.call(RESPONSES, body_for(RESPONSES, model="full/m", **fields), key=account.key)
            return [operation for operation, _ in proxy.calls]

        calls(whole())
        sealed = REASONING | {"encrypted_content": "x"}
        assert calls(whole(sealed, MESSAGE), store=False, input=[sealed, MESSAGE]) == ["UpdateItem", "PutItem"]
        assert calls(whole(REASONING, MESSAGE)) == ["UpdateItem", "PutItem", "BatchWriteItem"]
        written = proxy.calls[-1][1].decode()
        assert "msg_1" not in written
        assert int(written.partition('"expires_at_s":{"N":"')[2].partition('"')[0]) > time.time() + 60 * 86_400
        assert calls(whole(), input=[{"id": "rs_1"}, {"id": "msg_1"}]) == ["BatchGetItem", "UpdateItem", "PutItem"]
        assert calls(whole(), input=[{"id": f"made_up_{n}"} for n in range(4_000)]).count("BatchGetItem") == 1
        assert len(provider.requests) == 4

        proxy.fault = lambda operation, body: "refuse" if operation == "BatchWriteItem" else None
        provider.always(whole(MESSAGE))
        assert gateway.call(RESPONSES, body_for(RESPONSES), key=account.key).json["output"] == [MESSAGE]
