"""The events that have moved an account's credit, from their records in State."""

from farebox.ledger.rules import layout
from farebox.ledger.rules.events import CreditEvent, from_item
from farebox.ledger.store import Store


async def movements(store: Store, account: str) -> list[CreditEvent]:
    """Every grant, adjustment, refund and expiry in order, without reading the account's requests."""
    found = [
        from_item(record["event"])
        for prefix in (layout.CREDIT_PREFIX, layout.REFUND_PREFIX)
        async for record in store.state_items(layout.partition(account), prefix)
    ]
    return sorted((event for event in found if isinstance(event, CreditEvent)), key=lambda event: event.number)
