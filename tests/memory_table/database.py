"""The operations, and the parameters that each takes."""

import time
from collections import OrderedDict
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial

from farebox.dynamo.protocol import Item, error_of
from farebox.local.template import table_definitions

from .errors import Invalid, Refusal, Unmet
from .reads import Read
from .table import Table
from .usage import Usage
from .writes import Write

_TRANSACTION_BYTES = 4 * 1024 * 1024
_BATCH_GET_BYTES = 16 * 1024 * 1024
_TOKEN_LIFE_SECONDS = 600
_template_tables = cache(table_definitions)

_PLACEHOLDERS = "ExpressionAttributeNames ExpressionAttributeValues"
_GUARD = f"ConditionExpression ReturnValuesOnConditionCheckFailure {_PLACEHOLDERS}"
_GET = "ConsistentRead ProjectionExpression ExpressionAttributeNames"
_PAGE = f"IndexName Limit ExclusiveStartKey Select FilterExpression {_GET} ExpressionAttributeValues"
# Required and optional parameters. Any other is refused, so that none is silently without effect.
_PARAMETERS = {
    name: (frozenset(required.split()), frozenset(f"{required} {optional}".split()))
    for name, (required, optional) in {
        "GetItem": ("TableName Key", _GET),
        "PutItem": ("TableName Item", f"{_GUARD} ReturnValues"),
        "UpdateItem": ("TableName Key", f"{_GUARD} ReturnValues UpdateExpression"),
        "DeleteItem": ("TableName Key", f"{_GUARD} ReturnValues"),
        "Query": ("TableName KeyConditionExpression", f"{_PAGE} ScanIndexForward"),
        "Scan": ("TableName", f"{_PAGE} Segment TotalSegments"),
        "BatchGetItem": ("RequestItems", ""),
        "BatchWriteItem": ("RequestItems", ""),
        "TransactWriteItems": ("TransactItems", "ClientRequestToken"),
        "KeysAndAttributes": ("Keys", _GET),
        "PutRequest": ("Item", ""),
        "DeleteRequest": ("Key", ""),
        "Put": ("TableName Item", _GUARD),
        "Update": ("TableName Key UpdateExpression", _GUARD),
        "Delete": ("TableName Key", _GUARD),
        "ConditionCheck": ("TableName Key ConditionExpression", _GUARD),
    }.items()
}


