"""The forms that change the ledger. Each may be sent twice and acts once."""

import hmac
import json
from functools import partial
from typing import Any

from starlette.responses import Response

from farebox.console.pages.settings import ACCOUNT_FIELDS, read_settings
from farebox.console.rendering import usd
from farebox.console.visit import Visit
from farebox.errors import Invalid
from farebox.operations import accounts, advice, credit, keys
from farebox.operations.checks import checked_text
from farebox.operations.parsing import parse_expiry, parse_nanos, parse_patterns

_SUGGESTED_RESOURCES = 200


async def onboard(visit: Visit) -> Response:
    form = visit.form
    if not visit.is_post:
        form.values = {"with_key": "on"}
        return visit.render("forms/onboard")
    name = form.read("name", partial(checked_text, "an account's name"), required=True)
    nanos = form.read("credit", _credit_nanos)
    settings = read_settings(form, ACCOUNT_FIELDS, is_account=True)
    if name and settings:
        with form.blaming("name"):
            # Only the form that opened an account may go on with it: a name that is taken must get no credit or key.
            is_repeat = (form.id, name) in visit.console.opened_accounts
            account = await accounts.create_account(visit.store, name, settings, exist_ok=is_repeat)
            visit.console.opened_accounts.add((form.id, name))
            warnings = await advice.on_terms(visit.store, account, settings)
            if nanos:
                warnings += advice.on_grant(await credit.grant(visit.store, name, nanos, "opening-credit"))
            if form.text("with_key"):
                return await _issue_key(visit, name, None, warnings)
            return visit.redirect("account", "The account is open.", warnings, account=name)
    return visit.render("forms/onboard")


async def grant(visit: Visit) -> Response:
    form, account = visit.form, visit.account
    if not visit.is_post:
        await accounts.show(visit.store, account)
        form.values = {"reference": f"console-{form.id}"}
        return visit.render("forms/grant")
    nanos = form.read("amount", _credit_nanos, required=True)
    reference = form.read("reference", str, required=True)
    if nanos and reference:
        with form.blaming("reference"):
            result = await credit.grant(visit.store, account, nanos, reference)
            amount = usd(result["amount_usd"])
            if result["applied"]:
                return visit.redirect("account", f"Granted {amount}.", advice.on_grant(result), account=account)
            repeat = f"{amount} was already granted with this reference, and is counted once."
            return visit.redirect("account", repeat, account=account)
    return visit.render("forms/grant")


async def create_key(visit: Visit) -> Response:
    form, store, account = visit.form, visit.store, visit.account
    if not visit.is_post:
        resources = await accounts.list_resources(store, account, limit=_SUGGESTED_RESOURCES)
        return visit.render("forms/create_key", resources=[resource["resource"] for resource in resources])
    settings = {
        "name": form.read("name", partial(checked_text, "a key's name")),
        "models": form.read("models", lambda text: parse_patterns([text])),
        "expires_ms": form.read("expires", partial(_expiry_ms, store.now_ms())),
    }
    resource = form.read("resource", partial(checked_text, "a resource's name"))
    if not form.errors:
        with form.blaming("resource"):
            await accounts.show(store, account, resource)
    if not form.errors:
        with form.blaming():
            return await _issue_key(visit, account, resource, [], **settings)
    return visit.render("forms/create_key", resources=[])


async def show_new_key(visit: Visit) -> Response:
    key = await keys.show_key(visit.store, visit.query.get("key", ""))
    secret = visit.console.secrets_to_show.get(key["id"])
    visit.console.secrets_to_show[key["id"]] = None
    # Chromium keeps even a no-store page for the Back button, but only if its status is 200.
    return visit.render("forms/new_key", 201 if secret else 200, key=key, secret=secret)


async def revoke_key(visit: Visit) -> Response:
    key_id = visit.query.get("key", "")
    if visit.is_post:
        with visit.form.blaming():
            key = await keys.revoke_key(visit.store, key_id)
            return visit.redirect("keys", f"Revoked {key_id}.", account=key["account"])
    return visit.render("forms/revoke_key", key=await keys.show_key(visit.store, key_id))


async def _issue_key(
    visit: Visit, account: str, resource: str | None, warnings: list[str], **settings: Any
) -> Response:
    """The secret follows from the form and a seed that stays in this process, so a repeat finds the same key."""
    submission = json.dumps([account, visit.form.id, visit.form.values]).encode()
    secret = keys.secret_from(hmac.digest(visit.console.key_seed, submission, "sha256"))
    key = await keys.create_key(visit.store, account, resource, secret=secret, **settings)
    visit.console.secrets_to_show.setdefault(key["id"], secret)
    return visit.redirect("new-key", None, warnings + await advice.on_key_models(visit.store, key), key=key["id"])


def _credit_nanos(text: str) -> int:
    if (nanos := parse_nanos(text)) <= 0:
        raise Invalid("credit must be above zero")
    return nanos


def _expiry_ms(now_ms: int, text: str) -> int | None:
    expires_ms = parse_expiry(text, now_ms)
    if expires_ms is not None and expires_ms <= now_ms:
        raise Invalid("that time has already passed")
    return expires_ms
