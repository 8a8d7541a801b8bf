"""Purses and events as the JSON that callers and operators read. Dollars are decimal strings."""

from decimal import Decimal
from typing import Any

import msgspec

from farebox.ledger.rules import events
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import Event
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.store import Store
from farebox.money import decimal_text, usd_text
from farebox.pricing.bill import marked_up

Json = dict[str, Any]

_STATUSES = {
    events.PLACED: "running",
    events.SETTLED: "settled",
    events.SETTLED_LATE: "settled",
    events.RELEASED: "released",
    events.EXPIRED: "expired",
}


def plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return plain(events.to_item(value))
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    return decimal_text(value) if isinstance(value, Decimal) else value


def funds_view(account: Purse) -> Json:
    return {
        "balance_usd": usd_text(account.credit.left),
        "held_usd": usd_text(account.held),
        "available_usd": usd_text(account.credit.room),
    }


def limits_view(purse: Purse) -> list[Json]:
    return [_limit_view(purse, meter) for meter in purse.meters if meter.limit.kind != "credit"]


def _limit_view(purse: Purse, meter: Meter) -> Json:
    view: Json = {"scope": purse.scope, "kind": meter.limit.kind, "period": meter.limit.period}
    if meter.is_money:
        amounts = {
            "limit": meter.amount,
            "spent": meter.amount - meter.left,
            "held": purse.held,
            "available": meter.room,
        }
        view |= {f"{name}_usd": usd_text(nanos) for name, nanos in amounts.items()}
    else:
        view |= {"limit": meter.amount, "available": meter.room}
    return view | {"resets_at": iso(meter.resets_ms) if meter.resets_ms else None}


def event_view(event: Event) -> Json:
    """For operators: all of it but a key's hash."""
    view: Json = plain(event)
    view.get("key", {}).pop("sha256", None)
    return view


def receipt_view(event: Event) -> Json:
    """For callers: retail figures only. `event` is the generation's latest."""
    receipt: Json = {"id": event.generation_id, "object": "generation", "status": _STATUSES[event.type]}
    shown = ("generation_id", "request_id", "at", "model", "route", "protocol", "hold_usd", "attempts")
    receipt |= {name: plain(value) for name in shown if (value := getattr(event, name)) not in (None, ())}
    if event.type != events.PLACED:
        receipt |= {"charge_usd": usd_text(event.charge_nanos), "estimated": bool(event.estimated)}
    if bill := event.bill:
        receipt["unpriced"] = bill.unpriced
        receipt["lines"] = [
            {"item": line.item, "count": line.count}
            | ({"model": line.model} if line.model else {})
            | ({} if bill.reported_cost_usd else _retail_rate(line.rate_usd, bill.markup_of(line), line.per))
            for line in bill.lines
        ]
    return receipt


def _retail_rate(rate_usd: Decimal, markup_percent: Decimal, per: int) -> Json:
    return {"rate_usd": decimal_text(marked_up(rate_usd, markup_percent)), "per": per}


async def generation_events(store: Store, account: str, generation_id: str) -> list[Event]:
    """In order: the hold, the end, and a late settlement."""
    hold_id = generation_id.removeprefix(events.GENERATION_PREFIX)
    if not (hold_id.isascii() and hold_id.isalnum() and len(hold_id) < 64):
        return []
    items = store.query(store.ledger, account, f"{hold_id}#{events.HOLD_SLOT}", f"{hold_id}#{events.LATE_SLOT}")
    return [events.from_item(item) async for item in items]
