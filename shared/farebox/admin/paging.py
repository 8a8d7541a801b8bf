"""Pages. A cursor is the place of a page's last item, so writes between pages shift nothing."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Sequence
from typing import Annotated

import msgspec
from fastapi import Query

from farebox.errors import Invalid
from farebox.operations import Json
from farebox.operations.checks import check_text

PAGE_SIZE = 100

PageSize = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[str | None, Query(max_length=4_000, description="The `next_cursor` of the page before.")]


def cursor_at(place: Sequence[str]) -> str:
    return urlsafe_b64encode(json.dumps(place, ensure_ascii=False).encode()).decode().rstrip("=")


def place_of(cursor: str | None) -> list[str]:
    """With no cursor, a place before every item."""
    if cursor is None:
        return [""]
    try:
        place = msgspec.json.decode(urlsafe_b64decode(cursor + "=="), type=list[str])
        for part in place or [""]:
            check_text("a cursor", part, 200)
    except (Invalid, ValueError):
        raise Invalid("the cursor must be a `next_cursor` that this route returned") from None
    return place


def page_of(items: list[Json], limit: int, place: Callable[[Json], Sequence[str]]) -> Json:
    """`items` has more than `limit` if there is another page."""
    return {"data": items[:limit], "next_cursor": cursor_at(place(items[limit - 1])) if items[limit:] else None}
