"""Each change to a purse as one conditional update.

An update is relative to whatever the item holds when it lands, so that concurrent ones never collide. It is
conditional on what it was computed from: the version of the terms, and each meter's window.

A function named `..._update` makes an update, and one named `add_...` puts more into it.
"""

from collections.abc import Sequence

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Item
from farebox.ledger.rules.epochs import require_spared
from farebox.ledger.rules.events import Charge, End, GenerationSettledLate, HoldPlaced, to_item
from farebox.ledger.rules.lots import Schedule
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.rules.terms import Terms

# An event that rides on the purse's stream record, for settlement to append. Every other update removes it.
ANNOUNCEMENT = "announce"


def purse_update(purse: Purse, announcement: HoldPlaced | None = None) -> Update:
    """What every update of a purse begins with."""
    update = Update(purse.key)
    update.require("terms_version", "=", purse.version)
    update.conditions.append("attribute_not_exists(frozen)")
    if announcement:
        update.set(ANNOUNCEMENT, to_item(announcement))
    else:
        update.removes.append(ANNOUNCEMENT)
    return update


def request_update(purse: Purse, marks: Sequence[str], now_ms: int, announcement: HoldPlaced | None = None) -> Update:
    """Count one request against the purse's request rates. `marks` are those of its caller."""
    update = purse_update(purse, announcement)
    if purse.id.is_account:
        require_spared(update, marks, purse.epoch)
    for meter in purse.request_meters:
        room = f"room_{meter.limit.name}"
        start_ms = meter.limit.window_start(now_ms)
        if _is_new_window(meter, start_ms):
            _enter_window(update, meter, start_ms)
            update.set(room, meter.amount - 1)
        else:
            _stay_in_window(update, meter)
            update.require(room, ">", 0)
            update.increase(room, -1)
    return update


def hold_update(purse: Purse, marks: Sequence[str], placed: HoldPlaced, now_ms: int, *, caught_up: bool) -> Update:
    """Count the request, and take its hold from the room of every money meter.

    An overdraft is only drawn on with every known charge applied: with no open hold, or once `caught_up`.
    """
    nanos = placed.hold_nanos
    update = request_update(purse, marks, now_ms, announcement=placed if purse.id.is_account else None)
    update.require("size(holds)", "<", purse.terms.max_open_holds)
    update.set(f"holds.{update.name(placed.id)}", nanos)
    update.increase("held", nanos)
    update.increase("hold_count", 1)
    update.set("sweep", "#".join(purse.key.values()))
    for meter in purse.money_meters:
        start_ms, shift = meter.limit.window_start(now_ms), purse.shift_of(meter, now_ms)
        if _is_new_window(meter, start_ms):
            _enter_window(update, meter, start_ms)
            _hold_from_whole_amount(update, meter, nanos, shift, purse.overdraft, caught_up)
        else:
            _stay_in_window(update, meter)
            _hold_from_room(update, meter, nanos, shift, purse.overdraft, caught_up)
    return update


def _hold_from_room(update: Update, meter: Meter, nanos: int, shift: int, overdraft: int, caught_up: bool) -> None:
    room, left = f"room_{meter.limit.name}", f"left_{meter.limit.name}"
    fits = f"{room} >= {update.value(nanos - shift)}"
    if overdraft:
        fits_with_overdraft = f"{left} > {update.value(-shift)} AND {room} >= {update.value(nanos - shift - overdraft)}"
        if not caught_up:
            fits_with_overdraft += f" AND held = {update.value(0)}"
        fits = f"({fits} OR {fits_with_overdraft})"
    update.conditions.append(fits)
    update.increase(room, -nanos)


def _hold_from_whole_amount(
    update: Update, meter: Meter, nanos: int, shift: int, overdraft: int, caught_up: bool
) -> None:
    """A new window has no charges, so the hold fits if the other open holds fit beside it."""
    spare = meter.amount - nanos
    spare_with_overdraft = spare + shift + (overdraft if meter.amount + shift > 0 else 0)
    if not caught_up:  # Then the overdraft is for a purse that holds nothing else.
        spare_with_overdraft = min(spare_with_overdraft, 0)
    update.require("held", "<=", max(spare + shift, spare_with_overdraft))
    update.set(f"left_{meter.limit.name}", meter.amount)
    update.sets.append(f"room_{meter.limit.name} = {update.value(spare)} - held")


def add_settlement(update: Update, purse: Purse, events: Sequence[End | GenerationSettledLate]) -> None:
    """Return the events' holds and make their charges. Requiring each hold is what makes a repeat do nothing."""
    after = purse.settled(events)
    returned_ids = [hold_id for hold_id in purse.holds if hold_id not in after.holds]
    for hold_id in returned_ids:
        path = f"holds.{update.name(hold_id)}"
        update.conditions.append(f"attribute_exists({path})")
        update.removes.append(path)
    returned_nanos = purse.held - after.held
    update.increase("held", -returned_nanos)
    if after.last_charge_ms > purse.last_charge_ms:
        update.require("last_charge_ms", "<=", after.last_charge_ms)
        update.set("last_charge_ms", after.last_charge_ms)
    for stretch_ms, nanos in after.spent.items():
        _add_spent(update, stretch_ms, nanos - purse.spent.get(stretch_ms, 0))
    for old, new in zip(purse.meters, after.meters, strict=True):
        if not old.is_money and old == new:
            continue
        room, left = f"room_{old.limit.name}", f"left_{old.limit.name}"
        if _is_new_window(old, new.window_ms):
            _enter_window(update, old, new.window_ms)
            update.set(left, new.left)
            # `held` is read as it was before this update, so it still has the holds that are being returned.
            update.sets.append(f"{room} = {update.value(new.left + returned_nanos)} - held")
        else:
            _stay_in_window(update, old)
            update.increase(left, new.left - old.left)
            update.increase(room, new.room - old.room)


