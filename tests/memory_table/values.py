"""Attribute values, kept in wire form with one spelling each, so that `==` is DynamoDB's equality."""

import re
from base64 import b64decode
from decimal import Context, Decimal
from typing import Any

from farebox.dynamo.protocol import Item

from .errors import Invalid

Value = dict[str, Any]
Path = tuple[str | int, ...]

SET_KINDS = ("SS", "NS", "BS")
ORDERED_KINDS = ("S", "N", "B")
MAX_DEPTH = 32
_EXACT = Context(prec=400)
_SHORT_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,37}").fullmatch
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,9})?").fullmatch


def checked_item(item: Item, depth: int = 1) -> Item:
    """A validated copy."""
    if depth > MAX_DEPTH:
        raise Invalid("Nesting Levels have exceeded supported limits")
    if "" in item:
        raise Invalid("Empty attribute name")
    return {name: _checked(value, depth) for name, value in item.items()}


def _checked(value: Value, depth: int) -> Value:
    if type(value) is not dict or len(value) != 1:
        raise Invalid(f"Supplied AttributeValue must contain exactly one of the supported datatypes: {value!r}")
    ((kind, content),) = value.items()
    form = type(content)
    if form is str:
        if kind == "S" or kind == "B":
            if not content.isascii():
                text_bytes(content)
            return {kind: content}
        if kind == "N":
            return {"N": content if _SHORT_INTEGER(content) else _spelling(content)}
    elif form is dict and kind == "M":
        return {"M": checked_item(content, depth + 1)}
    elif form is bool and (kind == "BOOL" or (kind == "NULL" and content)):
        return {kind: content}
    elif form is list and kind == "L":
        if depth >= MAX_DEPTH:
            raise Invalid("Nesting Levels have exceeded supported limits")
        return {"L": [_checked(member, depth + 1) for member in content]}
    elif form is list and kind in SET_KINDS:
        members = {_checked({kind[0]: member}, depth)[kind[0]] for member in content}
        if not content or len(members) < len(content):
            raise Invalid("A set may not be empty or contain duplicates")
        return {kind: sorted(members)}
    raise Invalid(f"Not an AttributeValue: {value!r}")


def _spelling(text: str) -> str:
    if not _NUMBER(text):
        raise Invalid(f"The parameter cannot be converted to a numeric value: {text}")
    number = Decimal(text)
    if not number:
        return "0"
    if not -130 <= number.adjusted() <= 125:
        raise Invalid("Number overflow or underflow: its magnitude is outside the supported range")
    plain = format(number, "f")
    if len(plain.replace(".", "").strip("-0")) > 38:
        raise Invalid("Attempting to store more than 38 significant digits in a Number")
    return plain.rstrip("0").rstrip(".") if "." in plain else plain


def arithmetic(left: Value, sign: int, right: Value) -> Value:
    if "N" not in left or "N" not in right:
        raise Invalid("An operand in the update expression has an incorrect data type")
    first, second = left["N"], right["N"]
    if "." in first or "." in second:
        return {"N": _spelling(str(_EXACT.fma(Decimal(second), sign, Decimal(first))))}
    total = str(int(first) + sign * int(second))
    return {"N": total if len(total) <= 38 else _spelling(total)}


def in_order(left: Value | None, right: Value | None) -> tuple[Any, Any] | None:
    """The two values in a form that Python orders as DynamoDB does; None if DynamoDB does not order them."""
    if left is None or right is None:
        return None
    if "N" in left and "N" in right:
        first, second = left["N"], right["N"]
        return (Decimal(first), Decimal(second)) if "." in first or "." in second else (int(first), int(second))
    if "S" in left and "S" in right:
        return left["S"], right["S"]
    if "B" in left and "B" in right:
        return b64decode(left["B"]), b64decode(right["B"])
    return None


def text_bytes(text: str) -> int:
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise Invalid("A string is not valid Unicode") from None


def item_bytes(item: Item) -> int:
    return text_bytes("".join(item)) + sum(map(value_bytes, item.values()))


def value_bytes(value: Value) -> int:
    """The size by the developer guide's rules."""
    if "N" in value:
        number: str = value["N"]
        return (len(number.replace(".", "").strip("-0")) + 3) // 2 + (number[0] == "-")
    if "S" in value:
        return text_bytes(value["S"])
    ((kind, content),) = value.items()
    if kind == "M":
        return 3 + len(content) + item_bytes(content)
    if kind == "L":
        return 3 + len(content) + sum(map(value_bytes, content))
    if kind == "B":
        return len(b64decode(content))
    return sum(value_bytes({kind[0]: member}) for member in content) if kind in SET_KINDS else 1


def find(item: Item, path: Path) -> Value | None:
    value: Value | None = item.get(path[0])  # type: ignore[arg-type]
    for step in path[1:]:
        if value is None:
            break
        if isinstance(step, str):
            value = value["M"].get(step) if "M" in value else None
        else:
            value = value["L"][step] if step < len(value.get("L", ())) else None
    return value


def project(item: Item, paths: list[Path]) -> Item:
    tree: dict[Any, Any] = {}
    for path in paths:
        if (value := find(item, path)) is not None:
            branch = tree
            for step in path[:-1]:
                branch = branch.setdefault(step, {})
            branch[path[-1]] = (value,)
    return {name: _value_of(branch) for name, branch in tree.items()}


def _value_of(branch: tuple[Value] | dict[Any, Any]) -> Value:
    if isinstance(branch, tuple):
        return branch[0]
    if isinstance(next(iter(branch)), int):
        return {"L": [_value_of(branch[index]) for index in sorted(branch)]}
    return {"M": {name: _value_of(member) for name, member in branch.items()}}
