"""Changing the limits and lifecycle of an account or a resource: one mechanism for both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import Enum, auto
from typing import Final, NamedTuple

from msgspec.structs import replace

from farebox.errors import Conflict, Invalid
from farebox.ledger.changes import Change, commit, read_purse
from farebox.ledger.rules import events
from farebox.ledger.rules.clock import Period
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.purse_updates import add_terms
from farebox.ledger.rules.terms import MAX_OPEN_HOLDS, Limit, LimitKind, Status, Terms
from farebox.ledger.settlement import current
from farebox.ledger.store import Store
from farebox.ledger.views import Json, funds_view, limits_view, names_view, plain
from farebox.money import usd_text
from farebox.operations.checks import check_markup, check_patterns, check_usd

# By the status that a change moves to, or None if it leaves the status alone.
_ACCOUNT_EVENTS: dict[Status | None, type[events.TermsEvent]] = {
    None: events.AccountUpdated,
    "active": events.AccountResumed,
    "suspended": events.AccountSuspended,
    "closed": events.AccountClosed,
}
_RESOURCE_EVENTS: dict[Status | None, type[events.ResourceEvent]] = {
    None: events.ResourceUpdated,
    "active": events.ResourceResumed,
    "suspended": events.ResourceSuspended,
    "closed": events.ResourceClosed,
}


class Unchanged(Enum):
    """Leaves a setting as it is, where None would clear it."""

    UNCHANGED = auto()


UNCHANGED: Final = Unchanged.UNCHANGED


class LimitChange(NamedTuple):
    """Sets one period's limit, or with no amount removes it. No period means a lifetime."""

    kind: LimitKind
    amount: Decimal | None
    period: Period | None = None


@dataclass(frozen=True)
class Amendment:
    """What to change. Each kind in `limits` is replaced whole, so () removes it; `limit_changes` come after that."""

    limits: Mapping[LimitKind, Sequence[Limit]] = field(default_factory=dict)
    overdraft_usd: Decimal | Unchanged = UNCHANGED
    max_open_holds: int | Unchanged = UNCHANGED
    low_balance_usd: Decimal | Unchanged | None = UNCHANGED
    fit_output: bool | Unchanged = UNCHANGED
    status: Status | Unchanged = UNCHANGED
    limit_changes: Sequence[LimitChange] = ()
    markup_percent: Decimal | Unchanged | None = UNCHANGED
    models: tuple[str, ...] | Unchanged | None = UNCHANGED


def check_amendment(amendment: Amendment, *, is_account: bool) -> None:
    """Whatever is wrong with it in itself, without reading the tables."""
    amended(Terms(), amendment, is_account=is_account, version=1, since_ms=1)


def amended(terms: Terms, amendment: Amendment, *, is_account: bool, version: int, since_ms: int) -> Terms:
    settings = {name: value for name, value in vars(amendment).items() if value is not UNCHANGED}
    del settings["limit_changes"]
    settings["limits"] = _amended_limits(terms.limits, amendment, is_account, version, since_ms)
    terms = replace(terms, **settings)
    check_usd("the overdraft", terms.overdraft_usd)
    if terms.low_balance_usd is not None:
        check_usd("the low balance threshold", terms.low_balance_usd)
        if not is_account:
            raise Invalid("only an account has a balance, and so a low balance threshold")
    if terms.markup_percent is not None:
        check_markup(terms.markup_percent)
        if not is_account:
            raise Invalid("only an account has a markup, which covers all of its resources")
    if terms.models is not None:
        check_patterns(terms.models)
        if not is_account:
            raise Invalid("only an account or a key has a list of models")
    if not 1 <= terms.max_open_holds <= MAX_OPEN_HOLDS:
        raise Invalid(f"the cap on open holds must be from 1 to {MAX_OPEN_HOLDS}")
    return terms


def _amended_limits(
    limits: Sequence[Limit], amendment: Amendment, is_account: bool, version: int, since_ms: int
) -> tuple[Limit, ...]:
    """A limit that keeps its kind and period keeps its beginning, and so what it has counted."""
    replacements = [
        LimitChange(kind, new.amount, new.period) for kind, some in amendment.limits.items() for new in some
    ]
    before = {limit.name: limit for limit in limits}
    after = {name: limit for name, limit in before.items() if limit.kind not in amendment.limits}
    changed = set()
    for change in (*replacements, *amendment.limit_changes):
        _check_limit(change, is_account)
        new = Limit(change.kind, Decimal(0), change.period, version, since_ms)
        if new.name in changed:
            raise Invalid(f"there are two limits named {new.name}: give each period once")
        changed.add(new.name)
        if change.amount is None:
            after.pop(new.name, None)
        else:
            after[new.name] = replace(before.get(new.name, new), amount=change.amount)
    return tuple(after[name] for name in sorted(after))


def _check_limit(limit: LimitChange, is_account: bool) -> None:
    if limit.kind not in ("requests", "spend_cap" if is_account else "budget"):
        raise Invalid("an account takes spend caps and a resource takes budgets; both take request rate limits")
    if limit.amount is None:
        return
    if limit.kind != "requests":
        check_usd("a limit", limit.amount)
    elif not (limit.amount.is_finite() and 1 <= limit.amount <= 10**12 and limit.amount % 1 == 0):
        raise Invalid("a rate limit must be a whole number of requests, at least 1")


async def amend(store: Store, account: str, resource: str | None, amendment: Amendment) -> Json:
    """Takes effect on the next request. Repeating it changes nothing."""

    async def plan(change: Change) -> None:
        purse = await change.purse(store, PurseId(account, resource))
        # A new limit must begin after every charge so far, and under load more keep landing.
        since_ms = max(store.now_ms(), purse.last_charge_ms + 1) + 25 * change.attempt**2
        terms = amended(
            purse.terms, amendment, is_account=purse.id.is_account, version=change.number, since_ms=since_ms
        )
        if terms == purse.terms:
            return
        require_open(purse)
        change.event = _terms_event(change, purse, terms)
        add_terms(change.update(purse), purse, terms, change.number)
        change.bump_epoch()

    await commit(store, account, plan)
    return await describe(store, await read_purse(store, account, resource))


def _terms_event(change: Change, purse: Purse, terms: Terms) -> events.TermsEvent:
    new_status = None if terms.status == purse.terms.status else terms.status
    if resource := purse.id.resource:
        return _RESOURCE_EVENTS[new_status](**change.header, resource=resource, terms=terms)
    return _ACCOUNT_EVENTS[new_status](**change.header, terms=terms)


def require_open(purse: Purse) -> None:
    if purse.terms.status == "closed":
        raise Conflict(f"{purse.id.label} is closed, and closing is final")


def has_same_terms(one: Terms, other: Terms) -> bool:
    def bare(terms: Terms) -> Terms:
        return replace(terms, limits=tuple(Limit(limit.kind, limit.amount, limit.period) for limit in terms.limits))

    return bare(one) == bare(other)


async def describe(store: Store, purse: Purse) -> Json:
    """With every charge so far, whether or not settlement has applied it yet."""
    purse = await current(store, purse)
    view = names_view(purse.id)
    if purse.id.is_account:
        view |= funds_view(purse) | {"low_balance_usd": plain(purse.terms.low_balance_usd)}
        view |= {"markup_percent": plain(purse.terms.markup_percent), "models": plain(purse.terms.models)}
    return view | {
        "status": purse.terms.status,
        "limits": limits_view(purse),
        "overdraft_usd": usd_text(purse.overdraft),
        "fit_output": purse.terms.fit_output,
        "open_holds": len(purse.holds),
        "max_open_holds": purse.terms.max_open_holds,
    }
