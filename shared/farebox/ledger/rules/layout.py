"""Where each thing lives in the State table."""

from farebox.dynamo.protocol import Item, from_wire, to_wire
from farebox.ledger.rules.events import (
    AccountCreated,
    CreditAdjusted,
    CreditGranted,
    CreditRefunded,
    KeyEvent,
    Numbered,
    to_item,
)
from farebox.ledger.rules.purse_id import PurseId

SWEEP_INDEX = "to_sweep"
DIRECTORY = "accounts"
ACCOUNT_PREFIX = "account#"
PURSE_PREFIX = "purse#"
RESOURCE_PREFIX = "resource#"
KEY_PREFIX = "key#"
CREDIT_PREFIX = "credit#"
REFUND_PREFIX = "refund#"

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


def records_of(event: Numbered) -> list[Item]:
    """The items, purses aside, that a change leaves in State. The change writes them, and a replay expects them."""
    common = {"account": event.account, "last_change": event.number}
    match event:
        case AccountCreated():
            return [common | directory_key(event.account) | {"created_at": event.at}]
        case KeyEvent(key=key):
            record = common | {"key": from_wire(to_wire(to_item(key)))}  # As it reads back: lists, not tuples.
            listing_key = {"pk": partition(event.account), "sk": KEY_PREFIX + key.id}
            return [record | key_record_key(key.id), record | listing_key]
        case CreditGranted() | CreditAdjusted():
            return [common | reference_key(event.account, event.reference) | {"event": to_item(event)}]
        case CreditRefunded():
            return [common | refund_key(event.account, event.generation_id) | {"event": to_item(event)}]
        case _:
            return []
