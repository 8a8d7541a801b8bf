"""Changing the limits and lifecycle of an account or a resource: one mechanism for both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from enum import Enum, auto
from functools import cache
from typing import Final, NamedTuple
from zoneinfo import available_timezones

from msgspec.structs import replace

from farebox.errors import Conflict, Invalid
from farebox.ledger.changes import Change, commit, read_purse
from farebox.ledger.rules import events, layout
from farebox.ledger.rules.clock import DAY_MS, Period, iso
from farebox.ledger.rules.lots import MAX_LOTS, Lot, by_end
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.purse_updates import add_terms
from farebox.ledger.rules.terms import MAX_OPEN_HOLDS, Limit, LimitKind, Status, Terms
from farebox.ledger.rules.zones import in_zone, is_out_of_zone
from farebox.ledger.settlement import current
from farebox.ledger.store import Store
from farebox.ledger.views import Json, funds_view, limits_view, names_view, plain
from farebox.money import to_usd, usd_text
from farebox.operations.checks import check_markup, check_patterns, check_text, check_usd, quoted

_FURTHEST_END_YEARS = 100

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
    timezone: str | Unchanged | None = UNCHANGED
    parent: str | Unchanged | None = UNCHANGED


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
    if isinstance(amendment.timezone, str):
        if not is_account:
            raise Invalid("only an account has a time zone, which covers all of its resources")
        terms = replace(terms, timezone=_zone_named(amendment.timezone))
    if terms.parent is not None:
        check_text("a team's name", terms.parent)
        if is_account:
            raise Invalid("only a resource can be in a team")
    if not any(limit.kind == "budget" for limit in terms.limits):
        terms = replace(terms, boosts=())
    if not 1 <= terms.max_open_holds <= MAX_OPEN_HOLDS:
        raise Invalid(f"the cap on open holds must be from 1 to {MAX_OPEN_HOLDS}")
    return terms


@cache
def _zones() -> dict[str, str]:
    """By their names in lower case. `localtime` would be another zone on each machine."""
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def _zone_named(name: str) -> str | None:
    if zone := _zones().get(name.lower()):
        return None if zone == "UTC" else zone
    by_city = {known.rpartition("/")[2]: zone for known, zone in sorted(_zones().items())}
    city = name[:100].lower().replace(" ", "_").rpartition("/")[2]
    example = next((by_city[each] for each in get_close_matches(city, by_city, 1)), "Europe/Berlin")
    raise Invalid(f"there is no time zone {quoted(name)}: write one like {example}")


def check_not_too_far(end_ms: int, now_ms: int) -> None:
    if not 0 < end_ms < now_ms + _FURTHEST_END_YEARS * 365 * DAY_MS:
        raise Invalid(f"the end must be within the next {_FURTHEST_END_YEARS} years")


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
    await commit(store, account, lambda change: plan_amendment(store, change, resource, amendment))
    if amendment.timezone is not UNCHANGED and resource is None:
        await _move_resources_to_zone(store, account)
    return await describe(store, await read_purse(store, account, resource))


async def plan_amendment(store: Store, change: Change, resource: str | None, amendment: Amendment) -> None:
    purse = await change.purse(store, PurseId(change.account.account, resource))
    # A new limit must begin after every charge so far, and under load more keep landing.
    since_ms = max(store.now_ms(), purse.last_charge_ms + 1) + 25 * change.attempt**2
    terms = amended(purse.terms, amendment, is_account=purse.id.is_account, version=change.number, since_ms=since_ms)
    zone = (terms if purse.id.is_account else change.account.terms).timezone
    terms = in_zone(terms, zone, purse, store.now_ms())
    if terms != purse.terms:
        _set_terms(change, purse, _terms_event(change, purse, terms))
        await change_team(store, change, purse, purse.terms.parent, terms.parent)


def _set_terms(change: Change, purse: Purse, event: events.TermsEvent) -> None:
    require_open(purse)
    change.event = event
    add_terms(change.update(purse), purse, event.terms, change.number)
    change.bump_epoch()


async def change_team(store: Store, change: Change, member: Purse, old: str | None, new: str | None) -> None:
    """Keep each team's count of members, by which teams stay one level deep."""
    if new == old:
        return
    if new:
        if new == member.id.resource:
            raise Invalid(f"{member.id.label} cannot be its own team")
        team = await change.purse(store, PurseId(member.account, new))
        require_open(team)
        if team.terms.parent:
            raise Conflict(f"{team.id.label} is in team {team.terms.parent!r}, so it cannot have members of its own")
        if member.members:
            raise Conflict(f"{member.id.label} has members of its own, so it cannot be in a team")
        team.members += 1
        change.update(team).set("members", team.members)
    if old:
        team = await change.purse(store, PurseId(member.account, old))
        team.members -= 1
        change.update(team).set("members", team.members)


