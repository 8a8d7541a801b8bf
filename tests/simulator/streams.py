"""Both tables' streams, as Lambda delivers them: in order for one item, and otherwise anyhow."""

import asyncio
from collections import defaultdict
from zlib import crc32

from farebox.workers import streams

_SHARDS = 2


class Streams:
    def __init__(self, world):
        self._world = world
        self._shards = defaultdict(list)
        self._running = set()
        self.paused_until = 0
        self.has_lost_events = False
        self.lost_holds = set()
        self._only_traces = []

    @property
    def is_idle(self):
        return not self._running

    def publish(self, events, items):
        """Leaves out the records that settlement has no use for."""
        for record in events:
            change = record["dynamodb"]
            if change["NewImage"]["type"]["S"] != "hold.placed":
                self._add("ledger", change["Keys"]["entry"]["S"], record)
        for record in items:
            change = record["dynamodb"]
            if "announce" in change.get("NewImage", ()):
                self._add("state", change["Keys"]["pk"]["S"], record)

    def note_erasure(self):
        """State has lost its holds, so the records still on their way may be all that is left of them."""
        self._only_traces = [
            record for (table, _), queue in self._shards.items() if table == "state" for record in queue
        ]

    def _add(self, table, key, record):
        shard = table, crc32(key.encode()) % _SHARDS
        self._shards[shard].append(record)
        if shard not in self._running:
            self._running.add(shard)
            self._world.spawn(self._pump(shard))

    async def _pump(self, shard):
        world, queue = self._world, self._shards[shard]
        random, counts = world.random, world.counts
        while queue:
            await asyncio.sleep(random.choice((0.1, 0.25, 1, 3)))
            if (pause := self.paused_until - world.loop.time()) > 0:
                counts["fault.records_late"] += len(queue)
                await asyncio.sleep(pause + random.random())
            batch = queue[: random.choice((3, 100, 100, 100))]
            luck = random.random() if world.is_faulty else 1
            if luck < 0.02 and self._lose(shard[0], batch):
                del queue[: len(batch)]
                continue
            if luck < 0.3 and len(batch) > 1:
                counts["fault.records_reordered"] += len(batch)
                salt = random.randbytes(4)
                batch.sort(key=lambda record: crc32(salt + repr(record["dynamodb"]["Keys"]).encode()))
                queue[: len(batch)] = batch
            done = await self._deliver(batch)
            if done < len(batch):
                counts["records_retried"] += len(batch) - done
                await asyncio.sleep(max(0, world.network.down_until - world.loop.time()))
            elif 0.05 < luck < 0.1:
                counts["fault.records_repeated"] += len(batch)
                continue
            del queue[:done]
        self._running.remove(shard)

    async def _deliver(self, batch):
        """How many of the records are done with."""
        since_tick = self._world.auditor.tick
        failures = await self._world.run(lambda store: streams.process(store, batch))
        if failures is None:
            return 0
        numbers = [record["dynamodb"]["SequenceNumber"] for record in batch]
        done = min(map(numbers.index, failures), default=len(batch))
        self._world.auditor.delivered(batch[:done], since_tick)
        return done

    def _lose(self, table, batch):
        if table == "ledger":
            self.has_lost_events = True
        elif self._world.repairs.has_erased_holds or any(record in self._only_traces for record in batch):
            return False  # A hold that is gone from both State and its stream has left no trace to act on.
        else:
            for record in batch:
                self.lost_holds.add(record["dynamodb"]["NewImage"]["announce"]["M"]["entry"]["S"].partition("#")[0])
        self._world.counts["fault.records_lost"] += len(batch)
        return True
