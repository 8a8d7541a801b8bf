"""Finding where a key is in a TOML file that has already parsed."""

import re
from collections import Counter
from collections.abc import Iterator

from farebox.catalog.schema import Place

_PART = r"""[\w-]+|"[^"]*"|'[^']*'"""
_DOTTED = rf"(?:{_PART})(?:\s*\.\s*(?:{_PART}))*"
_HEADER = re.compile(rf"\s*(\[\[?)\s*({_DOTTED})\s*\]")
_HEADER_LINE = re.compile(rf"^[ \t]*(\[\[?)\s*({_DOTTED})\s*\]", re.MULTILINE)
_ASSIGNMENT = re.compile(rf"\s*({_DOTTED})\s*=")
_LIST_ITEM = re.compile(r"""\s*[{"']""")


def line_of(text: str, place: Place) -> int | None:
    """The first line that sets the most of `place`."""
    best_depth, best_line = 0, None
    for number, keys in _places(text):
        depth = min(len(keys), len(place))
        if depth > best_depth and keys[:depth] == place[:depth]:
            best_depth, best_line = depth, number
    return best_line


def places_set(text: str) -> list[Place]:
    """Of each header, assignment and line of a list, in the file's order."""
    return [keys for _, keys in _places(text)]


def model_headers(text: str) -> list[tuple[int, Place]]:
    """The offset and keys of each header of a model, or of a table within one."""
    headers = ((found.start(), _keys(found[2])) for found in _HEADER_LINE.finditer(text))
    return [(offset, keys) for offset, keys in headers if keys[0] == "models" and keys[1:]]


def _places(text: str) -> Iterator[tuple[int, Place]]:
    table: Place = ()
    assigned: Place = ()
    lengths: Counter[Place] = Counter()

    def next_item(of: Place) -> Place:
        lengths[of] += 1
        return (*of, lengths[of] - 1)

    for number, line in enumerate(text.split("\n"), 1):
        if header := _HEADER.match(line):
            table = next_item(_keys(header[2])) if header[1] == "[[" else _keys(header[2])
            yield number, table
        elif assignment := _ASSIGNMENT.match(line):
            assigned = table + _keys(assignment[1])
            yield number, assigned
        elif _LIST_ITEM.match(line):
            yield number, next_item(assigned)


def _keys(dotted: str) -> Place:
    return tuple(part.strip("\"'") for part in re.findall(_PART, dotted))
