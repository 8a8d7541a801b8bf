"""The generations that this process is running, so that they can be cut short."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from farebox.dynamo.protocol import TableError
from farebox.ledger.cancels import Cancel, asked_for
from farebox.ledger.store import Store

CutReason = Literal["deadline", "silence", "size", "shutdown", "cancelled", "hung_up", "error"]
Cut = Callable[[CutReason], None]

_POLL_SECONDS = 2


class Running:
    def __init__(self) -> None:
        self._cuts: dict[str, Cut] = {}
        self._cancellable: dict[Cancel, Cut] = {}
        self._poller: asyncio.Task[None] | None = None
        self._is_shutting_down = False

    def add(self, request_id: str, cut: Cut) -> None:
        self._cuts[request_id] = cut
        if self._is_shutting_down:
            cut("shutdown")

    def remove(self, request_id: str) -> None:
        del self._cuts[request_id]

    def cut_all(self) -> None:
        """Each generation, and any that is admitted later, stops its provider, is charged, and tells its caller."""
        self._is_shutting_down = True
        for cut in list(self._cuts.values()):
            cut("shutdown")

    def cancel(self, cancel: Cancel) -> None:
        if cut := self._cancellable.get(cancel):
            cut("cancelled")

    @contextmanager
    def cancellable(self, store: Store, cancel: Cancel, cut: Cut) -> Iterator[None]:
        """Meanwhile, a cancel that any gateway receives reaches `cut`. One poll serves all of this process's."""
        self._cancellable[cancel] = cut
        self._poller = self._poller or asyncio.create_task(self._poll(store))
        try:
            yield
        finally:
            del self._cancellable[cancel]
            if self._poller and not self._cancellable:
                self._poller.cancel()
                self._poller = None

    async def _poll(self, store: Store) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(TableError):  # The next poll tries again.
                for cancel in await asked_for(store, list(self._cancellable)):
                    self.cancel(cancel)
