"""GET /v1/generations and /v1/generations/{id}: receipts, at retail prices."""

from contextlib import suppress
from datetime import date

from farebox.gateway.endpoints import queries
from farebox.gateway.endpoints.reading import LongRead, admit_read
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.refunds import read_refund
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import DAY_MS, id_floor, ms_of
from farebox.ledger.rules.events import NOT_ADMITTED, CreditRefunded, GenerationEvent, HoldReleased, from_item
from farebox.ledger.store import Store
from farebox.ledger.views import generation_events, receipt_view

MAX_EVENTS = 2_000  # That one page reads.

_CURSOR = r"[0-9a-f]{11,27}"
_TIME_DIGITS = len(id_floor(0))
_END_OF_IDS = "g"
_LAST_DAY = date(2500, 1, 1)  # Whose time still fits an id.


async def show_generation(services: Services, exchange: Exchange, generation_id: str) -> None:
    caller = await admit_read(services, exchange)
    events = await generation_events(services.store, caller.account_name, generation_id)
    if not any(caller.key.manage or event.resource == caller.key.resource for event in events):
        raise Refusal("not_found", "There is no such generation for this key. Its id is in the response's headers.")
    latest = events[-1]
    refund = await read_refund(services.store, latest.account, latest.generation_id)
    await exchange.respond_json(receipt_view(latest, refund))


async def list_generations(services: Services, exchange: Exchange) -> None:
    """Newest first, by when they were admitted."""
    caller = await admit_read(services, exchange)
    query = exchange.query
    resource, limit = queries.visible_resource(query, caller), queries.page_size(query)
    since, until = queries.days(query)
    first = _start_of(since) if since else ""
    before = min(queries.cursor(query, _CURSOR) or _END_OF_IDS, _start_of(until, DAY_MS) if until else _END_OF_IDS)
    found: list[GenerationEvent] = []
    next_cursor = None
    if first < before:
        reading = LongRead(services, exchange, caller)
        found, next_cursor = await _latest_events(reading, resource, first, before, limit)
    refunds = await _refunds(services.store, found)
    receipts = [receipt_view(event, refunds.get(event.generation_id)) for event in found]
    await exchange.respond_json(queries.page(receipts, next_cursor))


async def _latest_events(
    reading: LongRead, resource: str | None, first: str, before: str, limit: int
) -> tuple[list[GenerationEvent], str | None]:
    """Of each generation, and where the next page begins. Going backwards, a generation's latest event comes first."""
    store, account = reading.services.store, reading.caller.account_name
    found: list[GenerationEvent] = []
    previous = ""
    # A generation has two events, and one more of them shows that there is another page.
    size = max(2 * limit + 1, MAX_EVENTS // 8 if resource else 0)
    async for item in store.query(store.ledger, account, first, before, backwards=True, page_size=size):
        name = item["entry"].partition("#")[0]
        # A page that is cut short ends between two milliseconds, so that its cursor is no other resource's id.
        if reading.items >= MAX_EVENTS and name[:_TIME_DIGITS] != previous[:_TIME_DIGITS]:
            return found, previous[:_TIME_DIGITS]
        await reading.on_read(1)
        is_latest, previous = name != previous, name
        if not is_latest or resource not in (None, item.get("resource")):
            continue
        with suppress(ValueError):  # `ledger verify` names an item that is not an event.
            event = from_item(item)
            was_refused = isinstance(event, HoldReleased) and event.reason == NOT_ADMITTED
            if isinstance(event, GenerationEvent) and not was_refused:
                if len(found) == limit:
                    return found, found[-1].id
                found.append(event)
    return found, None


async def _refunds(store: Store, events: list[GenerationEvent]) -> dict[str, CreditRefunded]:
    keys = [layout.refund_key(event.account, event.generation_id) for event in events]
    found = (from_item(record["event"]) for record in await store.get_many(store.state, keys))
    return {event.generation_id: event for event in found if isinstance(event, CreditRefunded)}


def _start_of(day: date, later_ms: int = 0) -> str:
    return id_floor(max(0, ms_of(f"{min(day, _LAST_DAY)}T00Z") + later_ms))
