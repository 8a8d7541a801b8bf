"""Refusing cheaply on a crowded purse: one with so many open holds that even a failed write to it is dear.

- Requests in one process share each look at it, which reads it and applies the requests that have ended.
- A look that ends in a 429 is noted in one small item, for every process. Any change to the account wipes that item.
- For a moment after a key has had a true 429, its requests read the note, and are refused again if it says so. A key
  that is being served never reads it.
"""

from contextlib import suppress
from dataclasses import dataclass
from zlib import crc32

from farebox.concurrency import SharedRuns
from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Item, TableError
from farebox.ledger.callers import Caller
from farebox.ledger.rules import layout
from farebox.ledger.rules.purse import Damaged, Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.shortfall import Cause, Shortfall, shortfall_of
from farebox.ledger.settlement import ended, settle
from farebox.ledger.store import Store

_CROWD_HOLDS = 50
_NOTE_LIFE_MS = 1_000
_RENEW_AFTER_MS = 700  # By one process, so that the others do not all look at once when the note lapses.
_RECALL_MS = 2_000  # Long enough for a caller who obeys Retry-After.
_NOTES_PER_ACCOUNT = 3  # As many as one read unit covers.
_MAX_REFUSED = 10_000


def is_crowded(purse: Purse) -> bool:
    return purse.open_holds >= _CROWD_HOLDS


@dataclass(slots=True)
class Look:
    at_ms: int  # When it began.
    account: Purse  # Read first, so that `purse` has every change that this has.
    purse: Purse
    is_noted: bool = False


class Crowds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._looks: SharedRuns[Look] = SharedRuns()
        self._refused: dict[str, tuple[PurseId, int]] = {}  # By key id: which purse refused it, and when.

    async def look(self, purse_id: PurseId) -> Look:
        store = self._store

        async def job() -> Look:
            at_ms = store.now_ms()
            account = await store.purse(purse_id.account)
            purse = account if purse_id.is_account else await store.purse_by_id(purse_id)
            if account is None or purse is None:
                raise Damaged(purse_id.account)
            return Look(at_ms, account, await settle(store, purse, await ended(store, purse)))

        return await self._looks.run(purse_id, job)

    async def note_refusal(self, caller: Caller, look: Look, shortfall: Shortfall) -> None:
        """The purse that fell short is the look's, as it was then or since."""
        if not (shortfall.passes and is_crowded(shortfall.purse)):
            return
        self._refused.pop(caller.key.id, None)
        if len(self._refused) >= _MAX_REFUSED:
            del self._refused[next(iter(self._refused))]
        self._refused[caller.key.id] = shortfall.purse.id, self._store.now_ms()
        if look.is_noted:
            return
        look.is_noted = True
        # The last stands for both if the purse is the account's.
        purses = {purse.id: purse.without_holds().to_item() for purse in (look.account, shortfall.purse)}
        update = Update(layout.crowd_key(caller.account_name))
        known = update.value(look.account.last_change)
        update.conditions.append(f"(attribute_not_exists(last_change) OR last_change <= {known})")
        update.set(_slot(shortfall.purse.id), {"at_ms": look.at_ms, "purses": list(purses.values())})
        with suppress(TableError):
            await self._store.update(update, once=True)

    def note_admission(self, caller: Caller) -> None:
        self._refused.pop(caller.key.id, None)

    async def refuse_again(self, caller: Caller, nanos: int | None) -> None:
        """Raises the shortfall that a crowded purse had within the last second, if it has just refused this key."""
        if (refused := self._refused.get(caller.key.id)) is None:
            return
        purse_id, refused_ms = refused
        if self._store.now_ms() - refused_ms <= _RECALL_MS and any(purse.id == purse_id for purse in caller.purses):
            look = await self._noted_look(purse_id) or await self.look(purse_id)
            now_ms = self._store.now_ms()
            shortfall, of_account = (shortfall_of(purse, nanos, now_ms) for purse in (look.purse, look.account))
            is_broke = of_account is not None and of_account.cause is Cause.NO_CREDIT
            is_full = shortfall is not None and shortfall.passes and is_crowded(look.purse)
            if shortfall and is_full and not is_broke and caller.is_current(look.account):
                await self.note_refusal(caller, look, shortfall)
                shortfall.is_recalled = True
                raise shortfall
        self._refused.pop(caller.key.id, None)

    async def _noted_look(self, purse_id: PurseId) -> Look | None:
        now_ms = self._store.now_ms()
        item = await self._store.get(self._store.state, layout.crowd_key(purse_id.account)) or {}
        note = item.get(_slot(purse_id))
        if note is None or not (now_ms - _NOTE_LIFE_MS < note["at_ms"] <= self._store.now_ms()):
            return None
        purses = [Purse.from_item(each) for each in note["purses"]]
        if purses[-1].id != purse_id:
            return None
        if now_ms - note["at_ms"] > _RENEW_AFTER_MS and await self._claim(purse_id, note):
            return None
        return Look(note["at_ms"], purses[0], purses[-1], is_noted=True)

    async def _claim(self, purse_id: PurseId, note: Item) -> bool:
        """Whether this request is the one to renew the note."""
        if "is_claimed" in note:
            return False
        slot, update = _slot(purse_id), Update(layout.crowd_key(purse_id.account))
        update.require(f"{slot}.at_ms", "=", note["at_ms"])
        update.conditions.append(f"attribute_not_exists({slot}.is_claimed)")
        update.set(f"{slot}.is_claimed", True)
        try:
            await self._store.update(update, once=True)
        except TableError:
            return False
        return True


def _slot(purse_id: PurseId) -> str:
    return f"note_{crc32((purse_id.resource or '').encode()) % _NOTES_PER_ACCOUNT}"
