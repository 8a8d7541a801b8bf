"""The way from a process to the tables, and all that can go wrong on it."""

from contextvars import ContextVar
from functools import partial

from farebox.dynamo.protocol import Busy, OutcomeUnknown, TableError, error_of
from tests.memory_table import MemoryDynamo

LEDGER, STATE = "LedgerTable", "StateTable"
REQUEST = ContextVar("request", default=None)

_READS = frozenset({"GetItem", "BatchGetItem", "Query", "Scan"})
_FAULTS = ("throttled", "conflict", "failed", "reply_lost", "landed_late", "unprocessed", "crash", "freeze", "cut_off")
_WEIGHTS = (5, 4, 4, 6, 6, 4, 0.5, 0.3, 0.2)


class Connection:
    """One process's `Dynamo`."""

    def __init__(self, network, process):
        self.call = partial(network.call, process)


class Network:
    def __init__(self, world):
        self._world = world
        self._loop, self._random, self._counts = world.loop, world.random, world.counts
        self.tables = MemoryDynamo(clock=lambda: world.loop.now_ms() / 1000)
        self.fault_rate = 0
        self.down_until = 0
        self._old_index = {"Items": []}

    async def call(self, process, operation, body):
        process.require_alive()
        reply = self._loop.create_future()
        seconds = 0.002 + self._random.random() ** 4 * (1.5 if operation in ("Query", "Scan") else 0.08)
        if self.fault_rate and self._random.random() < 0.02:  # Time enough for others to change what it read.
            seconds += 3 * self._random.random()
        if operation == "PutItem" and (request := REQUEST.get()):
            request.entries_sent.add(body["Item"]["entry"]["S"])
        if max(self.down_until, process.cut_off_until) > self._loop.time():
            self._note("unreachable", REQUEST.get())
            process.met_outage_ms = self._loop.now_ms()
            self._loop.call_outside(5, _answer, reply, Busy("cannot reach DynamoDB"))
        else:
            self._loop.call_outside(seconds, self._arrive, process, REQUEST.get(), operation, body, reply)
        return await reply

    def apply(self, operation, body, request=None):
        """Carry the call out now, in the auditor's sight. Returns the reply or the error."""
        try:
            result = self.tables.call_now(operation, body)
        except TableError as error:
            if type(error) is TableError:
                self._world.auditor.fail("valid calls", f"{operation} was refused: {error}")
            if request:
                self._world.auditor.looked(request)
            return error
        if operation not in _READS:
            events, items = self.tables.take_records(LEDGER), self.tables.take_records(STATE)
            self._world.auditor.wrote(events, items, request)
            self._world.streams.publish(events, items)
        elif request and operation == "GetItem":
            self._world.auditor.looked(request)
        return result

    def _arrive(self, process, request, operation, body, reply):
        random = self._random
        if self.fault_rate and operation in ("Query", "Scan"):
            if "IndexName" in body:
                return _answer(reply, self._index(body))
            body = {"Limit": random.choice((40, 400))} | body
        luck = random.random()
        if luck < self.fault_rate:
            (fault,) = random.choices(_FAULTS, _WEIGHTS)
        elif luck < process.late_write_share and self.fault_rate and operation not in _READS:
            fault = "landed_late"
        else:
            return _answer(reply, self.apply(operation, body, request))

        if fault == "unprocessed" and operation.startswith("Batch"):
            result = self._partly(operation, body, request)
        elif fault in ("crash", "freeze", "cut_off"):
            result = self.apply(operation, body, request) if random.random() < 0.6 else OutcomeUnknown("cut off")
            getattr(self._world, fault)(process)
            fault = f"{fault}_in_call"
        elif operation in _READS or fault in ("throttled", "unprocessed"):
            fault, result = "throttled", error_of(400, {"__type": "ProvisionedThroughputExceededException"})
        elif fault == "conflict":
            cancelled = {
                "__type": "TransactionCanceledException",
                "CancellationReasons": [{"Code": "TransactionConflict"}],
            }
            is_transaction = operation == "TransactWriteItems"
            result = error_of(400, cancelled if is_transaction else {"__type": "TransactionConflictException"})
        else:
            result = error_of(500, {"__type": "InternalServerError"})
            if fault == "reply_lost":
                self.apply(operation, body, request)
            elif fault == "landed_late":
                self._loop.call_outside(
                    random.choice((0.05, 2, 60)) * random.random(), self.apply, operation, body, request
                )
        self._note(fault, request)
        return self._loop.call_outside(random.choice((0, 0, 0.2, 5)) * random.random(), _answer, reply, result)

    def _index(self, body):
        if self._random.random() < 0.25:
            self._note("index_lagged", None)
        else:
            self._old_index = self.apply("Scan", body)
        return self._old_index

    def _partly(self, operation, body, request):
        ((table, wanted),) = body["RequestItems"].items()
        is_read = operation == "BatchGetItem"
        members = wanted["Keys"] if is_read else wanted
        cut = self._random.randrange(len(members))
        done, rest = ({table: wanted | {"Keys": part} if is_read else part} for part in (members[:cut], members[cut:]))
        reply = self.apply(operation, {"RequestItems": done}, request) if cut else {}
        return reply | {"UnprocessedKeys" if is_read else "UnprocessedItems": rest}

    def _note(self, fault, request):
        self._counts[f"fault.{fault}"] += 1
        if request:
            request.met_fault = True
            request.process.met_fault_tick = self._world.auditor.tick


def _answer(reply, result):
    if not reply.done():
        (reply.set_exception if isinstance(result, Exception) else reply.set_result)(result)
        reply.exception()  # Its process may die before looking, and that is no stray error.
