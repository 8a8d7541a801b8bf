"""A fast, strict DynamoDB in memory, for the simulator and the benchmark.

    dynamo = MemoryDynamo(usage=Usage())                # has "LedgerTable" and "StateTable"
    await dynamo.call("GetItem", request)               # the ledger's `Dynamo` protocol
    dynamo.call_now("GetItem", request)                 # the same, synchronous
    dynamo.take_records(table_name)                     # the stream, as Lambda's `Records`

Replies and records share their values with the table, so read them and do not change them.
Every call is atomic and every read is current: lag, conflicts and throttling are the caller's to inject.
"""

from .database import MemoryDynamo
from .errors import Refusal
from .usage import Usage

__all__ = ["MemoryDynamo", "Refusal", "Usage"]
