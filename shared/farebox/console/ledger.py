"""An account's events, one generation's receipt, and finding a thing by its id."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from decimal import Decimal, localcontext
from functools import partial

from starlette.responses import Response

from farebox.console.visit import PAGE_ROWS, Visit
from farebox.errors import NotFound
from farebox.ledger.callers import read_key
from farebox.ledger.rules.clock import id_floor
from farebox.ledger.rules.events import GENERATION_PREFIX, LedgerItem
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.money import EXACT
from farebox.operations import accounts, credit
from farebox.operations.parsing import parse_span
from farebox.operations.reports.browse import Filter, find_generation, read_events
from farebox.operations.reports.explain import cut_in_words, explain
from farebox.operations.reports.refusals import REQUEST_PREFIX, admitted_as

MAX_EVENTS_READ = 1_000

_EVENTS_PER_READ = 200
_CREDIT = ("credit",)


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
    found, cursor = ([], None) if form.errors else await read_page(store, visit.account, wanted, visit.after)
    return visit.render("ledger", account=account, events=found, next=cursor, is_cut_short=len(found) < PAGE_ROWS)


async def read_page(
    store: Store, account: str, wanted: Filter, after: str = "", rows: int = PAGE_ROWS
) -> tuple[list[LedgerItem], str | None]:
    """Newest first, with where to go on from. It filters here, so that it can stop however little matches."""
    found: list[LedgerItem] = []
    cursor, events_read = None, 0
    async for event in _newest_first(store, account, wanted, after):
        is_match = wanted.admits(event)
        if (is_match and len(found) == rows) or events_read == MAX_EVENTS_READ:
            return found, cursor
        if is_match:
            found.append(event)
        cursor, events_read = event.entry, events_read + 1
    return found, None


async def _newest_first(store: Store, account: str, wanted: Filter, after: str) -> AsyncIterator[LedgerItem]:
    start = after or (None if wanted.until_ms is None else id_floor(max(0, wanted.until_ms)))
    if wanted.types == _CREDIT:  # These are kept apart too, so no request is read to find them.
        for moved in sorted(await credit.movements(store, account), key=lambda moved: moved.entry, reverse=True):
            if start is None or moved.entry < start:
                yield moved
        return
    first, _ = wanted.entries()
    async for event in read_events(store, account, after=start, backwards=True, page_size=_EVENTS_PER_READ):
        if event.entry < first:
            return
        yield event


async def receipt(visit: Visit) -> Response:
    call = await explain(visit.store, visit.form.text("id"), visit.query.get("account"))
    found = await read_key(visit.store, call["key_id"]) if call["key_id"] else None
    steps = _steps(call) if "lines" in call else None
    cut = call["cut"] and cut_in_words(call["cut"])
    return visit.render("receipt", call=call, key_name=found and found[1].name, steps=steps, cut=cut)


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
    if text.startswith(GENERATION_PREFIX):
        event, *_ = await find_generation(visit.store, text)
        return visit.redirect("generation", account=event.account, id=text)
    raise NotFound(f"an id starts with {GENERATION_PREFIX} for a generation, or {REQUEST_PREFIX} for a request")
