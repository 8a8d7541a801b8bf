"""What the expression languages share: tokens, paths, placeholders and their limits.

An expression is compiled once for each text. Names and values are bound at each call, since
a name such as `#id` stands for something new every time.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import distribution
from typing import Any

from farebox.dynamo.protocol import Item

from .errors import Invalid
from .values import MAX_DEPTH, Path, Value, checked_item, find, text_bytes

Names = dict[Any, str]
Operand = Callable[[Item, Names, Item], Value | None]

CACHED_EXPRESSIONS = 8192
# Read as a file because importing moto takes a second.
_RESERVED = frozenset(
    distribution("moto").locate_file("moto/dynamodb/parsing/reserved_keywords.txt").read_text().split()
)
_TOKENS = re.compile(r"[#:]?\w+|<>|<=|>=|\S", re.ASCII).findall
_BARE_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII).fullmatch


@dataclass(frozen=True, eq=False)
class Expression:
    """`tree` is the compiled form; the rest is what a request must supply for it."""

    tree: Any
    placeholders: frozenset[str]
    attributes: frozenset[str]
    value_checks: tuple[Callable[[Item], None], ...]


class Parser:
    def __init__(self, text: str) -> None:
        if text_bytes(text) > 4096:
            raise Invalid("Expression size has exceeded the maximum allowed size")
        self._text = text
        self._tokens: list[str] = [*_TOKENS(text), "", ""]
        self._position = 0
        self._operators = 0
        self._placeholders: set[str] = set()
        self._attributes: set[str] = set()
        self.value_checks: list[Callable[[Item], None]] = []

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self._position + ahead]

    def take(self) -> str:
        if not (token := self.peek()):
            raise self.error("Syntax error; the expression ends early")
        self._position += 1
        return token

    def accept(self, word: str) -> bool:
        found = self.peek().upper() == word
        self._position += found
        return found

    def expect(self, word: str) -> None:
        if not self.accept(word):
            raise self.error(f"Syntax error; expected {word!r} but found {self.peek()!r}")

    def error(self, message: str) -> Invalid:
        return Invalid(f"{message}; in: {self._text}")

    def count_operator(self) -> None:
        self._operators += 1
        if self._operators > 300:
            raise self.error("The expression contains too many operators")

    def path(self) -> Path:
        first = self._name()
        self._attributes.add(first)
        steps: list[str | int] = [first]
        while self.peek() in (".", "["):
            if self.take() == ".":
                steps.append(self._name())
            elif self.peek().isdecimal():
                steps.append(int(self.take()))
                self.expect("]")
            else:
                raise self.error("Syntax error; a list index is a whole number")
        if len(steps) > MAX_DEPTH:
            raise self.error("The document path has too many nesting levels")
        return tuple(steps)

    def placeholder(self, mark: str = ":") -> str:
        token = self.take()
        if token[0] != mark or not 1 < len(token) <= 255:
            raise self.error(f"Syntax error; token: {token!r}")
        self._placeholders.add(token)
        return token

    def operand(self, kinds: tuple[str, ...] = ()) -> Operand:
        """A path or a value. A value that is none of `kinds` is refused whatever the item holds."""
        if not self.peek().startswith(":"):
            return reader(self.path())
        name = self.placeholder()

        def check(values: Item) -> None:
            if next(iter(values[name])) not in kinds:
                raise self.error(f"Incorrect operand type for operator or function: {name}")

        if kinds:
            self.value_checks.append(check)
        return lambda item, names, values: values[name]

    def finish(self, tree: Any) -> Expression:
        if self.peek():
            raise self.error(f"Syntax error; token: {self.peek()!r}")
        return Expression(tree, frozenset(self._placeholders), frozenset(self._attributes), tuple(self.value_checks))

    def _name(self) -> str:
        if self.peek().startswith("#"):
            return self.placeholder("#")
        token = self.take()
        if not _BARE_NAME(token):
            raise self.error(f"Syntax error; token: {token!r}")
        if token.upper() in _RESERVED:
            raise self.error(f"Attribute name is a reserved keyword; reserved keyword: {token}")
        return token


def reader(path: Path) -> Operand:
    if len(path) > 1:
        return lambda item, names, values: find(item, resolve(path, names))
    name: Any = path[0]
    return lambda item, names, values: item.get(names.get(name, name))


def resolve(path: Path, names: Names) -> Path:
    return tuple(map(names.get, path, path))


def resolve_apart(paths: list[Path], names: Names) -> list[Path]:
    """Resolve paths of which none may be, or lie inside, another."""
    resolved = [tuple(map(names.get, path, path)) for path in paths]
    distinct = set(resolved)
    inner = any(path[:end] in distinct for path in resolved if len(path) > 1 for end in range(1, len(path)))
    if inner or len(distinct) < len(resolved):
        raise Invalid(f"Two document paths overlap with each other: {resolved}")
    return resolved


@lru_cache(CACHED_EXPRESSIONS)
def compile_projection(text: str) -> Expression:
    parser = Parser(text)
    paths = [parser.path()]
    while parser.accept(","):
        paths.append(parser.path())
    return parser.finish(paths)


def bind(request: Item, *expressions: Expression | None) -> tuple[Names, Item]:
    """The request's names and values, which must be exactly those that its expressions use."""
    names, values = request.get("ExpressionAttributeNames"), request.get("ExpressionAttributeValues")
    if names == {} or values == {}:
        raise Invalid("ExpressionAttributeNames and ExpressionAttributeValues must not be empty")
    names, values = names or {}, checked_item(values) if values else {}
    wanted_names, wanted_values, checks = _wanted(expressions)
    for label, given, wanted in (("Names", names.keys(), wanted_names), ("Values", values.keys(), wanted_values)):
        if given != wanted:
            undefined, unused = sorted(wanted - given), sorted(given - wanted)
            raise Invalid(f"ExpressionAttribute{label}: not defined: {undefined}; unused in expressions: {unused}")
    if "" in names.values():
        raise Invalid("ExpressionAttributeNames contains an empty attribute name")
    for check in checks:
        check(values)
    return names, values


@lru_cache(CACHED_EXPRESSIONS)
def _wanted(expressions: tuple[Expression | None, ...]) -> tuple[set[str], set[str], list[Callable[[Item], None]]]:
    present = [expression for expression in expressions if expression]
    placeholders = {name for expression in present for name in expression.placeholders}
    names = {name for name in placeholders if name[0] == "#"}
    return names, placeholders - names, [check for expression in present for check in expression.value_checks]
