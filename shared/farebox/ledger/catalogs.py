"""Published catalogs. They are in the Ledger, written once like its events, so losing State loses none."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import suppress
from hashlib import sha256

import msgspec

from farebox.dynamo.protocol import ConditionFailed, Item, to_wire
from farebox.errors import Conflict, Invalid
from farebox.ledger.rules.layout import CATALOGS
from farebox.ledger.store import Store

_PIECE_CHARACTERS = 100_000
_LAST_NUMBER = 10**10 - 1


class Version(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Its text is compressed. One with no text hands back to each gateway's own file."""

    number: int
    id: str
    at: str
    models: int = 0
    sha256: str | None = None
    restores: int | None = None  # The version that first had this text; 0 for the gateways' own.
    note: str | None = None
    text: str = ""  # The first piece, which is all of most catalogs, so that one read fetches them.
    further_pieces: tuple[str, ...] = ()


async def versions(store: Store, after: int = 0, page_size: int = 1) -> AsyncIterator[Version]:
    """Newest first."""
    first, last = _entry(after + 1), _entry(_LAST_NUMBER)
    async for item in store.query(store.ledger, CATALOGS, first, last, backwards=True, page_size=page_size):
        yield _version(item)


async def read_version(store: Store, number: int) -> Version | None:
    item = await store.get(store.ledger, {"account": CATALOGS, "entry": _entry(number)})
    return _version(item) if item else None


async def read_text(store: Store, version: Version) -> str | None:
    if version.restores == 0:
        return None
    keys = [{"account": CATALOGS, "entry": entry} for entry in dict.fromkeys(version.further_pieces)]
    pieces = {item["entry"]: item.get("text") for item in await store.get_many(store.ledger, keys)}
    try:
        return zlib.decompress(
            b64decode("".join([version.text, *(pieces[each] or "" for each in version.further_pieces)]))
        ).decode()
    except (KeyError, TypeError, ValueError, zlib.error):
        raise Invalid(f"catalog version {version.number} is damaged in the Ledger") from None


async def append(store: Store, version: Version, text: str | None) -> Version:
    """The version goes in last, so no gateway meets one whose text is not all there."""
    if text is not None:
        packed = b64encode(zlib.compress(text.encode())).decode()
        first, *rest = (packed[start : start + _PIECE_CHARACTERS] for start in range(0, len(packed), _PIECE_CHARACTERS))
        entries = tuple(f"text#{sha256(piece.encode()).hexdigest()}" for piece in rest)
        for entry, piece in zip(entries, rest, strict=True):
            await _put_if_absent(store, {"entry": entry, "type": "catalog.text", "text": piece})
        digest = sha256(text.encode()).hexdigest()
        version = msgspec.structs.replace(version, text=first, further_pieces=entries, sha256=digest)
    place = {"entry": _entry(version.number), "type": "catalog.published"}
    await _put_if_absent(store, msgspec.to_builtins(version) | place)
    if await read_version(store, version.number) != version:
        raise Conflict("someone else published a catalog just now, so this one was not: see `farebox catalog history`")
    return version


async def _put_if_absent(store: Store, item: Item) -> None:
    request = {"Item": to_wire(item | {"account": CATALOGS}), "ConditionExpression": "attribute_not_exists(entry)"}
    with suppress(ConditionFailed):
        await store.call("PutItem", request | {"TableName": store.ledger})


def _version(item: Item) -> Version:
    try:
        return msgspec.convert(item, Version)
    except msgspec.ValidationError:  # With no text it is refused when read, and the next number is still known.
        return Version(number=int(item["entry"].partition("#")[2]), id="", at="")


def _entry(number: int) -> str:
    return f"version#{number:010}"
