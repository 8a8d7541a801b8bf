"""Announcing on EventBridge what the State stream shows: balances and budgets that run low or run out.

A crossing's id comes from what was crossed, so every delivery of a record finds the same one. A State item marks
it as sent, and is written after the sending: a crash between the two repeats a notification and never loses one.
"""

import asyncio
import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from farebox.dynamo.protocol import Item, from_wire
from farebox.ledger.movements import movements
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import SECOND_MS, iso
from farebox.ledger.rules.purse import Damaged, Purse
from farebox.ledger.store import Store
from farebox.telemetry import log
from farebox.workers.crossings import BALANCE_EXHAUSTED, BALANCE_LOW, Crossing, crossings

SOURCE = "farebox"
SENT_PREFIX = "notification#"

_ENTRIES_PER_CALL = 10


@dataclass(frozen=True)
class _Notification:
    id: str
    sequence_number: str
    crossing: Crossing
    at_ms: int

    @property
    def key(self) -> Item:
        return {"pk": SENT_PREFIX + self.id, "sk": "sent"}

    def entry(self, bus: str) -> Item:
        purse = self.crossing.purse
        detail = {"id": self.id, "stack": os.environ.get("FAREBOX_STACK"), "at": iso(self.at_ms)}
        detail |= {"account": purse.account, "resource": purse.id.resource} | self.crossing.detail
        return {"EventBusName": bus, "Source": SOURCE, "DetailType": self.crossing.type, "Detail": json.dumps(detail)}


async def announce(store: Store, records: Iterable[Item]) -> list[str]:
    """Returns the sequence numbers to deliver again."""
    if not (bus := os.environ.get("FAREBOX_EVENT_BUS")):
        return []
    found = [each for record in records for each in _crossings_in(record)]
    try:
        by_id: dict[str, _Notification] = {}
        for number, crossing, at_ms in found:
            name = await _id_of(store, crossing)
            by_id.setdefault(name, _Notification(name, number, crossing, at_ms))
        marked = {item["pk"] for item in await store.get_many(store.state, [each.key for each in by_id.values()])}
        due = [each for each in by_id.values() if each.key["pk"] not in marked]
        failures = []
        for start in range(0, len(due), _ENTRIES_PER_CALL):
            failures += await _send(store, bus, due[start : start + _ENTRIES_PER_CALL])
        return failures
    except Exception as error:  # Whatever it is, the batch's other work is done and must be reported as done.
        log.error("notifications will be tried again", extra={"cause": repr(error)})
        return [found[0][0]]


def _crossings_in(record: Item) -> list[tuple[str, Crossing, int]]:
    """Each with the record's sequence number and time."""
    try:
        change = record["dynamodb"]
        if not ("OldImage" in change and "NewImage" in change and layout.is_purse(from_wire(change["Keys"]))):
            return []
        # A rebuild applies the charges that ended while the purse was frozen, and they cross lines like any other.
        old, new = (Purse.from_item(from_wire(change[side]) | {"frozen": False}) for side in ("OldImage", "NewImage"))
        at_ms = int(change["ApproximateCreationDateTime"] * SECOND_MS)
        return [(change["SequenceNumber"], crossing, at_ms) for crossing in crossings(old, new, at_ms)]
    except (ArithmeticError, AttributeError, Damaged, KeyError, TypeError, ValueError) as error:
        details = {"cause": repr(error), "place": record.get("dynamodb", {}).get("Keys")}
        log.error("a purse's image is unreadable, so any notification of it is dropped", extra=details)
        return []  # No retry would mend it.


async def _id_of(store: Store, crossing: Crossing) -> str:
    purse = crossing.purse
    parts = [os.environ.get("FAREBOX_STACK"), crossing.type, purse.account, purse.id.resource, *crossing.line]
    if crossing.type in (BALANCE_LOW, BALANCE_EXHAUSTED):  # Each can happen once after each top-up.
        top_ups = [event.number for event in await movements(store, purse.account) if event.amount_usd > 0]
        parts.append(max((number for number in top_ups if number <= purse.last_change), default=0))
    return "ntf_" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


async def _send(store: Store, bus: str, notifications: list[_Notification]) -> list[str]:
    client = _client(os.environ.get("AWS_REGION"), os.environ.get("AWS_ENDPOINT_URL"))
    reply = await asyncio.to_thread(client.put_events, Entries=[each.entry(bus) for each in notifications])
    failures = []
    for notification, result in zip(notifications, reply["Entries"], strict=True):
        crossing = notification.crossing
        details = {"notification_id": notification.id, "type": crossing.type, "account": crossing.purse.account}
        if reply.get("FailedEntryCount") and "EventId" not in result:
            log.error("a notification will be tried again", extra=details | {"cause": result.get("ErrorCode")})
            failures.append(notification.sequence_number)
        else:
            await store.put_new(notification.key)
            log.info("notified", extra=details)
    return failures


@lru_cache(maxsize=1)
def _client(region: str | None, endpoint: str | None) -> Any:
    """boto3 finds the endpoint by itself; it is an argument so that another one gets another client."""
    import boto3
    from botocore.config import Config

    # The stream does the retrying, and an outage must not use up the function's time.
    config = Config(connect_timeout=2, read_timeout=3, retries={"total_max_attempts": 1})
    return boto3.Session(region_name=region).client("events", config=config)
