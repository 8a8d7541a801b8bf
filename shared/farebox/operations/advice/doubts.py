"""Questions to put to a person before a change, where it may well be a slip."""

from collections.abc import Sequence

from farebox.ledger.rules.events import CreditGranted
from farebox.ledger.store import Store
from farebox.money import dollars
from farebox.operations.checks import folded
from farebox.operations.credit import movements

_JUST_NOW_MINUTES = 30


async def about_grant(store: Store, account: str, nanos: int, reference: str, *, is_made_up: bool = False) -> list[str]:
    """A reference that `is_made_up`, and is no payment's id, says nothing of whether the grant is a repeat."""
    grants = [event for event in await movements(store, account) if isinstance(event, CreditGranted)]
    if any(grant.reference == reference for grant in grants):
        return []  # It adds nothing.
    for grant in reversed(grants):
        what = f"{dollars(grant.amount_nanos)} was granted at {grant.at[:10]} {grant.at[11:16]} UTC"
        if folded(reference) and folded(grant.reference) == folded(reference):
            return [f"{what} as {grant.reference!r}, so {reference!r} may be the same payment."]
        is_recent = store.now_ms() - grant.at_ms < _JUST_NOW_MINUTES * 60_000
        if is_made_up and is_recent and grant.amount_nanos == nanos:
            return [f"{what}, so this may be the same payment."]
    return []


def about_rate_limits(texts: Sequence[str]) -> list[str]:
    """Of limits as they were typed."""
    bare = [text.strip() for text in texts if text.strip().replace(",", "").isdecimal()]
    return [
        f"{count} requests in what period? Write {count}/minute, or {count}/life if it never resets." for count in bare
    ]
