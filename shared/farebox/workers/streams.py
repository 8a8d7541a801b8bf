"""What settlement does with a batch of records from either table's stream. Every step is safe to repeat.

The Ledger's stream brings ends, which are applied to their purses, and charges, which are added to the usage rows.
State's stream brings the events that ride on a purse's update, which are appended to the Ledger.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import Item, TableError, from_wire
from farebox.ledger.ending import expire_placed, is_overdue
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import SECOND_MS
from farebox.ledger.rules.events import (
    Charge,
    End,
    Event,
    GenerationSettledLate,
    HoldPlaced,
    RebuildStarted,
    Stamp,
    from_item,
)
from farebox.ledger.rules.purse import Damaged, Frozen
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.purse_updates import ANNOUNCEMENT
from farebox.ledger.settlement import settle
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups
from farebox.telemetry import Metric, log, measured


class _Delivery(NamedTuple):
    sequence_number: str
    event: Event
    written_ms: int  # When it reached the table, which for a recovered event is long after its `at`.


async def process(store: Store, records: Iterable[Item]) -> list[str]:
    """Returns the sequence numbers to deliver again. One account's trouble does not stop another's records."""
    by_account: dict[str, list[_Delivery]] = defaultdict(list)
    for record in records:
        try:
            if event := _event_in(record):
                change = record["dynamodb"]
                # The stream's time is in whole seconds, so `at` is the finer of the two when it is the later.
                written_ms = max(event.at_ms, int(change.get("ApproximateCreationDateTime", 0)) * SECOND_MS)
                by_account[event.account].append(_Delivery(change["SequenceNumber"], event, written_ms))
        except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
            _skip_poison(str(error), record.get("dynamodb", {}).get("Keys"))
    failures: list[str] = []

    async def work(account: str, deliveries: list[_Delivery]) -> None:
        try:
            await _apply(store, [delivery.event for delivery in deliveries])
        except TableError as error:
            log.warning("records will be tried again", extra={"account": account, "cause": str(error)})
            failures.append(deliveries[0].sequence_number)

    await gather_bounded(work(account, deliveries) for account, deliveries in by_account.items())
    _log_lag(store, [delivery for deliveries in by_account.values() for delivery in deliveries])
    return failures


def _event_in(record: Item) -> Event | None:
    """None for a record that asks nothing of settlement."""
    change = record["dynamodb"]
    if "entry" not in change["Keys"]:
        return _announced_in(change.get("NewImage") or {})
    if record["eventName"] != "INSERT":
        details = {"item": from_wire(change["Keys"]), "change": record["eventName"]}
        log.error("a Ledger item was changed or removed", extra=details | measured({Metric.LEDGER_CHANGES: 1}))
        return None
    if change["Keys"]["account"]["S"] == layout.CATALOGS:
        return None
    event = from_item(from_wire(change["NewImage"]))
    return event if isinstance(event, End | GenerationSettledLate) else None


def _announced_in(purse_image: Item) -> HoldPlaced | RebuildStarted | None:
    if ANNOUNCEMENT not in purse_image:
        return None
    event = from_item(from_wire(purse_image[ANNOUNCEMENT]["M"]))
    match event:
        case HoldPlaced():  # The gateway could not know the hold's number, but the purse's image has it.
            stamp = Stamp(int(purse_image["terms_version"]["N"]), int(purse_image["hold_count"]["N"]))
            return replace(event, purses={"account": stamp})
        case RebuildStarted():
            return event
    raise ValueError(f"a purse does not announce {event.type}")


async def _apply(store: Store, events: list[Event]) -> None:
    """One account's events."""
    # A rebuild takes its own event as proof that every earlier hold is in the Ledger, so the holds go first.
    await gather_bounded(_append_hold(store, event) for event in events if isinstance(event, HoldPlaced))
    ends_by_purse: dict[PurseId, list[End]] = defaultdict(list)
    for event in events:
        if isinstance(event, RebuildStarted):
            await store.append(event)
        elif isinstance(event, End):
            for purse_id in event.purse_ids:
                ends_by_purse[purse_id].append(event)
    for purse_id, ends in ends_by_purse.items():
        await _settle_purse(store, purse_id, ends)
    await rollups.count(store, [event for event in events if isinstance(event, Charge)])


async def _append_hold(store: Store, placed: HoldPlaced) -> None:
    if is_overdue(store, placed.id):  # A rebuild may have dropped it unseen, and then no sweep would find it.
        await expire_placed(store, placed)
    await store.append(placed)


async def _settle_purse(store: Store, purse_id: PurseId, ends: list[End]) -> None:
    try:
        if purse := await store.purse_by_id(purse_id):
            await settle(store, purse, ends)
    except Frozen:
        pass  # The rebuild takes these charges from their events.
    except Damaged as error:
        _skip_poison(str(error), purse_id.account)


def _log_lag(store: Store, deliveries: list[_Delivery]) -> None:
    if times_ms := [delivery.written_ms for delivery in deliveries if isinstance(delivery.event, End)]:
        lag_ms = max(0, store.now_ms() - min(times_ms))
        log.info("settled", extra={"events": len(times_ms)} | measured({Metric.SETTLEMENT_LAG: lag_ms}))


def _skip_poison(cause: str, place: object) -> None:
    """No retry can mend it, and a retry would hold up every other account on the shard."""
    log.error(
        "a stream record was skipped", extra={"cause": cause, "place": place} | measured({Metric.POISON_RECORDS: 1})
    )
