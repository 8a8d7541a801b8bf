"""The query parameters that lists and reports share."""

import re
from datetime import date

from farebox.errors import Invalid
from farebox.gateway.refusals import Refusal
from farebox.ledger.callers import Caller
from farebox.ledger.views import Json
from farebox.operations.checks import check_text

PAGE_SIZE = 100
MAX_PAGE_SIZE = 500


def page_size(query: dict[str, str]) -> int:
    text = query.get("limit", str(PAGE_SIZE))
    if not (re.fullmatch(r"[0-9]{1,3}", text) and 1 <= int(text) <= MAX_PAGE_SIZE):
        raise Refusal(None, f"`limit` is a whole number from 1 to {MAX_PAGE_SIZE}.", "limit")
    return int(text)


def cursor(query: dict[str, str], shape: str) -> str:
    if "cursor" in query and not re.fullmatch(shape, query["cursor"]):
        raise Refusal(None, "`cursor` must be a `next_cursor` that this endpoint returned.", "cursor")
    return query.get("cursor", "")


def page(entries: list[Json], next_cursor: str | None) -> Json:
    return {"object": "list", "data": entries, "has_more": next_cursor is not None, "next_cursor": next_cursor}


def days(query: dict[str, str]) -> tuple[date | None, date | None]:
    since, until = _day(query, "since"), _day(query, "until")
    if since and until and since > until:
        raise Refusal(None, "`until` is before `since`.", "until")
    return since, until


def _day(query: dict[str, str], name: str) -> date | None:
    try:
        return date.fromisoformat(query[name]) if name in query else None
    except ValueError:
        raise Refusal(None, f"`{name}` is a UTC day, such as 2027-06-30.", name) from None


def visible_resource(query: dict[str, str], caller: Caller) -> str | None:
    """Whose calls to show. None is all of the account's, which only a managing key sees."""
    named = query.get("resource")
    if not caller.key.manage:
        if named not in (None, caller.key.resource):
            raise Refusal("permission_denied", "Only a managing key sees other resources.", "resource")
        return caller.key.resource
    if named is not None:
        try:
            check_text("`resource`", named)
        except Invalid as error:
            raise Refusal(None, f"{error}.", "resource") from None
    return named
