"""What settlement does with a batch of records from either table's stream. Every step is safe to repeat."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import Item, TableError, from_wire
from farebox.ledger.ending import expire_placed, is_overdue
from farebox.ledger.rules.clock import id_ms
from farebox.ledger.rules.events import CHARGE_TYPES, END_TYPES, PLACED, REBUILD_STARTED, Event, Stamp, from_item
from farebox.ledger.rules.purse import Damaged, Frozen
from farebox.ledger.rules.purse_updates import ANNOUNCEMENT
from farebox.ledger.settlement import settle
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups
from farebox.telemetry import Metric, log, measured


async def process(store: Store, records: Iterable[Item]) -> list[str]:
    """Returns the sequence numbers to deliver again. One account's trouble does not stop another's records."""
    by_account: dict[str, list[tuple[str, Event]]] = defaultdict(list)
    for record in records:
        try:
            if event := _event_in(record):
                by_account[event.account].append((record["dynamodb"]["SequenceNumber"], event))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            _skip_poison(str(error), record.get("dynamodb", {}).get("Keys"))

    async def work(account: str, numbered: list[tuple[str, Event]]) -> str | None:
        try:
            await _apply(store, account, [event for _, event in numbered])
        except TableError as error:
            log.warning("records will be tried again", extra={"account": account, "cause": str(error)})
            return numbered[0][0]
        return None

    failures = await gather_bounded(work(account, numbered) for account, numbered in by_account.items())
    if times := [event.at_ms for numbered in by_account.values() for _, event in numbered if event.type in END_TYPES]:
        lag_ms = max(0, store.now_ms() - min(times))
        log.info("settled", extra={"events": len(times)} | measured({Metric.SETTLEMENT_LAG: lag_ms}))
    return [number for number in failures if number]


def _event_in(record: Item) -> Event | None:
    change = record["dynamodb"]
    image = change.get("NewImage") or {}
    if "entry" in change["Keys"]:
        if record["eventName"] != "INSERT":
            details = {"item": from_wire(change["Keys"]), "change": record["eventName"]}
            log.error("a Ledger item was changed or removed", extra=details | measured({Metric.LEDGER_CHANGES: 1}))
            return None
        return from_item(from_wire(image)) if image["type"]["S"] in (*END_TYPES, *CHARGE_TYPES) else None
    if ANNOUNCEMENT not in image:
        return None
    event = from_item(from_wire(image[ANNOUNCEMENT]["M"]))
    if event.type == PLACED:
        id_ms(event.id)  # A malformed id is poison.
        stamp = Stamp(int(image["terms_version"]["N"]), int(image["hold_count"]["N"]))
        return event.but(purses={"account": stamp})
    return event if event.type == REBUILD_STARTED else None


async def _apply(store: Store, account: str, events: list[Event]) -> None:
    # A rebuild takes its own event as proof that every earlier hold is in the Ledger, so that one goes last.
    await gather_bounded(_announce(store, event) for event in events if event.type == PLACED)
    for event in events:
        if event.type == REBUILD_STARTED:
            await store.append(event)

    by_purse: dict[str | None, list[Event]] = defaultdict(list)
    for event in events:
        if event.type in END_TYPES:
            by_purse[None].append(event)
            if "resource" in event.purses:
                by_purse[event.resource].append(event)
    for resource, endings in by_purse.items():
        try:
            with suppress(Frozen):  # The rebuild takes these charges from their events.
                if purse := await store.purse(account, resource):
                    await settle(store, purse, endings)
        except Damaged as error:
            _skip_poison(str(error), account)
    await rollups.count(store, [event for event in events if event.type in CHARGE_TYPES])


async def _announce(store: Store, placed: Event) -> None:
    if is_overdue(store, placed.id):  # A rebuild may have dropped it unseen, and then no sweep would find it.
        await expire_placed(store, placed)
    await store.append(placed)


def _skip_poison(cause: str, place: object) -> None:
    """No retry can mend it, and a retry would hold up every other account on the shard."""
    log.error(
        "a stream record was skipped", extra={"cause": cause, "place": place} | measured({Metric.POISON_RECORDS: 1})
    )
