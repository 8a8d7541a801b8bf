"""A pytest plugin that puts the tests' tables on another DynamoDB engine, and reads their streams from it.

pytest -p tests.deployment.engines.other_tables --tables=ministack tests/ledger
pytest -p tests.deployment.engines.other_tables --tables=http://127.0.0.1:8000 tests/ledger
"""

import secrets
import threading
from types import SimpleNamespace
from urllib.parse import urlsplit

import boto3
import pytest

from farebox.local import cloud
from farebox.local.environment import DUMMY_ACCOUNT
from farebox.local.template import table_definitions
from tests.deployment.engines.ministack import Ministack

_POLL_SECONDS = 0.1
_CREATED_WITH = ("AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes", "BillingMode")


def pytest_addoption(parser):
    parser.addoption("--tables", required=True, help="ministack, or the address of an engine on 127.0.0.1")


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    url = config.getoption("--tables")
    if url == "ministack":
        engine = Ministack()
        config.add_cleanup(engine.close)
        url = engine.url
    if urlsplit(url).hostname != "127.0.0.1":
        raise pytest.UsageError("--tables must be on 127.0.0.1")
    cloud.Cloud = lambda: OtherCloud(url)


class OtherCloud:
    """What the tests and their pump use of a `Cloud`."""

    def __init__(self, url):
        self.url = url
        self.env = DUMMY_ACCOUNT | {"AWS_ENDPOINT_URL": url, "FAREBOX_STACK": "local"}
        # Emptying the tables between files only saves time, and here it would look like tampering.
        self.storage = SimpleNamespace(changed=_Polled(), clear=lambda: None)
        self.streams = []
        tables, streams = (boto3.client(service, endpoint_url=url) for service in ("dynamodb", "dynamodbstreams"))
        for label, properties in table_definitions().items():
            table = tables.create_table(
                TableName=f"{label}-{secrets.token_hex(4)}",
                StreamSpecification=properties["StreamSpecification"] | {"StreamEnabled": True},
                **{name: properties[name] for name in _CREATED_WITH if name in properties},
            )["TableDescription"]
            self.env[f"FAREBOX_{label.removesuffix('Table').upper()}_TABLE"] = table["TableName"]
            self.streams.append(_Stream(streams, table["LatestStreamArn"]))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass


class _Polled(threading.Event):
    """Another engine does not say when it has new records."""

    def wait(self, timeout=None):
        return super().wait(_POLL_SECONDS)


class _Stream:
    def __init__(self, client, arn):
        self._client, self._records = client, []
        (shard,) = client.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
        start = client.get_shard_iterator(StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON")
        self._iterator = start["ShardIterator"]

    def pending(self, limit):
        page = self._client.get_records(ShardIterator=self._iterator)
        self._iterator = page["NextShardIterator"]
        for record in page["Records"]:  # Lambda gives a number where boto3 gives a datetime.
            change = record["dynamodb"]
            change["ApproximateCreationDateTime"] = change["ApproximateCreationDateTime"].timestamp()
        self._records += page["Records"]
        return self._records[:limit]

    def mark(self, through, status):
        del self._records[: self._records.index(through) + 1]
