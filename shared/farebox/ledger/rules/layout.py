"""Where each thing lives in the State table."""

from hashlib import sha256

import msgspec

from farebox.dynamo.protocol import Item, from_wire, to_wire
from farebox.ledger.rules.clock import DAY_MS, id_floor
from farebox.ledger.rules.events import (
    AccountCreated,
    CreditAdjusted,
    CreditExpired,
    CreditGranted,
    CreditRefunded,
    KeyEvent,
    Numbered,
    to_item,
)
from farebox.ledger.rules.lots import Lot
from farebox.ledger.rules.purse_id import PurseId

SWEEP_INDEX = "to_sweep"
DIRECTORY = "accounts"
ACCOUNT_PREFIX = "account#"
PURSE_PREFIX = "purse#"
RESOURCE_PREFIX = "resource#"
KEY_PREFIX = "key#"
CREDIT_PREFIX = "credit#"
REFUND_PREFIX = "refund#"
EXPIRED_PREFIX = f"{REFUND_PREFIX}expired#"  # Refunds need both kinds, and no generation's id begins so.
DUE = "due"
CATALOGS = " catalogs"  # The Ledger's partition of published catalogs. No account's name starts with a space.

_WARNING_MS = 3 * DAY_MS

# A purse's key ends in a lane, so that an account can later be spread over several items.
_LANE = 0


def partition(account: str) -> str:
    return ACCOUNT_PREFIX + account


def purse_key(purse_id: PurseId) -> Item:
    prefix = PURSE_PREFIX if purse_id.is_account else f"{RESOURCE_PREFIX}{purse_id.resource}#"
    return {"pk": partition(purse_id.account), "sk": f"{prefix}{_LANE}"}


def is_purse(key: Item) -> bool:
    return bool(key["pk"].startswith(ACCOUNT_PREFIX) and key["sk"].startswith((PURSE_PREFIX, RESOURCE_PREFIX)))


def purse_owner(key: Item) -> PurseId:
    account = key["pk"].removeprefix(ACCOUNT_PREFIX)
    if not key["sk"].startswith(RESOURCE_PREFIX):
        return PurseId(account)
    resource, _, _lane = key["sk"].removeprefix(RESOURCE_PREFIX).rpartition("#")
    return PurseId(account, resource)


def key_record_key(key_id: str) -> Item:
    return {"pk": KEY_PREFIX + key_id, "sk": "key"}


def reference_key(account: str, reference: str) -> Item:
    return {"pk": partition(account), "sk": CREDIT_PREFIX + reference}


def refund_key(account: str, generation_id: str) -> Item:
    return {"pk": partition(account), "sk": REFUND_PREFIX + generation_id}


def directory_key(account: str) -> Item:
    return {"pk": DIRECTORY, "sk": account}


def crowd_key(account: str) -> Item:
    return {"pk": f"crowd#{account}", "sk": "looks"}


def reminders_of(account: str, lot: Lot) -> list[Item]:
    """For the sweeper, which reads them in order of time: to warn of a grant's end, and to write the grant off."""
    name = sha256(f"{account}\n{lot.reference}".encode()).hexdigest()[:24]
    return [
        {"pk": DUE, "sk": f"{id_floor(ms)}#{name}", "account": account, "reference": lot.reference, "task": task}
        for task, ms in (("warn", lot.ends_ms - _WARNING_MS), ("write_off", lot.ends_ms))
    ]


def records_of(event: Numbered) -> list[Item]:
    """The items, purses aside, that a change leaves in State. The change writes them, and a replay expects them."""
    common = {"account": event.account, "last_change": event.number}
    match event:
        case AccountCreated():
            return [common | directory_key(event.account) | {"created_at": event.at}]
        case KeyEvent(key=key):
            record = common | {"key": _as_read(key)}
            listing_key = {"pk": partition(event.account), "sk": KEY_PREFIX + key.id}
            return [record | key_record_key(key.id), record | listing_key]
        case CreditGranted() | CreditAdjusted():
            return [common | reference_key(event.account, event.reference) | {"event": _as_read(event)}]
        case CreditRefunded():
            return [common | refund_key(event.account, event.generation_id) | {"event": _as_read(event)}]
        case CreditExpired():
            place = {"pk": partition(event.account), "sk": EXPIRED_PREFIX + event.reference}
            return [common | place | {"event": _as_read(event)}]
        case _:
            return []


def _as_read(record: msgspec.Struct) -> Item:
    """With lists, not tuples."""
    return from_wire(to_wire(to_item(record)))
