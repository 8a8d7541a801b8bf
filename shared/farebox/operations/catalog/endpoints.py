"""Models that hold no conversation: telling their protocol from a listing, and pricing them in its units."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from farebox.catalog.amounts import storable
from farebox.catalog.schema import Modality, Price
from farebox.errors import Invalid
from farebox.money import EXACT
from farebox.operations.catalog.listings import Listing
from farebox.wire.protocols import UNIT_FEES

# Part of a listing's id, and the protocol that it means. The first that fits is taken.
_BY_NAME = {
    "moderation": "moderations",
    "rerank": "rerank",
    "gpt-image": "images",
    "tts": "speech",
    "transcribe": "transcriptions",
    "whisper": "transcriptions",
}
_OVER_A_SOCKET = ("realtime", "live")
# A protocol's unit: the names that it is listed under, and how many units the listed price is for.
_UNITS = {
    "transcriptions": (("audio_hours", "input_audio_hours"), 3600),
    "speech": (("input_mchars",), 10**6),
    "rerank": (("requests_kcount",), 1000),
}
# Each rate of the catalog, and the listed rates of which it is the dearest.
_TEXT = {"input": ("input_mtok",), "cache_read": ("cache_read_mtok", "cache_image_read_mtok")}
_RATES = {
    "images": _TEXT
    | {"output": ("output_mtok",), "image_input": ("input_mtok", "input_image_mtok")}
    | {"image_output": ("output_mtok", "output_image_mtok")},
    "transcriptions": _TEXT | {"output": ("output_mtok",), "audio_input": ("input_mtok", "input_audio_mtok")},
    "speech": _TEXT | {"output": ("output_mtok",), "audio_output": ("output_mtok", "output_audio_mtok")},
    "moderations": _TEXT,
    "rerank": _TEXT,
}
# What each takes in and gives out.
MODALITIES: dict[str, tuple[list[Modality], list[Modality]]] = {
    "images": (["text", "image"], ["image"]),
    "transcriptions": (["text", "audio"], ["text"]),
    "speech": (["text"], ["audio"]),
    "moderations": (["text"], ["text"]),
    "rerank": (["text"], ["text"]),
}


def protocol_of(listing: Listing, rates: Mapping[str, Decimal]) -> str | None:
    """None for a model that writes or embeds. `rates` are the listed ones, by genai-prices' names."""
    name = listing.model.id.lower()
    if any(word in name for word in _OVER_A_SOCKET):
        return None
    by_unit = (protocol for protocol, (units, _) in _UNITS.items() if rates and rates.keys() <= set(units))
    return next((protocol for part, protocol in _BY_NAME.items() if part in name), None) or next(by_unit, None)


def endpoint_price(listing: Listing, protocol: str, rates: Mapping[str, Decimal]) -> Price:
    units, count = _UNITS.get(protocol, ((), 1))
    if others := rates.keys() - {*units, *(name for names in _RATES[protocol].values() for name in names)}:
        raise Invalid(f"{listing.name} is billed by {min(others)}, which {protocol} has no price for; price it by hand")
    if not rates and (protocol, listing.price_list.id) != ("moderations", "openai"):  # Only those are known to be free.
        raise Invalid(f"genai-prices has no price for {listing.name}; price it by hand")

    def dearest(names: tuple[str, ...]) -> Decimal | None:
        return max((rates[name] for name in names if name in rates), default=None)

    tokens: dict[str, Any] = {
        kind: rate for kind, names in _RATES[protocol].items() if (rate := dearest(names)) is not None
    }
    fee = dearest(units)
    return Price(**tokens, fees={} if fee is None else {UNIT_FEES[protocol]: storable(EXACT.divide(fee, count))})
