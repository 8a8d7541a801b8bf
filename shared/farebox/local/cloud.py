"""The AWS services that Farebox uses, on one loopback endpoint: moto, one request at a time."""

import itertools
import json
from collections import deque
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from aiohttp import web
from moto.core.exceptions import JsonRESTError
from moto.core.utils import camelcase_to_underscores
from moto.dynamodb.models import dynamodb_backends
from moto.dynamodb.models.utilities import dynamo_json_dump
from moto.dynamodb.responses import DynamoHandler

from farebox.local.environment import DUMMY_ACCOUNT, REGION
from farebox.local.loopback import LoopbackServer
from farebox.local.parsers import remember_expressions
from farebox.local.shortcuts import take_shortcuts
from farebox.local.storage import Storage
from farebox.local.table import StoredTable
from farebox.local.template import table_definitions

_ITEM_OPERATIONS = {
    f"DynamoDB_20120810.{operation}": camelcase_to_underscores(operation)
    for operation in (
        *("GetItem", "PutItem", "UpdateItem", "DeleteItem", "Query", "Scan"),
        *("BatchGetItem", "BatchWriteItem", "TransactGetItems", "TransactWriteItems"),
    )
}
_SHARD_ITERATORS_KEPT = 1000

# moto's state is global, so each cloud in a process is its own AWS account.
_account_ids = itertools.count(123456789012)

remember_expressions()
take_shortcuts()


class Cloud:
    """Both tables with their streams, S3, EventBridge, SSM and Secrets Manager, answering at `url` until closed.

    With a `state` folder, the tables and their unhandled stream records outlive the process; nothing else does.
    `env` is what a Farebox process needs to use this cloud.
    """

    def __init__(self, state: Path | None = None) -> None:
        self._account_id = str(next(_account_ids))
        self.storage = Storage(state)
        tables = {
            name: StoredTable(name, self._account_id, properties, self.storage)  # type: ignore[abstract]
            for name, properties in table_definitions().items()
        }
        dynamodb_backends[self._account_id][REGION].tables.update(tables)
        self.streams = [table.stream for table in tables.values()]
        self._server = LoopbackServer(self._answer)
        self.url = self._server.url
        self.env = DUMMY_ACCOUNT | {
            "AWS_ENDPOINT_URL": self.url,
            "FAREBOX_LEDGER_TABLE": tables["LedgerTable"].name,
            "FAREBOX_STATE_TABLE": tables["StateTable"].name,
            "FAREBOX_UPLOAD_BUCKET": f"farebox-uploads-{self._account_id}",
            "FAREBOX_EVENT_BUS": "farebox-local",
            "FAREBOX_STACK": "local",
        }

    def close(self) -> None:
        self._server.close()
        self.storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _answer(self, request: web.Request) -> web.Response:
        if "Origin" in request.headers:  # there are no credentials to stop a web page from granting itself credit
            return web.Response(status=403, text="Web pages may not call the local cloud.")
        body = await request.read()
        # Nothing below awaits, and that is what serialises requests: moto is not atomic.
        if operation := _ITEM_OPERATIONS.get(request.headers.get("X-Amz-Target", "")):
            status, reply = self._call_table(operation, body)
            return web.Response(status=status, body=reply.encode(), content_type="application/x-amz-json-1.0")
        with self.storage.request():
            return self._call_service(request, body)

    def _call_table(self, operation: str, body: bytes) -> tuple[int, str]:
        """Straight to moto's handler: its routing and schema-driven parsing cost more than the operation."""
        handler = DynamoHandler()
        handler.current_account, handler.region = self._account_id, REGION
        try:
            handler.body = handler.params = json.loads(body)
            with self.storage.request():
                return 200, dynamo_json_dump(getattr(handler, operation)().result)
        except JsonRESTError as refusal:
            return refusal.code, str(refusal.description)
        except (KeyError, TypeError, ValueError) as error:  # how moto meets a malformed request or expression
            return 400, json.dumps({"__type": "ValidationException", "message": repr(error)})

    def _call_service(self, request: web.Request, body: bytes) -> web.Response:
        from moto.dynamodbstreams.models import dynamodbstreams_backends
        from werkzeug.test import EnvironBuilder, run_wsgi_app

        path, _, query = request.raw_path.partition("?")
        # moto would read a container's name for this machine as a bucket's.
        headers = [item for item in request.headers.items() if item[0].lower() not in ("transfer-encoding", "host")]
        headers.append(("x-moto-account-id", self._account_id))
        environ = EnvironBuilder(path, self.url, query, request.method, headers=headers, data=body).get_environ()
        environ["RAW_URI"] = environ["REQUEST_URI"] = request.raw_path
        pieces, status, reply_headers = run_wsgi_app(self._services, environ, buffered=True)
        iterators = dynamodbstreams_backends[self._account_id][REGION].shard_iterators
        if len(iterators) > _SHARD_ITERATORS_KEPT:
            del iterators[next(iter(iterators))]
        return web.Response(status=int(status[:3]), headers=list(reply_headers), body=b"".join(pieces))

    @cached_property
    def _services(self) -> Any:
        """The rest of moto, loaded on first use because it would double the time to start."""
        from moto.dynamodbstreams.models import ShardIterator
        from moto.events.models import events_backends
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
        from moto.s3.models import s3_backends

        ShardIterator.instances_tracked = deque(maxlen=0)  # type: ignore[attr-defined]
        s3_backends[self._account_id]["aws"].create_bucket(self.env["FAREBOX_UPLOAD_BUCKET"], REGION)
        events_backends[self._account_id][REGION].create_event_bus(self.env["FAREBOX_EVENT_BUS"])
        return DomainDispatcherApplication(create_backend_app)
