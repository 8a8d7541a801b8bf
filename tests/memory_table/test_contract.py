"""The memory table and moto answer alike. Where moto departs from DynamoDB's documented rules, only memory is held."""

import asyncio
import json
import random
import subprocess
import sys
import uuid
from decimal import Decimal
from http.client import HTTPConnection
from pathlib import Path

import pytest

from farebox.dynamo.protocol import ConditionFailed, TableError, error_of, from_wire, to_wire
from farebox.local.cloud import Cloud
from tests.memory_table import MemoryDynamo, Refusal, Usage
from tests.memory_table.values import item_bytes

STATE = "StateTable"


class Memory:
    def __init__(self):
        self.dynamo = MemoryDynamo(usage=Usage(apart=("usage#",)))

    def send(self, operation, request):
        try:
            return 200, self.dynamo.execute(operation, request)
        except Refusal as refusal:
            return 400, refusal.reply

    def records(self, table):
        return self.dynamo.take_records(table)


class Remote:
    def __init__(self, url, cloud=None):
        self.connection = HTTPConnection(url.removeprefix("http://"))
        self.cloud = cloud

    def http(self, method, path, body=None, headers=()):
        self.connection.request(method, path, body, dict(headers))
        response = self.connection.getresponse()
        return response.status, json.load(response)

    def send(self, operation, request):
        headers = {"X-Amz-Target": f"DynamoDB_20120810.{operation}", "Authorization": "AWS4 Credential=me/2027"}
        return self.http("POST", "/", json.dumps(request).encode(), headers)

    def records(self, table):
        return next(stream for stream in self.cloud.streams if stream.table.name == table).pending(100_000)


class Partition:
    """Calls in plain Python values, on a partition of the State table that no other test uses."""

    def __init__(self, backend, pk=None):
        self.backend, self.pk = backend, pk or uuid.uuid4().hex

    def call(self, operation, **request):
        status, reply = self.backend.send(operation, request)
        if status != 200:
            raise error_of(status, reply)
        return reply

    def key(self, sk="a", **attributes):
        return to_wire({"pk": self.pk, "sk": sk, **attributes})

    def request(self, placeholders=None, **request):
        given = placeholders or {}
        if names := {name: value for name, value in given.items() if name[0] == "#"}:
            request["ExpressionAttributeNames"] = names
        if values := {name: value for name, value in given.items() if name[0] == ":"}:
            request["ExpressionAttributeValues"] = to_wire(values)
        return {"TableName": STATE, **request}

    def put(self, sk="a", **attributes):
        self.call("PutItem", TableName=STATE, Item=self.key(sk, **attributes))

    def get(self, sk="a"):
        item = self.call("GetItem", TableName=STATE, Key=self.key(sk), ConsistentRead=True).get("Item")
        return item and {name: value for name, value in from_wire(item).items() if name not in ("pk", "sk")}

    def update(self, expression, placeholders=None, **request):
        request = self.request(placeholders, Key=self.key(), UpdateExpression=expression, **request)
        return from_wire(self.call("UpdateItem", **request).get("Attributes", {}))

    def query(self, condition="", placeholders=None, **request):
        placeholders = {":pk": self.pk, **(placeholders or {})}
        return self.call(
            "Query", **self.request(placeholders, KeyConditionExpression=f"pk = :pk {condition}", **request)
        )

    def puts(self, *sort_keys):
        return [{"Put": {"TableName": STATE, "Item": self.key(str(sk))}} for sk in sort_keys]

    def batch_put(self, *sort_keys):
        members = [{"PutRequest": {"Item": self.key(str(sk))}} for sk in sort_keys]
        return self.call("BatchWriteItem", RequestItems={STATE: members})

    def batch_get(self, *sort_keys):
        return self.call("BatchGetItem", RequestItems={STATE: {"Keys": [self.key(str(sk)) for sk in sort_keys]}})

    def changes(self, table=STATE):
        return [
            record for record in self.backend.records(table) if {"S": self.pk} in record["dynamodb"]["Keys"].values()
        ]


def pages(read, **request):
    found = [read(**request)]
    while "LastEvaluatedKey" in found[-1]:
        found.append(read(**request, ExclusiveStartKey=found[-1]["LastEvaluatedKey"]))
    return [page["Items"] for page in found]


def sort_keys(*item_lists):
    return [item["sk"]["S"] for items in item_lists for item in items]


@pytest.fixture(scope="module")
def moto():
    with Cloud() as cloud:
        backend = Remote(cloud.url, cloud)
        yield backend
        backend.connection.close()


