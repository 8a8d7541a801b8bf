"""Granting credit, correcting it, and refunding a charge."""

from contextlib import nullcontext

from starlette.responses import Response

from farebox.console.rendering import usd
from farebox.console.visit import Visit
from farebox.errors import Invalid
from farebox.operations import Json, accounts, advice, credit
from farebox.operations.advice.doubts import about_grant
from farebox.operations.ends import end_of_grant
from farebox.operations.parsing import parse_nanos
from farebox.operations.reports.browse import Filter
from farebox.operations.reports.events import event_page
from farebox.operations.reports.explain import explain

_RECENT_MOVEMENTS = 5


async def grant(visit: Visit) -> Response:
    form, store, account = visit.form, visit.store, visit.account
    if not visit.is_post:
        form.values = {"reference": _made_up_reference(visit)}
        return await _render(visit, "forms/grant")
    nanos = form.read("amount", positive_nanos, required=True)
    reference = form.read("reference", str, required=True)
    expires_ms = None
    if reference and form.text("expires"):
        with form.blaming("expires"):
            expires_ms = await end_of_grant(store, account, reference, form.text("expires"))
            if expires_ms is not None and expires_ms <= store.now_ms():
                raise Invalid("that time has already passed")
    if nanos and reference and not form.errors:
        with form.blaming("reference"):
            is_made_up = reference == _made_up_reference(visit)
            if form.is_sure(await about_grant(store, account, nanos, reference, is_made_up=is_made_up)):
                result = await credit.grant(store, account, nanos, reference, expires_ms)
                amount = usd(result["amount_usd"])
                if result["applied"]:
                    return visit.redirect(
                        "account", f"Granted {amount}.", await advice.on_grant(store, result), account=account
                    )
                repeat = f"{amount} was already granted with this reference, and is counted once."
                return visit.redirect("account", repeat, account=account)
    return await _render(visit, "forms/grant")


async def adjust(visit: Visit) -> Response:
    form, account = visit.form, visit.account
    if not visit.is_post:
        form.values = {"reference": _made_up_reference(visit)}
        return await _render(visit, "forms/adjust")
    nanos = form.read("amount", parse_nanos, required=True)
    reference, reason = (form.read(field, str, required=True) for field in ("reference", "reason"))
    if nanos is not None and reference and reason:
        with form.blaming():
            result = await credit.adjust(visit.store, account, nanos, reference, reason, form.text("grant") or None)
            done = "Adjusted by {}." if result["applied"] else "{} was already recorded with this reference."
            return visit.redirect("account", done.format(usd(result["amount_usd"])), account=account)
    return await _render(visit, "forms/adjust")


async def refund(visit: Visit) -> Response:
    form, account, generation_id = visit.form, visit.account, visit.query.get("id", "")
    if not visit.is_post:
        return visit.render("forms/refund", call=await explain(visit.store, generation_id, account))
    with form.blaming():
        result = await credit.refund(visit.store, generation_id, account, form.text("reason") or None)
        done = "Refunded {}." if result["applied"] else "{} had been refunded already."
        lost = "the other {} was paid by credit that has since expired, and does not come back."
        warnings = [lost.format(usd(result["forfeited_usd"]))] if "forfeited_usd" in result else []
        return visit.redirect(
            "generation", done.format(usd(result["amount_usd"])), warnings, account=account, id=generation_id
        )
    return visit.render("forms/refund", call=None)


def positive_nanos(text: str) -> int:
    if (nanos := parse_nanos(text)) <= 0:
        raise Invalid("the amount must be above zero")
    return nanos


def _made_up_reference(visit: Visit) -> str:
    return f"console-{visit.form.id}"


async def _render(visit: Visit, template: str) -> Response:
    """With the balance and its latest changes. A form that was sent comes back even if those cannot be read."""
    account = None
    recent: list[Json] = []
    with visit.form.blaming() if visit.is_post else nullcontext():
        account = await accounts.show(visit.store, visit.account)
        wanted = Filter(types=["credit"])
        recent, _ = await event_page(visit.store, visit.account, wanted, limit=_RECENT_MOVEMENTS, newest_first=True)
    return visit.render(template, balance=account, recent=recent)
