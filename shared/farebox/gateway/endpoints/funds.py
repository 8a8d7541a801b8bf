"""GET /v1/credits and /v1/usage: what a caller has left, and what it has spent."""

from farebox.errors import Invalid
from farebox.gateway.endpoints import queries
from farebox.gateway.endpoints.reading import LongRead, admit_read
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.callers import Caller
from farebox.ledger.changes import read_purse
from farebox.ledger.rules.purse import Purse
from farebox.ledger.settlement import current
from farebox.ledger.store import Store
from farebox.ledger.usage.reports import parse_dimensions, usage_report, usage_totals
from farebox.ledger.views import Json, funds_view, limits_view
from farebox.money import usd_text

DIMENSIONS = ("day", "model", "provider", "resource", "team", "key")


async def show_credits(services: Services, exchange: Exchange) -> None:
    caller = await admit_read(services, exchange)
    purses = await own_purses(services.store, caller)
    if caller.is_rationed:
        funds: Json = _budget_view(caller, purses) | {"expiring": []}
    else:
        account = await current(services.store, caller.account)
        funds = {"scope": "account", "overdraft_usd": usd_text(account.overdraft)} | funds_view(account)
        purses.insert(0, account)
    limits = [limit for purse in purses for limit in limits_view(purse, caller.scope_of(purse))]
    await exchange.respond_json({"object": "credits"} | funds | {"limits": limits, "expires_at": caller.key.expires_at})


async def own_purses(store: Store, caller: Caller) -> list[Purse]:
    """Those below the account that limit this key, as they stand now."""
    limited = [purse.id for purse in caller.purses if purse.terms.limits and not purse.id.is_account]
    return [await current(store, await read_purse(store, *purse_id)) for purse_id in limited]


def _budget_view(caller: Caller, purses: list[Purse]) -> Json:
    """The tightest budget stands in for the account's balance, of which such a key learns nothing."""
    meters = [(purse, meter) for purse in purses for meter in purse.money_meters]
    if not meters:
        return {"scope": "resource"} | dict.fromkeys(("balance_usd", "held_usd", "available_usd", "overdraft_usd"))
    purse, meter = min(meters, key=lambda pair: pair[1].room)
    amounts = {"balance": meter.left, "held": purse.held, "available": meter.room, "overdraft": purse.overdraft}
    view: Json = {f"{name}_usd": usd_text(nanos) for name, nanos in amounts.items()}
    return view | {"scope": caller.scope_of(purse)}


async def show_usage(services: Services, exchange: Exchange) -> None:
    caller = await admit_read(services, exchange)
    query = exchange.query
    try:
        by = parse_dimensions(query.get("by", "day"), DIMENSIONS)
    except Invalid as error:
        raise Refusal(None, f"In `by`, {error}.", "by") from None
    resource, on_read = queries.visible_resource(query, caller), LongRead(services, exchange, caller).on_read
    totals = await usage_totals(
        services.store, caller.account_name, resource, *queries.days(query), by, on_read=on_read
    )
    await exchange.respond_json({"object": "usage"} | usage_report(totals, by, retail=True))
