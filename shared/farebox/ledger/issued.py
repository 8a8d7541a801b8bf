"""The ids that providers have handed out, each recorded for the one resource that was given it.

These records are not derived from the Ledger. If they are lost, a reference is refused; nothing is charged wrongly.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec

from farebox.dynamo.protocol import Item
from farebox.ledger.store import Store

# OpenAI keeps a response for 30 days or somewhat more.
_KEEP_SECONDS = 90 * 86_400


class Owner(NamedTuple):
    account: str
    resource: str
    provider: str


class Issued(msgspec.Struct, frozen=True, omit_defaults=True):
    generation_id: str
    tokens: int = 0  # The most that all of that generation's ids can add to a prompt, together.
    container_gb: int = 0


async def record(store: Store, owner: Owner, issued: Mapping[str, Issued]) -> None:
    lifetime = {"expires_at_s": store.now_ms() // 1000 + _KEEP_SECONDS}
    await store.write_state(
        _key(owner, provider_id) | msgspec.to_builtins(details) | lifetime for provider_id, details in issued.items()
    )


async def look_up(store: Store, owner: Owner, provider_ids: Sequence[str]) -> dict[str, Issued]:
    """Those of the ids that are this owner's. One whose record has expired but is still there is no less so."""
    keys = {provider_id: _key(owner, provider_id) for provider_id in provider_ids}
    found = {item["pk"]: item for item in await store.get_many(store.state, list(keys.values()))}
    return {
        provider_id: msgspec.convert(found[key["pk"]], Issued)
        for provider_id, key in keys.items()
        if key["pk"] in found
    }


def _key(owner: Owner, provider_id: str) -> Item:
    """Hashed, so that the table gives away no id that would open a customer's data at the provider."""
    return {"pk": "issued#" + sha256(msgspec.json.encode((*owner, provider_id))).hexdigest(), "sk": "issued"}
