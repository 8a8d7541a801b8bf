"""Finding the accounts, and everything that State holds for one of them."""

from collections import defaultdict
from typing import NamedTuple

from farebox.dynamo.protocol import Item
from farebox.errors import NotFound
from farebox.ledger.repair.history import Place, place_of
from farebox.ledger.rules import layout
from farebox.ledger.store import Store
from farebox.ledger.usage.day_rows import account_of
from farebox.ledger.usage.rows import ROW_PREFIX


async def has_events(store: Store, account: str) -> bool:
    return await anext(store.query(store.ledger, account, page_size=1), None) is not None


class Survey(NamedTuple):
    """The accounts, and the places of the key items and usage rows that claim to be each one's."""

    accounts: list[str]
    keys: dict[str, list[Item]]
    usage: dict[str, list[Item]]


async def survey(store: Store, only: str | None = None) -> Survey:
    """Every account that either table knows of, or `only` that one. Scans State, and without `only` the Ledger."""
    accounts = set()
    keys, usage = defaultdict(list), defaultdict(list)
    async for item in store.scan(store.state, "pk", "sk", "account"):
        place = {"pk": item["pk"], "sk": item["sk"]}
        if item["pk"].startswith(layout.ACCOUNT_PREFIX):
            accounts.add(item["pk"].removeprefix(layout.ACCOUNT_PREFIX))
        elif item["pk"] == layout.DIRECTORY:
            accounts.add(item["sk"])
        elif item["pk"].startswith(layout.KEY_PREFIX):
            keys[str(item.get("account") or item["pk"])].append(place)
        elif item["pk"].startswith(ROW_PREFIX):
            usage[account_of(item)].append(place)
    accounts |= keys.keys()
    if only is None:
        accounts |= {item["account"] async for item in store.scan(store.ledger, "account")} - {layout.CATALOGS}
    elif only in accounts or await has_events(store, only):
        accounts = {only}
    else:
        raise NotFound(f"there is no account {only!r} in either table")
    return Survey(sorted(accounts), keys, usage)


async def read_state(store: Store, account: str, key_items: list[Item]) -> dict[Place, Item]:
    """Everything in State that is this account's, usage aside."""
    items = [item async for item in store.state_items(layout.partition(account))]
    key_ids = {item["sk"] for item in items if item["sk"].startswith(layout.KEY_PREFIX)}
    key_ids |= {item["pk"] for item in key_items}
    elsewhere = [layout.key_record_key(key_id.removeprefix(layout.KEY_PREFIX)) for key_id in sorted(key_ids)]
    items += await store.get_many(store.state, [layout.directory_key(account), *elsewhere])
    return {place_of(item): item for item in items}
