"""Freeing the bodies of failed requests.

An exception and the frames that it passed through often refer to each other, which keeps their body alive until
Python next looks for cycles. It does that by the number of objects, not their size, so we count the bytes.
"""

import gc

_MOST_BYTES = 32 << 20


class Leftovers:
    def __init__(self) -> None:
        self._bytes = 0

    def add(self, size: int) -> None:
        self._bytes += size

    def collect_if_due(self) -> None:
        if self._bytes > _MOST_BYTES:
            self._bytes = 0
            gc.collect()
