"""A caller's own labels on a request, written as `user=u123,feature=search`."""

import re
from collections.abc import Mapping

from farebox.errors import Invalid

MAX_TAGS = 5
NAME = re.compile(r"[A-Za-z0-9_.-]{1,32}")
NAME_RULE = "1 to 32 ASCII letters, digits and . _ -"

_VALUE = re.compile(r"[ -~]{1,64}")


def parse_tags(text: str) -> dict[str, str]:
    """No message quotes a value, since refusals are logged."""
    if text.count(",") >= MAX_TAGS:
        raise Invalid(f"a request has at most {MAX_TAGS} tags")
    tags: dict[str, str] = {}
    for pair in text.split(",") if text else ():
        name, equals, value = (part.strip(" \t") for part in pair.partition("="))
        if not equals:
            raise Invalid("each tag is a name, `=` and a value, with commas between tags")
        if not NAME.fullmatch(name):
            raise Invalid(f"a tag's name is {NAME_RULE}")
        if not _VALUE.fullmatch(value):
            raise Invalid(f"the value of `{name}` must be 1 to 64 printable ASCII characters, with no comma")
        if name in tags:
            raise Invalid(f"the tag `{name}` is given twice")
        tags[name] = value
    return tags


def tags_text(tags: Mapping[str, str]) -> str:
    """The same text for the same tags, in whatever order they came."""
    return ",".join(f"{name}={value}" for name, value in sorted(tags.items()))


def value_in(text: str, name: str) -> str:
    """From what `tags_text` wrote. It is empty if there is no such tag."""
    return f",{text}".partition(f",{name}=")[2].partition(",")[0]
