"""What a caller may read of its own money."""

from datetime import date
from typing import cast

from farebox.gateway.admission import authenticate
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.changes import read_purse
from farebox.ledger.refunds import read_refund
from farebox.ledger.settlement import current
from farebox.ledger.usage.reports import Dimension, usage_report, usage_totals
from farebox.ledger.views import funds_view, generation_events, limits_view, receipt_view
from farebox.money import usd_text


async def show_credits(services: Services, exchange: Exchange) -> None:
    caller = await authenticate(services, exchange)
    account = await current(services.store, caller.account)
    limits = limits_view(account)
    if caller.resource.terms.limits:
        resource = await read_purse(services.store, account.account, caller.key.resource)
        limits += limits_view(await current(services.store, resource))
    details = {"overdraft_usd": usd_text(account.overdraft), "limits": limits, "expires_at": caller.key.expires_at}
    await exchange.respond_json({"object": "credits"} | funds_view(account) | details)


async def show_generation(services: Services, exchange: Exchange, generation_id: str) -> None:
    caller = await authenticate(services, exchange)
    events = await generation_events(services.store, caller.account_name, generation_id)
    if not any(event.resource == caller.key.resource for event in events):
        raise Refusal("not_found", "There is no such generation for this key. Its id is in the response's headers.")
    latest = events[-1]
    refund = await read_refund(services.store, latest.account, latest.generation_id)
    await exchange.respond_json(receipt_view(latest, refund))


async def show_usage(services: Services, exchange: Exchange) -> None:
    """The figures of this key's resource, which is as far as its receipts reach too."""
    caller = await authenticate(services, exchange)
    query = exchange.query
    by = list(dict.fromkeys(query.get("by", "day").split(",")))
    if not set(by) <= {"day", "model", "resource", "key"}:
        raise Refusal(None, "`by` is one or more of day, model, resource and key, with commas between.", "by")
    since, until = _day(query, "since"), _day(query, "until")
    if since and until and since > until:
        raise Refusal(None, "`until` is before `since`.", "until")
    totals = await usage_totals(services.store, caller.account_name, caller.key.resource, since, until)
    await exchange.respond_json({"object": "usage"} | usage_report(totals, cast(list[Dimension], by), retail=True))


def _day(query: dict[str, str], name: str) -> date | None:
    try:
        return date.fromisoformat(query[name]) if name in query else None
    except ValueError:
        raise Refusal(None, f"`{name}` is a UTC day, such as 2027-06-30.", name) from None
