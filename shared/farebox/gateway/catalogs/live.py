"""Keeping up with the file, the Ledger and the date, beside the requests and not in their way."""

import asyncio
from datetime import UTC, datetime, time
from math import inf

from farebox.catalog import Catalog
from farebox.dynamo.protocol import TableError
from farebox.errors import Invalid
from farebox.gateway.catalogs.own import OwnCatalog
from farebox.ledger import catalogs
from farebox.ledger.store import Store
from farebox.telemetry import Metric, log, measured

CHECK_MS = 20_000
_RETRY_MS = 2_000
_TICK_SECONDS = 1
_START_SECONDS = 3


class LiveCatalog:
    """It goes by the wall clock, which runs on while Lambda freezes the process and its timers."""

    def __init__(self, own: OwnCatalog, store: Store, check_ms: int = CHECK_MS) -> None:
        self._own = own
        self._store = store
        self._check_ms = check_ms
        self.is_known = False  # Until the Ledger has answered once, the file's prices may be ones that were replaced.
        self._published: Catalog | None = None
        self._last_seen = 0
        self._check_at_ms = 0
        self._checking: asyncio.Task[None] | None = None
        self._reloading: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._serve(own.catalog)

    async def start(self) -> None:
        self._tick()
        await self.wait_until_known(_START_SECONDS)

    async def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        tasks = [task for task in (self._checking, self._reloading) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def wait_until_known(self, seconds: float | None = None) -> None:
        await asyncio.wait([self._checking or self._start_check()], timeout=seconds)

    def current(self) -> Catalog:
        now_ms = self._store.now_ms()
        if now_ms >= self._check_at_ms and not self._checking:
            self._start_check()
        if now_ms >= self._outdated_at_ms:
            self._serve(self._catalog)
        return self._catalog

    def _serve(self, catalog: Catalog) -> None:
        self._catalog: Catalog = catalog.on(datetime.fromtimestamp(self._store.now_ms() // 1000, UTC).date())
        midnights = (datetime.combine(day, time(), UTC).timestamp() * 1000 for day in self._catalog.later_days)
        self._outdated_at_ms = next(midnights, inf)

    def _switch(self) -> None:
        self._serve(self._published or self._own.catalog)
        log.info("serving a new catalog", extra={"version": self._catalog.version, "models": len(self._catalog.models)})

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self.current()
        if self._own.is_watched and not self._reloading and self._own.has_changed():
            self._reloading = asyncio.create_task(self._reload())

    async def _reload(self) -> None:
        before = self._own.catalog
        try:
            await asyncio.to_thread(self._own.reload)
        except Invalid as error:
            _log_refused(error)
        finally:
            self._reloading = None
        if self._own.catalog is before:
            return
        if self._published:
            advice = "publish the file, or return to it with `farebox catalog rollback 0`"
            log.warning(f"the catalog's file changed, but published version {self._published.version} serves: {advice}")
        else:
            self._switch()

    def _start_check(self) -> asyncio.Task[None]:
        self._checking = asyncio.create_task(self._check())
        return self._checking

    async def _check(self) -> None:
        """An answer is as old as its question, so one that a freeze held up is asked for again at once."""
        asked_ms = self._store.now_ms()
        self._check_at_ms = asked_ms + _RETRY_MS
        try:
            await self._take_newest_good()
            self.is_known, self._check_at_ms = True, asked_ms + self._check_ms
        except TableError as error:
            log.warning("published catalogs cannot be read just now", extra={"cause": str(error)})
        finally:
            self._checking = None
        if self._store.now_ms() > asked_ms + CHECK_MS:
            self._start_check()

    async def _take_newest_good(self) -> None:
        newest = self._last_seen
        async for version in catalogs.versions(self._store, after=self._last_seen):
            newest = max(newest, version.number)
            try:
                text, number = await catalogs.read_text(self._store, version), str(version.number)
                name = f"catalog version {number}"
                self._published = None if text is None else await asyncio.to_thread(self._own.parse, text, name, number)
            except Invalid as error:  # A newer Farebox may have published it.
                _log_refused(error)
            else:
                self._switch()
                break
        self._last_seen = newest


def _log_refused(error: Invalid) -> None:
    log.error(f"the last good catalog serves on: {error}", extra=measured({Metric.GATEWAY_ERRORS: 1}))
