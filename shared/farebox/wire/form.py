"""A multipart/form-data body. Its fields read as a JSON body's do, and it is forwarded as written."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec

from farebox.wire.body import AmbiguousField, Body
from farebox.wire.members import MAX_MEMBERS, Edit

_MAX_HEAD_BYTES = 4096
_MAX_FIELD_BYTES = 1 << 20
_CONTENT_TYPE = re.compile(rb'multipart/form-data\s*;.*?\bboundary=("?)([\w\'()+,./:=?-]{1,70})\1\s*(?:;|\Z)', re.I)
# Only the plain forms are taken, so that no provider's parser can see another name or value than we do.
_DISPOSITION = re.compile(
    rb'content-disposition:[ \t]*form-data;[ \t]*name=("?)([\w.\[\]-]+)\1'
    rb'(;[ \t]*filename=(?:"(?:[^"\\\r\n]|\\.)*"|[^";\s]+))?(?:;[ \t]*filename\*=[^";\s]+)?',
    re.I,
)
_OTHER_HEADER = re.compile(
    rb"content-(?:type|length):[^\r\n]*|content-transfer-encoding:[ \t]*(?:binary|[78]bit)", re.I
)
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
        if content.startswith(b"--", position) and len(content) - position <= len(b"--\r\n"):
            return
        head_end = content.find(b"\r\n\r\n", position, position + _MAX_HEAD_BYTES)
        following = content.find(boundary, position)
        is_whole = content.startswith(b"\r\n", position) and position < head_end <= following - 6
        if not (is_whole and content.startswith(b"\r\n", following - 2)):
            raise InvalidForm("a part is cut short, or its lines do not end in CRLF")
        name, is_file = _disposition(bytes(content[position + 2 : head_end]))
        yield _Part(name, is_file, head_end + 4, following - 2)
        position = following
    raise InvalidForm(f"it has {MAX_MEMBERS:,} parts or more")


def _disposition(head: bytes) -> tuple[str, bool]:
    lines = [line for line in head.split(b"\r\n") if not _OTHER_HEADER.fullmatch(line)]
    found = _DISPOSITION.fullmatch(lines[0]) if len(lines) == 1 else None
    if not found:
        raise InvalidForm("a part needs one plain Content-Disposition, with a name, and no encoding")
    return found[2].decode(), found[3] is not None


def _as_json(content: bytes | bytearray, parts: list[_Part], fields: Collection[str]) -> bytes:
    """The fields that are read. `a[b]` becomes a member of `a`, and a repeat stays one, for `Body` to refuse."""
    members = []
    for part in parts:
        root, *within = re.findall(r"[\w-]+", part.name) or [""]
        if root.casefold() not in fields or (part.is_file and root in ("image", "mask", "markup")):
            continue
        if part.is_file or part.end - part.start > _MAX_FIELD_BYTES:
            raise InvalidForm(f"`{root}` must be text of at most {_MAX_FIELD_BYTES:,} bytes, and not a file")
        if root != part.name and not within:
            raise AmbiguousField(root)
        text = content[part.start : part.end].decode(errors="replace")
        value: Any = {within[-1]: text} if within else _FLAGS.get(text, text)
        members.append(msgspec.json.encode(root) + b":" + msgspec.json.encode(value))
    return b"{%b}" % b",".join(members)
