"""One seed's run: set up, stir faults into traffic, calm down, and audit."""

import asyncio
import gc
import json
import os
import sys
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from random import Random
from unittest.mock import patch

from farebox import telemetry
from farebox.catalog.load import parse_catalog
from farebox.dynamo.protocol import TableError
from farebox.errors import FareboxError
from farebox.ledger import crowds, settlement
from farebox.ledger.store import Store
from farebox.operations import repair
from farebox.workers import sweeper

from .audit.auditor import Auditor
from .audit.violation import Violation
from .loop import PROCESS, Process, VirtualLoop
from .network import LEDGER, REQUEST, STATE, Connection, Network
from .operators import Operators
from .provider import CATALOG
from .repairs import Repairs
from .streams import Streams
from .traffic import Traffic

REQUESTS_PER_SEED = 1_000

_START_MS = 1_798_761_600_000  # 2027-01-01
_DAY_SECONDS = 86_400
_catalog = cache(lambda: parse_catalog(CATALOG, "the simulator's catalog"))


@dataclass
class Result:
    seed: int
    counts: Counter
    check: str | None = None  # The one that failed.
    detail: str = ""

    def report(self):
        rerun = f"python -m tests.simulator --seed {self.seed} --requests {REQUESTS_PER_SEED}"
        return f"Seed {self.seed} failed the check {self.check!r}: {self.detail}\nRun it again: {rerun}"


def collect_less():
    """A run keeps nearly all that it makes, so frequent collections only walk the tables again."""
    gc.freeze()
    gc.set_threshold(200_000, 2, 2)


def simulate(seed):
    world = World(seed)
    try:
        with world.quiet_logs():
            world.loop.run(world.live())
        if error := world.auditor.violation or next(iter(world.loop.stray_errors), None):
            raise error
    except (Exception, Violation):
        if violation := world.auditor.violation:
            return Result(seed, world.counts, violation.check, violation.detail)
        return Result(seed, world.counts, "no exception escapes", traceback.format_exc())
    return Result(seed, world.counts)


