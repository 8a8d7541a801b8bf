"""Update expressions. An update copies only the containers on its paths, and leaves the old item as it was."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any

from farebox.dynamo.protocol import Item

from .errors import Invalid
from .syntax import CACHED_EXPRESSIONS, Expression, Names, Operand, Parser, reader
from .values import SET_KINDS, Path, Value, arithmetic, text_bytes, value_bytes


@lru_cache(CACHED_EXPRESSIONS)
def compile_update(text: str) -> Expression:
    """The tree is the paths written, and for each an operand that gives its new value, or None to remove it."""
    parser = _UpdateParser(text)
    paths: list[Path] = []
    operands: list[Operand] = []
    clauses = {"SET": parser.assignment, "REMOVE": parser.removal, "ADD": parser.addition, "DELETE": parser.deletion}
    while parser.peek() or not paths:
        word = parser.take()
        if (action := clauses.pop(word.upper(), None)) is None:
            raise parser.error(f"Syntax error, or a section used twice; token: {word!r}")
        while True:
            paths.append(parser.path())
            operands.append(action(paths[-1]))
            if not parser.accept(","):
                break
    return parser.finish((paths, operands))


class _UpdateParser(Parser):
    def assignment(self, path: Path) -> Operand:
        self.expect("=")
        value = self._sum()
        return lambda item, names, values: value(item, names, values) or _missing()

    def removal(self, path: Path) -> Operand:
        return lambda item, names, values: None

    def addition(self, path: Path) -> Operand:
        current, given = self._top_level(path, ("N", *SET_KINDS))

        def add(item: Item, names: Names, values: Item) -> Value:
            old, more = current(item, names, values), given(item, names, values) or _missing()
            if old is None:
                return more
            if "N" in more:
                return arithmetic(old, 1, more)
            ((kind, members),) = more.items()
            return {kind: sorted({*_content(old, kind), *members})}

        return add

    def deletion(self, path: Path) -> Operand:
        current, given = self._top_level(path, SET_KINDS)

        def delete(item: Item, names: Names, values: Item) -> Value | None:
            old = current(item, names, values)
            ((kind, members),) = (given(item, names, values) or _missing()).items()
            rest = old and sorted(set(_content(old, kind)).difference(members))
            return {kind: rest} if rest else None

        return delete

    def _top_level(self, path: Path, kinds: tuple[str, ...]) -> tuple[Operand, Operand]:
        if len(path) > 1 or not self.peek().startswith(":"):
            raise self.error("ADD and DELETE take a top-level attribute and a value")
        return reader(path), self.operand(kinds)

    def _sum(self) -> Operand:
        if self.accept("("):
            inner = self._sum() if self.peek() != "(" else None
            if inner is None:
                raise self.error("The expression has redundant parentheses")
            self.expect(")")
            return inner
        left = self._term()
        if self.peek() not in ("+", "-"):
            return left
        self.count_operator()
        sign = 1 if self.take() == "+" else -1
        right = self._term()
        return lambda item, names, values: arithmetic(
            left(item, names, values) or _missing(), sign, right(item, names, values) or _missing()
        )

    def _term(self) -> Operand:
        if self.peek(1) != "(":
            return self.operand()
        function = self.take()
        if function not in ("if_not_exists", "list_append"):
            raise self.error(f"Invalid function name; function: {function}")
        self.count_operator()
        self.expect("(")
        first = reader(self.path()) if function == "if_not_exists" else self._term()
        self.expect(",")
        second = self._term()
        self.expect(")")
        if function == "if_not_exists":
            return lambda item, names, values: first(item, names, values) or second(item, names, values)
        return lambda *scope: {"L": _content(first(*scope), "L") + _content(second(*scope), "L")}


def _missing() -> Value:
    raise Invalid("The provided expression refers to an attribute that does not exist in the item")


def _content(value: Value | None, kind: str) -> Any:
    if kind not in (value := value or _missing()):
        raise Invalid("An operand in the update expression has an incorrect data type")
    return value[kind]


def updated(old: Item, changes: Iterable[tuple[Path, Value | None]]) -> tuple[Item, int]:
    """The item after the changes, and the bytes by which it grew."""
    new = dict(old)
    copies: set[int] = set()
    doomed: list[tuple[int, list[Value]]] = []
    growth = 0
    for path, value in changes:
        nested = len(path) > 1
        parent: Any = _own_parent(new, path, copies) if nested else new
        last = path[-1]
        if isinstance(last, str):
            previous, overhead = parent.get(last), text_bytes(last) + nested
            if value is None:
                parent.pop(last, None)
            else:
                parent[last] = value
        else:
            previous, overhead = parent[last] if last < len(parent) else None, 1
            if value is not None:
                parent[last : last + 1] = [value]
            elif previous is not None:
                doomed.append((last, parent))
        if value is not None:
            growth += overhead + value_bytes(value)
        if previous is not None:
            growth -= overhead + value_bytes(previous)
    # Indexes mean places in the old list, so members leave last, from the end.
    for index, members in sorted(doomed, key=lambda entry: -entry[0]):
        del members[index]
    return new, growth


def _own_parent(item: Item, path: Path, copies: set[int]) -> Any:
    parent: Any = item
    for step, following in pairwise(path):
        kind = "M" if isinstance(following, str) else "L"
        try:
            child = parent[step][kind]
        except LookupError:
            raise Invalid("The document path provided in the update expression is invalid for update") from None
        if id(child) not in copies:
            child = child.copy()
            copies.add(id(child))
            parent[step] = {kind: child}
        parent = child
    return parent
