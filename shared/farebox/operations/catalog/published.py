"""Publishing a catalog to a stack's gateways, and going back to an earlier one."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farebox.catalog import Catalog
from farebox.catalog.halves import check_is_whole
from farebox.catalog.load import parse_catalog, read_text
from farebox.dynamo.protocol import TableError
from farebox.errors import FareboxError, Invalid, NotFound
from farebox.ledger import catalogs
from farebox.ledger.catalogs import Version
from farebox.ledger.rules.clock import iso
from farebox.ledger.store import Store
from farebox.operations.catalog.changes import changes_between
from farebox.operations.catalog.check import warnings_about
from farebox.operations.checks import check_text
from farebox.operations.tables import open_tables

_MAX_BYTES = 16 << 20
_HISTORY_PAGE = 20


@dataclass(frozen=True)
class _Loaded:
    """Both are None where the gateways' own file serves."""

    text: str | None = None
    catalog: Catalog | None = None


@dataclass(frozen=True)
class Proposal:
    """A version that is checked and not yet written. It is written only if no other has been since."""

    version: Version
    text: str | None
    is_needed: bool
    report: dict[str, Any]


async def serving_catalog(store: Store) -> Catalog | None:
    """None while the gateways serve their own file."""
    return (await _serving(store))[1].catalog


def published_if_readable() -> Catalog | None:
    """For a command that has a file to fall back on, and works even when the tables do not."""

    async def read() -> Catalog | None:
        async with open_tables() as store:
            return await serving_catalog(store)

    try:
        return asyncio.run(read())
    except (FareboxError, TableError):
        return None


async def propose_file(store: Store, file: Path, note: str | None = None) -> Proposal:
    with suppress(OSError):
        if file.stat().st_size > _MAX_BYTES:
            raise Invalid(f"{file} is over {_MAX_BYTES >> 20} MiB, the most that can be published")
    text = read_text(file)
    new = _Loaded(text, catalog := parse_catalog(text, file))
    latest, old = await _serving(store)
    check_is_whole(text, catalog, old.text or "", file)
    return _proposal(store, latest, old, new, note)


async def propose_rollback(store: Store, number: int | None = None, note: str | None = None) -> Proposal:
    """By default to what served before the present text was published, so that each rollback goes further back."""
    latest, old = await _serving(store)
    if latest is None:
        raise NotFound("no catalog has been published, so the gateways serve their own file")
    number = _origin(latest) - 1 if number is None else number
    if number < 0:
        raise Invalid("the gateways serve their own file already; name a version from `farebox catalog history`")
    if number == 0:
        return _proposal(store, latest, old, _Loaded(), note, restores=0)
    version = await _numbered(store, number)
    return _proposal(store, latest, old, await _load(store, version), note, restores=_origin(version))


async def publish(store: Store, proposal: Proposal) -> dict[str, Any]:
    version = await catalogs.append(store, proposal.version, proposal.text)
    return proposal.report | _view(version) | {"published": True}


async def history(store: Store, last: int) -> list[dict[str, Any]]:
    views = []
    async for version in catalogs.versions(store, page_size=min(last, _HISTORY_PAGE)):
        views.append(_view(version))
        if len(views) == last:
            break
    return views


async def text_of(store: Store, number: int | None) -> str:
    if number is None:
        text = (await _serving(store))[1].text
    else:
        text = await catalogs.read_text(store, await _numbered(store, number)) if number else None
    if text is None:
        raise NotFound("that is the file that the gateways were started with, which the Ledger does not hold")
    return text


async def _serving(store: Store) -> tuple[Version | None, _Loaded]:
    """The latest version, and the newest that loads, which is what a gateway takes."""
    latest = None
    async for version in catalogs.versions(store):
        latest = latest or version
        with suppress(Invalid):
            return latest, await _load(store, version)
    return latest, _Loaded()


async def _load(store: Store, version: Version) -> _Loaded:
    text, number = await catalogs.read_text(store, version), str(version.number)
    return _Loaded() if text is None else _Loaded(text, parse_catalog(text, f"catalog version {number}", number))


async def _numbered(store: Store, number: int) -> Version:
    if version := await catalogs.read_version(store, number):
        return version
    raise NotFound(f"there is no catalog version {number}: see `farebox catalog history`")


def _origin(version: Version) -> int:
    return version.number if version.restores is None else version.restores


def _proposal(
    store: Store, latest: Version | None, old: _Loaded, new: _Loaded, note: str | None, restores: int | None = None
) -> Proposal:
    if note is not None:
        check_text("a note", note, 200)
    last_number = latest.number if latest else 0
    models = len(new.catalog.models) if new.catalog else 0
    at = iso(store.now_ms())
    version = Version(number=last_number + 1, id=store.new_id(), at=at, models=models, restores=restores, note=note)
    # A latest version that this Farebox cannot load may still be serving on a newer one.
    is_latest_loaded = old.catalog.version == str(last_number) if old.catalog else not latest or latest.restores == 0
    report = {
        "published": False,
        "version": last_number,
        "restores": restores,
        "compared_with": int(old.catalog.version or 0) if old.catalog else None,
        "changes": changes_between(old.catalog, new.catalog) if new.catalog else [],
        "warnings": warnings_about(new.catalog) if new.catalog else [],
    }
    return Proposal(version, new.text, new.text != old.text or not is_latest_loaded, report)


def _view(version: Version) -> dict[str, Any]:
    shown = ("at", "models", "sha256", "restores", "note")
    return {"version": version.number} | {name: getattr(version, name) for name in shown}
