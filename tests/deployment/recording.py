"""A local cloud that notes each call as IAM would see it, by the access key id that signed it."""

import json
import re
from collections import defaultdict
from urllib.parse import unquote

from aiohttp import web

from farebox.local.cloud import Cloud
from tests.deployment.stack import ACCOUNT, REGION

_TRANSACTION_PARTS = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "ConditionCheck": "ConditionCheckItem",
}
_COLLISION = {"__type": "TransactionCanceledException", "CancellationReasons": [{"Code": "ConditionalCheckFailed"}]}
_S3_ACTIONS = {"GET": "s3:GetObject", "PUT": "s3:PutObject", "DELETE": "s3:DeleteObject"}


class RecordingCloud(Cloud):
    """`calls[key_id]` is a set of (action, resource), and `batch_written[key_id]` of State's partition keys.

    While `is_ledger_down`, a single put to the Ledger fails. The next `collisions` transactions lose a race.
    """

    def __init__(self):
        self.calls = defaultdict(set)
        self.batch_written = defaultdict(set)
        self.is_ledger_down = False
        self.collisions = 0
        super().__init__()

    async def _answer(self, request):
        signature = request.headers.get("Authorization") or unquote(request.raw_path)
        key_id, service = re.search(r"Credential=(\w+)/\d+/[\w-]+/(\w+)/", signature).groups()
        if service == "s3":
            needs = {(_S3_ACTIONS[request.method], f"arn:aws:s3:::{request.path[1:]}")}
        else:
            operation = request.headers["X-Amz-Target"].rpartition(".")[2]
            needs = {
                (f"{service}:{action}", f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}")
                for action, resource in _needs(operation, json.loads(await request.read()))
            }
            if operation == "BatchWriteItem":
                writes = json.loads(await request.read())["RequestItems"].get("StateTable", ())
                items = [part.get("Item") or part["Key"] for write in writes for part in write.values()]
                self.batch_written[key_id] |= {item["pk"]["S"] for item in items}
            if self.is_ledger_down and operation == "PutItem" and any("LedgerTable" in arn for _, arn in needs):
                return web.json_response({"__type": "ThrottlingException"}, status=400)
            if self.collisions and operation == "TransactWriteItems":
                self.collisions -= 1
                return web.json_response(_COLLISION, status=400)
        self.calls[key_id] |= needs
        return await super()._answer(request)


def _needs(operation, request):
    match request:
        case {"TransactItems": items}:  # IAM has no action for a transaction: each part is checked as itself.
            parts = [part for item in items for part in item.items()]
            return [(_TRANSACTION_PARTS[kind], f"table/{part['TableName']}") for kind, part in parts]
        case {"RequestItems": tables}:
            return [(operation, f"table/{table}") for table in tables]
        case {"TableName": table, "IndexName": index}:
            return [(operation, f"table/{table}/index/{index}")]
        case {"TableName": table}:
            return [(operation, f"table/{table}")]
        case {"Entries": entries}:
            return [(operation, f"event-bus/{entry['EventBusName']}") for entry in entries]
        case {"SecretId": name}:
            return [(operation, f"secret:{name}-AbCdEf")]
        case {"Name": name}:
            return [(operation, f"parameter{name}")]
    raise AssertionError(f"{operation} is new here: say what IAM checks for it")
