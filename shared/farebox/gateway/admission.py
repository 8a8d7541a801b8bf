"""Deciding whether a request may reach a provider. Nothing is served unheld."""

from dataclasses import dataclass

from farebox.dynamo.protocol import Busy
from farebox.gateway.http.content import read_content
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.planning.plan import Plan, make_plan
from farebox.gateway.planning.shrinking import Funds, shrink
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.gateway.shortfalls import refusal_for
from farebox.gateway.tags import read_tags
from farebox.ledger.callers import Caller
from farebox.ledger.holding import Hold, Stale, count_request, place_hold
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.shortfall import Cause, Shortfall, reach, shortfall_of
from farebox.wire.protocols import Protocol

_MAX_TRIES = 12


@dataclass(slots=True)
class Admitted:
    caller: Caller
    plan: Plan
    hold: Hold | None
    deadline_ms: int


async def authenticate(services: Services, exchange: Exchange) -> Caller:
    """Checks the key against the table."""
    secret_hash = exchange.secret_hash()
    return _entitled(services, exchange, await services.callers.fresh(secret_hash) if secret_hash else None)


async def admit(services: Services, exchange: Exchange, protocol: Protocol) -> Admitted:
    """A cached caller is trusted for as long as the request heads for a hold, since the hold checks its epoch."""
    cached = services.callers.cached(exchange.secret_hash() or "") if protocol.billed else None
    if cached and _objection(services, cached) is None:
        caller = _noted(exchange, cached)
    else:
        caller = await authenticate(services, exchange)
    try:
        tags = read_tags(exchange, services.catalog.brand)
        content = await read_content(services, exchange, caller.key.id)
    except Refusal:
        await authenticate(services, exchange)
        raise
    deadline_ms = exchange.deadline_ms(services.store.now_ms())

    plan = None
    for _ in range(_MAX_TRIES):
        try:
            plan = plan or await make_plan(services, exchange, caller, protocol, content)
            return Admitted(caller, plan, await _cover(services, exchange, caller, plan, tags), deadline_ms)
        except Stale:
            caller, plan = await authenticate(services, exchange), None
        except Refusal:
            if caller is not cached:
                raise
            caller = await authenticate(services, exchange)
            if cached.is_current(caller.account):
                raise
        except Shortfall as shortfall:
            assert plan
            refused_ms = services.store.now_ms()
            if not (shortfall.purse.id.is_account or shortfall.is_recalled):  # Nothing has checked the epoch.
                refused, caller = caller, await authenticate(services, exchange)
                if not refused.is_current(caller.account):
                    plan = None
                    continue
            if remaining := await _after_shrinking(services, exchange, caller, plan, shortfall, refused_ms):
                raise refusal_for(services, exchange, caller, remaining, plan if protocol.billed else None) from None
    raise Busy("the account keeps changing")


async def _cover(
    services: Services, exchange: Exchange, caller: Caller, plan: Plan, tags: dict[str, str]
) -> Hold | None:
    protocol = plan.demand.protocol
    exchange.log_fields["route"] = plan.route
    if not protocol.billed:
        await count_request(services.store, caller, services.crowds)
        return None
    model, request_id = plan.candidates[0].model.id, exchange.request_id
    return await place_hold(
        services.store,
        caller,
        plan.hold_nanos,
        model=model,
        protocol=protocol.name,
        request_id=request_id,
        tags=tags,
        crowds=services.crowds,
    )


async def _after_shrinking(
    services: Services, exchange: Exchange, caller: Caller, plan: Plan, shortfall: Shortfall, now_ms: int
) -> Shortfall | None:
    """What still stops the request once its hold is as small as it can be; None if it is worth another try.

    `now_ms` is from before the account was read. A later time could expire its credit and miss the next grant.
    """
    if not plan.demand.protocol.billed:
        return shortfall
    purse = shortfall.purse
    is_account_fresh = not (purse.id.is_account or shortfall.is_recalled)
    if shortfall.meter and shortfall.meter.is_money:
        refused_nanos = plan.hold_nanos
        funds = _funds(purse, caller.account if is_account_fresh else None, now_ms)
        await shrink(services, exchange, plan, funds, fits_output=fits_output(caller))
        if plan.hold_nanos != refused_nanos:
            if not (remaining := shortfall_of(purse, plan.hold_nanos, now_ms)):
                return None
            shortfall = remaining
    # Waiting for a resource is no use to a caller whose account has no credit.
    of_account = is_account_fresh and shortfall_of(caller.account, plan.hold_nanos, now_ms)
    return of_account if of_account and of_account.cause is Cause.NO_CREDIT else shortfall


def fits_output(caller: Caller) -> bool:
    return any(purse.terms.fit_output for purse in caller.all_purses)


def _funds(refusing: Purse, account: Purse | None, now_ms: int) -> Funds:
    """The purse that refused is up to date. The account's holds may not be, so of it only the charges count."""
    refusing = refusing.at(now_ms)
    purses = [refusing, account.at(now_ms)] if account else [refusing]
    when_idle = [min(reach(purse, meter) for meter in purse.meters if meter.is_money) for purse in purses]
    return Funds(now=min(when_idle[0] - refusing.held, *when_idle), when_idle=min(when_idle))


def _entitled(services: Services, exchange: Exchange, caller: Caller | None) -> Caller:
    if caller is None:
        raise _bad_key("the key is missing or unknown")
    if objection := _objection(services, _noted(exchange, caller)):
        raise objection
    return caller


def _noted(exchange: Exchange, caller: Caller) -> Caller:
    exchange.log_fields |= {"account": caller.account_name, "resource": caller.key.resource, "key_id": caller.key.id}
    exchange.memory.assign(caller.account_name)
    return caller


def _objection(services: Services, caller: Caller) -> Refusal | None:
    if (status := caller.key.status(services.store.now_ms())) != "active":
        return _bad_key(f"the key is {status}")
    for purse in reversed(caller.all_purses):
        if purse.terms.status != "active":
            message = f"This key's {caller.scope_of(purse)} is {purse.terms.status}. Ask the operator about it."
            return Refusal(f"{purse.scope}_inactive", message)
    return None


def _bad_key(note: str) -> Refusal:
    message = "The API key is missing or not valid. Send a current one as `Authorization: Bearer` or `x-api-key`."
    return Refusal("invalid_api_key", message, note=note)
