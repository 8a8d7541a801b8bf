"""Reads. A page costs its own length, plus one search of the sorted keys."""

from collections.abc import Iterator

from farebox.dynamo.protocol import Item

from .conditions import KeyTerm, compile_condition, compile_key_condition
from .errors import Invalid
from .syntax import Names, bind, compile_projection, resolve_apart
from .table import NO_ITEM, Key, Order, Position, Table, key_text, position_of
from .values import item_bytes, project

_PAGE_BYTES = 1024 * 1024
_AFTER_ANY_KEY = "\U0010ffff" * 1024


class Read:
    def __init__(self, table: Table, request: Item) -> None:
        self._table, self._request = table, request
        self._consistent = request.get("ConsistentRead", False)
        projection = compile_projection(request["ProjectionExpression"]) if "ProjectionExpression" in request else None
        self._filter = compile_condition(request["FilterExpression"]) if "FilterExpression" in request else None
        keyed = "KeyConditionExpression" in request
        self._key_condition = compile_key_condition(request["KeyConditionExpression"]) if keyed else None
        self._names, self._values = bind(request, projection, self._filter, self._key_condition)
        self._paths = resolve_apart(projection.tree, self._names) if projection else None

    def item(self, key: Key) -> tuple[Item | None, int]:
        item, size_bytes = self._table.rows.get(key, NO_ITEM)
        if usage := self._table.usage:
            usage.read(usage.group(self._table.name, key[0]), size_bytes, self._consistent)
        return project(item, self._paths) if item and self._paths else item, size_bytes

    def page(self) -> Item:
        request, table, order = self._request, self._table, self._order()
        limit, select = request.get("Limit"), request.get("Select")
        if limit is not None and limit < 1:
            raise Invalid("Limit must be at least 1")
        whole = "ALL_ATTRIBUTES" if order is table.order else "ALL_PROJECTED_ATTRIBUTES"
        if select and select not in (("SPECIFIC_ATTRIBUTES",) if self._paths else ("COUNT", whole)):
            raise Invalid(f"Select cannot be {select} here")
        items: list[Item] = []
        reply: Item = {} if select == "COUNT" else {"Items": items}
        scanned = page_bytes = 0
        group = order.label
        for position in self._positions(order):
            key = position[1:]
            if order is table.order:
                item, size_bytes = table.rows[key]
            else:
                item = order.attributes(key)
                size_bytes = item_bytes(item)
            scanned += 1
            page_bytes += size_bytes
            if not self._filter or self._filter.tree(item, self._names, self._values):
                items.append(project(item, self._paths) if self._paths else item)
            # DynamoDB does not look ahead: a full page has a cursor even when nothing follows.
            if scanned == limit or page_bytes >= _PAGE_BYTES:
                reply["LastEvaluatedKey"] = order.attributes(key)
                break
        if table.usage:
            if scanned and self._key_condition and order is table.order:
                group = table.usage.group(table.name, key[0])
            table.usage.read(group, page_bytes, self._consistent)
        return {**reply, "Count": len(items), "ScannedCount": scanned}

    def _order(self) -> Order:
        if (name := self._request.get("IndexName")) is None:
            return self._table.order
        if name not in self._table.indexes:
            raise Invalid(f"The table does not have the specified index: {name}")
        if self._consistent:
            raise Invalid("Consistent reads are not supported on global secondary indexes")
        return self._table.indexes[name]

    def _positions(self, order: Order) -> Iterator[Position]:
        low: Position = (0,)
        high: Position = (2**32,)
        if self._key_condition:
            low, high = _key_range(order, self._key_condition.tree, self._names, self._values)
            if self._filter and any(self._names.get(name, name) in order.own_names for name in self._filter.attributes):
                raise Invalid("Filter Expression can only contain non-primary key attributes")
        elif "Segment" in self._request or "TotalSegments" in self._request:
            segment, segments = self._request.get("Segment", -1), self._request.get("TotalSegments", 0)
            if not 0 <= segment < segments:
                raise Invalid("Segment must be at least 0 and less than TotalSegments")
            low, high = (2**32 * segment // segments,), (2**32 * (segment + 1) // segments,)
        forward = self._request.get("ScanIndexForward", True)
        resumed = "ExclusiveStartKey" in self._request
        if resumed:
            start = position_of(order.exact_key(self._request["ExclusiveStartKey"]))
            if not low <= start < high:
                raise Invalid("The provided starting key is outside query boundaries based on provided conditions")
            low, high = (start, high) if forward else (low, start)
        inclusive = (not (resumed and forward), False)
        positions: Iterator[Position] = order.positions.irange(low, high, inclusive, reverse=not forward)
        return positions


def _key_range(order: Order, terms: list[KeyTerm], names: Names, values: Item) -> tuple[Position, Position]:
    """From the first position that matches up to, and without, the first one past it."""
    by_name = {
        names.get(name, name): (relation, [key_text(name, values[operand], 2048) for operand in operands])
        for name, relation, operands in terms
    }
    if len(by_name) < len(terms) or not by_name.keys() <= set(order.own_names):
        raise Invalid("A key condition has one condition for each key, and none for other attributes")
    relation, texts = by_name.pop(order.own_names[0], ("", []))
    if relation != "=":
        raise Invalid(f"Query condition missed key schema element: {order.own_names[0]}")
    partition = position_of((texts[0],))
    low, high = "", _AFTER_ANY_KEY
    for relation, texts in by_name.values():
        first, just_after = texts[0], texts[-1] + "\0"
        if first > texts[-1]:
            raise Invalid("The BETWEEN operator requires bounds of one type, the lower one first")
        low, high = {
            "=": (first, just_after),
            "BETWEEN": (first, just_after),
            "begins_with": (first, first + _AFTER_ANY_KEY),
            "<": (low, first),
            "<=": (low, just_after),
            ">": (just_after, high),
            ">=": (first, high),
        }[relation]
    return (*partition, low), (*partition, high)
