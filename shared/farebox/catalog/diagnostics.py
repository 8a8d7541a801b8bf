"""Plain words for what is wrong with a catalog. Imported only once something is."""

import datetime
import difflib
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from farebox.catalog.schema import Place

_PLAIN_NUMBER = "write a plain number, such as 1.25, with no currency sign, comma or unit"
_EXPECTED = {
    Decimal: _PLAIN_NUMBER,
    str: "write text in quotes",
    bool: "write true or false, without quotes",
    datetime.date: "write a date, such as 2027-01-31",
}

# A pattern for the line that failed to parse, with its strings emptied; the first that fits is the cause.
_SYNTAX_CAUSES = {
    r"\x00": "the file is not UTF-8; save it with that encoding",
    r"^\s*```": "remove the Markdown fence",
    r"^(<{7}|={7}|>{7})": "a merge conflict is still marked here",
    r"[\u2018-\u201f\u00ab\u00bb]": 'use straight quotes ("), not curly ones',
    r"[\u00a0\u2000-\u200f\u202f\u2060\u3000\ufeff]": "there is a no-break space or an invisible character; retype it",
    r"^\s*\[[^]=]*[/:@]": 'put the id in quotes: [models."provider/name"]',
    r"=\s*-?\d+(,\s*\d+)+\s*($|[,}])": "a number has no comma: write 1.25 for a fraction, 200_000 for thousands",
    r"=\s*-?\.\d": "write a zero before the decimal point: 0.5",
    r"=\s*([$€£\u2212]|-?[\d._]+\s*([$€£%]|[kKM]\b|USD))": _PLAIN_NUMBER,
    r"=\s*\d+[ ']\d{3}": "a number has no spaces: write 200_000",
    r"(?i:=\s*(true|false|yes|no)\b)(?<!true)(?<!false)": "write true or false, in lower case",
    r"=\s*(?!true\b|false\b)[A-Za-z]|=\s*\[\s*[A-Za-z]": "put text in quotes",
    r"=\s*$": "the value is missing",
    r"^\s*(//|;)": "a comment starts with #",
    r"^\s*[\w-]+\s*:": "write key = value, with an equals sign",
    r"""(?<!")"(?!")""": "a quote is not closed",
}
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|(#.*)""")
_SECRET = re.compile(r"[\w+/-]*(?:\bsk-|[A-Za-z0-9]{16}|[0-9a-f]{4}-[0-9a-f]{12})[\w+/=.-]*")


def without_secrets(message: str) -> str:
    """A key pasted where a name belongs must not reach a log."""
    return _SECRET.sub("(hidden)", message)


def suggestion(name: str, choices: Iterable[str]) -> str:
    near = difflib.get_close_matches(name[:128].lower(), list(choices), n=1, cutoff=0.7)
    return f'; did you mean "{near[0]}"?' if near else ""


def syntax_cause(line: str, parser_message: str) -> str:
    if re.match("Cannot (overwrite|declare|redefine|mutate)|Duplicate", parser_message):
        return "this is defined twice; keep one"
    bare = _STRING_OR_COMMENT.sub(lambda found: "" if found[1] else '""', line[:2000])
    causes = (cause for pattern, cause in _SYNTAX_CAUSES.items() if re.search(pattern, bare))
    return next(causes, f"not valid TOML: {without_secrets(parser_message[:300])}")


def shape_faults(value: Any, shape: Any, place: Place) -> Iterator[tuple[Place, str]]:
    """The innermost places where `value` does not fit `shape`. No cause repeats the value."""
    try:
        msgspec.convert(value, shape)
        return
    except msgspec.ValidationError:
        pass
    if get_origin(shape) in (Union, UnionType):
        (shape,) = set(get_args(shape)) - {NoneType}
    shape, limits = get_args(shape) if get_origin(shape) is Annotated else (shape, msgspec.Meta())
    origin, arguments = get_origin(shape), get_args(shape)

    if limits.min_length and value in ("", []):
        yield place, "this cannot be empty"
    elif origin is Literal:
        choices = ", ".join(f'"{choice}"' for choice in arguments)
        yield place, f"choose from {choices}{suggestion(str(value), arguments)}"
    elif shape is int:
        lowest = limits.gt + 1 if limits.ge is None else limits.ge
        yield place, f"write a whole number from {lowest} to {limits.le:_}, with no quotes, point or comma"
    elif shape in _EXPECTED:
        yield place, _EXPECTED[shape]
    elif origin is tuple and isinstance(value, list):
        for index, item in enumerate(value):
            yield from shape_faults(item, arguments[0], (*place, index))
    elif origin is tuple:
        yield place, "write a list, in [square brackets]"
    elif not isinstance(value, dict):
        yield place, "write a table: a [header] in single brackets, or { key = value }"
    elif origin is dict:
        for key, item in value.items():
            yield from shape_faults(item, arguments[1], (*place, key))
    else:
        yield from _table_faults(value, shape, place)


def _table_faults(table: dict[str, Any], shape: type[msgspec.Struct], place: Place) -> Iterator[tuple[Place, str]]:
    fields = {field.name: field for field in msgspec.structs.fields(shape)}
    for key, value in table.items():
        if key in fields:
            yield from shape_faults(value, fields[key].type, (*place, key))
        else:
            yield (*place, key), "unknown key" + (suggestion(key, fields) or f"; the keys here are {', '.join(fields)}")
    for key, field in fields.items():
        if field.required and key not in table:
            yield place, f"missing key `{key}`"
