"""A multipart/form-data body. Its fields read as a JSON body's do, and it is forwarded as written."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec

from farebox.wire.body import AmbiguousField, Body
from farebox.wire.members import MAX_MEMBERS, Edit

_MAX_HEAD_BYTES = 4096
_MAX_READ_BYTES = 1 << 20  # Of all the fields that are read.
_ATTACHED = ("file", "image", "mask", "markup")  # The fields that are read, and yet may be files.
_CONTENT_TYPE = re.compile(rb'multipart/form-data\s*;.*?\bboundary=("?)([\w\'()+,./:=? -]{1,70}?)\1\s*(?:;|\Z)', re.I)
# Only the plain forms are taken, so that no provider's parser can see another name or value than we do.
_NAME = rb';[ \t]*name=(?P<quote>"?)(?P<name>[\w.\[\]-]+)(?P=quote)'
# Some clients escape a quote or a backslash with a backslash, and others write a backslash bare, even at the end.
_FILE_NAME = rb'(?:;[ \t]*filename=(?P<file>"(?:[^"\\\r\n]|\\[^\r\n])*"|"[^"\r\n]*"(?=\Z|;[ \t]*filename\*)|[^";\s]+))?'
_ENCODED_FILE_NAME = rb'(?:;[ \t]*filename\*=[^";\s]+)?'
_DISPOSITIONS = [
    re.compile(rb"content-disposition:[ \t]*form-data" + parameters, re.I)
    for parameters in (_NAME + _FILE_NAME + _ENCODED_FILE_NAME, _FILE_NAME + _NAME)
]
_ANY_NAME = re.compile(rb";\s*name\s*\*?=", re.I)
_OTHER_HEADER = re.compile(
    rb"content-(?:type|length|id):[^\r\n]*|content-transfer-encoding:[ \t]*(?:binary|[78]bit)", re.I
)
_END = re.compile(rb"--\s{0,16}")
_FLAGS = {"true": True, "false": False}


class InvalidForm(Exception):
    pass


class _Part(NamedTuple):
    name: str
    is_file: bool
    start: int
    end: int


def is_form(content_type: bytes) -> bool:
    return content_type.lstrip().lower().startswith(b"multipart/")


class Form(Body):
    def __init__(self, content: bytes | bytearray, fields: Collection[str], content_type: bytes) -> None:
        declared = _CONTENT_TYPE.match(content_type.strip())
        if not declared:
            raise InvalidForm("its Content-Type is not multipart/form-data with a boundary")
        parts = list(_parts(content, b"--" + declared[2]))
        super().__init__(_as_json(content, parts, fields), fields)
        self.content = content
        self.content_type = f'multipart/form-data; boundary="{declared[2].decode()}"'
        self.files = [memoryview(content)[part.start : part.end] for part in parts if part.is_file]
        self._parts = {part.name: part for part in parts}

    def assign(self, field: str, value: bytes) -> Edit:
        part = self._parts[field]
        return Edit(part.start, part.end, str(msgspec.json.decode(value)).encode())

    def drop_mark(self) -> list[Edit]:
        return []


def _parts(content: bytes | bytearray, boundary: bytes) -> Iterator[_Part]:
    """Every occurrence of the boundary must be a whole line."""
    position = content.find(boundary)
    if position < 0 or content[:position] not in (b"", b"\r\n"):
        raise InvalidForm("it does not start with its boundary")
    for _ in range(MAX_MEMBERS):
        position += len(boundary)
        if _END.fullmatch(content, position):
            return
        head_end = content.find(b"\r\n\r\n", position, position + _MAX_HEAD_BYTES)
        following = content.find(boundary, position)
        is_whole = content.startswith(b"\r\n", position) and position < head_end <= following - 6
        if not (is_whole and content.startswith(b"\r\n", following - 2)):
            raise InvalidForm("a part is cut short, or its lines do not end in CRLF")
        name, file_name = _disposition(bytes(content[position + 2 : head_end]))
        start, end = head_end + 4, following - 2
        if file_name == b'""' and end > start:  # Go reads it as text, and others as a file.
            raise InvalidForm("a file has an empty file name")
        yield _Part(name, file_name is not None, start, end)
        position = following
    raise InvalidForm(f"it has {MAX_MEMBERS:,} parts or more")


def _disposition(head: bytes) -> tuple[str, bytes | None]:
    """A part's name and its file name, in which a parser that splits at each semicolon must find no other name."""
    lines = [line for line in head.split(b"\r\n") if not _OTHER_HEADER.fullmatch(line)]
    if len(lines) == 1 and len(_ANY_NAME.findall(lines[0])) == 1:
        for disposition in _DISPOSITIONS:
            if found := disposition.fullmatch(lines[0]):
                return found["name"].decode(), found["file"]
    raise InvalidForm("a part needs one plain Content-Disposition, with a name, and no encoding")


def _as_json(content: bytes | bytearray, parts: list[_Part], fields: Collection[str]) -> bytes:
    """The fields that are read. `a[b]` becomes a member of `a`, and a repeat stays one, for `Body` to refuse."""
    members, read_bytes = [], 0
    for part in parts:
        root, *within = re.findall(r"[\w-]+", part.name) or [""]
        if root.casefold() not in fields or (part.is_file and root in _ATTACHED):
            continue
        if part.is_file:
            raise InvalidForm(f"`{root}` must be text, and not a file")
        if (read_bytes := read_bytes + part.end - part.start) > _MAX_READ_BYTES:
            raise InvalidForm(f"with `{root}`, its text passes {_MAX_READ_BYTES:,} bytes; a file needs a file name")
        if root != part.name and not within:
            raise AmbiguousField(root)
        text = content[part.start : part.end].decode(errors="replace")
        value: Any = {within[-1]: text} if within else _FLAGS.get(text, text)
        members.append(msgspec.json.encode(root) + b":" + msgspec.json.encode(value))
    return b"{%b}" % b",".join(members)
