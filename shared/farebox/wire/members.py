"""Where each member of a JSON object sits in its bytes, found without building the values."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

Bytes = bytes | bytearray | memoryview

MAX_MEMBERS = 1_000
_LONGEST_NAME = 100  # No name that we look for is near this, and a whole one could be the size of the body.
_SMALL_BYTES = 4096

TOO_LARGE = object()  # Stands for a value that is too large to be a setting.

_EMPTY = re.compile(rb'|null|false|""|\[\s*+\]|\{\s*+\}')
_UP_TO_VALUE = re.compile(rb'[^"]*+"(?:[^"\\]++|\\.)*+"[ \t\r\n]*+:[ \t\r\n]*+')


class Member(NamedTuple):
    name: str
    start: int
    end: int


class Edit(NamedTuple):
    start: int
    end: int
    replacement: bytes


class TooManyMembers(Exception):
    pass


class Name:
    """Equal only to itself, so that a repeated name keeps its own place in a dict."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text[:_LONGEST_NAME]


_OBJECT = dict[Name, msgspec.Raw]


def members(source: Bytes, offset: int = 0) -> list[Member]:
    """Each member in order, repeats included, with the span of its value. `offset` is added to every span."""
    count = 0

    def name(_: type, text: Any) -> Name:
        nonlocal count
        count += 1
        if count > MAX_MEMBERS:
            raise TooManyMembers
        return Name(text)

    found = []
    end = 0
    for key, value in msgspec.json.decode(source, type=_OBJECT, dec_hook=name).items():
        lead = _UP_TO_VALUE.match(source, end)
        assert lead  # The decoder has just accepted these bytes.
        end = lead.end() + len(value)
        found.append(Member(key.text, offset + lead.end(), offset + end))
    return found


def opening(value: memoryview | msgspec.Raw) -> bytes:
    """A value's first byte, which tells its type."""
    return memoryview(value)[:1].tobytes()


def is_empty(value: memoryview | msgspec.Raw) -> bool:
    """Absent, null, false or with nothing in it: how SDKs serialise an option that is not set."""
    return _EMPTY.fullmatch(value) is not None


def small_value(raw: memoryview | msgspec.Raw) -> Any:
    """The decoded value, or TOO_LARGE."""
    try:
        return msgspec.json.decode(raw) if len(raw) <= _SMALL_BYTES else TOO_LARGE
    except (ValueError, RecursionError):
        return TOO_LARGE


def mask_surrogates(source: bytes | bytearray) -> bytes | bytearray:
    """A copy of the same length that msgspec can read: it rejects lone surrogates, which JavaScript sends."""
    return source.replace(b"\\ud", b"\\ue").replace(b"\\uD", b"\\ue")


def splice(source: Bytes, edits: Iterable[Edit]) -> list[Bytes]:
    """The edited bytes in pieces, so that a large source is not copied."""
    view = memoryview(source)
    pieces: list[Bytes] = []
    position = 0
    for edit in sorted(edits):
        pieces += view[position : edit.start], edit.replacement
        position = edit.end
    pieces.append(view[position:])
    return pieces
