"""A caller's body: the few top-level fields that admission reads, and the splices that Farebox may make."""

import codecs
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from farebox.wire.members import (
    MAX_MEMBERS,
    Bytes,
    Edit,
    Member,
    TooManyMembers,
    is_empty,
    mask_surrogates,
    members,
    opening,
    small_value,
)

MAX_BODY_BYTES = 50 * 1024 * 1024

_CHECK_BYTES = 1 << 14
_ASK_FOR_USAGE = b'{"include_usage":true}'


class InvalidJson(Exception):
    pass


class AmbiguousField(Exception):
    def __init__(self, field: str) -> None:
        self.field = field


class Body:
    """`fields` are the names that will be read. Each must be there at most once, in its own casing."""

    content_type = "application/json"
    files: Sequence[memoryview] = ()  # Only a form has any.

    def __init__(self, content: bytes | bytearray, fields: Collection[str]) -> None:
        _require_utf8(content)
        self.content = content
        self._readable, self._members = _scan(content)
        self._fields: dict[str, Member] = {}
        for member in self._members:
            # Go servers match names under Unicode case folding, and most parsers keep the last of two.
            folded = member.name.casefold()
            if folded in fields:
                if folded != member.name or folded in self._fields:
                    raise AmbiguousField(folded)
                self._fields[folded] = member

    def __iter__(self) -> Iterator[str]:
        """The fields that are both there and read."""
        return iter(self._fields)

    def __contains__(self, field: str) -> bool:
        return field in self._fields

    def raw(self, field: str) -> memoryview:
        """The field's JSON text; empty when it is absent."""
        member = self._fields.get(field)
        return memoryview(self._readable)[member.start : member.end] if member else memoryview(b"")

    def count(self, field: str, byte: bytes) -> int:
        member = self._fields.get(field)
        return self._readable.count(byte, member.start, member.end) if member else 0

    def value(self, field: str) -> Any:
        return small_value(self.raw(field)) if field in self._fields else None

    def values(self, fields: Iterable[str]) -> list[Any]:
        """Of those that are there."""
        return [self.value(field) for field in fields if field in self._fields]

    def is_active(self, field: str) -> bool:
        return field in self._fields and not is_empty(self.raw(field))

    def assign(self, field: str, value: bytes) -> Edit:
        if member := self._fields.get(field):
            return Edit(member.start, member.end, value)
        return _append(self._members, field, value)

    def drop_mark(self) -> list[Edit]:
        """The edit that removes a byte order mark, which providers refuse; none if there is no mark."""
        return [Edit(0, len(codecs.BOM_UTF8), b"")] if self.content.startswith(codecs.BOM_UTF8) else []

    def only(self, fields: Collection[str], model: bytes) -> list[Bytes]:
        """Another body, in pieces: this model, and these fields as they were written."""
        pieces: list[Bytes] = [b'{"model":', model]
        for member in self._members:
            if member.name in fields:
                pieces += b',"%b":' % member.name.encode(), memoryview(self.content)[member.start : member.end]
        return [*pieces, b"}"]

    def ask_for_usage(self) -> list[Edit]:
        """The edits that set `stream_options.include_usage`: none if the caller has set it."""
        raw = self.raw("stream_options")
        if opening(raw) != b"{" or not self.is_active("stream_options"):
            return [self.assign("stream_options", _ASK_FOR_USAGE)]
        try:
            options = members(raw, self._fields["stream_options"].start)
        except TooManyMembers:
            raise InvalidJson(f"stream_options has over {MAX_MEMBERS:,} fields") from None
        # Every spelling is set, since any of them may be the one that the provider obeys.
        flags = [option for option in options if option.name.casefold() == "include_usage"]
        edits = [Edit(flag.start, flag.end, b"true") for flag in flags if self.content[flag.start] != ord("t")]
        if all(flag.name != "include_usage" for flag in flags):
            edits.append(_append(options, "include_usage", b"true"))
        return edits


def _append(siblings: list[Member], name: str, value: bytes) -> Edit:
    end = siblings[-1].end
    return Edit(end, end, b',"%b":%b' % (name.encode(), value))


def _require_utf8(content: bytes | bytearray) -> None:
    if content.isascii():
        return
    # In slices, because one emoji makes a str four times the size of its bytes.
    view = memoryview(content)
    slices = (view[start : start + _CHECK_BYTES].tobytes() for start in range(0, len(view), _CHECK_BYTES))
    try:
        for _ in codecs.iterdecode(slices, "utf-8"):
            pass
    except UnicodeDecodeError:
        raise InvalidJson("it is not UTF-8") from None


def _scan(content: bytes | bytearray) -> tuple[bytes | bytearray, list[Member]]:
    start = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    try:
        try:
            return content, members(memoryview(content)[start:], start)
        except msgspec.DecodeError:
            masked = mask_surrogates(content)
            return masked, members(memoryview(masked)[start:], start)
    except msgspec.DecodeError as error:
        raise InvalidJson(str(error) if content else "it is empty") from None
    except TooManyMembers:
        raise InvalidJson(f"it has over {MAX_MEMBERS:,} top-level fields") from None
    except RecursionError:
        raise InvalidJson("it is nested too deeply") from None
