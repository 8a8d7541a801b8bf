"""Each change to a purse as one conditional update.

An update is relative to whatever the item holds when it lands, so that concurrent ones never collide. It is
conditional on what it was computed from: the version of the terms, and each meter's window.
"""

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Item
from farebox.ledger.rules.clock import window_start
from farebox.ledger.rules.events import Event, to_item
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.rules.terms import Terms

# An event that rides on the purse's stream record, for settlement to append. Every other update removes it.
ANNOUNCEMENT = "announce"


def purse_update(purse: Purse, announcement: Event | None = None) -> Update:
    update = Update(purse.key)
    update.require("terms_version", "=", purse.version)
    update.conditions.append("attribute_not_exists(frozen)")
    if announcement:
        update.set(ANNOUNCEMENT, to_item(announcement))
    else:
        update.removes.append(ANNOUNCEMENT)
    return update


def request_update(purse: Purse, now_ms: int, announcement: Event | None = None) -> Update:
    """Count one request against the purse's request rates."""
    update = purse_update(purse, announcement)
    if purse.resource is None:
        update.require("epoch", "=", purse.epoch)
    for meter in purse.meters:
        if not meter.is_money:
            room = f"room_{meter.limit.name}"
            if _rolls(update, meter, window_start(meter.limit.period, now_ms)):
                update.set(room, meter.amount - 1)
            else:
                update.require(room, ">", 0)
                update.increase(room, -1)
    return update


def hold_update(purse: Purse, placed: Event, nanos: int, now_ms: int, *, caught_up: bool) -> Update:
    """An overdraft is only drawn on with every known charge applied: with no open hold, or once `caught_up`."""
    update = request_update(purse, now_ms, placed if purse.resource is None else None)
    hold = update.value(nanos)
    update.sets += f"holds.{update.name(placed.id)} = {hold}", f"held = held + {hold}"
    update.increase("hold_count", 1)
    update.set("sweep", "#".join(purse.key.values()))
    update.require("size(holds)", "<", purse.terms.max_open_holds)
    overdraft = purse.overdraft
    for meter in purse.meters:
        if not meter.is_money:
            continue
        room, left = f"room_{meter.limit.name}", f"left_{meter.limit.name}"
        if _rolls(update, meter, window_start(meter.limit.period, now_ms)):
            spare = meter.amount - nanos
            with_overdraft = spare + overdraft * (meter.amount > 0)
            update.require("held", "<=", with_overdraft if caught_up else max(spare, min(with_overdraft, 0)))
            update.set(left, meter.amount)
            update.sets.append(f"{room} = {update.value(spare)} - held")
            continue
        fits = f"{room} >= {hold}"
        if overdraft:
            zero = update.value(0)
            is_current = "" if caught_up else f" AND held = {zero}"
            fits = f"({fits} OR {left} > {zero} AND {room} >= {update.value(nanos - overdraft)}{is_current})"
        update.conditions.append(fits)
        update.sets.append(f"{room} = {room} - {hold}")
    return update


def add_settlement(update: Update, purse: Purse, events: list[Event]) -> None:
    """Return the events' holds and make their charges. Requiring each hold is what makes a repeat do nothing."""
    after = purse.settled(events)
    for hold_id in [hold_id for hold_id in purse.holds if hold_id not in after.holds]:
        path = f"holds.{update.name(hold_id)}"
        update.conditions.append(f"attribute_exists({path})")
        update.removes.append(path)
    returned = purse.held - after.held
    update.increase("held", -returned)
    if after.last_charge_ms > purse.last_charge_ms:
        update.require("last_charge_ms", "<=", after.last_charge_ms)
        update.set("last_charge_ms", after.last_charge_ms)
    for old, new in zip(purse.meters, after.meters, strict=True):
        if not old.is_money and old == new:
            continue
        room, left = f"room_{old.limit.name}", f"left_{old.limit.name}"
        if _rolls(update, old, new.window_ms):
            update.set(left, new.left)
            update.sets.append(f"{room} = {update.value(new.left + returned)} - held")
        else:
            update.increase(left, new.left - old.left)
            update.increase(room, new.room - old.room)


def add_terms(update: Update, purse: Purse, terms: Terms, version: int) -> None:
    """A changed limit keeps what it has counted. A new one starts at its amount less the open holds."""
    update.set("terms", to_item(terms))
    update.set("terms_version", version)
    kept = {meter.limit.name: meter for meter in purse.meters}
    for meter in Purse.opened(purse.account, purse.resource, terms, version).meters:
        name = meter.limit.name
        if old := kept.pop(name, None):
            update.increase(f"room_{name}", meter.amount - old.amount)
            update.increase(f"left_{name}", (meter.amount - old.amount) * meter.is_money)
            continue
        if meter.is_money:
            # No charge that this limit would count may have been applied before it exists.
            update.require("last_charge_ms", "<", meter.limit.since_ms)
            update.set(f"left_{name}", meter.amount)
            update.sets.append(f"room_{name} = {update.value(meter.amount)} - held")
        else:
            update.set(f"room_{name}", meter.amount)
        if meter.limit.period:
            update.set(f"window_{name}", 0)  # Its first use rolls it, so an operator's clock cannot set it ahead.
    update.removes += [f"{part}_{name}" for name in kept for part in ("room", "left", "window")]


def unmark_update(key: Item) -> Update:
    """Take an idle purse out of the sweeper's index."""
    update = Update(key)
    update.require("size(holds)", "=", 0)
    update.removes += "sweep", ANNOUNCEMENT
    return update


def _rolls(update: Update, meter: Meter, start_ms: int) -> bool:
    """Make the update conditional on the meter's window, moving that forward if `start_ms` is later."""
    if meter.limit.period is None:
        return False
    window = f"window_{meter.limit.name}"
    if start_ms <= meter.window_ms:
        update.require(window, "=", meter.window_ms)
        return False
    update.require(window, "<", start_ms)
    update.set(window, start_ms)
    return True
