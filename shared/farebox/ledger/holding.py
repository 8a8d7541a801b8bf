"""Placing a hold: one conditional update on each purse, and no transaction.

- An update is sent once. If its outcome is unknown, that id is released and the next try has a new one.
- If a purse refuses, whatever the earlier purses took is released.
- Before a refusal stands, the charges of requests that have already ended are applied, and the update is tried again.
"""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from msgspec.structs import replace

from farebox.dynamo.protocol import Busy, ConditionFailed, OutcomeUnknown, TableError
from farebox.errors import Unavailable
from farebox.ledger.callers import Caller
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import id_ms, window_start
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
    hold_number: int  # 0 for a request that takes no hold.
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
) -> Hold:
    """Raises Shortfall, Stale, or an error of the table's. Whatever was taken by then has been given back."""
    for attempt in range(_MAX_IDS):
        hold_id = store.new_id()
        placed = HoldPlaced(
            **events.header(caller.account_name, hold_id, events.HOLD_SLOT, id_ms(hold_id)),
            resource=caller.key.resource,
            key_id=caller.key.id,
            generation_id=events.GENERATION_PREFIX + hold_id,
            request_id=request_id,
            model=model,
            protocol=protocol,
            tags=tags or {},
            hold_usd=to_usd(nanos),
        )
        if hold := await _hold_in_each(store, caller.purses, placed):
            return hold
        await store.back_off(attempt)
    raise Busy("no hold was confirmed")


async def _hold_in_each(store: Store, purses: tuple[Purse, ...], placed: HoldPlaced) -> Hold | None:
    """None if an update's outcome is unknown. Sending it again could hold twice, or hold again after the release."""
    stamps: dict[Scope, Stamp] = {}
    not_before_ms = 0
    for purse in purses:
        try:
            taken = await _take(store, purse, placed)
        except OutcomeUnknown:
            await _release(store, placed, stamps | {purse.scope: Stamp(purse.version)})
            return None
        except (Shortfall, Stale, TableError, Unavailable):
            if stamps:
                with suppress(TableError):  # Then the sweeper returns it.
                    await _release(store, placed, stamps)
            raise
        stamps[purse.scope] = Stamp(purse.version, taken.hold_number)
        not_before_ms = max(not_before_ms, taken.window_ms)
    return Hold(replace(placed, purses=stamps), not_before_ms)


async def count_request(store: Store, caller: Caller) -> None:
    """For a request that takes no hold. The caller must be fresh."""
    limited = [purse for purse in caller.purses if purse.request_meters]
    # With no hold there is nothing to release, so the resource must not spend a unit that the account will refuse.
    looks_spent = len(limited) > 1 and shortfall_of(caller.account, None, store.now_ms())
    if looks_spent and (shortfall := shortfall_of(await current(store, caller.account), None, store.now_ms())):
        raise shortfall
    for purse in limited:
        await _take(store, purse, None)


async def _take(store: Store, cached: Purse, placed: HoldPlaced | None) -> _Taken:
    """Count a request in one purse and take its hold, if it has one, or raise why not."""
    catch_ups = 0
    for _ in range(_MAX_TRIES):
        now_ms = store.now_ms()
        try:
            return await _send_once(store, cached, placed, now_ms, caught_up=catch_ups > 0)
        except ConditionFailed as failure:
            if failure.item is None:
                raise Damaged(cached.account) from None
            stored = Purse.from_item(failure.item)

        if stored.version != cached.version or (cached.id.is_account and stored.epoch != cached.epoch):
            raise Stale
        cached.meters = stored.meters  # The cause may be only that another write has begun a new window.
        shortfall = shortfall_of(stored, placed.hold_nanos if placed else None, now_ms)
        if shortfall and catch_ups >= _MAX_CATCH_UPS:
            raise shortfall
        if shortfall or stored.overdraft:
            # The stream may lag, and requests that have ended must not count against this one.
            catch_ups += 1
            if ends := await ended(store, stored):
                await settle(store, stored, ends)
            elif shortfall:
                raise shortfall
    raise Busy("the purse keeps changing")


async def _send_once(store: Store, cached: Purse, placed: HoldPlaced | None, now_ms: int, *, caught_up: bool) -> _Taken:
    """The `cached` purse's windows are kept up to date, so that the next request's update fits first time."""
    update = hold_update(cached, placed, now_ms, caught_up=caught_up) if placed else request_update(cached, now_ms)
    # Noted now, since other requests share `cached` and may change it before the reply comes.
    windows_ms = [max(meter.window_ms, window_start(meter.limit.period, now_ms)) for meter in cached.meters]
    reply = await store.update(update, once=True, returning="UPDATED_NEW")
    for meter, window_ms in zip(cached.meters, windows_ms, strict=True):
        if placed or not meter.is_money:  # Without a hold, the update left the money meters alone.
            meter.window_ms = max(meter.window_ms, window_ms)
    hold_number = int(reply["hold_count"]["N"]) if placed else 0
    return _Taken(hold_number, max(windows_ms, default=0))


async def _release(store: Store, placed: HoldPlaced, stamps: dict[Scope, Stamp]) -> None:
    release = Hold(placed).released(store.now_ms(), purses=stamps, reason=events.NOT_ADMITTED)
    # After a long pause an expiry may have taken its place, and only the event in the Ledger may be applied.
    winner = release if await store.append(release) else await store.event(release.account, release.entry)
    if isinstance(winner, End):
        await settle_now(store, winner)  # So that the request rates get their unit back while it still matters.
