"""When a grant or a boost ends, from what a person typed. Each depends on the account."""

from farebox.ledger.rules.clock import DAY_MS, ms_of
from farebox.ledger.rules.events import CreditGranted
from farebox.ledger.store import Store
from farebox.operations import accounts
from farebox.operations.credit import movements
from farebox.operations.parsing import parse_expiry, parse_span

_OVER_A_MONTH_MS = 32 * DAY_MS


async def end_of_grant(store: Store, account: str, reference: str, typed: str) -> int | None:
    """In UTC, like statements. `30d` counts from the reference's first use, so that a repeat is the same grant."""
    now_ms = store.now_ms()
    expires_ms = parse_expiry(typed, now_ms)
    if expires_ms != parse_expiry(typed, now_ms + _OVER_A_MONTH_MS):
        for event in await movements(store, account):
            if isinstance(event, CreditGranted) and event.reference == reference and event.expires_at:
                return ms_of(event.expires_at)
    return expires_ms


async def end_of_boost(store: Store, account: str, typed: str) -> int:
    """In the account's time zone, like the budgets that it raises."""
    zone = (await accounts.show(store, account))["timezone"]
    return parse_span(typed, store.now_ms(), ahead=True, zone=zone)[1]
