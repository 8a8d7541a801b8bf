"""Usage summed by day, account, resource, key and model, so that a report never reads single requests.

A charge is added in one transaction with a marker for its generation, which makes redelivery add nothing.
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Busy, ConditionFailed, Item
from farebox.ledger.rules.events import Charge
from farebox.ledger.store import ATTEMPTS, Store
from farebox.money import to_nanos
from farebox.pricing.bill import MILLION
from farebox.pricing.rates import INPUT_KINDS

ROW_PREFIX = "usage#"
# input_tokens is all input, cached or not.
FIGURES = (
    "requests",
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "cost_nanos",
    "charge_nanos",
)

_EVENTS_PER_TRANSACTION = 40  # With a row each at worst, within DynamoDB's 100 items.


class Row(NamedTuple):
    day: str
    account: str
    resource: str
    key_id: str
    model: str

    @property
    def key(self) -> Item:
        return {"pk": ROW_PREFIX + self.day, "sk": _path(*self[1:])}

    def item(self, figures: Counter[str]) -> Item:
        return self.key | {"usage_of": list(self)} | {name: figures[name] for name in FIGURES}


Totals = dict[Row, Counter[str]]


def add_to(totals: Totals, event: Charge) -> None:
    row = Row(event.at[:10], event.account, event.resource, event.key_id, event.model)
    figures = totals.setdefault(row, Counter())
    figures["requests"] += 1
    figures["cost_nanos"] += to_nanos(event.cost_usd)
    figures["charge_nanos"] += event.charge_nanos
    for line in event.bill.lines:
        if line.per == MILLION:
            figures["input_tokens" if line.item in INPUT_KINDS else "output_tokens"] += line.count
            if line.item.startswith("cache_"):
                figures[line.item.removesuffix("_1h") + "_tokens"] += line.count


def marker(generation: str) -> Item:
    return {"pk": f"counted#{generation}", "sk": "counted"}


async def count(store: Store, charges: Iterable[Charge]) -> int:
    """Add the charges that are not in the rollups yet, and return how many this call is known to have added."""
    events = list({event.id: event for event in charges}.values())
    added = 0
    for start in range(0, len(events), _EVENTS_PER_TRANSACTION):
        added += await _count_batch(store, events[start : start + _EVENTS_PER_TRANSACTION])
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
    return [_addition(row, figures) for row, figures in totals.items()]


def _addition(row: Row, figures: Counter[str]) -> Update:
    update = Update(row.key)
    update.set("usage_of", list(row))
    update.adds += [f"{update.name(name)} {update.value(figures[name])}" for name in FIGURES]
    return update


def row_items(store: Store, day: str, *within: str) -> AsyncIterator[Item]:
    """One day's rows in one query: all of them, an account's, or an account's and resource's."""
    return store.state_items(ROW_PREFIX + day, _path(*within) + "#" if within else "")


async def read_day(store: Store, day: str, *within: str) -> Totals:
    return {
        Row(*item["usage_of"]): Counter({name: item[name] for name in FIGURES})
        async for item in row_items(store, day, *within)
    }


def account_of(item: Item) -> str:
    return unquote(item["sk"].partition("#")[0])


def _path(*names: str) -> str:
    return "#".join(name.replace("%", "%25").replace("#", "%23") for name in names)
