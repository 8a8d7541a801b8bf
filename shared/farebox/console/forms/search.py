"""The box at the top of every page. It posts, so that a pasted secret never enters an address or the history."""

from starlette.responses import Response

from farebox.console.visit import PAGE_ROWS, Visit
from farebox.operations.reports.search import call_id_in, find_accounts, find_keys


async def search(visit: Visit) -> Response:
    if not (visit.is_post and (text := visit.form.text("id"))):
        return visit.redirect("")
    if call_id := call_id_in(text):
        return visit.redirect("find", id=call_id)
    keys, accounts = await find_keys(visit.store, text), await find_accounts(visit.store, text)
    if len(keys) == 1 and not accounts:
        return visit.redirect("key", key=keys[0]["id"])
    if len(accounts) == 1 and not keys:
        return visit.redirect("account", account=accounts[0])
    return visit.render("forms/found", 200 if keys or accounts else 404, keys=keys, accounts=accounts, most=PAGE_ROWS)
