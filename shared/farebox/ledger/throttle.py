"""Counting by the minute, across all gateways, what costs the operator money and the caller none.

These counts are not derived from the Ledger, and DynamoDB's TTL removes them.
"""

from collections.abc import Awaitable, Callable

from farebox.dynamo.expressions import Update
from farebox.ledger.store import Store

# A long read reports its items as it goes. This may raise, to stop it.
OnRead = Callable[[int], Awaitable[None]]

_MINUTE_MS = 60_000
_KEEP_SECONDS = 600


async def unmetered(items: int) -> None:
    pass


class Throttled(Exception):
    def __init__(self, limit: int, now_ms: int) -> None:
        self.limit = limit
        self.wait_seconds = 60 - now_ms // 1000 % 60


class Throttle:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._minute = 0
        self._spent: dict[str, int] = {}  # The limit of each count that is known to have passed it in that minute.

    def check(self, name: str) -> None:
        """Refuse, with no table call, what has been refused already in this minute."""
        now_ms = self._store.now_ms()
        if now_ms // _MINUTE_MS != self._minute:
            self._minute, self._spent = now_ms // _MINUTE_MS, {}
        if name in self._spent:
            raise Throttled(self._spent[name], now_ms)

    async def count(self, name: str, limit: int) -> None:
        """One write. Raises Throttled past `limit`."""
        self.check(name)
        minute, spent = self._minute, self._spent
        update = Update({"pk": f"throttle#{name}", "sk": str(minute)})
        update.set("expires_at_s", minute * 60 + _KEEP_SECONDS)
        update.adds.append(f"used {update.value(1)}")
        if int((await self._store.update(update, returning="UPDATED_NEW"))["used"]["N"]) > limit:
            spent[name] = limit
            raise Throttled(limit, self._store.now_ms())
