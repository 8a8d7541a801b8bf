"""Following an account's Ledger: each event once, though events do not arrive in the order of their keys.

A poll reads the last few seconds of keys, and asks by name for what is awaited behind them: the end of an open
hold, and a `hold.placed` that lags its end. The purse counts holds and changes, so a poll knows when one has
landed further back, and only then looks there.
"""

from collections.abc import AsyncIterator
from contextlib import suppress

from farebox.errors import Unavailable
from farebox.ledger.changes import read_purse
from farebox.ledger.rules.clock import DAY_MS, HOLD_LIFETIME_MS, id_floor
from farebox.ledger.rules.events import END_SLOT, HOLD_SLOT, End, GenerationEvent, HoldPlaced, LedgerItem, Numbered
from farebox.ledger.rules.purse import Purse
from farebox.ledger.store import Store
from farebox.operations.reports.browse import Filter, readable

_OVERLAP_MS = 3_000
# A release that was slow to be written shows in no counter, so now and then a poll looks this far back.
_DEEP_OVERLAP_MS = 120_000
_DEEP_EVERY_MS = 30_000
_AWAITED_MS = 2 * DAY_MS  # Longer than a stream keeps a record.
_SEARCH_PAGE = 200


class Follower:
    def __init__(self, store: Store, account: str, wanted: Filter) -> None:
        self._store, self._account, self._wanted = store, account, wanted
        self._seen: set[str] = set()  # Entries recent enough to be read again.
        self._awaited: set[str] = set()
        self._hold_numbers: dict[str, int] = {}
        self._change_numbers: set[int] = set()
        self._purse: Purse | None = None
        self._polled_ms = self._deep_ms = store.now_ms()

    async def history(self) -> AsyncIterator[LedgerItem]:
        """What is there already. Read it to the end before the first `poll`."""
        self._purse = await self._read_purse()
        forget_at = 10_000
        async for item in self._store.query(self._store.ledger, self._account, *self._wanted.entries()):
            if self._note(event := readable(item)) and self._wanted.admits(event):
                yield event
            if len(self._seen) > forget_at:
                self._forget()
                forget_at += len(self._seen)
        self._await_open_holds(self._purse)

    async def poll(self) -> list[LedgerItem]:
        """What has appeared since, by time."""
        now_ms = self._store.now_ms()
        purse = await self._read_purse()  # First, so that whatever it has counted can be found.
        if is_deep := now_ms - self._deep_ms >= _DEEP_EVERY_MS:
            self._deep_ms = now_ms
        found = await self._read_since(self._polled_ms - (_DEEP_OVERLAP_MS if is_deep else _OVERLAP_MS))
        if purse and self._purse:
            for overlap_ms in (_DEEP_OVERLAP_MS, HOLD_LIFETIME_MS):
                if self._lacks_holds(self._purse, purse):
                    found += await self._read_since(self._polled_ms - overlap_ms)
            found += await self._read_changes(set(range(self._purse.last_change + 1, purse.last_change + 1)))
        self._await_open_holds(purse)
        found += await self._read_awaited("" if is_deep else id_floor(now_ms - _DEEP_OVERLAP_MS))
        self._purse, self._polled_ms = purse or self._purse, now_ms
        if is_deep:
            self._forget()
        return sorted(filter(self._wanted.admits, found), key=lambda event: (event.at, event.entry))

    async def _read_purse(self) -> Purse | None:
        with suppress(Unavailable):  # A rebuild is running.
            return await read_purse(self._store, self._account)
        return None

    async def _read_since(self, ms: int) -> list[LedgerItem]:
        items = self._store.query(self._store.ledger, self._account, id_floor(ms))
        return [
            event async for item in items if item["entry"] not in self._seen and self._note(event := readable(item))
        ]

    def _lacks_holds(self, before: Purse, after: Purse) -> bool:
        numbers = range(before.hold_count + 1, after.hold_count + 1)
        known = {hold_id for hold_id, number in self._hold_numbers.items() if number in numbers}
        return len(known | (after.holds.keys() - before.holds.keys())) < len(numbers)

    async def _read_changes(self, numbers: set[int]) -> list[LedgerItem]:
        """A late settlement, or a change from a machine with a slow clock, may be anywhere."""
        found: list[LedgerItem] = []
        if numbers := numbers - self._change_numbers:
            async for item in self._store.query(
                self._store.ledger, self._account, backwards=True, page_size=_SEARCH_PAGE
            ):
                event = readable(item)
                if isinstance(event, Numbered) and event.number in numbers and self._note(event):
                    found.append(event)
                if numbers <= self._change_numbers:
                    break
        return found

    async def _read_awaited(self, oldest_hold: str) -> list[LedgerItem]:
        entries = [entry for entry in self._awaited if entry.endswith(END_SLOT) or entry >= oldest_hold]
        keys = [{"account": self._account, "entry": entry} for entry in entries]
        items = await self._store.get_many(self._store.ledger, keys)
        return [event for item in items if self._note(event := readable(item))]

    def _await_open_holds(self, purse: Purse | None) -> None:
        for hold_id in purse.holds if purse else ():
            if hold_id >= self._oldest_awaited:
                self._awaited |= {f"{hold_id}#{HOLD_SLOT}", f"{hold_id}#{END_SLOT}"} - self._seen

    def _note(self, event: LedgerItem) -> bool:
        """Whether it is new."""
        if event.entry in self._seen:
            return False
        if isinstance(event, Numbered):
            self._change_numbers.add(event.number)
        if event.entry >= self._oldest_awaited:
            self._seen.add(event.entry)
            self._awaited.discard(event.entry)
            if isinstance(event, GenerationEvent):
                self._note_generation(event)
        return True

    def _note_generation(self, event: GenerationEvent) -> None:
        stamp = event.purses.get("account")
        if stamp and self._purse and stamp.number > self._purse.hold_count:
            self._hold_numbers[event.id] = stamp.number
        if isinstance(event, HoldPlaced):
            self._awaited |= {f"{event.id}#{END_SLOT}"} - self._seen
        elif isinstance(event, End) and (stamp or not event.purses):  # Else it never reached the account's purse.
            self._awaited |= {f"{event.id}#{HOLD_SLOT}"} - self._seen

    @property
    def _oldest_awaited(self) -> str:
        return id_floor(max(0, self._polled_ms - _AWAITED_MS))

    def _forget(self) -> None:
        self._awaited = {entry for entry in self._awaited if entry >= self._oldest_awaited}
        horizon = id_floor(self._polled_ms - HOLD_LIFETIME_MS)
        live = {entry.partition("#")[0] for entry in self._awaited} | set(self._purse.holds if self._purse else ())
        self._seen = {entry for entry in self._seen if entry >= horizon or entry.partition("#")[0] in live}
        counted = self._purse.hold_count if self._purse else 0
        self._hold_numbers = {hold_id: number for hold_id, number in self._hold_numbers.items() if number > counted}
