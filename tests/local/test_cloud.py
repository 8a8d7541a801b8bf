"""The local cloud and its pump, through boto3."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.exceptions import ClientError

from farebox.errors import Conflict
from farebox.local.cloud import Cloud
from farebox.local.pump import MAX_ATTEMPTS, Pump
from tests.support.http import call
from tests.support.processes import Process
from tests.support.waiting import wait_until

STATE = "StateTable"


@pytest.fixture
def own_cloud():
    with Cloud() as cloud:
        yield cloud


@pytest.fixture
def aws(own_cloud):
    clients = []
    yield lambda service: clients.append(boto3.client(service, endpoint_url=own_cloud.url)) or clients[-1]
    for client in clients:
        client.close()


def item(sort, partition="p", **texts):
    return {name: {"S": text} for name, text in {"pk": partition, "sk": sort, **texts}.items()}


def send(cloud, operation, **request):
    headers = {"X-Amz-Target": f"DynamoDB_20120810.{operation}"}
    return call(cloud.url, {"TableName": STATE, **request}, headers=headers)


def put(cloud, *sorts):
    for sort in sorts:
        assert send(cloud, "PutItem", Item=item(sort)).status == 200


def sort_keys(records):
    return [record["dynamodb"]["Keys"]["sk"]["S"] for record in records]


def drained(cloud):
    records = []
    Pump(cloud, lambda event, context: records.extend(event["Records"]), None).drain()
    return records


def test_a_burst_of_conditional_writes_admits_exactly_what_fits(own_cloud):
    send(own_cloud, "PutItem", Item=item("purse") | {"room": {"N": "50"}})
    start = threading.Barrier(300)

    def take(_):
        start.wait()
        update = {"UpdateExpression": "SET room = room - :one", "ConditionExpression": "room >= :one"}
        values = {":one": {"N": "1"}}
        return send(own_cloud, "UpdateItem", Key=item("purse"), ExpressionAttributeValues=values, **update).status

    with ThreadPoolExecutor(300) as pool:
        assert sorted(pool.map(take, range(300))) == [200] * 50 + [400] * 250


def test_a_failed_transaction_leaves_no_item_and_no_record(own_cloud, aws):
    dynamo = aws("dynamodb")
    first = {"Put": {"TableName": STATE, "Item": item("a")}}
    second = {"Put": {"TableName": STATE, "Item": item("b"), "ConditionExpression": "attribute_exists(pk)"}}
    with pytest.raises(ClientError) as refusal:
        dynamo.transact_write_items(TransactItems=[first, second])
    assert [reason["Code"] for reason in refusal.value.response["CancellationReasons"]] == [
        "None",
        "ConditionalCheckFailed",
    ]
    assert dynamo.scan(TableName=STATE)["Items"] == []
    assert drained(own_cloud) == []


def test_each_change_is_one_record_with_its_images(own_cloud, aws):
    dynamo = aws("dynamodb")
    for note in ("one", "two", "two"):
        values = {":note": {"S": note}}
        dynamo.update_item(
            TableName=STATE, Key=item("a"), UpdateExpression="SET note = :note", ExpressionAttributeValues=values
        )
    dynamo.delete_item(TableName=STATE, Key=item("a"))
    records = drained(own_cloud)
    assert [(r["eventName"], r["dynamodb"].get("OldImage"), r["dynamodb"].get("NewImage")) for r in records] == [
        ("INSERT", None, item("a", note="one")),
        ("MODIFY", item("a", note="one"), item("a", note="two")),
        ("REMOVE", item("a", note="two"), None),
    ]
    streams = aws("dynamodbstreams")
    arn = dynamo.describe_table(TableName=STATE)["Table"]["LatestStreamArn"]
    assert {record["eventSourceARN"] for record in records} == {arn}
    shard = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"][0]["ShardId"]
    start = streams.get_shard_iterator(StreamArn=arn, ShardId=shard, ShardIteratorType="TRIM_HORIZON")
    read = streams.get_records(ShardIterator=start["ShardIterator"])["Records"]
    assert [record["eventID"] for record in read] == [record["eventID"] for record in records]


@pytest.mark.parametrize("forward", [True, False])
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("begins_with(sk, :b)", ["b", "b1", "b\U0001f600"]),
        ("sk > :b", ["b1", "b\U0001f600", "c"]),
        ("sk <= :b", ["a", "b"]),
        ("sk BETWEEN :b AND :b", ["b"]),
    ],
)
def test_queries_page_in_key_order(own_cloud, aws, condition, expected, forward):
    put(own_cloud, "c", "b1", "a", "b\U0001f600", "b")
    send(own_cloud, "PutItem", Item=item("b", partition="other"))
    pages = (
        aws("dynamodb")
        .get_paginator("query")
        .paginate(
            TableName=STATE,
            KeyConditionExpression=f"pk = :p AND {condition}",
            ExpressionAttributeValues={":p": {"S": "p"}, ":b": {"S": "b"}},
            ScanIndexForward=forward,
            Limit=2,
        )
    )
    assert list(pages.search("Items[].sk.S")) == (expected if forward else expected[::-1])


def test_scans_page_at_a_megabyte_and_an_index_holds_only_marked_items(own_cloud, aws):
    dynamo = aws("dynamodb")
    for sort in "abcde":
        dynamo.put_item(
            TableName=STATE, Item=item(sort, padding="x" * 300_000, **({"sweep": "s"} if sort == "d" else {}))
        )
    pages = dynamo.get_paginator("scan").paginate(TableName=STATE)
    assert [[found["sk"]["S"] for found in page["Items"]] for page in pages] == [["a", "b", "c"], ["d", "e"]]
    assert dynamo.scan(TableName=STATE, IndexName="to_sweep")["Items"] == [item("d", sweep="s")]
    marked = {"KeyConditionExpression": "sweep = :s", "ExpressionAttributeValues": {":s": {"S": "s"}}}
    assert dynamo.query(TableName=STATE, IndexName="to_sweep", **marked)["Items"] == [item("d", sweep="s")]


def test_one_endpoint_answers_for_the_other_services(own_cloud, aws):
    s3, place = aws("s3"), {"Bucket": own_cloud.env["FAREBOX_UPLOAD_BUCKET"], "Key": "a b/ü+%2F"}
    content = bytes(range(256)) * (50 * 4096)
    s3.put_object(**place, Body=content)
    assert s3.get_object(**place)["Body"].read() == content
    assert s3.head_object(**place)["ContentLength"] == 50 * 1024 * 1024
    assert call(s3.generate_presigned_url("put_object", place), b"small", method="PUT").status == 200
    assert s3.get_object(**place)["Body"].read() == b"small"
    s3.delete_object(**place)

    ssm, secrets = aws("ssm"), aws("secretsmanager")
    ssm.put_parameter(Name="/farebox/local/acme", Value="one", Type="SecureString")
    assert ssm.get_parameter(Name="/farebox/local/acme", WithDecryption=True)["Parameter"]["Value"] == "one"
    secrets.create_secret(Name="acme", SecretString="two")
    assert secrets.get_secret_value(SecretId="acme")["SecretString"] == "two"

    events, sqs, bus = aws("events"), aws("sqs"), {"EventBusName": own_cloud.env["FAREBOX_EVENT_BUS"]}
    queue = {"QueueUrl": sqs.create_queue(QueueName="seen")["QueueUrl"]}
    arn = sqs.get_queue_attributes(**queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    events.put_rule(Name="all", EventPattern='{"source": ["farebox"]}', **bus)
    events.put_targets(Rule="all", Targets=[{"Id": "queue", "Arn": arn}], **bus)
    events.put_events(Entries=[{"Source": "farebox", "DetailType": "test", "Detail": '{"n": 1}', **bus}])
    assert json.loads(sqs.receive_message(**queue)["Messages"][0]["Body"])["detail"] == {"n": 1}


def test_a_web_page_cannot_call_the_cloud(own_cloud):
    assert call(own_cloud.url, {}, headers={"Origin": "https://example.com"}).status == 403


def test_a_state_folder_keeps_items_and_unhandled_records_for_one_process_at_a_time(tmp_path):
    with Cloud(tmp_path) as cloud:
        put(cloud, "handled")
        drained(cloud)
        put(cloud, "waiting")
    with Cloud(tmp_path) as cloud:
        with pytest.raises(Conflict, match="another `farebox dev`"):
            Cloud(tmp_path)
        assert send(cloud, "Scan").json["Items"] == [item("handled"), item("waiting")]
        assert sort_keys(drained(cloud)) == ["waiting"]


def test_a_partial_failure_redelivers_from_the_failed_record(own_cloud):
    batches = []

    def settle(event, context):
        batches.append(sort_keys(event["Records"]))
        failed = event["Records"][1:2] if len(batches) == 1 else []
        return {"batchItemFailures": [{"itemIdentifier": r["dynamodb"]["SequenceNumber"]} for r in failed]}

    put(own_cloud, "a", "b", "c")
    Pump(own_cloud, settle, None).drain()
    assert batches == [["a", "b", "c"], ["b", "c"]]


def test_a_record_that_always_fails_blocks_no_other_and_returns_at_the_next_start(tmp_path):
    batches = []

    def settle(event, context):
        batches.append(sort_keys(event["Records"]))
        if "bad" in batches[-1]:
            raise RuntimeError

    with Cloud(tmp_path) as cloud:
        put(cloud, "a", "bad", "c")
        pump = Pump(cloud, settle, None)
        pump.drain()
    assert [batch for batch in batches if "bad" not in batch] == [["a"], ["c"]]
    assert batches.count(["bad"]) == MAX_ATTEMPTS
    assert sort_keys(pump.failed) == ["bad"]
    with Cloud(tmp_path) as cloud:
        assert sort_keys(drained(cloud)) == ["bad"]


def test_a_started_pump_delivers_what_waited_and_sweeps_on_schedule(own_cloud):
    records, sweeps = [], []
    pump = Pump(
        own_cloud, lambda event, _: records.extend(event["Records"]), lambda event, _: sweeps.append(event), 0.01
    )
    pump.deliveries = 2
    put(own_cloud, "before")
    pump.start()
    wait_until(lambda: records)
    put(own_cloud, "during")
    wait_until(lambda: len(records) == 4 and len(sweeps) > 1)
    pump.stop()
    assert sort_keys(records) == ["before", "before", "during", "during"]


def test_records_that_wait_at_a_kill_9_are_delivered_with_their_own_images(tmp_path):
    script = "import pathlib, time, farebox.local.cloud as c; print(c.Cloud(pathlib.Path()).url); time.sleep(99)"
    images = [item("purse", note="first"), item("purse", note="second")]
    with Process([sys.executable, "-u", "-c", script], cwd=tmp_path) as killed:
        killed.await_ready(lambda: killed.output.endswith("\n"))
        killed.url = killed.output.strip()
        assert [send(killed, "PutItem", Item=image).status for image in images] == [200, 200]
        killed.kill()
    with Cloud(tmp_path) as cloud:
        assert [record["dynamodb"]["NewImage"] for record in drained(cloud)] == images
