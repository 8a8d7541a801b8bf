"""The Lambda entry points that run behind the gateway. `farebox dev` calls the same two."""

from typing import Any

from farebox import uploads
from farebox.ledger.usage import day_rows
from farebox.warm import kept_warm
from farebox.workers import notifications, streams, sweeper


def settle(event: dict[str, Any], context: object) -> dict[str, Any]:
    """A batch from either table's stream. Money moves first, so that no trouble with a notification can stop it."""
    with kept_warm() as warm:
        failures = warm.loop.run_until_complete(streams.process(warm.store, event["Records"]))
        failures += warm.loop.run_until_complete(notifications.announce(warm.store, event["Records"]))
    return {"batchItemFailures": [{"itemIdentifier": number} for number in dict.fromkeys(failures)]}


def sweep(event: object, context: object) -> dict[str, int]:
    with kept_warm() as warm:
        result = warm.loop.run_until_complete(sweeper.sweep(warm.store))
        warm.loop.run_until_complete(uploads.sweep(warm.store, result.other_keys))
        warm.loop.run_until_complete(day_rows.move(warm.store))
    if result.failures:
        raise RuntimeError(f"{result.failures} purses were not swept; the log has each cause")
    return {"purses": result.purses, "expired": result.expired, "open_holds": result.open_holds}
