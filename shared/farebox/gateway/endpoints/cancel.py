"""POST /v1/generations/{id}/cancel: stopping a stream, on whichever gateway it runs."""

import asyncio

from farebox.gateway.endpoints.reading import admit_read
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger import cancels
from farebox.ledger.cancels import Cancel
from farebox.ledger.rules.events import GENERATION_PREFIX, HoldPlaced
from farebox.ledger.views import generation_events

_LOOKS = 4
_LOOK_SECONDS = 0.25
_RUNS_ON = "Its provider bills the whole reply whether or not it is read, so it runs to its end."


async def cancel_generation(services: Services, exchange: Exchange, generation_id: str) -> None:
    caller = await admit_read(services, exchange)
    is_held = generation_id.removeprefix(GENERATION_PREFIX) in caller.account.holds
    if is_held:
        cancel = Cancel(caller.account_name, caller.key.resource, generation_id)
        await cancels.ask(services.store, cancel)
        services.running.cancel(cancel)

    # Only `hold.placed` says whose it is, and that comes through the stream.
    events = await generation_events(services.store, caller.account_name, generation_id)
    for _ in range(_LOOKS if is_held else 0):
        if not events:
            await asyncio.sleep(_LOOK_SECONDS)
            events = await generation_events(services.store, caller.account_name, generation_id)
    if not (any(event.resource == caller.key.resource for event in events) if events else is_held):
        raise Refusal("not_found", "There is no such generation for this key. Its id is in the response's headers.")

    state = {"status": "stopping"}
    if events and not isinstance(events[-1], HoldPlaced):
        state = {"status": "ended"}
    elif events and not _may_stop(services, events[-1].model):
        state = {"status": "running", "message": _RUNS_ON}
    await exchange.respond_json({"id": generation_id, "object": "generation.cancellation"} | state)


def _may_stop(services: Services, first_model: str | None) -> bool:
    """A route may have moved on from its first model."""
    model = services.catalog.models.get(first_model or "")
    routes = [members for members in services.catalog.profiles.values() if model in members]
    return model is None or any(each.provider.stops_on_close for members in [(model,), *routes] for each in members)
