"""The forms that set an account's or a resource's terms.

A form comes filled in, and changes only the fields that were edited, so it never undoes someone else's change.
"""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.responses import Response

from farebox.console.form import Form
from farebox.console.visit import Visit
from farebox.operations import Json, accounts, advice
from farebox.operations.checks import checked_text
from farebox.operations.parsing import parse_amendment, settings_as_typed
from farebox.operations.terms import Amendment, amend, check_amendment

ACCOUNT_FIELDS = ("spend_cap", "requests", "overdraft", "low_balance", "markup", "models")

_RESOURCE_FIELDS = ("budget", "requests", "overdraft")
_LIMIT_FIELDS = ("spend_cap", "budget", "requests")
_BETWEEN_LIMITS = re.compile(r";|(?<!\d),|,(?!\d)")  # Between two digits, a comma groups thousands.


async def account_settings(visit: Visit) -> Response:
    account = await accounts.show(visit.store, visit.account)
    if not visit.is_post:
        _fill_in(visit.form, account)
    elif settings := read_settings(visit.form, ACCOUNT_FIELDS, is_account=True):
        with visit.form.blaming():
            updated = await amend(visit.store, visit.account, None, settings)
            warnings = await advice.on_terms(visit.store, updated, settings)
            return visit.redirect("budgets", "The settings are saved.", warnings, account=visit.account)
    return visit.render("forms/account_settings")


async def resource_settings(visit: Visit) -> Response:
    """With no resource named, it makes one."""
    form, store, account = visit.form, visit.store, visit.account
    existing = visit.query.get("resource") and checked_text("a resource's name", visit.query["resource"])
    purse = await accounts.show(store, account, existing or None)
    if not visit.is_post:
        if existing:
            _fill_in(form, purse)
        return visit.render("forms/resource_settings", resource=existing)
    name = existing or form.read("name", partial(checked_text, "a resource's name"), required=True)
    settings = read_settings(form, _RESOURCE_FIELDS, is_account=False)
    if name and settings:
        with form.blaming():
            if existing:
                purse = await amend(store, account, name, settings)
            else:
                purse = await accounts.create_resource(store, account, name, settings, exist_ok=True)
            warnings = await advice.on_terms(store, purse, settings)
            return visit.redirect("budgets", "The resource is saved.", warnings, account=account)
    return visit.render("forms/resource_settings", resource=existing)


def read_settings(form: Form, fields: tuple[str, ...], *, is_account: bool) -> Amendment | None:
    """None if the form has a mistake. A field that was emptied clears its setting."""
    edited: Json = {}
    for field in filter(form.is_edited, fields):
        with form.blaming(field):
            typed = {field: _as_option(field, form.text(field))}
            check_amendment(parse_amendment(**typed), is_account=is_account)
            edited |= typed
    if form.errors:
        return None
    settings = parse_amendment(**edited)
    return replace(settings, fit_output=bool(form.text("fit_output"))) if form.is_edited("fit_output") else settings


def _as_option(field: str, text: str) -> Any:
    if field in _LIMIT_FIELDS:  # The field has all of its kind.
        return ["none", *(part for part in _BETWEEN_LIMITS.split(text) if part.strip())]
    if field == "models":
        return [text or "all"]
    return text or "none"


def _fill_in(form: Form, purse: Json) -> None:
    form.fill_in(settings_as_typed(purse) | {"fit_output": "on" if purse["fit_output"] else ""})