class World:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.is_neglected = seed % 6 == 0  # Its workers are down for long, which some faults need in order to show.
        self.counts = Counter()
        self.catalog = _catalog()
        self.loop = VirtualLoop(_START_MS + random.randrange(800 * _DAY_SECONDS * 1000))
        self._skew_ms = random.choice((0, 300, 3_000, 40_000))
        self._crowd_holds = 3 if seed % 3 == 1 else 50  # No seed has the traffic for a real crowd.
        self.auditor = Auditor(self.loop.now_ms, self._skew_ms, self._crowd_holds, self.counts)
        self.network = Network(self)
        self.streams = Streams(self)
        self.operators = Operators(self)
        self.repairs = Repairs(self)
        self.traffic = Traffic(self, REQUESTS_PER_SEED)
        self._outside = Process(self.loop)
        self._is_sweeping = False

    @property
    def is_faulty(self):
        return self.network.fault_rate > 0

    async def live(self):
        await self.operators.set_up()
        self.network.fault_rate = self.random.choice((0.003, 0.02, 0.05, 0.12))
        await self.traffic.run()
        await asyncio.sleep(5)
        self.network.fault_rate = 0
        await self._until_still()
        await asyncio.sleep(max(0, self.network.down_until - self.loop.time()))  # An outage may outlast the traffic.
        await self.repairs.recover()
        self._keep_sweeping()
        await self._until_still()
        if self.streams.has_lost_events:
            self.counts["repair.usage_recounted"] += (await self.run(repair.recount_usage))["charges_added"]
        await asyncio.sleep(3 * _DAY_SECONDS)  # Verify takes a day's usage as final only after two more.
        await self.run(sweeper.sweep)  # By now every grant has ended.
        self.auditor.close()
        for verdict in await self.run(repair.verify):
            for difference in verdict.differences:
                self.auditor.fail("verify is right", f"{verdict.account}: {difference}")

    def stir(self, account):
        """What may happen beside each burst of requests."""
        random, now = self.random, self.loop.time()
        self._keep_sweeping()
        self.spawn(self.operators.top_up(account))
        for chance, job in ((0.5, self.operators.act), (0.05, self.repairs.verify), (0.02, self.repairs.rebuild)):
            if random.random() < chance:
                self.spawn(job(account))
        if random.random() < 0.3:
            self.spawn(self.operators.refund(account))
        if random.random() < 0.1:
            self.spawn(self.repairs.recover())
        for chance, mishap in ((0.03, self.crash), (0.03, self.freeze), (0.015, self.cut_off), (0.008, self._outage)):
            if random.random() < chance:
                self.loop.call_outside(random.random(), mishap, self.traffic.gateway()[0])
        if random.random() < 0.03:
            self.streams.paused_until = now + random.choice((10, 120, 3_000))

    def crash(self, process):
        self.counts["fault.crash"] += 1
        process.kill()

    def freeze(self, process):
        self.counts["fault.freeze"] += 1
        process.frozen_until = self.loop.time() + self.random.choice((2, 60, 1_300, 2_500))

    def cut_off(self, process):
        self.counts["fault.cut_off"] += 1
        process.cut_off_until = self.loop.time() + self.random.choice((20, 1_000))

    def _outage(self, _):
        self.counts["fault.outage"] += 1
        self.network.down_until = self.loop.time() + self.random.choice((8, 60, 1_200))

    def process(self):
        return Process(self.loop, self.random.randint(-self._skew_ms, self._skew_ms))

    def store(self, process):
        return Store(Connection(self.network, process), LEDGER, STATE, process.now_ms, Random(self.random.random()))

    def spawn(self, coroutine):
        """Start a part of the simulation itself, which no fault touches and whose error ends the run."""
        self._outside.start(coroutine).add_done_callback(lambda task: task.cancelled() or task.result())

    async def run(self, operation, *arguments, **options):
        """Run `operation(store, ...)` as a process of its own. None if it crashed, or reported a failure."""
        process = self.process()
        try:
            return await self.outcome(process.start(operation(self.store(process), *arguments, **options)))
        except (TableError, FareboxError):
            return None

    async def outcome(self, task):
        try:
            return await task
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling():
                raise
            return None

    def _keep_sweeping(self):
        if not self._is_sweeping:
            self._is_sweeping = True
            self.spawn(self._sweep())

    async def _sweep(self):
        """Skips the idle weeks, in which a scheduled sweep would find nothing."""
        index = self.network.tables.tables[STATE].indexes["to_sweep"]
        for _ in range(1_000):
            await asyncio.sleep(self.random.choice((60, 3_000) if self.is_neglected else (1, 60, 300)))
            await self.run(sweeper.sweep)
            if not index.positions:
                self._is_sweeping = False
                return
        self.auditor.fail("every hold ends", "a thousand sweeps have not emptied the index")

    async def _until_still(self):
        for _ in range(1_000):
            await asyncio.sleep(100)
            if not self._outside.tasks:
                return
        self.auditor.fail("every hold ends", "work is still going on a day after the last request")

    @contextmanager
    def quiet_logs(self):
        """Formatting would take most of the time. Only the lines that `recover` reads are kept."""
        measured = telemetry.measured
        with ExitStack() as patches:
            patches.enter_context(patch.dict(os.environ, SIMULATED_API_KEY="sk-simulated"))
            patches.enter_context(patch.object(crowds, "_CROWD_HOLDS", self._crowd_holds))
            patches.enter_context(patch.object(settlement, "_FEW_HOLDS", min(self._crowd_holds, 8)))
            for level in ("info", "warning", "error"):
                patches.enter_context(patch.object(telemetry.log, level, self._log))
            for name, module in list(sys.modules.items()):
                if name.startswith("farebox.") and vars(module).get("measured") is measured:
                    patches.enter_context(patch.object(module, "measured", lambda *_: {}))
            yield

    def _log(self, message, extra=()):
        if PROCESS.get().is_dead:
            return
        if "unrecorded_event" in extra:
            self.repairs.log_lines.append(json.dumps({"message": message} | extra))
            self.auditor.logged(REQUEST.get())
        elif "trace" in extra:
            self.auditor.fail("no exception escapes", extra["error"] + "\n" + "".join(extra["trace"]))