def add_amount(update: Update, meter: Meter, nanos: int) -> None:
    """Leave more, or less, of a money meter."""
    update.increase(f"left_{meter.limit.name}", nanos)
    update.increase(f"room_{meter.limit.name}", nanos)


def _add_spent(update: Update, stretch_ms: int, nanos: int) -> None:
    if nanos:
        path = f"spent.{update.name(str(stretch_ms))}"
        update.sets.append(f"{path} = if_not_exists({path}, {update.value(0)}) + {update.value(nanos)}")


def add_schedule(update: Update, purse: Purse, schedule: Schedule, version: int) -> None:
    """The new version stops any hold that was worked out from the old schedule."""
    update.set("schedule", to_item(schedule))
    update.set("terms_version", version)
    if not (purse.schedule.lots and schedule.lots):
        update.set("spent", {})
    else:
        update.removes += [f"spent.{update.name(str(ms))}" for ms in _closed_stretches(purse.schedule, schedule)]


def _closed_stretches(old: Schedule, new: Schedule) -> list[int]:
    """Whether or not they had a sum when the purse was read."""
    moments = {ms for lot in old.lots for ms in (lot.starts_ms, lot.ends_ms)}
    return sorted(ms for ms in moments if old.has_stretch(ms) and not new.has_stretch(ms))


def add_refund(update: Update, purse: Purse, charge: Charge, credit_nanos: int) -> None:
    """Undo a charge that the purse has taken. A meter that has moved on to another window gets nothing."""
    for meter in purse.meters_counting(charge):
        _stay_in_window(update, meter)
        add_amount(update, meter, credit_nanos if meter.limit.kind == "credit" else charge.charge_nanos)
    if stretch_ms := purse.open_stretch_of(charge):
        _add_spent(update, stretch_ms, -charge.charge_nanos)


def add_terms(update: Update, purse: Purse, terms: Terms, version: int) -> None:
    """A changed limit keeps what it has counted. A new one starts at its amount less the open holds."""
    update.set("terms", to_item(terms))
    update.set("terms_version", version)
    old_meters = {meter.limit.name: meter for meter in purse.meters}
    for meter in Purse.unused(purse.id, terms, version).meters:
        old = old_meters.pop(meter.limit.name, None)
        if old is None:
            _add_meter(update, meter)
            continue
        if _is_new_window(old, meter.window_ms):  # Its zone changes in a window that it has not used yet.
            _enter_window(update, old, meter.window_ms)
            _fill(update, meter)
            continue
        if meter.limit.bridge_ms != old.limit.bridge_ms:
            _stay_in_window(update, old)
            if meter.limit.window_end(old.window_ms) < old.limit.window_end(old.window_ms):
                update.require(f"room_{old.limit.name}", "=", old.amount)  # Only a window that is unused ends sooner.
        if meter.is_money:
            add_amount(update, meter, meter.amount - old.amount)
        else:
            update.increase(f"room_{meter.limit.name}", meter.amount - old.amount)
    for name in old_meters:  # Those that the new terms lack.
        update.removes += f"room_{name}", f"left_{name}", f"window_{name}"


def _add_meter(update: Update, meter: Meter) -> None:
    if meter.is_money:
        # No charge that this limit would count may have been applied before it exists.
        update.require("last_charge_ms", "<", meter.limit.since_ms)
    _fill(update, meter)
    if meter.limit.period:
        # Its first use rolls it, so an operator's clock cannot set it ahead.
        update.set(f"window_{meter.limit.name}", 0)


def _fill(update: Update, meter: Meter) -> None:
    name = meter.limit.name
    if meter.is_money:
        update.set(f"left_{name}", meter.amount)
        update.sets.append(f"room_{name} = {update.value(meter.amount)} - held")
    else:
        update.set(f"room_{name}", meter.amount)


def unmark_update(key: Item) -> Update:
    """Take an idle purse out of the sweeper's index."""
    update = Update(key)
    update.require("size(holds)", "=", 0)
    update.removes += "sweep", ANNOUNCEMENT
    return update


def _is_new_window(meter: Meter, start_ms: int) -> bool:
    return start_ms > meter.window_ms


def _enter_window(update: Update, meter: Meter, start_ms: int) -> None:
    """Only the first write of a window may refill the meter."""
    window = f"window_{meter.limit.name}"
    update.require(window, "<", start_ms)
    update.set(window, start_ms)


def _stay_in_window(update: Update, meter: Meter) -> None:
    if meter.limit.period:
        update.require(f"window_{meter.limit.name}", "=", meter.window_ms)
