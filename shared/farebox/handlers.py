"""The Lambda entry points that run behind the gateway. `farebox dev` calls the same two."""

import asyncio
from typing import Any

from farebox import uploads
from farebox.ledger import streams, sweeper
from farebox.ledger.connect import open_store


def settle(event: dict[str, Any], context: object) -> dict[str, Any]:
    """A batch from either table's stream."""

    async def run() -> list[str]:
        async with open_store() as store:
            return await streams.process(store, event["Records"])

    return {"batchItemFailures": [{"itemIdentifier": number} for number in asyncio.run(run())]}


def sweep(event: object, context: object) -> dict[str, int]:
    async def run() -> sweeper.Sweep:
        async with open_store() as store:
            result = await sweeper.sweep(store)
            await uploads.sweep(store, result.other_keys)
            return result

    result = asyncio.run(run())
    if result.failures:
        raise RuntimeError(f"{result.failures} purses were not swept; the log has each cause")
    return {"purses": result.purses, "expired": result.expired, "open_holds": result.open_holds}
