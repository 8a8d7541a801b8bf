"""moto's table, with its items in `Storage`.

moto still validates and evaluates every request. Left alone, it would also copy the whole table for a transaction
and sort it for a query; here it is shown only the items that a call can touch.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, Self

from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.models.table import RESULT_SIZE_LIMIT, Table

from farebox.local.environment import REGION
from farebox.local.storage import Image, Storage
from farebox.local.stream import Stream

Page = tuple[list[Item], int, dict[str, Any] | None]

_RANGE_CONDITIONS = {"BETWEEN": "range BETWEEN ? AND ?", "BEGINS_WITH": "range >= ? AND range < ? || x'ff'"} | {
    operator: f"range {operator} ?" for operator in ("=", "<", "<=", ">", ">=")
}

# moto would otherwise remember every item that it ever made, for its dashboard.
Item.instances_tracked = deque(maxlen=0)  # type: ignore[attr-defined]


class StoredTable(Table):
    """A table with string hash and range keys, from its CloudFormation properties."""

    def __init__(self, name: str, account_id: str, properties: dict[str, Any], storage: Storage) -> None:
        super().__init__(
            name,
            account_id,
            REGION,
            schema=properties["KeySchema"],
            attr=properties["AttributeDefinitions"],
            billing_mode=properties["BillingMode"],
            global_indexes=properties.get("GlobalSecondaryIndexes"),
            streams=properties["StreamSpecification"],
            deletion_protection_enabled=True,
        )
        assert self.hash_key_type == self.range_key_type == "S"
        if expiry := properties.get("TimeToLiveSpecification"):
            self.ttl = {"TimeToLiveStatus": "ENABLED", "AttributeName": expiry["AttributeName"]}
        self.stream = self.stream_shard = Stream(self, storage)
        self._storage = storage
        self._in_view: list[Item] | None = None
        for index in self.global_indexes:
            storage.index(index.schema[0]["AttributeName"])

    def __deepcopy__(self, memo: object) -> Self:
        """A transaction needs no backup, since a failed request's staged writes are dropped."""
        return self

    def __len__(self) -> int:
        return self._storage.count(self.name)

    @property
    def items(self) -> defaultdict[Any, Any]:
        """What moto puts here is discarded: the same write reaches `Stream.add`."""
        return defaultdict(dict)

    @items.setter
    def items(self, unused: object) -> None:
        pass

    def get_item(
        self,
        hash_key: DynamoType,
        range_key: DynamoType | None = None,
        projection_expression: list[list[str]] | None = None,
    ) -> Item | None:
        if range_key is None:
            return super().get_item(hash_key)  # which refuses
        image = self._storage.get(self.name, (hash_key.value, range_key.value))
        if image is None:
            return None
        item = self._load(image)
        return item.project(projection_expression) if projection_expression else item

    def delete_item(self, hash_key: DynamoType, range_key: DynamoType | None) -> Item | None:
        if item := self.get_item(hash_key, range_key):
            self.stream.add(item, None)
        return item

    def query(  # type: ignore[override]
        self,
        hash_key: DynamoType,
        comparison: str | None,
        bounds: list[DynamoType],
        limit: int,
        start: dict[str, Any],
        forward: bool,
        projection: list[list[str]] | None,
        index_name: str | None,
        *rest: Any,
        **named: Any,
    ) -> Page:
        if index_name:
            self._in_view = self.has_idx_items(index_name)
        else:
            conditions, values = ["hash = ?"], [hash_key.value]
            if comparison:
                conditions.append(_RANGE_CONDITIONS[comparison.upper()])
                values += [bound.value for bound in bounds] * (2 if comparison.upper() == "BEGINS_WITH" else 1)
            if start:
                # First, because SQLite seeks by the first bound that it is given on each side.
                conditions.insert(0, "range > ?" if forward else "range < ?")
                values.insert(0, start[str(self.range_key_attr)]["S"])
            self._view_page(map(self._load, self._storage.select(self.name, conditions, values, forward)), limit)
        return super().query(
            hash_key, comparison, bounds, limit, start, forward, projection, index_name, *rest, **named
        )

    def scan(self, filters: Any, limit: int, start: dict[str, Any], *rest: Any, **named: Any) -> Page:  # type: ignore[override]
        values = [start[name]["S"] for name in self.table_key_attrs] if start else []
        images = self._storage.select(self.name, ["(hash, range) > (?, ?)"] if start else [], values, forward=True)
        self._view_page((item for item in map(self._load, images) if item.is_within_segment(named["segments"])), limit)
        return super().scan(filters, limit, start, *rest, **named)

    def all_items(self) -> list[Item]:
        in_view, self._in_view = self._in_view, None
        if in_view is None:  # PartiQL, which reads whole tables
            return list(map(self._load, self._storage.select(self.name, [], [], forward=True)))
        return in_view

    def has_idx_items(self, index_name: str) -> list[Item]:
        attributes = [key["AttributeName"] for key in self.get_index(index_name, error_if_not=True).schema]
        items = map(self._load, self._storage.having(self.name, attributes[0]))
        return [item for item in items if all(name in item.attrs for name in attributes)]

    def _view_page(self, items: Iterable[Item], limit: int | None) -> None:
        """One item more than a page holds, so that moto sees that the page is not the last."""
        self._in_view, size = [], 0
        for item in items:
            self._in_view.append(item)
            size += item.size()
            if size > RESULT_SIZE_LIMIT or (limit and len(self._in_view) > limit):
                break

    def _load(self, image: Image) -> Item:
        attributes = {name: DynamoType(value) for name, value in json.loads(image).items()}
        item = Item(attributes[self.hash_key_attr], attributes[str(self.range_key_attr)], {})
        item.attrs.update(attributes)  # skips the size check, which is quadratic and was passed on the way in
        return item
