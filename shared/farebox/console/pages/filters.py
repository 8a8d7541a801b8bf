"""Filters that several pages share. A mistake is shown beside its field, and never as an empty list."""

from functools import partial

from farebox.console.visit import Visit
from farebox.errors import Invalid, NotFound
from farebox.operations import accounts, keys
from farebox.operations.checks import check_text
from farebox.operations.parsing import parse_span


def time_range(visit: Visit) -> tuple[int | None, int | None]:
    form = visit.form
    since, until = (form.read(field, partial(parse_span, now_ms=visit.store.now_ms())) for field in ("since", "until"))
    if since and until and since[0] >= until[1]:
        form.reject("since", f"this is not before the end, {form.text('until')}")
    return since[0] if since else None, until[1] if until else None


def row_number(visit: Visit) -> int:
    text = visit.form.text("start")
    return int(text) if text.isdecimal() and len(text) < 10 else 0


async def check_names(visit: Visit) -> None:
    """For a list that came out empty: is that because its key or resource does not exist?"""
    form, account = visit.form, visit.query.get("account")
    if key_id := form.text("key"):
        try:
            owner = (await keys.show_key(visit.store, key_id))["account"]
            if account and owner != account:
                form.reject("key", f"this key belongs to the account {owner!r}")
        except (Invalid, NotFound) as error:
            form.reject("key", f"{error}. An id starts with key_, and is listed under Keys")
    if account and (resource := form.text("resource")):
        try:
            check_text("a resource's name", resource)
            await accounts.show(visit.store, account, resource)
        except (Invalid, NotFound) as error:
            form.reject("resource", str(error))
