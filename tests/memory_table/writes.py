"""A write is checked, then decided, then made, so that a transaction can finish each step for all its members."""

from collections.abc import Sequence
from typing import Any

from farebox.dynamo.protocol import Item

from .conditions import compile_condition
from .errors import Invalid, Unmet
from .syntax import bind, resolve_apart
from .table import NO_ITEM, Table
from .updates import compile_update, updated
from .values import Path, checked_item, item_bytes, project

_RETURNS = {
    "Put": ("NONE", "ALL_OLD"),
    "Delete": ("NONE", "ALL_OLD"),
    "Update": ("NONE", "ALL_OLD", "ALL_NEW", "UPDATED_OLD", "UPDATED_NEW"),
    "ConditionCheck": ("NONE",),
}


class Write:
    def __init__(self, table: Table, kind: str, request: Item) -> None:
        self.table, self._kind = table, kind
        self._returns = request.get("ReturnValues", "NONE")
        self._returns_on_failure = request.get("ReturnValuesOnConditionCheckFailure", "NONE")
        if self._returns not in _RETURNS[kind] or self._returns_on_failure not in ("NONE", "ALL_OLD"):
            raise Invalid("Return values set to invalid value")
        self._condition = (
            compile_condition(request["ConditionExpression"]) if "ConditionExpression" in request else None
        )
        update = compile_update(request["UpdateExpression"]) if "UpdateExpression" in request else None
        self._names, self._values = bind(request, self._condition, update)
        self._new: Item | None = None
        self.size_bytes = 0
        if kind == "Put":
            self._new = checked_item(request["Item"])
            self.key = table.order.key_in(self._new)
            self.size_bytes = item_bytes(self._new)
            table.check(self._new, self.size_bytes)
        else:
            self.key = table.order.exact_key(request["Key"])
        self._paths: list[Path] = []
        self._operands: Sequence[Any] = ()
        if update:
            self._paths, self._operands = resolve_apart(update.tree[0], self._names), update.tree[1]
            for path in self._paths:
                if path[0] in table.order.names:
                    raise Invalid(f"Cannot update attribute {path[0]}. This attribute is part of the key")
        self._old, self._old_bytes = table.rows.get(self.key, NO_ITEM)

    def decide(self) -> None:
        old, names, values = self._old, self._names, self._values
        if self._condition and not self._condition.tree(old or {}, names, values):
            raise Unmet(Item=old) if old and self._returns_on_failure == "ALL_OLD" else Unmet()
        if self._kind == "Update":
            before = old or {}
            results = [operand(before, names, values) for operand in self._operands]
            base = old or self.table.order.attributes(self.key)
            new, growth = updated(base, zip(self._paths, results, strict=True))
            size_bytes = (self._old_bytes or item_bytes(base)) + growth
            self.table.check(new, size_bytes)
            self._new, self.size_bytes = new, size_bytes

    def bill(self, times: int = 1) -> None:
        self.table.bill_write(self.key, self.size_bytes, times)

    def make(self) -> Item:
        if self._kind != "ConditionCheck":
            self.table.store(self.key, self._new, self.size_bytes)
        if self._returns == "NONE":
            return {}
        image = self._new if self._returns.endswith("NEW") else self._old
        if image and self._returns.startswith("UPDATED"):
            image = project(image, self._paths)
        return {"Attributes": image} if image else {}
