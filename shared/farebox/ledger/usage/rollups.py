"""Adding charges to the usage rows, so that a report never reads single requests.

A charge is added in one transaction with a marker for its generation, which makes redelivery add nothing.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Busy, ConditionFailed, Item
from farebox.ledger.rules.events import Charge
from farebox.ledger.store import ATTEMPTS, Store
from farebox.ledger.usage.rows import FIGURES, Row, Totals, add_to, as_stored

_ITEMS_PER_TRANSACTION = 100


def marker(generation: str) -> Item:
    return {"pk": f"counted#{generation}", "sk": "counted"}


async def count(store: Store, charges: Iterable[Charge]) -> int:
    """Add the charges that are not in the rollups yet, and return how many this call is known to have added."""
    events = list({event.id: event for event in charges}.values())
    items_each = 3 if any(event.tags for event in events) else 2  # A marker, and at worst rows of its own.
    size = _ITEMS_PER_TRANSACTION // items_each
    added = 0
    for start in range(0, len(events), size):
        added += await _count_batch(store, events[start : start + size])
    return added


async def _count_batch(store: Store, events: list[Charge]) -> int:
    for _ in range(ATTEMPTS):
        counted = {item["pk"] for item in await store.get_many(store.state, [marker(event.id) for event in events])}
        events = [event for event in events if marker(event.id)["pk"] not in counted]
        with suppress(ConditionFailed):
            if events:
                await store.transact(new=[marker(event.id) for event in events], updates=additions(events))
            return len(events)
    raise Busy("the usage rows keep changing")


def additions(charges: Iterable[Charge]) -> list[Update]:
    """To be sent in one transaction with each charge's `marker`, as a new item."""
    totals: Totals = {}
    for event in charges:
        add_to(totals, event)
    return [addition(row, figures) for row, figures in as_stored(totals).items()]


def addition(row: Row, figures: Counter[str]) -> Update:
    update = Update(row.key)
    update.set("usage_of", list(row))
    update.adds += [f"{update.name(name)} {update.value(figures[name])}" for name in FIGURES]
    return update
