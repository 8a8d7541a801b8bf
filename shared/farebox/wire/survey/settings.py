"""Strict reading of the objects that configure a request, where a provider's parser must not see more than we do."""

import math
from typing import Any

import msgspec
from msgspec import Raw

from farebox.wire.body import AmbiguousField
from farebox.wire.members import TOO_LARGE, Name, TooManyMembers, is_empty, opening, small_value
from farebox.wire.usage import MAX_COUNT

Json = Raw | memoryview

_MAX_MEMBERS = 50_000  # In all the settings and tools of one request.
_MAX_LIST_BYTES = 1 << 16
_ABSENT = Raw()
_Object = dict[Name, Raw]


class Unreadable(Exception):
    """Something that could hide a cost or an id cannot be read."""


class Settings:
    """One JSON object. Asking for a member that is repeated, or is there in another casing, raises."""

    __slots__ = ("_ambiguous", "_members", "_reader")

    def __init__(self, reader: "Reader", members: _Object) -> None:
        self._reader = reader
        self._members: dict[str, Raw] = {}
        self._ambiguous: set[str] = set()
        for name, value in members.items():
            folded = name.text.casefold()
            if folded != name.text or folded in self._members:
                self._ambiguous.add(folded)
            self._members[folded] = value

    def raw(self, name: str, *within: str) -> Raw:
        """Empty where the path leads to nothing."""
        if name in self._ambiguous:
            raise AmbiguousField(name)
        value = self._members.get(name, _ABSENT)
        return self._reader.object(value).raw(*within) if within and value else value

    def value(self, *path: str) -> Any:
        raw = self.raw(*path)
        return small_value(raw) if raw else None

    def is_active(self, *path: str) -> bool:
        return not is_empty(self.raw(*path))


class Reader:
    """For one request, so that it can bound the work of reading it."""

    def __init__(self) -> None:
        self._members_left = _MAX_MEMBERS

    def object(self, raw: Json) -> Settings:
        """Any other value reads as an empty object."""
        return Settings(self, self._decode(raw, _Object) if opening(raw) == b"{" else {})

    def objects(self, raw: Json) -> list[Settings]:
        """Those of a list, or a lone one."""
        if opening(raw) != b"[":
            return [self.object(raw)] if opening(raw) == b"{" else []
        return [Settings(self, members) for members in self._decode(raw, list[_Object])]

    def _decode(self, raw: Json, shape: Any) -> Any:
        try:
            return msgspec.json.decode(raw, type=shape, dec_hook=self._name)
        except msgspec.ValidationError:
            raise Unreadable("a list of tools or settings has something that is not an object") from None
        except TooManyMembers:
            raise Unreadable(f"its tools and settings have over {_MAX_MEMBERS:,} fields") from None

    def _name(self, _: type, text: Any) -> Name:
        self._members_left -= 1
        if self._members_left < 0:
            raise TooManyMembers
        return Name(text)


def strings(raw: Json) -> list[str]:
    """A string, or a list of them."""
    if is_empty(raw) or opening(raw) == b"{":
        return []
    try:
        found = msgspec.json.decode(raw, type=str | list[str]) if len(raw) <= _MAX_LIST_BYTES else None
    except msgspec.ValidationError:
        found = None
    if found is None:
        raise Unreadable("an id is not a string, or a list of ids is too long")
    return [found] if isinstance(found, str) else found


def dearest_count(value: object) -> int | None:
    """The most that any provider could take a value to mean. None if it is no positive number."""
    if not isinstance(value, int | float | str):
        return MAX_COUNT if value is TOO_LARGE else None
    try:
        return max(0, math.ceil(min(float(value), MAX_COUNT))) or None
    except OverflowError:
        return MAX_COUNT
    except ValueError:
        return None
