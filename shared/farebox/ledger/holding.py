"""Placing a hold: one conditional update on each purse, and no transaction.

- An update is sent once. If its outcome is unknown, that id is released and the next try has a new one.
- If a purse refuses, the earlier purses give back what they took. Nothing else knew of that hold, so it has no event.
- Before a refusal stands, the charges of requests that have already ended are applied, and the update is tried again.
"""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from farebox.dynamo.protocol import Busy, ConditionFailed, OutcomeUnknown, TableError
from farebox.errors import Unavailable
from farebox.ledger.callers import Caller
from farebox.ledger.changes import read_purse
from farebox.ledger.crowds import Crowds, Look, is_crowded
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import id_ms
from farebox.ledger.rules.events import End, GenerationSettled, HoldPlaced, HoldReleased, Stamp
from farebox.ledger.rules.purse import Damaged, Purse
from farebox.ledger.rules.purse_id import Scope
from farebox.ledger.rules.purse_updates import hold_update, request_update
from farebox.ledger.rules.shortfall import Shortfall, shortfall_of
from farebox.ledger.settlement import current, ended, settle, settle_now
from farebox.ledger.store import Store
from farebox.money import to_usd

_MAX_IDS = 4
_MAX_TRIES = 12
_MAX_CATCH_UPS = 3


class Stale(Exception):
    """The caller's key or terms have changed since they were read."""


@dataclass(frozen=True, slots=True)
class Hold:
    placed: HoldPlaced
    # The latest window that it was taken from. A slow clock must not date the charge into an earlier one.
    not_before_ms: int = 0

    @property
    def generation_id(self) -> str:
        return self.placed.generation_id

    @property
    def usd(self) -> Decimal:
        return self.placed.hold_usd

    def settled(self, now_ms: int, **details: Any) -> GenerationSettled:
        """`details` are the fields that the event has beyond those of the hold, or in their place."""
        return self.placed.as_a(GenerationSettled, **self._end_header(now_ms), **details)

    def released(self, now_ms: int, **details: Any) -> HoldReleased:
        return self.placed.as_a(HoldReleased, **self._end_header(now_ms), **details)

    def _end_header(self, now_ms: int) -> events.Header:
        return events.header(self.placed.account, self.placed.id, events.END_SLOT, max(now_ms, self.not_before_ms))


class _Taken(NamedTuple):
    stamp: Stamp  # With no number, for a request that takes no hold.
    window_ms: int  # The start of the latest window that it was counted in.


async def place_hold(
    store: Store,
    caller: Caller,
    nanos: int,
    *,
    model: str,
    protocol: str,
    request_id: str,
    tags: dict[str, str] | None = None,
    crowds: Crowds | None = None,
) -> Hold:
    """Raises Shortfall, Stale, or an error of the table's. Whatever was taken by then has been given back."""
    crowds = crowds or Crowds(store)
    await crowds.refuse_again(caller, nanos)
    for attempt in range(_MAX_IDS):
        hold_id = store.new_id()
        placed = HoldPlaced(
            **events.header(caller.account_name, hold_id, events.HOLD_SLOT, id_ms(hold_id)),
            resource=caller.key.resource,
            team=caller.team_name,
            key_id=caller.key.id,
            generation_id=events.GENERATION_PREFIX + hold_id,
            request_id=request_id,
            model=model,
            protocol=protocol,
            tags=tags or {},
            hold_usd=to_usd(nanos),
        )
        if hold := await _hold_in_each(store, crowds, caller, placed):
            crowds.note_admission(caller)
            return hold
        await store.back_off(attempt)
    raise Busy("no hold was confirmed")


async def _hold_in_each(store: Store, crowds: Crowds, caller: Caller, placed: HoldPlaced) -> Hold | None:
    """None if an update's outcome is unknown. Sending it again could hold twice, or hold again after the release."""
    stamps: dict[Scope, Stamp] = {}
    not_before_ms = 0
    for purse in caller.purses:
        scope = caller.scope_of(purse)
        try:
            taken = await _take(store, crowds, caller, purse, placed)
        except OutcomeUnknown:
            await _release(store, placed, stamps | {scope: Stamp(purse.version)})
            return None
        except (Shortfall, Stale, TableError, Unavailable):
            if stamps:
                await _give_back(store, caller, placed, stamps)
            raise
        stamps[scope] = taken.stamp
        not_before_ms = max(not_before_ms, taken.window_ms)
    return Hold(replace(placed, purses=stamps), not_before_ms)


