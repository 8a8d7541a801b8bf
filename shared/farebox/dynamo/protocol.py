"""The one seam to DynamoDB: a call in its JSON protocol, sent exactly once."""

from decimal import Decimal
from typing import Any, Protocol

from farebox.errors import StorageError

Item = dict[str, Any]


class Dynamo(Protocol):
    async def call(self, operation: str, request: Item) -> Item:
        """Send one request, with no retry, and return the reply or raise a `TableError`."""


class TableError(StorageError):
    """DynamoDB refused the call, and will refuse it again."""


class Busy(TableError):
    """Throttled, in conflict with a transaction, or never connected: nothing was written."""


class OutcomeUnknown(TableError):
    """The write may have landed, or may land yet."""


class ConditionFailed(TableError):
    """Nothing was written. `item` is what the condition saw, if there was an item and the call asked for it."""

    def __init__(self, item: Item | None = None) -> None:
        super().__init__("the condition was not met")
        self.item = item


_BUSY_CODES = frozenset(
    {
        "ProvisionedThroughputExceededException",
        "RequestLimitExceeded",
        "ThrottlingException",
        "TransactionConflictException",
    }
)


def error_of(status: int, reply: Item) -> TableError:
    """Classify an error reply by what it says of the write."""
    code = reply.get("__type", "").rpartition("#")[2]
    text = f"{code or status}: {reply.get('message') or reply.get('Message', '')}"
    if code == "ConditionalCheckFailedException":
        return ConditionFailed(from_wire(reply["Item"]) if reply.get("Item") else None)
    if code == "TransactionCanceledException":
        reasons = {reason.get("Code") for reason in reply.get("CancellationReasons", ())}
        if "ConditionalCheckFailed" in reasons:
            return ConditionFailed()
        return TableError(text) if "ValidationError" in reasons else Busy(text)
    if code in _BUSY_CODES:
        return Busy(text)
    return OutcomeUnknown(text) if status >= 500 else TableError(text)


# boto3 has these two conversions, but importing it would add 200 ms to the gateway's cold start.
def to_wire(item: Item) -> Item:
    return {name: {"S": value} if type(value) is str else _encode(value) for name, value in item.items()}


def from_wire(item: Item) -> Item:
    return {name: value["S"] if "S" in value else _decode(value) for name, value in item.items()}


def _encode(value: Any) -> Item:
    kind = type(value)
    if kind is str:
        return {"S": value}
    if kind is int:
        return {"N": str(value)}
    if kind is Decimal:
        return {"N": format(value, "f")}
    if kind is dict:
        return {"M": to_wire(value)}
    if kind is bool:
        return {"BOOL": value}
    if value is None:
        return {"NULL": True}
    return {"L": [_encode(member) for member in value]}


def _decode(value: Item) -> Any:
    ((kind, content),) = value.items()
    if kind == "N":
        return int(content) if content.lstrip("-").isdigit() else Decimal(content)
    if kind == "M":
        return from_wire(content)
    if kind == "L":
        return [_decode(member) for member in content]
    return None if kind == "NULL" else content
