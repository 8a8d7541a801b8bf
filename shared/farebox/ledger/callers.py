"""Who a key belongs to, cached in a way that cannot outlive a change.

Every change to a key, a limit or a lifecycle bumps the account's epoch. A caller carries an epoch that was read
before its key was, and its hold is conditional on no later change having touched it.
"""

import hmac
from dataclasses import dataclass, field

import msgspec

from farebox.dynamo.protocol import Item
from farebox.ledger.rules import layout
from farebox.ledger.rules.epochs import mark_of
from farebox.ledger.rules.keys import Key, id_of
from farebox.ledger.rules.purse import Damaged, Purse
from farebox.ledger.rules.purse_id import PurseId, Scope
from farebox.ledger.store import Store

_MAX_CACHED = 10_000
_MOST_HOLDS_CACHED = 16


@dataclass(slots=True)
class Caller:
    key: Key
    account: Purse
    resource: Purse
    team: Purse | None = None
    marks: tuple[str, ...] = field(init=False)  # Of everything whose change would make it stale.

    def __post_init__(self) -> None:
        keys = [mark_of("key", key_id) for key_id in (self.key.id, self.key.made_by) if key_id]
        self.marks = (*keys, *(mark_of("purse", purse.id.resource) for purse in self.all_purses))

    @property
    def account_name(self) -> str:
        return self.account.account

    @property
    def all_purses(self) -> tuple[Purse, ...]:
        """The narrowest first, so that an exhausted resource never ties up its siblings' money."""
        return (self.resource, self.team, self.account) if self.team else (self.resource, self.account)

    @property
    def purses(self) -> tuple[Purse, ...]:
        """Those that take its holds."""
        return tuple(purse for purse in self.all_purses if purse is self.account or purse.terms.restricts)

    @property
    def team_name(self) -> str | None:
        """A team pays for its own keys too."""
        return self.resource.terms.parent or (self.key.resource if self.resource.members else None)

    @property
    def is_rationed(self) -> bool:
        """Whether it spends a share of the account's money, and so must not learn how much there is."""
        return bool(self.team or self.resource.money_meters)

    def scope_of(self, purse: Purse) -> Scope:
        return "team" if self.team and purse.id == self.team.id else purse.scope

    def is_current(self, account: Purse) -> bool:
        """Whether its key and terms are as they were when `account` was read."""
        return account.touched.spares(self.marks, self.account.epoch, account.epoch)


async def read_key(store: Store, key_id: str) -> tuple[str, Key] | None:
    """The key's account, and the key."""
    item = await store.get(store.state, layout.key_record_key(key_id))
    return _key_in(item) if item else None


def _key_in(item: Item) -> tuple[str, Key]:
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
        """None for a key that does not exist. The sums of its resource and team may be old, but not their terms."""
        known = self._cache.get(secret_hash)
        found = (known.account_name, known.key) if known else await self._read_key(secret_hash)
        if found is None:
            return None
        account = await self._purse(found[0])
        if known and known.is_current(account):
            caller = Caller(known.key, account, known.resource, known.team)
        elif found := await self._read_key(secret_hash):
            key, resource = await self._with_resource(*found)
            team = await self._purse(found[0], resource.terms.parent) if resource.terms.parent else None
            caller = Caller(key, account, resource, team)
        else:
            self._cache.pop(secret_hash, None)
            return None
        if secret_hash not in self._cache and len(self._cache) >= _MAX_CACHED:
            del self._cache[next(iter(self._cache))]
        team = caller.team and _small(caller.team)
        self._cache[secret_hash] = Caller(caller.key, _small(account), _small(caller.resource), team)
        return caller

    async def _read_key(self, secret_hash: str) -> tuple[str, Key] | None:
        found = await read_key(self._store, id_of(secret_hash))
        return found if found and hmac.compare_digest(found[1].sha256, secret_hash) else None

    async def _with_resource(self, account: str, key: Key) -> tuple[Key, Purse]:
        """The key under its maker, if it has one, and its resource, in one call."""
        if not key.made_by:
            return key, await self._purse(account, key.resource)
        places = [layout.key_record_key(key.made_by), layout.purse_key(PurseId(account, key.resource))]
        found = {item["pk"]: item for item in await self._store.get_many(self._store.state, places)}
        maker, resource = (found.get(place["pk"]) for place in places)
        if resource is None:
            raise Damaged(account)
        return key.under(_key_in(maker)[1] if maker else None), Purse.from_item(resource)

    async def _purse(self, account: str, resource: str | None = None) -> Purse:
        purse = await self._store.purse(account, resource)
        if purse is None:
            raise Damaged(account)
        return purse


def _small(purse: Purse) -> Purse:
    """Or each of a busy account's thousands of keys would keep its own list of the holds."""
    return purse.without_holds() if len(purse.holds) > _MOST_HOLDS_CACHED else purse