@pytest.fixture(params=["memory", "moto"])
def table(request):
    return Partition(Memory() if request.param == "memory" else request.getfixturevalue("moto"))


@pytest.fixture
def memory():
    return Partition(Memory())


PURSE = {"room": 10, "held": 0, "holds": {"g1": 4}, "label": "café", "tags": [1, 2, 3], "shut": False, "note": None}


def test_an_item_comes_back_as_written_until_it_is_deleted(table):
    item = {**PURSE, "big": 10**38 - 1, "price": Decimal("0.000000001"), "blank": ""}
    table.put(**item)
    assert table.get() == item
    assert table.call("DeleteItem", TableName=STATE, Key=table.key(), ReturnValues="ALL_OLD")["Attributes"]
    assert table.get() is None


UPDATES = [
    ("SET room = room - :n, held = held + :n", {":n": 3}, {"room": 7, "held": 3}),
    ("SET room = held, held = room", {}, {"room": 0, "held": 10}),
    ("SET room = room + :n", {":n": Decimal("0.1")}, {"room": Decimal("10.1")}),
    ("SET holds.#id = :n", {"#id": "a.b", ":n": 1}, {"holds": {"g1": 4, "a.b": 1}}),
    ("SET room = room + holds.#id REMOVE holds.#id", {"#id": "g1"}, {"room": 14, "holds": {}}),
    ("REMOVE holds.g1 SET room = room + holds.g1", {}, {"room": 14, "holds": {}}),
    ("SET n = if_not_exists(n, :n) + :n, room = if_not_exists(room, :n)", {":n": 2}, {"n": 4}),
    ("REMOVE absent, holds.absent", {}, {}),
    ("add room :n, fresh :n", {":n": -11}, {"room": -1, "fresh": -11}),
    ("SET tags = list_append(tags, :more)", {":more": [4]}, {"tags": [1, 2, 3, 4]}),
    ("REMOVE tags[0], tags[2]", {}, {"tags": [2]}),
    ("SET tags[1] = :n, tags[9] = :n", {":n": 0}, {"tags": [1, 0, 3, 0]}),
]


@pytest.mark.parametrize(("expression", "placeholders", "changed"), UPDATES, ids=[case[0] for case in UPDATES])
def test_an_update_reads_the_item_as_it_was(table, expression, placeholders, changed):
    table.put(**PURSE)
    assert table.update(expression, placeholders) == {}
    assert table.get() == PURSE | changed


def test_an_items_size_is_kept_right_through_every_kind_of_update(memory):
    for expression, placeholders, _ in UPDATES:
        memory.put(**PURSE)
        memory.update(expression, placeholders)
        ((item, size_bytes),) = memory.backend.dynamo.tables[STATE].rows.values()
        assert size_bytes == item_bytes(item), expression


def test_an_update_creates_its_item_and_returns_what_was_asked(table):
    assert table.update("SET a = :n", {":n": 1}, ReturnValues="ALL_NEW") == {"pk": table.pk, "sk": "a", "a": 1}
    assert table.update("SET b = :n", {":n": 2}, ReturnValues="UPDATED_NEW") == {"b": 2}


CONDITIONS = [
    ("room >= :v", 10, True),
    ("room > :v", 9, True),
    ("room < :v", 10, False),
    ("room <= :v", Decimal("10.0"), True),
    ("room = :v", "10", False),
    ("label < :v", "cag", True),
    ("absent = :v", 1, False),
    ("absent <> :v", 1, True),
    ("absent < :v", 1, False),
    ("NOT absent < :v", 1, True),
    ("shut = :v", False, True),
    ("holds = :v", {"g1": 4}, True),
    ("holds.g1 BETWEEN held AND :v", 4, True),
    ("room IN (held, :v)", 10, True),
    ("size(holds) < :v", 2, True),
    ("begins_with(label, :v)", "caf", True),
    ("contains(tags, :v)", 2, True),
    ("attribute_exists(note) AND attribute_not_exists(holds.g2) AND room = :v", 10, True),
    ("room = :v OR held = :v AND attribute_exists(absent)", 10, True),
    ("(room = :v OR held = :v) AND attribute_exists(absent)", 10, False),
    ("NOT room = :v AND held = :v", 10, False),
    ("((room = :v) AND (held < :v))", 10, True),
]


