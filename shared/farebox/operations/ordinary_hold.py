"""What a short request with no output ceiling holds: the size below which a limit refuses ordinary calls."""

import os
from decimal import Decimal
from pathlib import Path

from farebox.catalog import Catalog, load_catalog
from farebox.pricing.hold import output_ceiling, quote
from farebox.pricing.offer import Offer, Patterns
from farebox.wire.body import Body
from farebox.wire.demand import FIELDS_READ, read_demand
from farebox.wire.protocols import CHAT

_SHORT_REQUEST = b'{"model":"provider/model","messages":[{"role":"user","content":"Hello"}]}'


def ordinary_holds(catalog: Catalog, markup_percent: Decimal | None = None, models: Patterns = None) -> dict[str, int]:
    """Nanodollars, for each model that writes text and can be called without a ceiling.

    `markup_percent` and `models` are the account's.
    """
    demand = read_demand(CHAT, Body(_SHORT_REQUEST, FIELDS_READ[CHAT]))
    return {
        model.id: quote(model, demand, ceiling).hold_nanos
        for model in Offer(catalog, markup_percent, models).models()
        if model.entry.price and model.entry.status != "retired" and model.writes_text
        if (ceiling := output_ceiling(model, demand))
    }


def nearest_catalog(packaged: Path) -> Catalog:
    here = Path("catalog.toml")
    return load_catalog(os.environ.get("FAREBOX_CATALOG") or (here if here.exists() else packaged))