async def _move_resources_to_zone(store: Store, account: str) -> None:
    """Each is a change of its own, so repeating the account's amendment finishes one that was cut short."""
    zone = (await read_purse(store, account)).terms.timezone
    async for item in store.state_items(layout.partition(account), layout.RESOURCE_PREFIX):
        purse = Purse.from_item(item)
        if purse.terms.status != "closed" and any(is_out_of_zone(limit, zone) for limit in purse.terms.limits):
            await amend(store, account, purse.id.resource, Amendment())


async def boost(store: Store, account: str, resource: str, nanos: int, until_ms: int) -> Json:
    """Raises each of the resource's budgets until then. Boosts add up, but repeating one changes nothing."""
    if nanos <= 0:
        raise Invalid("a boost must be above zero")
    check_usd("a boost", to_usd(nanos))
    check_not_too_far(until_ms, store.now_ms())
    new = Lot(to_usd(nanos), until_ms)

    async def plan(change: Change) -> None:
        purse = await read_purse(store, account, resource)
        if new in purse.terms.boosts:
            return
        if until_ms <= store.now_ms():
            raise Invalid(f"the boost's end, {iso(until_ms)}, has already passed")
        if not purse.money_meters:
            raise Conflict(f"{purse.id.label} has no budget to raise")
        running = _running_boosts(purse, store.now_ms())
        if len(running) >= MAX_LOTS:
            raise Conflict(f"{purse.id.label} has {MAX_LOTS} boosts, which is the most: wait for one to end")
        terms = replace(purse.terms, boosts=by_end([*running, new]))
        _set_terms(change, purse, events.ResourceBoosted(**change.header, resource=resource, terms=terms))

    await commit(store, account, plan)
    return await describe(store, await read_purse(store, account, resource))


async def end_boosts(store: Store, account: str, resource: str) -> Json:
    async def plan(change: Change) -> None:
        purse = await read_purse(store, account, resource)
        if _running_boosts(purse, store.now_ms()):
            _set_terms(change, purse, _terms_event(change, purse, replace(purse.terms, boosts=())))

    await commit(store, account, plan)
    return await describe(store, await read_purse(store, account, resource))


def _running_boosts(purse: Purse, now_ms: int) -> list[Lot]:
    return [lot for lot in purse.terms.boosts if lot.ends_ms > now_ms]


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
        limits = tuple(Limit(limit.kind, limit.amount, limit.period) for limit in terms.limits)
        return replace(terms, limits=limits, boosts=())

    return bare(one) == bare(other)


async def describe(store: Store, purse: Purse) -> Json:
    """With every charge so far, whether or not settlement has applied it yet."""
    purse = await current(store, purse)
    view = names_view(purse.id)
    if purse.id.is_account:
        view |= funds_view(purse) | {"low_balance_usd": plain(purse.terms.low_balance_usd)}
        view |= {"markup_percent": plain(purse.terms.markup_percent), "models": plain(purse.terms.models)}
        view["timezone"] = purse.terms.timezone or "UTC"
    else:
        running = _running_boosts(purse, purse.at_ms)
        view |= {"parent": purse.terms.parent, "members": purse.members, "models": plain(purse.terms.models)}
        view["boosts"] = [{"amount_usd": usd_text(lot.nanos), "until": iso(lot.ends_ms)} for lot in running]
    return view | {
        "status": purse.terms.status,
        "limits": limits_view(purse),
        "overdraft_usd": usd_text(purse.overdraft),
        "fit_output": purse.terms.fit_output,
        "open_holds": len(purse.holds),
        "max_open_holds": purse.terms.max_open_holds,
    }