@pytest.mark.parametrize(("condition", "value", "met"), CONDITIONS, ids=[case[0] for case in CONDITIONS])
def test_a_write_is_made_only_if_its_condition_is_met(table, condition, value, met):
    table.put(**PURSE)
    if met:
        table.update("REMOVE label", {":v": value}, ConditionExpression=condition)
    else:
        with pytest.raises(ConditionFailed):
            table.update("REMOVE label", {":v": value}, ConditionExpression=condition)
    assert ("label" not in table.get()) == met


@pytest.mark.parametrize(("returns", "exists"), [("ALL_OLD", True), ("ALL_OLD", False), ("NONE", True)])
def test_a_failed_condition_shows_the_item_if_asked(table, returns, exists):
    if exists:
        table.put(room=1)
    with pytest.raises(ConditionFailed) as failure:
        table.update(
            "REMOVE room", ConditionExpression="attribute_exists(b)", ReturnValuesOnConditionCheckFailure=returns
        )
    assert failure.value.item == (from_wire(table.key(room=1)) if exists and returns == "ALL_OLD" else None)


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("AND sk = :v", "b"),
        ("AND sk < :v", "B a"),
        ("AND sk <= :v", "B a b"),
        ("AND sk > :v", "b#1 bé c"),
        ("AND sk >= :v", "b b#1 bé c"),
        ("AND begins_with(sk, :v)", "b b#1 bé"),
        ("AND sk BETWEEN :v AND :w", "b b#1"),
    ],
)
def test_a_query_pages_through_its_range_in_byte_order(table, condition, expected, forward):
    table.batch_put("c", "bé", "a", "b", "B", "b#1")
    Partition(table.backend, table.pk + "0").batch_put("b")
    placeholders = {name: value for name, value in {":v": "b", ":w": "b#1"}.items() if name in condition}
    found = pages(table.query, condition=condition, placeholders=placeholders, Limit=2, ScanIndexForward=forward)
    assert sort_keys(*found) == expected.split()[:: 1 if forward else -1]
    assert max(map(len, found)) <= 2


def test_a_page_ends_near_one_megabyte(table):
    for sk in "abcdef":
        table.put(sk, filler="x" * 300_000)
    found = pages(table.query, ProjectionExpression="sk")
    assert sort_keys(*found) == list("abcdef")
    assert len(found[0]) in (3, 4)


def test_a_filter_and_a_projection_apply_after_the_limit(table):
    for number, sk in enumerate("abc"):
        table.put(sk, n=number, holds={"g1": 1, "g2": 2})
    page = table.query("", {":n": 0}, FilterExpression="n > :n", ProjectionExpression="sk, holds.g2", Limit=2)
    assert [from_wire(item) for item in page["Items"]] == [{"sk": "b", "holds": {"g2": 2}}]
    assert (page["Count"], page["ScannedCount"], page["LastEvaluatedKey"]) == (1, 2, table.key("b"))


def test_a_scan_sees_every_item_and_the_index_only_the_keys_of_marked_ones(table):
    for sk in "abcd":
        table.put(sk, room=1, sweep=table.pk + sk)
    table.update("REMOVE sweep")

    def scan(**request):
        found = pages(lambda **more: table.call("Scan", TableName=STATE, **more), **request)
        return sorted(
            (item for page in found for item in page if item["pk"]["S"] == table.pk), key=lambda item: item["sk"]["S"]
        )

    assert sort_keys(scan(Limit=3)) == list("abcd")
    assert scan(IndexName="to_sweep", Limit=2) == [table.key(sk, sweep=table.pk + sk) for sk in "bcd"]


def test_batches_write_delete_and_read(table):
    table.batch_put(*range(25))
    table.call("BatchWriteItem", RequestItems={STATE: [{"DeleteRequest": {"Key": table.key("0")}}]})
    reply = table.batch_get(*range(100))
    assert sorted(map(int, sort_keys(reply["Responses"][STATE]))) == list(range(1, 25))
    assert reply["UnprocessedKeys"] == {}


@pytest.mark.parametrize("room", [1, 2])
def test_a_transaction_makes_all_of_its_writes_or_none(table, room):
    table.put("a", room=room)
    table.batch_put("doomed", "witness")
    spend = table.request(
        {":n": 2}, Key=table.key(), UpdateExpression="SET room = room - :n", ConditionExpression="room >= :n"
    )
    members = [
        *table.puts("new"),
        {"Delete": table.request(Key=table.key("doomed"))},
        {"Update": spend},
        {"ConditionCheck": table.request(Key=table.key("witness"), ConditionExpression="attribute_exists(pk)")},
    ]
    status, reply = table.backend.send("TransactWriteItems", {"TransactItems": members})
    if room == 2:
        assert (status, table.get(), table.get("new"), table.get("doomed")) == (200, {"room": 0}, {}, None)
    else:
        assert [reason["Code"] for reason in reply["CancellationReasons"]] == [
            "None",
            "None",
            "ConditionalCheckFailed",
            "None",
        ]
        assert (table.get(), table.get("new"), table.get("doomed")) == ({"room": 1}, None, {})
        assert len(table.changes()) == 3


