"""Issuing, changing and revoking keys."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from farebox.dynamo.protocol import Item, from_wire, to_wire
from farebox.errors import Conflict, Invalid, NotFound
from farebox.ledger.callers import read_key
from farebox.ledger.changes import Change, commit, read_purse
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import KeyCreated, KeyRevoked, KeyUpdated
from farebox.ledger.rules.keys import SECRET_PREFIX, Key, hash_of, id_of, new_secret
from farebox.ledger.rules.terms import DEFAULT_RESOURCE
from farebox.ledger.store import Store
from farebox.ledger.throttle import OnRead, unmetered
from farebox.ledger.views import Json
from farebox.operations.checks import check_patterns, check_text
from farebox.operations.terms import UNCHANGED, Unchanged, require_open

_SECRET_BYTES = 24


async def create_key(
    store: Store,
    account: str,
    resource: str | None = None,
    *,
    name: str | None = None,
    models: Sequence[str] | None = None,
    expires_ms: int | None = None,
    secret: str | None = None,
    manage: bool = False,
    made_by: str | None = None,
) -> Json:
    """The result is the only place where the secret appears. Giving the same `secret` again makes no second key."""
    secret = secret or new_secret()
    resource = DEFAULT_RESOURCE if resource is None else resource
    key = Key(id_of(hash_of(secret)), hash_of(secret), resource, iso(store.now_ms()), manage=manage, made_by=made_by)
    key = _with(key, name=name, models=models, expires_ms=expires_ms)

    async def plan(change: Change) -> None:
        nonlocal key
        if found := await read_key(store, key.id):
            if (found[0], found[1].resource) != (account, resource):
                raise Conflict("this key was already issued to another account or resource")
            key = found[1]
            return
        require_future(store, expires_ms)
        require_open(change.account)
        require_open(await read_purse(store, account, resource))
        change.event = KeyCreated(**change.header, resource=resource, key_id=key.id, key=key)

    await commit(store, account, plan)
    return {"id": key.id, "key": secret} | _view(store, account, key)


async def update_key(
    store: Store,
    key_id: str,
    *,
    name: str | Unchanged | None = UNCHANGED,
    models: Sequence[str] | Unchanged | None = UNCHANGED,
    expires_ms: int | Unchanged | None = UNCHANGED,
    revoke: bool = False,
) -> Json:
    """None clears a setting. Takes effect on the key's next request."""
    account, _ = await find_key(store, key_id)

    async def plan(change: Change) -> None:
        _, old = await find_key(store, key_id)
        new = replace(_with(old, name=name, models=models, expires_ms=expires_ms), revoked=old.revoked or revoke)
        if new == old:
            return
        if old.revoked:
            raise Conflict(f"key {key_id} is revoked, and that is final")
        event_class = KeyRevoked if revoke else KeyUpdated
        change.event = event_class(**change.header, resource=new.resource, key_id=key_id, key=new)
        change.bump_epoch()

    await commit(store, account, plan)
    return await show_key(store, key_id)


async def revoke_key(store: Store, key_id: str) -> Json:
    return await update_key(store, key_id, revoke=True)


async def show_key(store: Store, key_id: str) -> Json:
    account, key = await find_key(store, key_id)
    return _view(store, account, *await _under_makers(store, [key]))


async def name_of_key(store: Store, key_id: str) -> str | None:
    found = await read_key(store, key_id)
    return found[1].name if found else None


def secret_from(digest: bytes) -> str:
    """For a caller that derives a secret, so that a repeat finds the same key."""
    return SECRET_PREFIX + digest[:_SECRET_BYTES].hex()


def check_key_id(key_id: str) -> None:
    """A secret given in its place must go no further, such as into a search of the log."""
    if key_id.startswith(SECRET_PREFIX):
        raise Invalid(f"that is the key itself; its id is {id_of(hash_of(key_id))}")
    check_text("a key's id", key_id)


async def find_key(store: Store, key_id: str) -> tuple[str, Key]:
    check_key_id(key_id)
    found = await read_key(store, key_id)
    if found is None:
        raise NotFound(f"there is no key {key_id!r}: see `farebox key list ACCOUNT`")
    return found


