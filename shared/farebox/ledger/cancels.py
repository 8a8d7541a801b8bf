"""Requests to stop a generation, which reach whichever gateway runs it through State."""

from collections.abc import Iterable
from typing import NamedTuple

from farebox.dynamo.protocol import Item
from farebox.ledger.store import Store

_KEEP_SECONDS = 3_600


class Cancel(NamedTuple):
    """It names the resource that asked, so it can stop no other's generation."""

    account: str
    resource: str
    generation_id: str

    @property
    def key(self) -> Item:
        return {"pk": f"cancel#{self.generation_id}", "sk": f"{self.account}#{self.resource}"}


async def ask(store: Store, cancel: Cancel) -> None:
    await store.put_new(cancel.key | {"expires_at_s": store.now_ms() // 1000 + _KEEP_SECONDS})


async def asked_for(store: Store, cancels: Iterable[Cancel]) -> list[Cancel]:
    by_place = {tuple(cancel.key.values()): cancel for cancel in cancels}
    items = await store.get_many(store.state, [cancel.key for cancel in by_place.values()])
    return [by_place[item["pk"], item["sk"]] for item in items]
