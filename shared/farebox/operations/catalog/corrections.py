"""Prices that genai-prices lacks, or gives lower than another source does."""

from decimal import Decimal

import msgspec

from farebox.catalog.schema import Price
from farebox.operations.catalog.listings import Listing, is_made_by

_OPENAI_12_HOUR_WRITES = Decimal("2.5")  # Times the input rate.
_SEARCH_FEES = {
    "gpt-4o-mini": (Decimal("0.025"), "a search is $0.025 in LiteLLM and $0.01 in genai-prices; the dearer applies"),
    "gemini-": (Decimal("0.014"), "a search is at Google's own price"),
}


def corrected(price: Price, listing: Listing, notes: list[str]) -> Price:
    if price.cache_write and price.cache_write_1h is None and is_made_by(listing, "openai"):
        price = msgspec.structs.replace(price, cache_write_1h=(price.input * _OPENAI_12_HOUR_WRITES).normalize() + 0)
        notes.append("12-hour cache writes are 2.5 times input in LiteLLM and 2 in genai-prices; the dearer applies")
    if listing.price_list.id == "anthropic" and "priority" not in price.multipliers:
        price = msgspec.structs.replace(price, multipliers=price.multipliers | {"priority": Decimal(1)})
    name = listing.model.id.rpartition("/")[2]
    for start, (fee, note) in _SEARCH_FEES.items():
        is_named = name == start or (start.endswith("-") and name.startswith(start) and price.output)
        if is_named and price.fees.get("web_search", 0) < fee:
            price = msgspec.structs.replace(price, fees=price.fees | {"web_search": fee})
            notes.append(note)
    return price