async def list_keys(
    store: Store, account: str, after: str = "", limit: int | None = None, *, expired: bool = False
) -> list[Json]:
    """By id, from the one after `after`. Those that have expired are left out, unless `expired`."""
    await read_purse(store, account)
    return (await key_page(store, account, after, limit, expired=expired)).keys


class KeyPage(NamedTuple):
    keys: list[Json]
    next_after: str | None  # None on the last page.


async def key_page(
    store: Store,
    account: str,
    after: str,
    limit: int | None,
    *,
    expired: bool,
    most_read: int | None = None,
    on_read: OnRead = unmetered,
) -> KeyPage:
    """A page is short if `most_read` keys were passed over before it was full."""
    found: list[Key] = []
    read, next_after = 0, None
    while True:
        # Most lists fit the first small read. After that, expired keys are in the way.
        request = _listing(store, account, next_after or after, expired)
        reply = await store.call("Query", request | ({"Limit": limit + 1} if limit and not read else {}))
        await on_read(reply["ScannedCount"])
        read += reply["ScannedCount"]
        found += [msgspec.convert(from_wire(item)["key"], Key) for item in reply["Items"]]
        last = reply.get("LastEvaluatedKey")
        next_after = last["sk"]["S"].removeprefix(layout.KEY_PREFIX) if last else None
        if limit and len(found) > limit:
            found, next_after = found[:limit], found[limit - 1].id
            break
        if next_after is None or (most_read and read >= most_read):
            break
    return KeyPage([_view(store, account, key) for key in await _under_makers(store, found)], next_after)


def _listing(store: Store, account: str, after: str, expired: bool) -> Item:
    """The table leaves out the expired keys itself, since they may be nearly all."""
    values = {":account": layout.partition(account), ":prefix": layout.KEY_PREFIX}
    request: Item = {
        "TableName": store.state,
        "KeyConditionExpression": "pk = :account AND begins_with(sk, :prefix)",
        "ConsistentRead": True,
    }
    if after:
        request["ExclusiveStartKey"] = to_wire({"pk": layout.partition(account), "sk": layout.KEY_PREFIX + after})
    if not expired:
        values[":now"] = iso(store.now_ms())
        request["FilterExpression"] = "attribute_not_exists(#key.expires_at) OR #key.expires_at > :now"
        request["ExpressionAttributeNames"] = {"#key": "key"}
    return request | {"ExpressionAttributeValues": to_wire(values)}


async def _under_makers(store: Store, found: list[Key]) -> list[Key]:
    """So that a key's status shows what has become of the key that made it."""
    places = [layout.key_record_key(key_id) for key_id in sorted({key.made_by for key in found if key.made_by})]
    makers = {
        item["key"]["id"]: msgspec.convert(item["key"], Key) for item in await store.get_many(store.state, places)
    }
    return [key.under(makers.get(key.made_by)) if key.made_by else key for key in found]


def require_future(store: Store, expires_ms: int | None) -> None:
    if expires_ms is not None and expires_ms <= store.now_ms():
        raise Invalid(f"the expiry {iso(expires_ms)} has already passed")


def _with(
    key: Key,
    *,
    name: str | Unchanged | None,
    models: Sequence[str] | Unchanged | None,
    expires_ms: int | Unchanged | None,
) -> Key:
    if name is not UNCHANGED:
        if name is not None:
            check_text("a key's name", name)
        key = replace(key, name=name)
    if models is not UNCHANGED:
        if models is not None:
            check_patterns(models)
        key = replace(key, models=None if models is None else tuple(models))
    if expires_ms is not UNCHANGED:
        key = replace(key, expires_at=None if expires_ms is None else iso(expires_ms))
    return key


def _view(store: Store, account: str, key: Key) -> Json:
    return {
        "id": key.id,
        "account": account,
        "resource": key.resource,
        "name": key.name,
        "status": key.status(store.now_ms()),
        "models": None if key.models is None else list(key.models),
        "expires_at": key.expires_at,
        "created_at": key.created_at,
        "manage": key.manage,
        "made_by": key.made_by,
    }
