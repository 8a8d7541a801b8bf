"""One table: its items, their orders and its stream."""

from collections import deque
from collections.abc import Callable
from typing import Any
from zlib import crc32

from sortedcontainers import SortedList  # type: ignore[import-untyped]

from farebox.dynamo.protocol import Item

from .errors import Invalid
from .usage import Usage
from .values import item_bytes, text_bytes

Key = tuple[str, ...]
Position = tuple[Any, ...]  # the partition's hash, then the key

MAX_ITEM_BYTES = 400 * 1024
NO_ITEM: tuple[Item | None, int] = (None, 0)


def position_of(key: Key) -> Position:
    """Partitions come in the order of a hash, so that no caller can lean on a scan being sorted."""
    return (crc32(key[0].encode()), *key)


def key_text(name: str, value: Any, limit_bytes: int) -> str:
    text = value.get("S") if type(value) is dict and len(value) == 1 else None
    if type(text) is not str:
        raise Invalid(f"The key {name} is missing or does not match the schema")
    if not 0 < text_bytes(text) <= limit_bytes:
        raise Invalid(f"The key {name} is an empty string or over {limit_bytes} bytes")
    return text


class Order:
    """The sorted keys of a table, or of an index, whose keys end with the table's."""

    def __init__(self, label: str, schema: list[Item], table: "Order | None" = None) -> None:
        self.label = label
        self.own_names = [part["AttributeName"] for part in sorted(schema, key=lambda part: part["KeyType"])]
        self.own_limits = list(zip(self.own_names, (2048, 1024), strict=False))
        self._limits: list[tuple[str, int]] = self.own_limits + (table._limits if table else [])
        self.names = [name for name, _ in self._limits]
        self._name_set = set(self.names)
        self.positions = SortedList()

    def key_in(self, item: Item) -> Key:
        return tuple([key_text(name, item.get(name), limit) for name, limit in self._limits])

    def exact_key(self, key: Item) -> Key:
        if key.keys() != self._name_set:
            raise Invalid("The provided key element does not match the schema")
        return self.key_in(key)

    def sparse_key_in(self, item: Item | None) -> Key | None:
        if item is None or not all(map(item.__contains__, self.own_names)):
            return None
        return tuple([item[name]["S"] for name in self.names])

    def attributes(self, key: Key) -> Item:
        return {name: {"S": text} for name, text in zip(self.names, key, strict=True)}


class Table:
    def __init__(
        self, name: str, definition: Item, streams: bool, usage: Usage | None, clock: Callable[[], float]
    ) -> None:
        indexes = definition.get("GlobalSecondaryIndexes", [])
        if any(attribute["AttributeType"] != "S" for attribute in definition["AttributeDefinitions"]):
            raise NotImplementedError("only string keys are modelled")
        if "LocalSecondaryIndexes" in definition or any(
            index["Projection"]["ProjectionType"] != "KEYS_ONLY" for index in indexes
        ):
            raise NotImplementedError("only global KEYS_ONLY indexes are modelled")
        self.name = name
        self.order = Order(self.name, definition["KeySchema"])
        self.indexes = {
            index["IndexName"]: Order(f"{self.name}/index/{index['IndexName']}", index["KeySchema"], self.order)
            for index in indexes
        }
        self.rows: dict[Key, tuple[Item, int]] = {}  # each item with its size in bytes
        self.records: deque[Item] = deque()
        self.usage = usage
        self._view = definition.get("StreamSpecification", {}).get("StreamViewType") if streams else None
        self._stream_arn = f"arn:aws:dynamodb:us-east-1:123456789012:table/{self.name}/stream/2027-01-01T00:00:00.000"
        self._sequence = 10**20
        self._clock = clock

    def check(self, item: Item, size_bytes: int) -> None:
        if size_bytes > MAX_ITEM_BYTES:
            raise Invalid("Item size has exceeded the maximum allowed size")
        for index in self.indexes.values():
            for name, limit_bytes in index.own_limits:
                if name in item:
                    key_text(name, item[name], limit_bytes)

    def bill_write(self, key: Key, size_bytes: int, times: int = 1) -> None:
        """A write, made or refused by its condition, costs the larger of the item before and after."""
        if self.usage:
            larger = max(size_bytes, self.rows.get(key, NO_ITEM)[1])
            self.usage.wrote(self.usage.group(self.name, key[0]), larger, times)

    def store(self, key: Key, new: Item | None, size_bytes: int) -> None:
        old, old_bytes = self.rows.get(key, NO_ITEM)
        if new == old:
            return
        if new is None:
            del self.rows[key]
            self.order.positions.remove(position_of(key))
        else:
            self.rows[key] = new, size_bytes
            if old is None:
                self.order.positions.add(position_of(key))
        for index in self.indexes.values():
            if old and new and all(old.get(name) == new.get(name) for name in index.own_names):
                continue
            before, after = index.sparse_key_in(old), index.sparse_key_in(new)
            if before != after:
                for entry, change in ((before, index.positions.remove), (after, index.positions.add)):
                    if entry:
                        change(position_of(entry))
                        if self.usage:
                            self.usage.wrote(index.label, item_bytes(index.attributes(entry)))
        if self._view:
            self._emit(key, old, old_bytes, new, size_bytes)

    def _emit(self, key: Key, old: Item | None, old_bytes: int, new: Item | None, new_bytes: int) -> None:
        self._sequence += 1
        sequence = str(self._sequence)
        change: Item = {
            "ApproximateCreationDateTime": int(self._clock()),
            "Keys": self.order.attributes(key),
            "SequenceNumber": sequence,
            "SizeBytes": len("".join([*self.order.names, *key]).encode()),
            "StreamViewType": self._view,
        }
        if new and self._view in ("NEW_IMAGE", "NEW_AND_OLD_IMAGES"):
            change["NewImage"] = new
            change["SizeBytes"] += new_bytes
        if old and self._view in ("OLD_IMAGE", "NEW_AND_OLD_IMAGES"):
            change["OldImage"] = old
            change["SizeBytes"] += old_bytes
        self.records.append(
            {
                "eventID": sequence,
                "eventName": "INSERT" if old is None else "REMOVE" if new is None else "MODIFY",
                "eventVersion": "1.1",
                "eventSource": "aws:dynamodb",
                "awsRegion": "us-east-1",
                "eventSourceARN": self._stream_arn,
                "dynamodb": change,
            }
        )
