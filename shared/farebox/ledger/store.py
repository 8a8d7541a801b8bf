"""The two tables, in plain Python values. Reads are consistent, and only what is safe to repeat is retried."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from random import Random, SystemRandom

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Busy, ConditionFailed, Dynamo, Item, OutcomeUnknown, from_wire, to_wire
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import new_id, system_ms
from farebox.ledger.rules.events import Event, LedgerItem, from_item, to_item
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId

ATTEMPTS = 8
_PATIENCE_MS = 4_000
_READ_BATCH = 100
_WRITE_BATCH = 25
_GUARDED_BATCH = 30  # The largest item, a key with a full allowlist, fits 4 MB this many times.
_LAST_CHARACTER = "\U0010ffff"


@dataclass
class Store:
    dynamo: Dynamo
    ledger: str
    state: str
    now_ms: Callable[[], int] = system_ms
    random: Random = field(default_factory=SystemRandom)

    def new_id(self) -> str:
        return new_id(self.now_ms(), self.random)

    async def back_off(self, attempt: int) -> None:
        await asyncio.sleep(self.random.uniform(0.5, 1) * min(0.01 * 2 ** min(attempt, 10), 1))

    async def call(self, operation: str, request: Item, *, once: bool = False) -> Item:
        """With `once`, the call is never sent again after it may have landed."""
        give_up_ms = self.now_ms() + _PATIENCE_MS
        unknown = None
        for attempt in range(ATTEMPTS):
            try:
                return await self.dynamo.call(operation, request)
            except (Busy, OutcomeUnknown) as error:
                unknown = error if isinstance(error, OutcomeUnknown) else unknown
                if (once and unknown) or attempt == ATTEMPTS - 1:
                    raise unknown or error from None
                await self.back_off(attempt)
                if self.now_ms() > give_up_ms:  # Checked last, so that a process that was frozen sends nothing stale.
                    raise unknown or error from None
        raise AssertionError

    async def get(self, table: str, key: Item) -> Item | None:
        reply = await self.call("GetItem", {"TableName": table, "Key": to_wire(key), "ConsistentRead": True})
        return from_wire(reply["Item"]) if "Item" in reply else None

    async def get_many(self, table: str, keys: Sequence[Item]) -> list[Item]:
        """The items that exist, in no order."""
        items = []
        for start in range(0, len(keys), _READ_BATCH):
            wanted = {"Keys": [to_wire(key) for key in keys[start : start + _READ_BATCH]], "ConsistentRead": True}
            async for reply in self._batch("BatchGetItem", {table: wanted}, "UnprocessedKeys"):
                items += [from_wire(item) for item in reply.get("Responses", {}).get(table, ())]
        return items

    async def write_state(self, puts: Iterable[Item] = (), deletes: Iterable[Item] = ()) -> None:
        """Unconditional writes in bulk, for repair."""
        writes = [{"PutRequest": {"Item": to_wire(item)}} for item in puts]
        writes += [{"DeleteRequest": {"Key": _state_key(item)}} for item in deletes]
        for start in range(0, len(writes), _WRITE_BATCH):
            batch = {self.state: writes[start : start + _WRITE_BATCH]}
            async for _ in self._batch("BatchWriteItem", batch, "UnprocessedItems"):
                pass

    async def write_state_if(self, guard: Update, puts: Iterable[Item], deletes: Iterable[Item] = ()) -> None:
        """Bulk writes that land only while the guard's conditions hold."""
        check = guard.request(self.state)
        del check["UpdateExpression"]
        writes = [{"Put": {"TableName": self.state, "Item": to_wire(item)}} for item in puts]
        writes += [{"Delete": {"TableName": self.state, "Key": _state_key(item)}} for item in deletes]
        for start in range(0, len(writes), _GUARDED_BATCH):
            members = [{"ConditionCheck": check}, *writes[start : start + _GUARDED_BATCH]]
            await self.call("TransactWriteItems", {"TransactItems": members})

    async def replace_if(self, guard: Update, item: Item) -> None:
        """Put `item` in the place of the guard's own, if that meets the guard's conditions."""
        request = guard.request(self.state)
        del request["UpdateExpression"], request["Key"]
        await self.call("PutItem", request | {"Item": to_wire(item)})

    async def _batch(self, operation: str, items: Item, unprocessed: str) -> AsyncIterator[Item]:
        for attempt in range(ATTEMPTS * 3):
            reply = await self.call(operation, {"RequestItems": items})
            yield reply
            if not (items := reply.get(unprocessed, {})):
                return
            await self.back_off(attempt)
        raise Busy(f"{operation} is being throttled")

    async def update(self, update: Update, *, once: bool = False, returning: str = "NONE") -> Item:
        """Returns the attributes asked for, still in wire form."""
        request = update.request(self.state)
        request |= {"ReturnValues": returning, "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
        attributes: Item = (await self.call("UpdateItem", request, once=once)).get("Attributes", {})
        return attributes

    async def transact(
        self,
        *events: LedgerItem,
        new: Iterable[Item] = (),
        puts: Iterable[Item] = (),
        updates: Iterable[Update] = (),
    ) -> None:
        """All or nothing. The events and the `new` State items must be absent, which makes a resend safe."""
        writes = [{"Put": self._put_event(event)} for event in events]
        writes += [{"Put": self._put_new(self.state, item, "pk")} for item in new]
        writes += [{"Put": {"TableName": self.state, "Item": to_wire(item)}} for item in puts]
        writes += [{"Update": update.request(self.state)} for update in updates]
        await self.call("TransactWriteItems", {"TransactItems": writes})

    async def append(self, event: LedgerItem) -> bool:
        """Write the event if its place is free. False may also mean that an earlier try of this call took it."""
        return await self._try_put(self._put_event(event))

    async def put_new(self, item: Item) -> bool:
        """Like `append`, for a State item."""
        return await self._try_put(self._put_new(self.state, item, "pk"))

    async def _try_put(self, request: Item) -> bool:
        try:
            await self.call("PutItem", request)
        except ConditionFailed:
            return False
        return True

    def _put_event(self, event: LedgerItem) -> Item:
        return self._put_new(self.ledger, to_item(event), "entry")

    @staticmethod
    def _put_new(table: str, item: Item, key_name: str) -> Item:
        return {"TableName": table, "Item": to_wire(item), "ConditionExpression": f"attribute_not_exists({key_name})"}

    async def event(self, account: str, entry: str) -> Event | None:
        item = await self.get(self.ledger, {"account": account, "entry": entry})
        return from_item(item) if item else None

    async def purse(self, account: str, resource: str | None = None) -> Purse | None:
        return await self.purse_by_id(PurseId(account, resource))

    async def purse_by_id(self, purse_id: PurseId) -> Purse | None:
        item = await self.get(self.state, layout.purse_key(purse_id))
        return Purse.from_item(item) if item else None

    def state_items(self, pk: str, prefix: str = "", start: str = "") -> AsyncIterator[Item]:
        return self.query(self.state, pk, start or prefix, prefix + _LAST_CHARACTER)

    def query(
        self,
        table: str,
        partition: str,
        first: str = "",
        last: str = _LAST_CHARACTER,
        *,
        backwards: bool = False,
        page_size: int | None = None,
    ) -> AsyncIterator[Item]:
        """One partition's items whose sort keys lie from `first` to `last`."""
        names = ("account", "entry") if table == self.ledger else ("pk", "sk")
        request: Item = {
            "TableName": table,
            "KeyConditionExpression": f"#p = :p AND #s {'BETWEEN :first AND' if first else '<='} :last",
            "ExpressionAttributeNames": {"#p": names[0], "#s": names[1]},
            "ExpressionAttributeValues": to_wire(
                {":p": partition, ":last": last} | ({":first": first} if first else {})
            ),
            "ConsistentRead": True,
            "ScanIndexForward": not backwards,
        }
        return self._pages("Query", request | ({"Limit": page_size} if page_size else {}))

    def scan(self, table: str, *attributes: str) -> AsyncIterator[Item]:
        names = {f"#a{index}": name for index, name in enumerate(attributes)}
        projection = {"ProjectionExpression": ", ".join(names), "ExpressionAttributeNames": names}
        return self._pages("Scan", {"TableName": table, "ConsistentRead": True} | projection)

    def marked_keys(self) -> AsyncIterator[Item]:
        """The sparse index: only items that the sweeper has reason to look at."""
        return self._pages("Scan", {"TableName": self.state, "IndexName": layout.SWEEP_INDEX})

    async def _pages(self, operation: str, request: Item) -> AsyncIterator[Item]:
        while True:
            reply = await self.call(operation, request)
            for item in reply["Items"]:
                yield from_wire(item)
            if "LastEvaluatedKey" not in reply:
                return
            request = request | {"ExclusiveStartKey": reply["LastEvaluatedKey"]}


def _state_key(item: Item) -> Item:
    return to_wire({"pk": item["pk"], "sk": item["sk"]})
