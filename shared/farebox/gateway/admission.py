"""Deciding whether a request may reach a provider. Nothing is served unheld."""

from dataclasses import dataclass

from farebox.dynamo.protocol import Busy
from farebox.gateway.http.content import read_content
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.plan import Plan, make_plan
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.gateway.shortfalls import refusal_for
from farebox.ledger.callers import Caller
from farebox.ledger.holding import Hold, Stale, count_request, place_hold
from farebox.ledger.rules.shortfall import Cause, Shortfall, shortfall_of
from farebox.wire.protocols import Protocol

_MAX_REREADS = 10


@dataclass(slots=True)
class Admitted:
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
        content = await read_content(services, exchange, caller.key.id)
    except Refusal:
        await authenticate(services, exchange)
        raise
    deadline_ms = exchange.deadline_ms(services.store.now_ms())

    for _ in range(_MAX_REREADS):
        plan = None
        try:
            plan = await make_plan(services, caller.key, protocol, content)
            return Admitted(plan, await _cover(services, exchange, caller, plan), deadline_ms)
        except Stale:
            caller = await authenticate(services, exchange)
        except Refusal:
            if caller is not cached:
                raise
            caller = await authenticate(services, exchange)
            if caller.account.epoch == cached.account.epoch:
                raise
        except Shortfall as shortfall:
            billed_plan = plan if protocol.billed else None
            if shortfall.purse.scope != "account":  # The account's purse, which has the epoch, was not reached.
                epoch = caller.account.epoch
                caller = await authenticate(services, exchange)
                if caller.account.epoch != epoch:
                    continue
                shortfall = _first_of(services, shortfall, caller, billed_plan)
            raise refusal_for(shortfall, billed_plan, services.store.now_ms()) from None
    raise Busy("the account's terms keep changing")


async def _cover(services: Services, exchange: Exchange, caller: Caller, plan: Plan) -> Hold | None:
    protocol = plan.demand.protocol
    exchange.log_fields["route"] = plan.route
    if not protocol.billed:
        await count_request(services.store, caller)
        return None
    details = {"model": plan.candidates[0].model.id, "protocol": protocol.name, "request_id": exchange.request_id}
    return await place_hold(services.store, caller, plan.hold_nanos, **details)


def _first_of(services: Services, of_resource: Shortfall, caller: Caller, plan: Plan | None) -> Shortfall:
    """Waiting for the resource is no use to a caller whose account has no credit."""
    of_account = plan and shortfall_of(caller.account, plan.hold_nanos, services.store.now_ms())
    return of_account if of_account and of_account.cause is Cause.NO_CREDIT else of_resource


def _entitled(services: Services, exchange: Exchange, caller: Caller | None) -> Caller:
    if caller is None:
        raise _bad_key("the key is missing or unknown")
    if objection := _objection(services, _noted(exchange, caller)):
        raise objection
    return caller


def _noted(exchange: Exchange, caller: Caller) -> Caller:
    exchange.log_fields |= {"account": caller.account_name, "resource": caller.key.resource, "key_id": caller.key.id}
    return caller


def _objection(services: Services, caller: Caller) -> Refusal | None:
    if (status := caller.key.status(services.store.now_ms())) != "active":
        return _bad_key(f"the key is {status}")
    for purse in (caller.account, caller.resource):
        if purse.terms.status != "active":
            message = f"This key's {purse.scope} is {purse.terms.status}. Ask the operator about it."
            return Refusal(f"{purse.scope}_inactive", message)
    return None


def _bad_key(note: str) -> Refusal:
    message = "The API key is missing or not valid. Send a current one as `Authorization: Bearer` or `x-api-key`."
    return Refusal("invalid_api_key", message, note=note)