def test_the_stream_has_each_change_once_with_the_images_of_its_view(table):
    table.put(holds={})
    table.put(holds={})
    table.update("SET holds.g1 = :n", {":n": 1})
    table.update("REMOVE absent")
    for _ in range(2):
        table.call("DeleteItem", TableName=STATE, Key=table.key())
    records = table.changes()
    first, second = table.key(holds={}), table.key(holds={"g1": 1})
    seen = [(record["eventName"], *map(record["dynamodb"].get, ("OldImage", "NewImage"))) for record in records]
    assert seen == [("INSERT", None, first), ("MODIFY", first, second), ("REMOVE", second, None)]
    numbers = [int(record["dynamodb"]["SequenceNumber"]) for record in records]
    assert numbers == sorted(set(numbers))
    assert f":table/{STATE}/stream/" in records[0]["eventSourceARN"]
    for n in (1, 2):
        table.call("PutItem", TableName="LedgerTable", Item=to_wire({"account": table.pk, "entry": "e", "n": n}))
    assert {"NewImage", "OldImage"} & table.changes("LedgerTable")[1]["dynamodb"].keys() == {"NewImage"}


def test_random_holds_and_releases_leave_both_tables_alike(moto):
    chance, pk = random.Random(4), uuid.uuid4().hex
    tables = [Partition(Memory(), pk), Partition(moto, pk)]
    steps = [
        ("SET room = room - :n, holds.#id = :n, sweep = label", "room >= :n AND attribute_not_exists(holds.#id)"),
        ("SET room = room + holds.#id ADD spent :n REMOVE holds.#id", "attribute_exists(holds.#id)"),
        ("SET room = room + :n REMOVE sweep", "size(holds) < :n OR NOT holds.#id BETWEEN :n AND room"),
    ]

    def outcome(table, expression, condition, placeholders):
        try:
            returns = {"ReturnValues": "ALL_NEW", "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
            return True, table.update(expression, placeholders, ConditionExpression=condition, **returns)
        except ConditionFailed as failure:
            return False, failure.item

    for table in tables:
        table.put(room=20, holds={}, label="x")
    for _ in range(150):
        step = *chance.choice(steps), {":n": chance.randint(1, 9), "#id": f"é{chance.randrange(5)}"}
        assert outcome(tables[0], *step) == outcome(tables[1], *step), step
        ((item, size_bytes),) = tables[0].backend.dynamo.tables[STATE].rows.values()
        assert size_bytes == item_bytes(item)
    ours, theirs = ([record["dynamodb"]["NewImage"] for record in table.changes()] for table in tables)
    assert ours == theirs


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


REFUSED = {
    "a reserved word": lambda table: table.update("REMOVE status"),
    "a nested reserved word": lambda table: table.update("REMOVE holds.limit"),
    "a reserved word in a condition": lambda table: table.update(
        "REMOVE a", ConditionExpression="attribute_exists(Window)"
    ),
    "a reserved word in a projection": lambda table: table.query(ProjectionExpression="name"),
    "an unused name": lambda table: table.update("REMOVE a", {"#b": "b"}),
    "an unused value": lambda table: table.update("REMOVE a", {":b": 1}),
    "an unused value in a query": lambda table: table.query("", {":b": 1}),
    "an undefined name": lambda table: table.update("REMOVE #a"),
    "an undefined value": lambda table: table.update("SET a = :a"),
    "empty names": lambda table: table.update("REMOVE a", ExpressionAttributeNames={}),
    "empty values": lambda table: table.update("REMOVE a", ExpressionAttributeValues={}),
    "an empty expression": lambda table: table.update(""),
    "an empty condition": lambda table: table.update("REMOVE a", ConditionExpression=""),
    "one path twice": lambda table: table.update("SET a = :n REMOVE #a", {":n": 1, "#a": "a"}),
    "a path inside another": lambda table: table.update("SET holds = :m, holds.g1 = :m", {":m": {}}),
    "a section twice": lambda table: table.update("SET a = :n SET b = :n", {":n": 1}),
    "a sum of three": lambda table: table.update("SET a = :n + :n + :n", {":n": 1}),
    "a sum in a condition": lambda table: table.update("REMOVE a", ConditionExpression="room + held > room"),
    "a sum with text": lambda table: table.update("SET a = room + label"),
    "a sum with nothing": lambda table: table.update("SET a = room + absent"),
    "a path through nothing": lambda table: table.update("SET absent.a = room"),
    "a removal through nothing": lambda table: table.update("REMOVE absent.a"),
    "a nested ADD": lambda table: table.update("ADD holds.g1 :n", {":n": 1}),
    "a change of key": lambda table: table.update("SET sk = label"),
    "redundant parentheses": lambda table: table.update("REMOVE a", ConditionExpression="((room > held))"),
    "ordering a map": lambda table: table.update("REMOVE a", {":m": {}}, ConditionExpression="holds < :m"),
    "reversed bounds": lambda table: table.query("AND sk BETWEEN :b AND :a", {":a": "a", ":b": "b"}),
    "an expression over 4 KB": lambda table: table.update("REMOVE " + ", ".join(f"a{n:09}" for n in range(400))),
    "over 300 operators": lambda table: table.update("REMOVE a", ConditionExpression=" OR ".join(["a<b"] * 151)),
    "39 digits": lambda table: table.put(n=10**38 + 1),
    "a sum of 39 digits": lambda table: table.update("SET room = room + :n", {":n": 10**39}),
    "33 levels": lambda table: table.put(**nested(33)),
    "an item over 400 KB": lambda table: table.put(filler="é" * 204_800),
    "growth past 400 KB": lambda table: table.update("SET a = :half, b = :half", {":half": "x" * 204_800}),
    "an empty key": lambda table: table.put(""),
    "an empty key in a read": lambda table: table.get(""),
    "an empty prefix": lambda table: table.query("AND begins_with(sk, :v)", {":v": ""}),
    "a long sort key": lambda table: table.put("x" * 1025),
    "an empty index key": lambda table: table.put(sweep=""),
    "an index key of another type": lambda table: table.update("SET sweep = room"),
    "a key with more attributes": lambda table: table.call("GetItem", TableName=STATE, Key=table.key(room=1)),
    "a key condition on another attribute": lambda table: table.query("AND room = :v", {":v": "a"}),
    "a filter on a key": lambda table: table.query(FilterExpression="sk = :pk"),
    "a cursor outside the range": lambda table: table.query("AND sk > :v", {":v": "b"}, ExclusiveStartKey=table.key()),
    "a limit of zero": lambda table: table.query(Limit=0),
    "a consistent read of the index": lambda table: table.call(
        "Scan", TableName=STATE, IndexName="to_sweep", ConsistentRead=True
    ),
    "an unknown table": lambda table: table.call("GetItem", TableName="Absent", Key=table.key()),
    "a transaction of 101": lambda table: table.call("TransactWriteItems", TransactItems=table.puts(*range(101))),
    "a transaction of none": lambda table: table.call("TransactWriteItems", TransactItems=[]),
    "an item twice in a transaction": lambda table: table.call(
        "TransactWriteItems", TransactItems=table.puts("a", "a")
    ),
    "a batch of 26 writes": lambda table: table.batch_put(*range(26)),
    "a batch of 101 reads": lambda table: table.batch_get(*range(101)),
    "a batch of no reads": lambda table: table.batch_get(),
    "an item twice in a batch write": lambda table: table.batch_put("a", "a"),
    "an item twice in a batch read": lambda table: table.batch_get("a", "a"),
}
MOTO_IS_LAX = {
    "an unused value in a query",
    "empty names",
    "an empty condition",
    "a sum of three",
    "a nested ADD",
    "reversed bounds",
    "an expression over 4 KB",
    "over 300 operators",
    "39 digits",
    "a sum of 39 digits",
    "33 levels",
    "a filter on a key",
    "a cursor outside the range",
    "a limit of zero",
    "a transaction of none",
    "a batch of 26 writes",
    "a batch of no reads",
}


@pytest.mark.parametrize(
    ("table", "case"),
    [("memory", case) for case in REFUSED] + [("moto", case) for case in REFUSED if case not in MOTO_IS_LAX],
    indirect=["table"],
)
def test_an_invalid_call_is_refused_and_changes_nothing(table, case):
    table.put(**PURSE)
    with pytest.raises(TableError) as refusal:
        REFUSED[case](table)
    assert type(refusal.value) is TableError
    assert table.get() == PURSE


def test_numbers_keep_38_digits_and_have_one_spelling(memory):
    memory.put(n=Decimal("1234567890123456789012345678.000000001"))
    reply = memory.update(
        "SET n = n + :n, m = :m", {":n": Decimal("0.000000001"), ":m": Decimal("2.00")}, ReturnValues="UPDATED_NEW"
    )
    assert {name: str(value) for name, value in reply.items()} == {
        "n": "1234567890123456789012345678.000000002",
        "m": "2",
    }


def test_a_key_may_be_read_and_a_missing_attribute_has_no_size(memory):
    memory.put()
    memory.update("SET sweep = pk", {":n": 1}, ConditionExpression="NOT size(absent) < :n")
    assert memory.get() == {"sweep": memory.pk}


def test_updated_new_has_only_the_members_of_a_map_that_were_written(memory):
    memory.put(**PURSE)
    assert memory.update("SET holds.g2 = room", ReturnValues="UPDATED_NEW") == {"holds": {"g2": 10}}


def test_a_full_page_has_a_cursor_even_when_nothing_follows(memory):
    memory.batch_put("a", "b")
    assert [len(page) for page in pages(memory.query, Limit=2)] == [2, 0]


def test_a_transaction_is_made_once_for_its_token(memory):
    add = {"Update": memory.request({":n": 1}, Key=memory.key(), UpdateExpression="ADD n :n")}
    for _ in range(2):
        memory.call("TransactWriteItems", TransactItems=[add], ClientRequestToken="once")
    assert memory.get() == {"n": 1}
    with pytest.raises(TableError, match="IdempotentParameterMismatch"):
        memory.call("TransactWriteItems", TransactItems=memory.puts("b"), ClientRequestToken="once")


def test_units_are_counted_as_they_are_billed(memory):
    usage = memory.backend.dynamo.usage

    def units(action):
        usage.reset()
        action()
        return dict(usage.write_units) or dict(usage.read_units)

    def fail():
        with pytest.raises(ConditionFailed):
            memory.update("REMOVE a", ConditionExpression="attribute_exists(a)")

    room_bytes = 1024 - len("pk" + memory.pk + "sk" + "a" + "filler")
    assert units(lambda: memory.put(filler="x" * room_bytes)) == {STATE: 1}
    assert units(lambda: memory.put(filler="x" * (room_bytes + 1))) == {STATE: 2}
    assert units(fail) == {STATE: 2}
    assert units(lambda: memory.put(sweep="x")) == {STATE: 2, f"{STATE}/index/to_sweep": 1}
    assert units(lambda: memory.put(sweep="x", n=1)) == {STATE: 1}
    assert units(lambda: memory.put(sweep="y")) == {STATE: 1, f"{STATE}/index/to_sweep": 2}
    assert units(lambda: memory.call("TransactWriteItems", TransactItems=memory.puts("b", "c"))) == {STATE: 4}
    assert units(Partition(memory.backend, "usage#a").put) == {f"{STATE}/usage#": 1}
    assert units(memory.get) == {STATE: 1}
    assert units(memory.query) == {STATE: 0.5}


def test_the_ledgers_seam_is_served_and_streams_can_be_off(memory):
    dynamo = MemoryDynamo(streams=False)
    request = memory.request(Item=memory.key(), ConditionExpression="attribute_not_exists(pk)")
    assert asyncio.run(dynamo.call("PutItem", request)) == {}
    with pytest.raises(ConditionFailed):
        dynamo.call_now("PutItem", request)
    assert dynamo.take_records(STATE) == []


def test_the_http_front_serves_the_table_its_counters_and_its_stream():
    command = [sys.executable, "-m", "tests.memory_table"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as process:
        try:
            front = Remote(process.stdout.readline().strip())
            table = Partition(front)
            table.put(**PURSE)
            assert table.get() == PURSE
            with pytest.raises(TableError, match="reserved keyword"):
                table.update("REMOVE status")
            counters = front.http("DELETE", "/usage")[1]
            assert (counters["write_units"], counters["calls_by_caller"]) == ({STATE: 1}, {"me": 3})
            for batch_length in (1, 0):
                assert len(front.http("POST", "/stream")[1][STATE]) == batch_length
                counters = front.http("GET", "/usage")[1]
                assert (counters["calls"], counters["unhandled_records"]) == ({}, batch_length)
            front.connection.close()
        finally:
            process.terminate()
