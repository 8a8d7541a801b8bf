"""What a customer does with a managing key. Nothing here changes a resource that exists, or reaches another account."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from farebox.errors import Conflict, FareboxError, Invalid, NotFound
from farebox.ledger.callers import Caller, read_key
from farebox.ledger.changes import read_purse
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.rules.keys import Key, hash_of, id_of, new_secret
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.terms import Limit, LimitKind
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.operations import accounts, keys
from farebox.operations.checks import check_text
from farebox.operations.terms import Amendment, check_amendment

LIMIT_FIELDS: dict[LimitKind, str] = {"budget": "budgets", "requests": "rate_limits"}


class Rejected(FareboxError):
    def __init__(self, field: str | None, message: str) -> None:
        super().__init__(message)
        self.field = field


class Forbidden(Rejected):
    """It would get round something that the operator has set."""


@contextmanager
def checking(field: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Rejected(field, str(error)) from None


@dataclass(frozen=True)
class Order:
    name: str | None
    resource: str | None
    limits: Mapping[LimitKind, Sequence[Limit]]  # Only the kinds that were given.
    models: Sequence[str] | None  # Already checked against the catalog.
    expires_ms: int | None


async def issue(store: Store, manager: Caller, order: Order) -> Json:
    """With limits and no resource, the key gets a resource of its own, named as its id."""
    secret, maker = new_secret(), manager.key
    models = maker.models if order.models is None else order.models
    expires_ms = _expiry_within(maker, order.expires_ms)
    # All is checked first, so that a refusal leaves no resource behind.
    _check(store, order)
    resource = order.resource
    if resource is None:
        resource = id_of(hash_of(secret)) if any(order.limits.values()) else maker.resource

    if existing := await store.purse(manager.account_name, resource):
        await _require_usable(store, manager, existing)
        _require_same_limits(existing, order)
    else:
        await accounts.create_resource(store, manager.account_name, resource, _settings(manager, order), exist_ok=True)
    settings: Json = {"name": order.name, "models": models, "expires_ms": expires_ms}
    return await keys.create_key(store, manager.account_name, resource, secret=secret, made_by=maker.id, **settings)


async def revoke(store: Store, manager: Caller, key_id: str) -> Json:
    """Another account's key is answered like one that does not exist."""
    keys.check_key_id(key_id)
    found = await read_key(store, key_id)
    if found is None or found[0] != manager.account_name:
        raise NotFound("this account has no key with that id")
    _require_in_reach(manager, await read_purse(store, manager.account_name, found[1].resource), None)
    return await keys.revoke_key(store, key_id)


def _check(store: Store, order: Order) -> None:
    for field, text in (("name", order.name), ("resource", order.resource)):
        with checking(field):
            if text is not None:
                check_text(f"`{field}`", text)
    for kind, limits in order.limits.items():
        with checking(LIMIT_FIELDS[kind]):
            check_amendment(Amendment({kind: limits}), is_account=False)
    with checking("expires_at"):
        keys.require_future(store, order.expires_ms)


def _expiry_within(maker: Key, expires_ms: int | None) -> int | None:
    if maker.expires_at is None:
        return expires_ms
    if expires_ms is not None and expires_ms > ms_of(maker.expires_at):
        raise Forbidden("expires_at", f"a key cannot outlive the managing key, which expires at {maker.expires_at}")
    return ms_of(maker.expires_at) if expires_ms is None else expires_ms


def _settings(manager: Caller, order: Order) -> Amendment:
    """As a member of the managing key's resource, it is under whatever the operator sets there, now or later."""
    if manager.team:
        raise Forbidden("resource", "the managing key's resource is in a team, so it can have no resources under it")
    return Amendment(order.limits, parent=manager.key.resource)


def _require_in_reach(manager: Caller, resource: Purse, field: str | None) -> None:
    own = manager.resource.terms
    is_confined = own.restricts or own.models is not None or manager.team
    if is_confined and manager.key.resource not in (resource.id.resource, resource.terms.parent):
        raise Forbidden(field, f"{resource.id.label} is outside the limits of the managing key's own")


async def _require_usable(store: Store, manager: Caller, resource: Purse) -> None:
    _require_in_reach(manager, resource, "resource")
    team_name = resource.terms.parent
    for purse in (resource, await store.purse(resource.account, team_name) if team_name else None):
        if purse and purse.terms.status != "active":
            raise Forbidden("resource", f"{purse.id.label} is {purse.terms.status}: ask the operator about it")


def _require_same_limits(resource: Purse, order: Order) -> None:
    for kind, wanted in order.limits.items():
        present = {(limit.period, limit.amount) for limit in resource.terms.limits if limit.kind == kind}
        if present != {(limit.period, limit.amount) for limit in wanted}:
            advice = "leave them out, or name a new resource"
            raise Conflict(f"{resource.id.label} has other limits, which only the operator can change: {advice}")
