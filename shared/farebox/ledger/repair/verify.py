"""Comparing State with a replay of the Ledger, while traffic runs.

State is read first. Against one read of a purse, a charge has been applied if its hold's number is at most the
purse's count and its id is no longer held; a change has been applied if its number is at most the item's last.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from farebox.dynamo.protocol import Item
from farebox.errors import NotFound, Unavailable
from farebox.ledger.repair.history import Debit, History, Place, place_of, read_history
from farebox.ledger.repair.survey import read_state
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import DAY_MS, iso
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.store import Store
from farebox.ledger.usage.checking import wrong_days
from farebox.money import dollars

# A stream keeps a record for a day, so a day's usage may still be arriving for that long after it ends.
_USAGE_IS_FINAL_MS = 2 * DAY_MS


@dataclass
class Verdict:
    account: str
    events: int
    differences: list[str]


async def verify_account(store: Store, account: str, key_items: list[Item] | None = None) -> Verdict:
    head = await store.get(store.state, layout.purse_key(PurseId(account))) or {}
    state = await read_state(store, account, key_items or [])
    history = await read_history(store, account)
    if not (state or history.event_count):
        raise NotFound(f"there is no account {account!r}: see `farebox account list`")
    last_change = _last_change(head) if head else max(history.change_numbers, default=0)

    differences = [*history.faults, *history.wrong_refunds(last_change)]
    if sorted(number for number in history.change_numbers if number <= last_change) != list(range(1, last_change + 1)):
        differences.append(f"the Ledger does not have each of changes 1 to {last_change} once")
    purse_places = {place_of(layout.purse_key(purse_id)) for purse_id in history.purse_ids}
    for place in sorted(purse_places | history.records.keys() | state.keys()):
        item = state.get(place)
        horizon = max(last_change, _last_change(item or {}))
        key = {"pk": place[0], "sk": place[1]}
        if layout.is_purse(key):
            differences += await _compare_purse(store, history, key, item, horizon)
        elif item != history.record(place, horizon):
            differences.append(f"{_describe(place)} {'differs from its events' if item else 'is missing from State'}")
    differences += await _compare_usage(store, history)
    return Verdict(account, history.event_count, differences)


async def _compare_purse(store: Store, history: History, key: Item, item: Item | None, horizon: int) -> list[str]:
    purse_id = layout.purse_owner(key)
    name = "the account" if purse_id.is_account else purse_id.label
    if item is None:
        was_created = any(number <= horizon for number in history.purses[purse_id].terms)
        return [f"{name} is missing from State"] if was_created else []
    try:
        actual = Purse.from_item(item)
        differences = list(_purse_differences(history, actual, horizon))
        # Whatever was passed over as newer than the first read must be in a second one.
        if _is_behind(history, actual) and _is_behind(history, await store.purse_by_id(purse_id) or actual):
            differences.append("it is older than the Ledger")
        if await _lacks_reminders(store, actual):
            differences.append("it has expiring credit that the sweeper cannot find")
    except Unavailable as error:
        return [str(error)]
    return [f"{name}: {difference}" for difference in differences]


def _purse_differences(history: History, actual: Purse, horizon: int) -> Iterator[str]:
    def is_applied(debit: Debit) -> bool:
        if debit.change_number:
            return debit.change_number <= actual.last_change
        return debit.stamp.number <= actual.hold_count and debit.hold_id not in actual.holds

    windows_ms = {meter.limit.name: meter.window_ms for meter in actual.meters}
    expected = history.purse(actual.id, horizon, is_applied, windows_ms)
    if expected is None or (expected.terms, expected.version) != (actual.terms, actual.version):
        yield "its status or limits differ from its events"
        return
    if expected.members != actual.members:
        yield f"it counts {actual.members} members, but its events give {expected.members}"
    if (expected.schedule, expected.spent) != (actual.schedule, {ms: n for ms, n in actual.spent.items() if n}):
        yield "its expiring credit differs from its events"
    held = sum(actual.holds.values())
    if actual.held != held:
        yield f"held is {dollars(actual.held)}, but its holds add up to {dollars(held)}"
    if actual.holds and not actual.is_marked:
        yield "it has open holds that the sweeper cannot find"
    for should, has in zip(expected.meters, actual.meters, strict=True):
        label = has.limit.name
        if has.is_money and (has.left, has.window_ms) != (should.left, should.window_ms):
            yield f"{label} has {dollars(has.left)} left, but its events give {dollars(should.left)}"
        elif has.is_money and has.room != should.left - held:
            yield f"{label} has {dollars(has.room)} available, but its events give {dollars(should.left - held)}"
    for hold_id, placed in history.open_holds.items():
        stamp = placed.stamps.get(actual.id)
        if stamp and stamp.number <= actual.hold_count and actual.holds.get(hold_id) != placed.hold_nanos:
            yield f"the open hold of {placed.generation_id} is missing or altered"


async def _lacks_reminders(store: Store, purse: Purse) -> bool:
    wanted = {lot.reference: layout.reminders_of(purse.account, lot)[-1] for lot in purse.schedule.lots}
    found = await store.get_many(store.state, [{"pk": each["pk"], "sk": each["sk"]} for each in wanted.values()])
    missing = wanted.keys() - {reminder["reference"] for reminder in found}
    # A reminder goes once its grant has been written off, which may have happened since the purse was read.
    return bool(missing) and any(map((await store.purse_by_id(purse.id) or purse).schedule.lot, missing))


def _is_behind(history: History, purse: Purse) -> bool:
    debits = history.purses[purse.id].debits
    changes = history.change_numbers if purse.id.is_account else [debit.change_number for debit in debits]
    holds = [debit.stamp.number for debit in debits if not debit.change_number]
    return max(changes, default=0) > purse.last_change or max(holds, default=0) > purse.hold_count


async def _compare_usage(store: Store, history: History) -> list[str]:
    first_open_day = iso(store.now_ms() - _USAGE_IS_FINAL_MS + DAY_MS)[:10]
    wrong = await wrong_days(store, history.account, history.usage, first_open_day)
    if wrong:  # A late settlement may have added to an old day since the history was read.
        newer = await read_history(store, history.account)
        moved = {row.day for row, figures in newer.usage.items() if figures != history.usage.get(row)}
        wrong = [day for day in wrong if day not in moved]
    return [f"usage for {day} differs from its events: try `ledger rebuild --usage`" for day in wrong]


def _last_change(item: Item) -> int:
    number = item.get("last_change")
    return number if type(number) is int and 0 <= number < 10**8 else 0


def _describe(place: Place) -> str:
    if place[0] == layout.DIRECTORY:
        return "its line in the list of accounts"
    return (place[0] if place[0].startswith(layout.KEY_PREFIX) else place[1]).replace("#", " ", 1)
