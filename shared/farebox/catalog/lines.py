"""Finding the line of a key in a TOML file that has already parsed, for error messages."""

import re

_PART = r"""[\w-]+|"[^"]*"|'[^']*'"""
_DOTTED = rf"(?:{_PART})(?:\s*\.\s*(?:{_PART}))*"
_HEADER = re.compile(rf"\s*\[\[?\s*({_DOTTED})\s*\]")
_ASSIGNMENT = re.compile(rf"\s*({_DOTTED})\s*=")


def line_of(text: str, place: tuple[str, ...]) -> int | None:
    """The first line that sets the most of `place`."""
    table: tuple[str, ...] = ()
    best_depth, best_line = 0, None
    for number, line in enumerate(text.split("\n"), 1):
        if header := _HEADER.match(line):
            keys = table = _keys(header[1])
        elif assignment := _ASSIGNMENT.match(line):
            keys = table + _keys(assignment[1])
        else:
            continue
        depth = min(len(keys), len(place))
        if depth > best_depth and keys[:depth] == place[:depth]:
            best_depth, best_line = depth, number
    return best_line


def _keys(dotted: str) -> tuple[str, ...]:
    return tuple(part.strip("\"'") for part in re.findall(_PART, dotted))
