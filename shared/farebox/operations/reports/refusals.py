"""Calls that the gateway refused or a provider failed. The Ledger does not say why, so this reads the gateway's log."""

import re

from farebox.errors import Invalid
from farebox.ledger.rules.clock import DAY_MS, HOLD_LIFETIME_MS, id_ms, ms_of, system_ms
from farebox.ledger.views import Json
from farebox.operations.checks import check_text, quoted
from farebox.operations.keys import check_key_id
from farebox.operations.reports.log_lines import ANY, CLOCK_SKEW_MS, Search
from farebox.operations.reports.remedies import CODES, diagnosis

REQUEST_PREFIX = "req_"
LOOK_BACK_DAYS = 7
REQUEST_ID = re.compile(rf"{REQUEST_PREFIX}([0-9a-f]{{27}})")

_FIELDS = (
    *("at", "request_id", "generation_id", "account", "resource", "key_id", "route"),
    *("status", "code", "reason", "note", "cause", "provider", "provider_status", "limit_kind", "limit_resource"),
)


def recent_refusals(
    account: str | None = None,
    *,
    request_id: str | None = None,
    key_id: str | None = None,
    code: str | None = None,
    since_ms: int | None = None,
    until_ms: int | None = None,
    limit: int = 20,
    after: str | None = None,
) -> list[Json]:
    """Newest first, by default from the week before `until_ms`. Blocks, so a server should call it in a thread.

    `code` may be an HTTP status. `after` is the place of the last refusal of the page before.
    """
    given = {"account": account, "request_id": request_id, "key_id": key_id}
    names = {name: value for name, value in given.items() if value is not None}
    for name, value in names.items():
        check_text(f"the {name.replace('_', ' ')}", value)
    if key_id is not None:
        check_key_id(key_id)
    wanted: dict[str, str | int | None] = {"code": ANY, **names}
    if code is not None:
        code = parse_code(code)
        wanted |= {"status": int(code)} if code.isdecimal() else {"code": code}
    if request_id is not None:
        since_ms, until_ms = _lifetime_ms(request_id)
    until_ms = system_ms() + CLOCK_SKEW_MS if until_ms is None else until_ms
    since_ms = until_ms - LOOK_BACK_DAYS * DAY_MS if since_ms is None else since_ms
    if after:
        until_ms = min(until_ms, _ms_of_place(after) + 1)
    lines = Search(wanted, since_ms, until_ms, after).newest(limit)
    return [refusal_view(line) for line in lines]


def refusal_view(line: Json) -> Json:
    view = {name: line.get(name) for name in _FIELDS}
    view["reason"] = line.get("told", view["reason"])  # A generation's line has it under that name.
    return view | diagnosis(line["code"], view["provider_status"])


def parse_code(text: str) -> str:
    code = text.strip().lower()
    if code in CODES or re.fullmatch("[2-5][0-9][0-9]", code):
        return code
    raise Invalid(f"{quoted(text)} is no code: give a status such as 402, or choose from {', '.join(CODES)}")


def admitted_as(request_id: str) -> tuple[str, str] | None:
    """The account and generation id of a request that was admitted and has ended."""
    lines = Search({"request_id": request_id, "message": "generation"}, *_lifetime_ms(request_id)).newest(1)
    return (lines[0]["account"], lines[0]["generation_id"]) if lines else None


def began_ms(request_id: str) -> int:
    found = REQUEST_ID.fullmatch(request_id)
    if not found:
        raise Invalid(f"a request id is {REQUEST_PREFIX} and 27 hex digits, as in the x-request-id header")
    return id_ms(found[1])


def _lifetime_ms(request_id: str) -> tuple[int, int]:
    return began_ms(request_id) - CLOCK_SKEW_MS, began_ms(request_id) + HOLD_LIFETIME_MS


def _ms_of_place(place: str) -> int:
    try:
        return ms_of(place.partition("Z")[0] + "Z")
    except (ValueError, TypeError):
        raise Invalid("that is no place in the list") from None