class MemoryDynamo:
    """The template's tables, named by logical id, unless `definitions` gives other names and properties.

    Nothing is counted without a `usage`. `clock` dates stream records and ends the life of request tokens.
    """

    def __init__(
        self,
        definitions: dict[str, Item] | None = None,
        *,
        streams: bool = True,
        usage: Usage | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        definitions = definitions or _template_tables()
        self.tables = {name: Table(name, table, streams, usage, clock) for name, table in definitions.items()}
        self.usage = usage
        self._clock = clock
        self._tokens: OrderedDict[str, tuple[float, list[Item]]] = OrderedDict()
        self._operations: dict[str, Callable[[Item], Item]] = {
            "GetItem": self._get,
            "PutItem": partial(self._write, "Put"),
            "UpdateItem": partial(self._write, "Update"),
            "DeleteItem": partial(self._write, "Delete"),
            "Query": self._page,
            "Scan": self._page,
            "BatchGetItem": self._batch_get,
            "BatchWriteItem": self._batch_write,
            "TransactWriteItems": self._transact,
        }

    async def call(self, operation: str, request: Item) -> Item:
        return self.call_now(operation, request)

    def call_now(self, operation: str, request: Item) -> Item:
        try:
            return self.execute(operation, request)
        except Refusal as refusal:
            raise error_of(400, refusal.reply) from None

    def execute(self, operation: str, request: Item) -> Item:
        """Like `call_now`, but raises the `Refusal` itself."""
        if operation not in self._operations:
            raise Refusal("UnknownOperationException", f"{operation} is not modelled")
        if self.usage:
            self.usage.calls[operation] += 1
        return self._operations[operation](_shaped(operation, request))

    def take_records(self, table: str, limit: int | None = None) -> list[Item]:
        """Remove and return the oldest records of a table's stream."""
        records = self._table(table).records
        return [records.popleft() for _ in range(len(records) if limit is None else min(limit, len(records)))]

    def _table(self, name: str) -> Table:
        if name not in self.tables:
            raise Refusal("ResourceNotFoundException", "Requested resource not found")
        return self.tables[name]

    def _get(self, request: Item) -> Item:
        table = self._table(request["TableName"])
        item, _ = Read(table, request).item(table.order.exact_key(request["Key"]))
        return {} if item is None else {"Item": item}

    def _page(self, request: Item) -> Item:
        return Read(self._table(request["TableName"]), request).page()

    def _write(self, kind: str, request: Item) -> Item:
        write = Write(self._table(request["TableName"]), kind, request)
        try:
            write.decide()
        finally:
            write.bill()
        return write.make()

    def _batch_get(self, request: Item) -> Item:
        wanted = request["RequestItems"]
        keys = [
            (name, self._table(name).order.exact_key(key))
            for name, part in wanted.items()
            for key in _shaped("KeysAndAttributes", part)["Keys"] or _refuse("Keys must not be empty")
        ]
        _check_members(keys, 100)
        reads = {name: Read(self.tables[name], part) for name, part in wanted.items()}
        found: Item = {name: [] for name in wanted}
        unprocessed: Item = {}
        total_bytes = 0
        for name, key in reversed(keys):  # DynamoDB promises no order, so do not give the one that was asked.
            if total_bytes >= _BATCH_GET_BYTES:
                rest = unprocessed.setdefault(name, {**wanted[name], "Keys": []})
                rest["Keys"].append(self.tables[name].order.attributes(key))
                continue
            item, size_bytes = reads[name].item(key)
            total_bytes += size_bytes
            if item is not None:
                found[name].append(item)
        return {"Responses": found, "UnprocessedKeys": unprocessed}

    def _batch_write(self, request: Item) -> Item:
        writes = []
        for name, members in request["RequestItems"].items():
            for member in members or _refuse("A table's list of requests must not be empty"):
                kind, part = _one_of(member, ("PutRequest", "DeleteRequest"))
                writes.append(Write(self._table(name), kind.removesuffix("Request"), part))
        _check_members([(write.table.name, write.key) for write in writes], 25)
        for write in writes:
            write.bill()
            write.make()
        return {"UnprocessedItems": {}}

    def _transact(self, request: Item) -> Item:
        members, token = request["TransactItems"], request.get("ClientRequestToken")
        parts = [_one_of(member, ("Put", "Update", "Delete", "ConditionCheck")) for member in members]
        writes = [Write(self._table(part["TableName"]), kind, part) for kind, part in parts]
        _check_members([(write.table.name, write.key) for write in writes], 100)
        if token is not None and self._already_made(token, members):
            return {}
        reasons = [_reason(write) for write in writes]
        if sum(write.size_bytes for write in writes) > _TRANSACTION_BYTES:
            raise Invalid("Transaction request cannot be larger than 4 MB")
        for write in writes:
            write.bill(times=2)
        codes = [reason["Code"] for reason in reasons]
        if set(codes) != {"None"}:
            message = f"Transaction cancelled, please refer cancellation reasons for specific reasons {codes}"
            raise Refusal("TransactionCanceledException", message, CancellationReasons=reasons)
        for write in writes:
            write.make()
        if token is not None:
            self._tokens[token] = self._clock() + _TOKEN_LIFE_SECONDS, deepcopy(members)
        return {}

    def _already_made(self, token: str, members: list[Item]) -> bool:
        if not 1 <= len(token) <= 36:
            raise Invalid("ClientRequestToken must have from 1 to 36 characters")
        while self._tokens and next(iter(self._tokens.values()))[0] < self._clock():
            self._tokens.popitem(last=False)
        if token in self._tokens and self._tokens[token][1] != members:
            raise Refusal("IdempotentParameterMismatchException", "The token was used for another request")
        return token in self._tokens


def _shaped(shape: str, request: Item) -> Item:
    required, allowed = _PARAMETERS[shape]
    if not required <= request.keys() <= allowed:
        missing, unknown = sorted(required - request.keys()), sorted(request.keys() - allowed)
        raise Invalid(f"{shape}: missing parameters: {missing}; unknown or not modelled: {unknown}")
    return request


def _one_of(member: Item, kinds: tuple[str, ...]) -> tuple[str, Item]:
    if len(member) != 1 or (kind := next(iter(member))) not in kinds:
        raise Invalid(f"Each member must be exactly one of {kinds}")
    return kind, _shaped(kind, member[kind])


def _check_members(keys: list[tuple[str, tuple[str, ...]]], limit: int) -> None:
    if not 1 <= len(keys) <= limit:
        raise Invalid(f"The call takes from 1 to {limit} items, not {len(keys)}")
    if len(set(keys)) < len(keys):
        raise Invalid("The call cannot include multiple operations on one item")


def _refuse(message: str) -> list[Item]:
    raise Invalid(message)


def _reason(write: Write) -> Item:
    try:
        write.decide()
    except Unmet as unmet:
        return {"Code": "ConditionalCheckFailed", "Message": str(unmet), **unmet.details}
    except Invalid as invalid:
        return {"Code": "ValidationError", "Message": str(invalid)}
    return {"Code": "None"}
