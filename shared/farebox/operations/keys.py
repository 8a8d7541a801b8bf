"""Issuing, changing and revoking keys."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from farebox.errors import Conflict, Invalid, NotFound
from farebox.ledger.callers import read_key
from farebox.ledger.changes import Change, commit, read_purse
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import KeyCreated, KeyRevoked, KeyUpdated
from farebox.ledger.rules.keys import SECRET_PREFIX, Key, hash_of, id_of, new_secret
from farebox.ledger.rules.terms import DEFAULT_RESOURCE
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.operations.accounts import page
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
) -> Json:
    """The result is the only place where the secret appears. Giving the same `secret` again makes no second key."""
    secret = secret or new_secret()
    resource = DEFAULT_RESOURCE if resource is None else resource
    key = Key(id_of(hash_of(secret)), hash_of(secret), resource, iso(store.now_ms()))
    key = _with(key, name=name, models=models, expires_ms=expires_ms)

    async def plan(change: Change) -> None:
        nonlocal key
        if found := await read_key(store, key.id):
            if (found[0], found[1].resource) != (account, resource):
                raise Conflict("this key was already issued to another account or resource")
            key = found[1]
            return
        if expires_ms is not None and expires_ms <= store.now_ms():
            raise Invalid(f"the expiry {iso(expires_ms)} has already passed")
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
    return _view(store, *await find_key(store, key_id))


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


async def list_keys(store: Store, account: str, after: str = "", limit: int | None = None) -> list[Json]:
    """By id, from the one after `after`."""
    await read_purse(store, account)
    start = after and layout.KEY_PREFIX + after
    items = await page(store.state_items(layout.partition(account), layout.KEY_PREFIX, start), start, limit)
    return [_view(store, account, msgspec.convert(item["key"], Key)) for item in items]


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
    }
