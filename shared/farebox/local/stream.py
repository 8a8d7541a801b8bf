"""A local table's stream: moto's shard, over stored changes."""

import json
from typing import Any, Literal

from moto.dynamodb.models.dynamo_type import Item
from moto.dynamodb.models.table import StreamShard, Table

from farebox.local.storage import Change, Key, Storage

Record = dict[str, Any]

_SEQUENCE_BASE = 10**20  # real sequence numbers do not fit 64 bits either
_encode = json.JSONEncoder(
    default=lambda value: {value.type: value.value}, sort_keys=True, separators=(",", ":")
).encode


class Stream(StreamShard):
    def __init__(self, table: Table, storage: Storage) -> None:
        super().__init__(table.account_id, table)
        self.starting_sequence_number = _SEQUENCE_BASE + 1
        self._storage = storage

    @property
    def items(self) -> Any:
        """moto finds a shard's end from this length."""
        return range(self._storage.last_number())

    @items.setter
    def items(self, unused: object) -> None:
        pass

    def add(self, old: Item | None, new: Item | None) -> None:
        """moto reports each write here, which makes this the one place to catch them all."""
        item = new or old
        assert item and item.range_key
        key: Key = (item.hash_key.value, item.range_key.value)
        self._storage.stage(self.table.name, key, _encode(new.attrs) if new else None)

    def get(self, start: int, quantity: int) -> list[Record]:
        changes = self._storage.changes_from(self.table.name, start - _SEQUENCE_BASE, quantity)
        return [self._record(change) for change in changes]

    def pending(self, limit: int) -> list[Record]:
        """The oldest records that are not yet marked, as Lambda delivers them."""
        return [self._record(change) for change in self._storage.pending_changes(self.table.name, limit)]

    def mark(self, through: Record, status: Literal["handled", "failed"]) -> None:
        self._storage.mark(self.table.name, int(through["dynamodb"]["SequenceNumber"]) - _SEQUENCE_BASE, status)

    def _record(self, change: Change) -> Record:
        table = self.table
        assert table.stream_specification
        view = table.stream_specification["StreamViewType"]
        old, new = (json.loads(image) if image else None for image in (change.old, change.new))
        content = {
            "ApproximateCreationDateTime": change.at,
            "Keys": {name: (new or old or {})[name] for name in table.table_key_attrs},
            "SequenceNumber": str(_SEQUENCE_BASE + change.number),
            "SizeBytes": len(change.old or "") + len(change.new or ""),
            "StreamViewType": view,
        }
        if new and "NEW" in view:
            content["NewImage"] = new
        if old and "OLD" in view:
            content["OldImage"] = old
        return {
            "eventID": f"{change.number:032x}",
            "eventName": "MODIFY" if old and new else "INSERT" if new else "REMOVE",
            "eventVersion": "1.1",
            "eventSource": "aws:dynamodb",
            "awsRegion": table.region_name,
            "dynamodb": content,
            "eventSourceARN": f"{table.table_arn}/stream/{table.latest_stream_label}",
        }
