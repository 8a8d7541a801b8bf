"""The process's budget for what callers can make it keep: bodies, replies and backlogs.

An account may hold three times what is left free. So one account gets three quarters of the budget at most, a second
three quarters of the rest, and a small request still fits beside several greedy accounts.
"""

import gc
from collections import Counter

from farebox.gateway.refusals import Refusal

REQUEST_BYTES = 128 << 10  # A request's two connections, with their buffers, and its own objects.

_HELD_FOR_EACH_FREE_BYTE = 3
_UNCOLLECTED_BYTES = 32 << 20


def busy(reason: str) -> Refusal:
    return Refusal("gateway_busy", f"The gateway {reason}. Try again shortly.", retry_after_seconds=1)


class MemoryBudget:
    def __init__(self, total_bytes: int) -> None:
        self._free_bytes = total_bytes
        self._held_bytes: Counter[str] = Counter()
        self._uncollected_bytes = 0

    def has_room(self, account: str, size: int) -> bool:
        return self._held_bytes[account] + size <= _HELD_FOR_EACH_FREE_BYTE * (self._free_bytes - size)

    def add(self, account: str, size: int) -> None:
        self._free_bytes -= size
        self._held_bytes[account] += size
        if not self._held_bytes[account]:
            self._held_bytes.pop(account)

    def note_garbage(self, size: int) -> None:
        self._uncollected_bytes += size

    def collect_garbage_if_due(self) -> None:
        """An exception and its frames often refer to each other, which keeps a failed request's body alive.

        Python looks for such cycles by the number of objects, not their size, so we count the bytes.
        """
        if self._uncollected_bytes > _UNCOLLECTED_BYTES:
            self._uncollected_bytes = 0
            gc.collect()


class Share:
    """One request's part of the budget. Whatever it still has goes back when the request ends."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._account = ""
        self._bytes = 0

    def assign(self, account: str) -> None:
        """Once the caller is known, and before anything is taken."""
        if not self._account:
            self._account = account
            self._budget.collect_garbage_if_due()
            self.take(REQUEST_BYTES)

    def has_room(self, size: int = 0) -> bool:
        return self._budget.has_room(self._account, size)

    def require_room(self, size: int) -> None:
        if not self._budget.has_room(self._account, size):
            raise busy("has no memory to spare for this account")

    def take(self, size: int) -> None:
        """Count the bytes, or refuse with 503."""
        self.require_room(size)
        self.add(size)

    def add(self, size: int) -> None:
        """Count bytes that cannot be refused."""
        self._bytes += size
        self._budget.add(self._account, size)

    def give_back(self, size: int) -> None:
        self.add(-size)

    def close(self) -> None:
        if self._bytes:
            self._budget.note_garbage(max(0, self._bytes - REQUEST_BYTES))
            self.give_back(self._bytes)