async def count_request(store: Store, caller: Caller, crowds: Crowds) -> None:
    """For a request that takes no hold. The caller must be fresh."""
    await crowds.refuse_again(caller, None)
    limited = [purse for purse in caller.purses if purse.request_meters]
    # With no hold there is nothing to give back, so no purse may spend a unit that a later one will refuse.
    for purse in limited[1:]:
        read = purse if purse.id.is_account else await read_purse(store, *purse.id)
        looks_spent = shortfall_of(read, None, store.now_ms())
        if looks_spent and (shortfall := shortfall_of(await current(store, read), None, store.now_ms())):
            raise shortfall
    for purse in limited:
        await _take(store, crowds, caller, purse, None)
    crowds.note_admission(caller)


async def _take(store: Store, crowds: Crowds, caller: Caller, cached: Purse, placed: HoldPlaced | None) -> _Taken:
    """Count a request in one purse and take its hold, if it has one, or raise why not."""
    nanos = placed.hold_nanos if placed else None
    catch_ups = 0
    look: Look | None = None
    for _ in range(_MAX_TRIES):
        now_ms = store.now_ms()
        try:
            return await _send_once(store, caller, cached, placed, now_ms, caught_up=catch_ups > 0)
        except ConditionFailed as failure:
            if failure.item is None:
                raise Damaged(cached.account) from None
            stored = Purse.from_item(failure.item)

        _refresh(caller, cached, stored)
        shortfall = shortfall_of(stored, nanos, now_ms)
        if shortfall and look:
            await crowds.note_refusal(caller, look, shortfall)
            raise shortfall
        if shortfall and catch_ups >= _MAX_CATCH_UPS:
            raise shortfall
        if look or not (shortfall or stored.overdraft):
            continue
        # The stream may lag, and requests that have ended must not count against this one.
        catch_ups += 1
        if is_crowded(stored):
            look = await crowds.look(stored.id)
            _refresh(caller, cached, look.purse)
            shortfall = shortfall_of(look.purse, nanos, store.now_ms())
            if shortfall and shortfall.passes:
                await crowds.note_refusal(caller, look, shortfall)
                raise shortfall
        elif ends := await ended(store, stored):
            await settle(store, stored, ends)
        elif shortfall:
            raise shortfall
    raise Busy("the purse keeps changing")


def _refresh(caller: Caller, cached: Purse, stored: Purse) -> None:
    """An update may fail only because another has begun a new window, or expiring credit has moved."""
    if not (caller.is_current(stored) if cached.id.is_account else stored.version == cached.version):
        raise Stale
    cached.version, cached.epoch = stored.version, stored.epoch
    cached.meters, cached.schedule, cached.spent = [copy(each) for each in stored.meters], stored.schedule, stored.spent


async def _send_once(
    store: Store, caller: Caller, cached: Purse, placed: HoldPlaced | None, now_ms: int, *, caught_up: bool
) -> _Taken:
    """The `cached` purse's windows are kept up to date, so that the next request's update fits first time."""
    if placed:
        update = hold_update(cached, caller.marks, placed, now_ms, caught_up=caught_up)
    else:
        update = request_update(cached, caller.marks, now_ms)
    # Noted now, since other requests share `cached` and may change it before the reply comes.
    windows_ms = [max(meter.window_ms, meter.limit.window_start(now_ms)) for meter in cached.meters]
    version, stretch_ms = cached.version, cached.schedule.stretch_at(now_ms)
    reply = await store.update(update, once=True, returning="UPDATED_NEW")
    for meter, window_ms in zip(cached.meters, windows_ms, strict=True):
        if placed or not meter.is_money:  # Without a hold, the update left the money meters alone.
            meter.window_ms = max(meter.window_ms, window_ms)
    hold_number = int(reply["hold_count"]["N"]) if placed else 0
    return _Taken(Stamp(version, hold_number, stretch_ms), max(windows_ms, default=0))


async def _give_back(store: Store, caller: Caller, placed: HoldPlaced, stamps: dict[Scope, Stamp]) -> None:
    """For a hold that is known never to have reached the account's purse."""
    release = Hold(placed).released(store.now_ms(), purses=stamps, reason=events.NOT_ADMITTED)
    try:
        for cached in caller.purses[: len(stamps)]:
            # The update is relative, so the cached purse serves without a read, once it is in the hold's windows.
            purse = cached.at(id_ms(placed.id))
            purse.holds = {placed.id: placed.hold_nanos}
            await settle(store, purse, [release])
    except (TableError, Unavailable):
        with suppress(TableError):  # Then the sweeper returns it.
            await _release(store, placed, stamps)


async def _release(store: Store, placed: HoldPlaced, stamps: dict[Scope, Stamp]) -> None:
    release = Hold(placed).released(store.now_ms(), purses=stamps, reason=events.NOT_ADMITTED)
    # After a long pause an expiry may have taken its place, and only the event in the Ledger may be applied.
    winner = release if await store.append(release) else await store.event(release.account, release.entry)
    if isinstance(winner, End):
        await settle_now(store, winner)  # So that the request rates get their unit back while it still matters.
