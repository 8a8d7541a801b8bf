"""Who a key belongs to, cached in a way that cannot outlive a change.

Every change to a key, a limit or a lifecycle bumps the account's epoch. A caller carries an epoch that was read
before its key was, and its hold is conditional on that epoch.
"""

import hmac
from dataclasses import dataclass

import msgspec

from farebox.ledger.rules import layout
from farebox.ledger.rules.keys import Key, id_of
from farebox.ledger.rules.purse import Damaged, Purse
from farebox.ledger.store import Store

_MAX_CACHED = 10_000


@dataclass(slots=True)
class Caller:
    key: Key
    account: Purse
    resource: Purse

    @property
    def account_name(self) -> str:
        return self.account.account

    @property
    def purses(self) -> tuple[Purse, ...]:
        """Resource first, so that an exhausted resource never ties up its siblings' credit."""
        return (self.resource, self.account) if self.resource.terms.restricts else (self.account,)


async def read_key(store: Store, key_id: str) -> tuple[str, Key] | None:
    """The key's account, and the key."""
    item = await store.get(store.state, layout.key_record_key(key_id))
    if item is None:
        return None
    try:
        return item["account"], msgspec.convert(item["key"], Key)
    except (KeyError, ValueError):
        raise Damaged(item.get("account", "unknown")) from None


class Callers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: dict[str, Caller] = {}

    def cached(self, secret_hash: str) -> Caller | None:
        """Good only for a request that goes on to take a hold."""
        return self._cache.get(secret_hash)

    async def fresh(self, secret_hash: str) -> Caller | None:
        """None for a key that does not exist. The resource's sums may be old, but not its terms."""
        known = self._cache.get(secret_hash)
        found = (known.account_name, known.key) if known else await self._read_key(secret_hash)
        if found is None:
            return None
        account = await self._purse(found[0])
        if known and known.account.epoch == account.epoch:
            caller = Caller(known.key, account, known.resource)
        elif found := await self._read_key(secret_hash):
            caller = Caller(found[1], account, await self._purse(found[0], found[1].resource))
        else:
            self._cache.pop(secret_hash, None)
            return None
        if len(self._cache) >= _MAX_CACHED:
            del self._cache[next(iter(self._cache))]
        self._cache[secret_hash] = caller
        return caller

    async def _read_key(self, secret_hash: str) -> tuple[str, Key] | None:
        found = await read_key(self._store, id_of(secret_hash))
        return found if found and hmac.compare_digest(found[1].sha256, secret_hash) else None

    async def _purse(self, account: str, resource: str | None = None) -> Purse:
        purse = await self._store.purse(account, resource)
        if purse is None:
            raise Damaged(account)
        return purse
