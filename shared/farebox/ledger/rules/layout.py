"""Where each thing lives in the State table."""

from farebox.dynamo.protocol import Item, from_wire, to_wire
from farebox.ledger.rules.events import Event, to_item

SWEEP_INDEX = "to_sweep"
DIRECTORY = "accounts"
ACCOUNT_PREFIX = "account#"
PURSE_PREFIX = "purse#"
RESOURCE_PREFIX = "resource#"
KEY_PREFIX = "key#"
CREDIT_PREFIX = "credit#"

# A purse's key ends in a lane, so that an account can later be spread over several items.
_LANE = 0


def partition(account: str) -> str:
    return ACCOUNT_PREFIX + account


def purse_key(account: str, resource: str | None = None) -> Item:
    prefix = PURSE_PREFIX if resource is None else f"{RESOURCE_PREFIX}{resource}#"
    return {"pk": partition(account), "sk": f"{prefix}{_LANE}"}


def is_purse(key: Item) -> bool:
    return bool(key["pk"].startswith(ACCOUNT_PREFIX) and key["sk"].startswith((PURSE_PREFIX, RESOURCE_PREFIX)))


def purse_owner(key: Item) -> tuple[str, str | None]:
    """The account and, for a resource's purse, the resource."""
    sort_key = key["sk"]
    resource = sort_key[len(RESOURCE_PREFIX) :].rpartition("#")[0] if sort_key.startswith(RESOURCE_PREFIX) else None
    return key["pk"].removeprefix(ACCOUNT_PREFIX), resource


def key_record_key(key_id: str) -> Item:
    return {"pk": KEY_PREFIX + key_id, "sk": "key"}


def reference_key(account: str, reference: str) -> Item:
    return {"pk": partition(account), "sk": CREDIT_PREFIX + reference}


def directory_key(account: str) -> Item:
    return {"pk": DIRECTORY, "sk": account}


def records_of(event: Event) -> list[Item]:
    """The items, purses aside, that an event leaves in State. A change writes them, and a replay expects them."""
    common = {"account": event.account, "last_change": event.number}
    if event.key:
        record = common | {"key": from_wire(to_wire(to_item(event.key)))}  # As it reads back: lists, not tuples.
        return [
            record | key_record_key(event.key.id),
            record | {"pk": partition(event.account), "sk": KEY_PREFIX + event.key.id},
        ]
    if event.reference is not None:
        return [common | reference_key(event.account, event.reference) | {"event": to_item(event)}]
    if event.type == "account.created":
        return [common | directory_key(event.account) | {"created_at": event.at}]
    return []
