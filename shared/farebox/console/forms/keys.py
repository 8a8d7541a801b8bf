"""Listing, issuing, changing and revoking keys."""

import hmac
import json
import secrets
from functools import partial
from typing import Any

from starlette.responses import Response

from farebox.console.form import Form
from farebox.console.visit import PAGE_ROWS, Visit
from farebox.operations import Json, accounts, advice, keys
from farebox.operations.checks import checked_text
from farebox.operations.parsing import parse_expiry, parse_patterns

_SUGGESTED_RESOURCES = 200


async def key_list(visit: Visit) -> Response:
    account = await accounts.show(visit.store, visit.account)
    expired = bool(visit.query.get("expired"))
    page = await keys.key_page(visit.store, visit.account, visit.after, PAGE_ROWS, expired=expired)
    return visit.render("keys", account=account, rows=page.keys, next=page.next_after, expired=expired)


async def create_key(visit: Visit) -> Response:
    form, store, account = visit.form, visit.store, visit.account
    if not visit.is_post:
        return visit.render("forms/create_key", resources=await resource_names(visit))
    settings = _read_settings(form, store.now_ms())
    if _has_passed(settings, store.now_ms()):
        form.reject("expires", "that time has already passed")
    resource = form.read("resource", partial(checked_text, "a resource's name"))
    if not form.errors:
        with form.blaming("resource"):
            await accounts.show(store, account, resource)
    if not form.errors:
        with form.blaming():
            return await issue_key(visit, account, resource, [], manage=bool(form.text("manage")), **settings)
    return visit.render("forms/create_key", resources=[])


async def resource_names(visit: Visit) -> list[str]:
    """To suggest in a field."""
    found = await accounts.list_resources(visit.store, visit.account, limit=_SUGGESTED_RESOURCES)
    return [resource["resource"] for resource in found]


async def issue_key(visit: Visit, account: str, resource: str | None, warnings: list[str], **settings: Any) -> Response:
    """The secret follows from the form and a seed that stays in this process, so a repeat finds the same key."""
    submission = json.dumps([account, visit.form.id, visit.form.values]).encode()
    secret = keys.secret_from(hmac.digest(visit.console.key_seed, submission, "sha256"))
    key = await keys.create_key(visit.store, account, resource, secret=secret, **settings)
    warnings = warnings + await advice.on_key_models(visit.store, key)
    is_first = key["id"] not in visit.console.secrets_to_show
    tickets = visit.console.secrets_to_show.setdefault(key["id"], {})
    ticket = secrets.token_hex(8)
    # On a second click, a browser throws away the answer to the first. So it may ask until it has drawn one.
    if tickets is not None and (is_first or visit.is_from_browser):
        tickets[ticket] = secret
    return visit.redirect("new-key", None, warnings, key=key["id"], ticket=ticket)


async def show_new_key(visit: Visit) -> Response:
    key = await keys.show_key(visit.store, visit.query.get("key", ""))
    secret = (visit.console.secrets_to_show.get(key["id"]) or {}).pop(visit.query.get("ticket", ""), None)
    # Chromium keeps even a no-store page for the Back button, but only if its status is 200.
    return visit.render("forms/new_key", 201 if secret else 200, key=key, secret=secret)


async def note_drawn(visit: Visit) -> Response:
    """An empty style sheet, which a browser fetches as it draws the page that has a secret."""
    if (key_id := visit.query.get("key", "")) in visit.console.secrets_to_show:
        visit.console.secrets_to_show[key_id] = None
    return Response(media_type="text/css")


async def key_settings(visit: Visit) -> Response:
    form, store = visit.form, visit.store
    key = await keys.show_key(store, visit.query.get("key", ""))
    if not visit.is_post:
        expires = (key["expires_at"] or "").replace(".000Z", "Z")
        form.fill_in({"name": key["name"] or "", "models": ", ".join(key["models"] or ()), "expires": expires})
        return visit.render("forms/key", key=key)
    settings = _read_settings(form, store.now_ms())
    questions = (
        ["that time has passed, so the key stops working at once."] if _has_passed(settings, store.now_ms()) else []
    )
    if not form.errors and form.is_sure(questions):
        with form.blaming():
            key = await keys.update_key(store, key["id"], **settings)
            warnings = await advice.on_key_models(store, key) if "models" in settings else []
            return visit.redirect("keys", f"Saved {key['id']}.", warnings, **_place_in_list(visit, key))
    return visit.render("forms/key", key=key)


async def revoke_key(visit: Visit) -> Response:
    key_id = visit.query.get("key", "")
    if visit.is_post:
        with visit.form.blaming():
            key = await keys.revoke_key(visit.store, key_id)
            return visit.redirect("keys", f"Revoked {key_id}.", **_place_in_list(visit, key))
    return visit.render("forms/revoke_key", key=await keys.show_key(visit.store, key_id))


def _read_settings(form: Form, now_ms: int) -> Json:
    """Those that were edited. One that was emptied is None, which clears it."""
    readers: Json = {
        "name": ("name", partial(checked_text, "a key's name")),
        "models": ("models", lambda text: parse_patterns([text])),
        "expires_ms": ("expires", partial(parse_expiry, now_ms=now_ms)),
    }
    return {setting: form.read(field, parse) for setting, (field, parse) in readers.items() if form.is_edited(field)}


def _has_passed(settings: Json, now_ms: int) -> bool:
    return settings.get("expires_ms") is not None and settings["expires_ms"] <= now_ms


def _place_in_list(visit: Visit, key: Json) -> Json:
    return {"account": key["account"], "after": visit.after, "expired": visit.query.get("expired")}
