"""The forms that set an account's or a resource's terms, status and boosts.

A form comes filled in, and changes only the fields that were edited, so it never undoes someone else's change.
"""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.responses import Response

from farebox.console.form import Form
from farebox.console.forms.credit import positive_nanos
from farebox.console.forms.keys import resource_names
from farebox.console.visit import Visit
from farebox.errors import Invalid
from farebox.operations import Json, accounts, advice, terms
from farebox.operations.advice.doubts import about_rate_limits
from farebox.operations.checks import checked_text
from farebox.operations.ends import end_of_boost
from farebox.operations.parsing import parse_amendment, settings_as_typed
from farebox.operations.terms import Amendment, check_amendment

_ACCOUNT_FIELDS = ("spend_cap", "requests", "overdraft", "models", "low_balance", "markup", "timezone")
_RESOURCE_FIELDS = ("budget", "requests", "overdraft", "models", "parent")
_LIMIT_FIELDS = ("spend_cap", "budget", "requests")
_STATUS_CHANGES = {
    "suspended": Amendment(status="suspended"),
    "active": Amendment(status="active"),
    "closed": Amendment(status="closed"),
}
_BETWEEN_LIMITS = re.compile(r";|(?<!\d),|,(?!\d)")  # Between two digits, a comma groups thousands.


async def account_settings(visit: Visit) -> Response:
    form = visit.form
    if not visit.is_post:
        account = await accounts.show(visit.store, visit.account)
        _fill_in(form, account)
        return visit.render("forms/account_settings", purse=account)
    if settings := read_settings(form, is_account=True):
        with form.blaming():
            updated = await terms.amend(visit.store, visit.account, None, settings)
            warnings = await advice.on_terms(visit.store, updated, settings)
            return visit.redirect("budgets", "The settings are saved.", warnings, account=visit.account)
    return visit.render("forms/account_settings", purse=None)


async def resource_settings(visit: Visit) -> Response:
    """With no resource named, it makes one."""
    form, store, account = visit.form, visit.store, visit.account
    if not visit.is_post:
        purse = await accounts.show(store, account, visit.resource) if visit.resource else None
        if purse:
            _fill_in(form, purse)
        return visit.render("forms/resource_settings", purse=purse, resources=await resource_names(visit))
    name = visit.resource or form.read("name", partial(checked_text, "a resource's name"), required=True)
    settings = read_settings(form, is_account=False)
    if name and settings:
        with form.blaming():
            if visit.resource:
                saved = await terms.amend(store, account, name, settings)
            else:
                saved = await accounts.create_resource(store, account, name, settings, exist_ok=True)
            warnings = await advice.on_terms(store, saved, settings)
            return visit.redirect("budgets", "The resource is saved.", warnings, account=account)
    return visit.render("forms/resource_settings", purse=None, resources=[])


async def status(visit: Visit) -> Response:
    wanted = _STATUS_CHANGES.get(visit.query.get("to", ""))
    if wanted is None:
        raise Invalid(f"a status is one of {', '.join(_STATUS_CHANGES)}")
    if not visit.is_post:
        return visit.render("forms/status", purse=await accounts.show(visit.store, visit.account, visit.resource))
    with visit.form.blaming():
        await terms.amend(visit.store, visit.account, visit.resource, wanted)
        done = f"The {'resource' if visit.resource else 'account'} is {wanted.status}."
        return visit.redirect("budgets" if visit.resource else "account", done, account=visit.account)
    return visit.render("forms/status", purse=None)


async def boost(visit: Visit) -> Response:
    form, store, account = visit.form, visit.store, visit.account
    resource = checked_text("a resource's name", visit.resource or "")
    if not visit.is_post:
        purse, owner = await accounts.show(store, account, resource), await accounts.show(store, account)
        return visit.render("forms/boost", purse=purse, zone=owner["timezone"])
    if form.text("end"):
        with form.blaming():
            await terms.end_boosts(store, account, resource)
            return visit.redirect("budgets", "Its boosts have ended.", account=account)
        return visit.render("forms/boost", purse=None, zone=None)
    nanos = form.read("amount", positive_nanos, required=True)
    until = form.read("until", str, required=True)
    if nanos and until:
        with form.blaming("until"):
            # `3d` is read once for each form, or a second click would be another boost.
            until_ms = visit.console.boost_ends.setdefault((form.id, until), await end_of_boost(store, account, until))
            await terms.boost(store, account, resource, nanos, until_ms)
            return visit.redirect("budgets", "The boost has begun.", account=account)
    return visit.render("forms/boost", purse=None, zone=None)


def read_settings(form: Form, *, is_account: bool) -> Amendment | None:
    """None if the form has a mistake. A field that was emptied clears its setting."""
    edited: Json = {}
    for field in filter(form.is_edited, _ACCOUNT_FIELDS if is_account else _RESOURCE_FIELDS):
        with form.blaming(field):
            typed = {field: _as_option(field, form.text(field))}
            check_amendment(parse_amendment(**typed), is_account=is_account)
            for question in about_rate_limits(typed.get("requests", ())):
                raise Invalid(question)
            edited |= typed
    max_open_holds = form.read("max_open_holds", _open_holds, required=form.is_edited("max_open_holds"))
    if form.errors:
        return None
    settings = parse_amendment(**edited)
    if max_open_holds and form.is_edited("max_open_holds"):
        settings = replace(settings, max_open_holds=max_open_holds)
    return replace(settings, fit_output=bool(form.text("fit_output"))) if form.is_edited("fit_output") else settings


def _open_holds(text: str) -> int:
    count = int(text) if text.isdecimal() and len(text) < 10 else 0
    check_amendment(Amendment(max_open_holds=count), is_account=True)
    return count


def _as_option(field: str, text: str) -> Any:
    if field in _LIMIT_FIELDS:  # The field has all of its kind.
        return ["none", *(part for part in _BETWEEN_LIMITS.split(text) if part.strip())]
    if field == "models":
        return [text or "all"]
    return text or "none"


def _fill_in(form: Form, purse: Json) -> None:
    form.fill_in(
        settings_as_typed(purse)
        | {"fit_output": "on" if purse["fit_output"] else "", "max_open_holds": str(purse["max_open_holds"])}
    )
