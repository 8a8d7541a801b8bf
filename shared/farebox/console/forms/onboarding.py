"""Opening an account, with its credit and its first key."""

from functools import partial

from starlette.responses import Response

from farebox.console.forms.credit import positive_nanos
from farebox.console.forms.keys import issue_key
from farebox.console.forms.settings import read_settings
from farebox.console.visit import Visit
from farebox.errors import Conflict, NotFound
from farebox.operations import accounts, advice, credit
from farebox.operations.checks import checked_text


async def onboard(visit: Visit) -> Response:
    form, store = visit.form, visit.store
    if not visit.is_post:
        form.values = {"with_key": "on"}
        return visit.render("forms/onboard")
    name = form.read("name", partial(checked_text, "an account's name"), required=True)
    nanos = form.read("credit", positive_nanos)
    settings = read_settings(form, is_account=True)
    if name and settings:
        with form.blaming("name"):
            await _claim(visit, name)
            account = await accounts.create_account(store, name, settings, exist_ok=True)
            warnings = await advice.on_terms(store, account, settings)
            if nanos:
                warnings += await advice.on_grant(store, await credit.grant(store, name, nanos, "opening-credit"))
            if form.text("with_key"):
                return await issue_key(visit, name, None, warnings)
            return visit.redirect("account", "The account is open.", warnings, account=name)
    return visit.render("forms/onboard")


async def _claim(visit: Visit, name: str) -> None:
    """A name that is taken must get no credit or key, so only the form that found it free may go on with it.

    That is noted before anything is written, since a write may land and its reply be lost.
    """
    claim = (visit.form.id, name)
    if claim in visit.console.opened_accounts:
        return
    try:
        await accounts.show(visit.store, name)
    except NotFound:
        claims = {other for other in visit.console.opened_accounts if other[1] != name}
        visit.console.opened_accounts = claims | {claim}
    else:
        raise Conflict(f"account {name!r} already exists")
