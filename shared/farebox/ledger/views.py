"""Purses and events as the JSON that callers and operators read. Dollars are decimal strings."""

from decimal import Decimal
from typing import Any

import msgspec

from farebox.ledger.rules import events
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import (
    Charge,
    CreditRefunded,
    GenerationEvent,
    HoldExpired,
    HoldPlaced,
    HoldReleased,
    LedgerItem,
    Outcome,
)
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.rules.purse_id import PurseId, Scope
from farebox.ledger.store import Store
from farebox.money import decimal_text, usd_text
from farebox.pricing.bill import Bill, Line, marked_up

Json = dict[str, Any]


def plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return plain(events.to_item(value))
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    return decimal_text(value) if isinstance(value, Decimal) else value


def names_view(purse_id: PurseId) -> Json:
    return {field: name for field, name in purse_id._asdict().items() if name is not None}


def funds_view(account: Purse) -> Json:
    return {
        "balance_usd": usd_text(account.credit.left),
        "held_usd": usd_text(account.held),
        "available_usd": usd_text(account.credit.room),
        "expiring": [
            {"amount_usd": usd_text(nanos), "expires_at": iso(lot.ends_ms)}
            for lot, nanos in account.expiring(account.at_ms)
        ],
    }


def limits_view(purse: Purse, scope: Scope | None = None) -> list[Json]:
    return [_limit_view(purse, meter, scope or purse.scope) for meter in purse.meters if meter.limit.kind != "credit"]


def _limit_view(purse: Purse, meter: Meter, scope: Scope) -> Json:
    view: Json = {"scope": scope, "kind": meter.limit.kind, "period": meter.limit.period}
    if meter.is_money:
        amounts = {
            "limit": meter.amount,
            "spent": meter.amount - meter.left,
            "held": purse.held,
            "available": meter.room,
        } | ({"boost": meter.shift} if meter.shift else {})
        view |= {f"{name}_usd": usd_text(nanos) for name, nanos in amounts.items()}
    else:
        view |= {"limit": meter.amount, "available": meter.room}
    return view | {"resets_at": iso(meter.resets_ms) if meter.resets_ms else None}


def event_view(event: LedgerItem) -> Json:
    """For operators: all of it but a key's hash."""
    view: Json = plain(event)
    view.get("key", {}).pop("sha256", None)
    return view


def status_of(latest: GenerationEvent) -> str:
    match latest:
        case HoldPlaced():
            return "running"
        case Charge():
            return "settled"
        case HoldReleased():
            return "released"
        case HoldExpired():
            return "expired"
    raise TypeError(f"a generation has no event of type {latest.type}")


def receipt_view(latest: GenerationEvent, refund: CreditRefunded | None = None) -> Json:
    """For callers: retail figures only, and nothing that the provider calls its own."""
    facts: Json = {name: getattr(latest, name) for name in ("generation_id", "request_id", "at", "model", "protocol")}
    facts |= {"resource": latest.resource, "key_id": latest.key_id, "tags": latest.tags or None}
    facts["hold_usd"] = latest.hold_usd
    if isinstance(latest, Outcome):
        facts |= {"route": latest.route, "attempts": latest.attempts or None, "cut": latest.cut}
    if isinstance(latest, Charge):
        bill = latest.bill
        facts |= {"charge_usd": latest.charge_usd, "estimated": latest.estimated, "unpriced": bill.unpriced}
        facts["lines"] = [_retail_line(bill, line) for line in bill.lines]
    elif not isinstance(latest, HoldPlaced):
        facts |= {"charge_usd": Decimal(0), "estimated": False}
    if refund:
        facts |= {"refunded_usd": refund.amount_usd, "refunded_at": refund.at}
    receipt: Json = {"id": latest.generation_id, "object": "generation", "status": status_of(latest)}
    return receipt | {name: plain(value) for name, value in facts.items() if value is not None}


def _retail_line(bill: Bill, line: Line) -> Json:
    view: Json = {"item": line.item, "count": line.count}
    if line.model:
        view["model"] = line.model
    if line.reported:
        view["reported"] = True
    if not bill.reported_cost_usd:
        view |= {"rate_usd": marked_up(line.rate_usd, bill.markup_of(line)), "per": line.per}
    return view


async def generation_events(store: Store, account: str, generation_id: str) -> list[GenerationEvent]:
    """In order: the hold, the end, and a late settlement."""
    hold_id = generation_id.removeprefix(events.GENERATION_PREFIX)
    if not (hold_id.isascii() and hold_id.isalnum() and len(hold_id) < 64):
        return []
    items = store.query(store.ledger, account, f"{hold_id}#{events.HOLD_SLOT}", f"{hold_id}#{events.LATE_SLOT}")
    return [event async for item in items if isinstance(event := events.from_item(item), GenerationEvent)]
