"""An account's events, one generation's receipt, and finding a thing by its id."""

import asyncio
from collections import defaultdict
from decimal import Decimal, localcontext
from functools import partial

from starlette.responses import Response

from farebox.console.visit import PAGE_ROWS, Visit
from farebox.money import EXACT
from farebox.operations import Json, accounts
from farebox.operations.keys import name_of_key
from farebox.operations.parsing import parse_span
from farebox.operations.reports.browse import Filter
from farebox.operations.reports.events import EventPage, event_page
from farebox.operations.reports.explain import account_of_generation, cut_in_words, explain
from farebox.operations.reports.refusals import REQUEST_PREFIX, admitted_as


async def events(visit: Visit) -> Response:
    form, store = visit.form, visit.store
    account = await accounts.show(store, visit.account)
    since, until = (form.read(field, partial(parse_span, now_ms=store.now_ms())) for field in ("since", "until"))
    wanted = Filter(
        since_ms=since[0] if since else None,
        until_ms=until[1] if until else None,
        types=tuple(form.text("type").split()),
        resource=form.text("resource") or None,
        key_id=form.text("key") or None,
    )
    found, cursor = EventPage([], None)
    if not form.errors:
        found, cursor = await event_page(
            store, visit.account, wanted, limit=PAGE_ROWS, after=visit.after, newest_first=True
        )
    return visit.render("ledger", account=account, events=found, next=cursor, is_cut_short=len(found) < PAGE_ROWS)


async def receipt(visit: Visit) -> Response:
    call = await explain(visit.store, visit.form.text("id"), visit.query.get("account"))
    key_name = await name_of_key(visit.store, call["key_id"]) if call["key_id"] else None
    steps = _steps(call) if "lines" in call else None
    cut = call["cut"] and cut_in_words(call["cut"])
    return visit.render("receipt", call=call, key_name=key_name, steps=steps, cut=cut)


def _steps(call: Json) -> Json:
    """From the provider's cost to the charge, unrounded, so that the column adds up as shown."""
    reported = {"cost_usd": call["reported_cost_usd"], "amount_usd": call["sum_usd"]}
    parts = [call | reported] if call["reported_cost_usd"] else call["lines"]
    markups: dict[str, Decimal] = defaultdict(Decimal)
    with localcontext(EXACT):
        for part in parts:
            markups[part["markup_percent"]] += Decimal(part["amount_usd"]) - Decimal(part["cost_usd"])
        return {
            "cost_usd": sum((Decimal(part["cost_usd"]) for part in parts), Decimal(0)),
            "markups": markups,
            "difference_usd": Decimal(call["charge_usd"]) - Decimal(call["sum_usd"]),
        }


async def find(visit: Visit) -> Response:
    text = visit.form.text("id")
    if text.startswith(REQUEST_PREFIX):
        if admitted := await asyncio.to_thread(admitted_as, text):
            return visit.redirect("generation", account=admitted[0], id=admitted[1])
        return visit.redirect("refusals", request=text)
    return visit.redirect("generation", account=await account_of_generation(visit.store, text), id=text)
