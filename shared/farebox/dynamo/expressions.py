"""Building one conditional UpdateItem."""

from typing import Any

from farebox.dynamo.protocol import Item, to_wire


class Update:
    def __init__(self, key: Item) -> None:
        self.key = key
        self.sets: list[str] = []
        self.adds: list[str] = []
        self.removes: list[str] = []
        self.conditions: list[str] = []
        self._names: dict[str, str] = {}
        self._values: Item = {}
        self._placeholders: dict[str, str] = {}  # Of the paths that `set` was given.

    def name(self, text: str) -> str:
        placeholder = f"#n{len(self._names)}"
        self._names[placeholder] = text
        return placeholder

    def value(self, value: Any) -> str:
        placeholder = f":v{len(self._values)}"
        self._values[placeholder] = value
        return placeholder

    def set(self, path: str, value: Any) -> None:
        """A path that is set again takes the later value."""
        if path in self._placeholders:
            self._values[self._placeholders[path]] = value
        else:
            placeholder = self._placeholders[path] = self.value(value)
            self.sets.append(f"{path} = {placeholder}")

    def increase(self, path: str, amount: int) -> None:
        if amount:
            self.sets.append(f"{path} = {path} + {self.value(amount)}")

    def require(self, path: str, comparison: str, value: Any) -> None:
        self.conditions.append(f"{path} {comparison} {self.value(value)}")

    def request(self, table: str) -> Item:
        clauses = (("SET", self.sets), ("ADD", self.adds), ("REMOVE", self.removes))
        request: Item = {
            "TableName": table,
            "Key": to_wire(self.key),
            "UpdateExpression": " ".join(f"{verb} {', '.join(parts)}" for verb, parts in clauses if parts),
        }
        if self.conditions:
            request["ConditionExpression"] = " AND ".join(self.conditions)
        if self._names:
            request["ExpressionAttributeNames"] = self._names
        if self._values:
            request["ExpressionAttributeValues"] = to_wire(self._values)
        return request
