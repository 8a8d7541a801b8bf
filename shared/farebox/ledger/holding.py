"""Placing a hold: one conditional update on each purse, and no transaction."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Busy, ConditionFailed, Item, OutcomeUnknown, TableError
from farebox.errors import Unavailable
from farebox.ledger.callers import Caller
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import id_ms, iso, window_start
from farebox.ledger.rules.events import Event, Scope, Stamp
from farebox.ledger.rules.purse import Damaged, Purse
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
    placed: Event
    # The latest window that it was taken from. A slow clock must not date the charge into an earlier one.
    not_before_ms: int

    @property
    def generation_id(self) -> str:
        return events.GENERATION_PREFIX + self.placed.id

    @property
    def usd(self) -> Decimal:
        assert self.placed.hold_usd is not None
        return self.placed.hold_usd

    def settled(self, now_ms: int, **details: object) -> Event:
        return self._end(events.SETTLED, now_ms, **details)

    def released(self, now_ms: int, **details: object) -> Event:
        return self._end(events.RELEASED, now_ms, **details)

    def _end(self, event_type: str, now_ms: int, **details: object) -> Event:
        at = iso(max(now_ms, self.not_before_ms))
        return self.placed.but(type=event_type, entry=f"{self.placed.id}#{events.END_SLOT}", at=at, **details)


async def place_hold(store: Store, caller: Caller, nanos: int, *, model: str, protocol: str, request_id: str) -> Hold:
    """Raises Shortfall, Stale, or an error of the table's. Whatever was taken by then has been given back."""
    for attempt in range(_MAX_IDS):
        hold_id = store.new_id()
        placed = Event(
            account=caller.account.account,
            entry=f"{hold_id}#{events.HOLD_SLOT}",
            type=events.PLACED,
            at=iso(id_ms(hold_id)),
            schema_version=events.SCHEMA_VERSION,
            resource=caller.key.resource,
            key_id=caller.key.id,
            generation_id=events.GENERATION_PREFIX + hold_id,
            request_id=request_id,
            model=model,
            protocol=protocol,
            hold_usd=to_usd(nanos),
        )
        stamps: dict[Scope, Stamp] = {}
        not_before_ms = 0
        try:
            for purse in caller.purses:
                stamps[purse.scope] = Stamp(purse.version)
                reply, window_ms = await _take(store, purse, nanos, partial(hold_update, purse, placed, nanos))
                not_before_ms = max(not_before_ms, window_ms)
                stamps[purse.scope] = Stamp(purse.version, int(reply["hold_count"]["N"]))
        except OutcomeUnknown:
            # Sending it again could hold twice, or hold again after the release. The next try has a new id.
            await _release(store, placed.but(purses=stamps))
            await store.back_off(attempt)
        except (Shortfall, Stale, TableError, Unavailable):
            stamps.popitem()
            if stamps:
                with suppress(TableError):  # Then the sweeper returns it.
                    await _release(store, placed.but(purses=stamps))
            raise
        else:
            return Hold(placed.but(purses=stamps), not_before_ms)
    raise Busy("no hold was confirmed")


async def count_request(store: Store, caller: Caller) -> None:
    """For a request that takes no hold. The caller must be fresh."""
    limited = [purse for purse in caller.purses if not all(meter.is_money for meter in purse.meters)]
    looks_spent = len(limited) > 1 and shortfall_of(caller.account, None, store.now_ms())
    if looks_spent and (shortfall := shortfall_of(await current(store, caller.account), None, store.now_ms())):
        raise shortfall  # Before the resource spends a request on it.
    for purse in limited:
        await _take(store, purse, None, lambda now_ms, caught_up, purse=purse: request_update(purse, now_ms))


async def _take(store: Store, purse: Purse, nanos: int | None, build: Callable[..., Update]) -> tuple[Item, int]:
    """Write to one purse. Returns the reply, and the start of the latest window that the write was counted in.

    The cached `purse`'s windows are kept up to date, so that the next write fits first time.
    """
    catch_ups = 0
    for _ in range(_MAX_TRIES):
        now_ms = store.now_ms()
        # Noted now, since other requests share `purse` and may change it before the reply comes.
        windows_ms = [max(meter.window_ms, window_start(meter.limit.period, now_ms)) for meter in purse.meters]
        try:
            reply = await store.update(build(now_ms, caught_up=catch_ups > 0), once=True, returning="UPDATED_NEW")
        except ConditionFailed as failure:
            if failure.item is None:
                raise Damaged(purse.account) from None
            seen = Purse.from_item(failure.item)
        else:
            for meter, window_ms in zip(purse.meters, windows_ms, strict=True):
                if nanos is not None or not meter.is_money:
                    meter.window_ms = max(meter.window_ms, window_ms)
            return reply, max(windows_ms, default=0)

        if seen.version != purse.version or (purse.resource is None and seen.epoch != purse.epoch):
            raise Stale
        purse.meters = seen.meters
        shortfall = shortfall_of(seen, nanos, now_ms)
        if shortfall and catch_ups >= _MAX_CATCH_UPS:
            raise shortfall
        if shortfall or seen.overdraft:
            # The stream may lag, and requests that have ended must not count against this one.
            catch_ups += 1
            if finished := await ended(store, seen):
                await settle(store, seen, finished)
            elif shortfall:
                raise shortfall
    raise Busy("the purse keeps changing")


async def _release(store: Store, placed: Event) -> None:
    released = Hold(placed, 0).released(store.now_ms(), reason=events.NOT_ADMITTED)
    # After a long pause an expiry may have taken its place, and only the event in the Ledger may be applied.
    if ending := released if await store.append(released) else await store.event(released.account, released.entry):
        await settle_now(store, ending)  # So that the request rates get their unit back while it still matters.
