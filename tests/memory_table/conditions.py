"""Condition, filter and key condition expressions."""

import operator
from base64 import b64decode
from collections.abc import Callable
from functools import lru_cache

from farebox.dynamo.protocol import Item

from .syntax import CACHED_EXPRESSIONS, Expression, Names, Operand, Parser, reader
from .values import ORDERED_KINDS, SET_KINDS, Value, in_order

Test = Callable[[Item, Names, Item], bool]
KeyTerm = tuple[str, str, list[str]]  # attribute, operator, value placeholders

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@lru_cache(CACHED_EXPRESSIONS)
def compile_condition(text: str) -> Expression:
    parser = _ConditionParser(text)
    return parser.finish(parser.either())


@lru_cache(CACHED_EXPRESSIONS)
def compile_key_condition(text: str) -> Expression:
    compile_condition(text)  # A key condition is a condition first, with the same rules of syntax.
    parser = Parser(text)
    return parser.finish(_key_terms(parser))


def _key_terms(parser: Parser) -> list[KeyTerm]:
    if parser.accept("("):
        terms = _key_terms(parser)
        parser.expect(")")
    else:
        prefixed = parser.peek(1) == "(" and parser.accept("BEGINS_WITH") and parser.accept("(")
        attribute, *nested = parser.path()
        relation = parser.take().upper()
        if nested or not (prefixed or relation in ("=", "BETWEEN", *_ORDERS)):
            raise parser.error("Query key condition not supported")
        operands = [parser.placeholder()]
        if prefixed:
            parser.expect(")")
        elif relation == "BETWEEN":
            parser.expect("AND")
            operands.append(parser.placeholder())
        terms = [(str(attribute), "begins_with" if prefixed else relation, operands)]
    return terms + _key_terms(parser) if parser.accept("AND") else terms


class _ConditionParser(Parser):
    _last_group: Test | None = None

    def either(self) -> Test:
        return self._joined("OR", lambda: self._joined("AND", self._negation))

    def _joined(self, word: str, parse: Callable[[], Test]) -> Test:
        tests = [parse()]
        while self.accept(word):
            self.count_operator()
            tests.append(parse())
        decisive = word == "OR"

        def joined(item: Item, names: Names, values: Item) -> bool:
            for test in tests:
                if test(item, names, values) is decisive:
                    return decisive
            return not decisive

        return joined if len(tests) > 1 else tests[0]

    def _negation(self) -> Test:
        if self.accept("("):
            group = self.either()
            self.expect(")")
            if group is self._last_group:
                raise self.error("The expression has redundant parentheses")
            self._last_group = group
            return group
        self.count_operator()
        if self.accept("NOT"):
            test = self._negation()
            return lambda item, names, values: not test(item, names, values)
        return self._function() if self.peek(1) == "(" and self.peek() != "size" else self._comparison()

    def _function(self) -> Test:
        function = self.take()
        self.expect("(")
        subject = reader(self.path())
        if function in ("attribute_exists", "attribute_not_exists"):
            self.expect(")")
            absent = function == "attribute_not_exists"
            return lambda item, names, values: (subject(item, names, values) is None) is absent
        if function not in _FUNCTIONS:
            raise self.error(f"Invalid function name; function: {function}")
        holds, kinds = _FUNCTIONS[function]
        self.expect(",")
        argument = self.operand(kinds)
        self.expect(")")
        return lambda *scope: holds(subject(*scope) or {}, argument(*scope) or {})

    def _comparison(self) -> Test:
        left = self._measure()
        relation = self.take().upper()
        if relation == "BETWEEN":
            return self._between(left)
        if relation == "IN":
            self.expect("(")
            choices = [self._measure()]
            while self.accept(","):
                choices.append(self._measure())
            self.expect(")")
            if len(choices) > 100:
                raise self.error("The IN operator is provided with too many operands")
            return lambda *scope: any(_equality(left, choice, True)(*scope) for choice in choices)
        if relation in ("=", "<>"):
            return _equality(left, self._measure(), relation == "=")
        if relation not in _ORDERS:
            raise self.error(f"Syntax error; token: {relation!r}")
        return _ordering(left, relation, self._measure(ORDERED_KINDS))

    def _between(self, subject: Operand) -> Test:
        low_name, low = self.peek(), self._measure(ORDERED_KINDS)
        self.expect("AND")
        high_name, high = self.peek(), self._measure(ORDERED_KINDS)

        def check(values: Item) -> None:
            bounds = in_order(values[low_name], values[high_name])
            if bounds is None or bounds[0] > bounds[1]:
                raise self.error("The BETWEEN operator requires bounds of one type, the lower one first")

        if low_name[0] == high_name[0] == ":":
            self.value_checks.append(check)
        above, below = _ordering(subject, ">=", low), _ordering(subject, "<=", high)
        return lambda *scope: above(*scope) and below(*scope)

    def _measure(self, kinds: tuple[str, ...] = ()) -> Operand:
        if self.peek() != "size" or self.peek(1) != "(":
            return self.operand(kinds)
        self.count_operator()
        self.take()
        self.take()
        subject = reader(self.path())
        self.expect(")")
        return lambda item, names, values: _size(subject(item, names, values))


def _equality(left: Operand, right: Operand, wanted: bool) -> Test:
    def test(item: Item, names: Names, values: Item) -> bool:
        value = left(item, names, values)
        return (value is not None and value == right(item, names, values)) is wanted

    return test


def _ordering(left: Operand, relation: str, right: Operand) -> Test:
    holds = _ORDERS[relation]

    def test(item: Item, names: Names, values: Item) -> bool:
        pair = in_order(left(item, names, values), right(item, names, values))
        return pair is not None and holds(*pair)

    return test


def _size(value: Value | None) -> Value | None:
    if value is None:
        return None
    ((kind, content),) = value.items()
    if kind in ("N", "BOOL", "NULL"):
        return None
    return {"N": str(len(b64decode(content) if kind == "B" else content))}


def _begins_with(value: Value, prefix: Value) -> bool:
    pair = None if "N" in value else in_order(value, prefix)
    return pair is not None and pair[0].startswith(pair[1])


def _contains(value: Value, part: Value) -> bool:
    for kind in SET_KINDS:
        if kind in value:
            return part.get(kind[0]) in value[kind]
    return part["S"] in value["S"] if "S" in value and "S" in part else part in value.get("L", ())


_FUNCTIONS: dict[str, tuple[Callable[[Value, Value], bool], tuple[str, ...]]] = {
    "begins_with": (_begins_with, ("S", "B")),
    "contains": (_contains, ()),
    "attribute_type": (lambda value, kind: kind.get("S") in value, ("S",)),
}
