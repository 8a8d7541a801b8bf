"""The forms that change the ledger. Each may be sent twice and acts once."""

import hmac
import json
from functools import partial
from typing import Any

from starlette.responses import Response

from farebox.console.rendering import usd
from farebox.console.visit import Visit
from farebox.errors import Invalid
from farebox.ledger.changes import read_purse
from farebox.ledger.rules.keys import SECRET_PREFIX
from farebox.ledger.rules.terms import DEFAULT_RESOURCE, Limit, LimitKind, Terms
from farebox.operations import accounts, credit, keys
from farebox.operations.checks import check_text
from farebox.operations.parsing import parse_limits, parse_nanos, parse_span
from farebox.operations.terms import Amendment, amended

_SUGGESTED_RESOURCES = 200
_SECRET_DIGITS = 48


async def onboard(visit: Visit) -> Response:
    form = visit.form
    if not visit.is_post:
        form.values = {"with_key": "on"}
        return visit.render("onboard")
    name = form.read("name", partial(_text, "an account's name"), required=True)
    nanos = form.read("credit", _credit_nanos)
    kinds: tuple[LimitKind, ...] = ("spend_cap", "requests")
    limits = {kind: form.read(kind, partial(_account_limits, kind)) or [] for kind in kinds}
    if name and not form.errors:
        with form.blaming("name"):
            # Only the form that opened an account may go on with it: a name that is taken must get no credit or key.
            is_repeat = (form.id, name) in visit.console.opened_accounts
            await accounts.create_account(visit.store, name, Amendment(limits=limits), exist_ok=is_repeat)
            visit.console.opened_accounts.add((form.id, name))
            if nanos:
                await credit.grant(visit.store, name, nanos, "opening-credit")
            if form.text("with_key"):
                return await _issue_key(visit, name, DEFAULT_RESOURCE)
            return visit.redirect("account", "The account is open.", account=name)
    return visit.render("onboard")


async def grant(visit: Visit) -> Response:
    form, account = visit.form, visit.account
    if not visit.is_post:
        await read_purse(visit.store, account)
        form.values = {"reference": f"console-{form.id}"}
        return visit.render("grant")
    nanos = form.read("amount", _credit_nanos, required=True)
    reference = form.read("reference", str, required=True)
    if nanos and reference:
        with form.blaming("reference"):
            result = await credit.grant(visit.store, account, nanos, reference)
            amount = usd(result["amount_usd"])
            repeat = f"{amount} was already granted with this reference, and is counted once."
            return visit.redirect("account", f"Granted {amount}." if result["applied"] else repeat, account=account)
    return visit.render("grant")


async def create_key(visit: Visit) -> Response:
    form, store, account = visit.form, visit.store, visit.account
    if not visit.is_post:
        resources = await accounts.list_resources(store, account, limit=_SUGGESTED_RESOURCES)
        return visit.render("create_key", resources=[resource["resource"] for resource in resources])
    settings = {
        "name": form.read("name", partial(_text, "a key's name")),
        "models": form.read("models", _list),
        "expires_ms": form.read("expires", partial(_expiry_ms, store.now_ms())),
    }
    resource = form.read("resource", partial(_text, "a resource's name")) or DEFAULT_RESOURCE
    if not form.errors:
        with form.blaming("resource"):
            await read_purse(store, account, resource)
    if not form.errors:
        with form.blaming():
            return await _issue_key(visit, account, resource, **settings)
    return visit.render("create_key", resources=[])


async def show_new_key(visit: Visit) -> Response:
    key = await keys.show_key(visit.store, visit.query.get("key", ""))
    secret = visit.console.secrets_to_show.get(key["id"])
    visit.console.secrets_to_show[key["id"]] = None
    # Chromium keeps even a no-store page for the Back button, but only if its status is 200.
    return visit.render("new_key", 201 if secret else 200, key=key, secret=secret)


async def revoke_key(visit: Visit) -> Response:
    key_id = visit.query.get("key", "")
    if visit.is_post:
        with visit.form.blaming():
            key = await keys.revoke_key(visit.store, key_id)
            return visit.redirect("keys", f"Revoked {key_id}.", account=key["account"])
    return visit.render("revoke_key", key=await keys.show_key(visit.store, key_id))


async def _issue_key(visit: Visit, account: str, resource: str, **settings: Any) -> Response:
    """The secret follows from the form and a seed that stays in this process, so a repeat finds the same key."""
    submission = json.dumps([account, visit.form.id, visit.form.values]).encode()
    secret = SECRET_PREFIX + hmac.new(visit.console.key_seed, submission, "sha256").hexdigest()[:_SECRET_DIGITS]
    key = await keys.create_key(visit.store, account, resource, secret=secret, **settings)
    visit.console.secrets_to_show.setdefault(key["id"], secret)
    return visit.redirect("new-key", key=key["id"])


def _text(what: str, text: str) -> str:
    check_text(what, text)
    return text


def _list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _credit_nanos(text: str) -> int:
    if (nanos := parse_nanos(text)) <= 0:
        raise Invalid("credit must be above zero")
    return nanos


def _account_limits(kind: LimitKind, text: str) -> list[Limit]:
    limits = parse_limits(kind, [text])
    amended(Terms(), Amendment(limits={kind: limits}), is_account=True, version=1, since_ms=1)  # For its checks.
    return limits


def _expiry_ms(now_ms: int, text: str) -> int | None:
    if text.lower() == "never":
        return None
    if (expires_ms := parse_span(text, now_ms, ahead=True)[1]) <= now_ms:
        raise Invalid("that time has already passed")
    return expires_ms
