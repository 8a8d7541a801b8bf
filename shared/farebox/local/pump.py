"""What Lambda's event sources do on AWS: feed the streams to settlement, and run the sweeper on a schedule."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

from farebox.local.cloud import Cloud
from farebox.local.stream import Record, Stream

Handler = Callable[[dict[str, Any], Any], Any]

BATCH_SIZE = 100
MAX_ATTEMPTS = 6
_FIRST_RETRY_SECONDS = 0.02
_GATHER_SECONDS = 0.05

logger = logging.getLogger(__name__)


class Pump:
    """Delivers each stream record to `settle` at least once, in order, from `start()` until `stop()`.

    Set `deliveries` to 2 to have every batch delivered twice. A record that fails `MAX_ATTEMPTS` times is set
    aside, so that it blocks no other: it is listed in `failed`, and a cloud with a state folder offers it again at
    its next start. With `sweep_seconds=None`, the sweeper runs only when `sweep()` is called.
    """

    def __init__(self, cloud: Cloud, settle: Handler, sweep: Handler, sweep_seconds: float | None = 60) -> None:
        self.deliveries = 1
        self.failed: list[Record] = []
        self._streams, self._wake = cloud.streams, cloud.storage.changed
        self._settle, self._sweep, self._sweep_seconds = settle, sweep, sweep_seconds
        self._delivering = threading.Lock()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="pump", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """Return once no handler is running. Records wait for `start()` or `drain()`."""
        if self._thread is not None:
            self._stopping.set()
            self._wake.set()
            self._thread.join()
            self._thread = None
            self._stopping.clear()

    def drain(self) -> None:
        """Deliver all that is pending, and all that this causes, whether or not the pump is started."""
        _off_thread(self._deliver_pending)

    def sweep(self) -> Any:
        """Run the sweeper now, and return its result."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {"source": "aws.events", "detail-type": "Scheduled Event", "time": now, "detail": {}}
        return _off_thread(lambda: self._sweep(event, None))

    def _run(self) -> None:
        sweep_at = time.monotonic()
        while True:
            self._wake.clear()
            if self._stopping.is_set():
                return
            self._deliver_round()  # its own writes, or a full batch, set `_wake` again
            if self._sweep_seconds is not None and time.monotonic() >= sweep_at:
                sweep_at = time.monotonic() + self._sweep_seconds
                try:
                    self.sweep()
                except Exception:
                    logger.exception("The sweeper failed")
            self._wake.wait(None if self._sweep_seconds is None else sweep_at - time.monotonic())
            self._stopping.wait(_GATHER_SECONDS)

    def _deliver_pending(self) -> None:
        while self._deliver_round():
            pass

    def _deliver_round(self) -> int:
        """One batch from each stream. Returns the number of records."""
        count = 0
        with self._delivering:
            for stream in self._streams:
                if batch := stream.pending(BATCH_SIZE):
                    self._deliver(stream, batch)
                    count += len(batch)
        if count >= BATCH_SIZE:
            self._wake.set()
        return count

    def _deliver(self, stream: Stream, batch: list[Record]) -> None:
        attempts = 0
        while batch:
            done = self._invoke(batch)
            if done is None and len(batch) > 1:  # bisect, to find the record that the handler cannot bear
                middle = len(batch) // 2
                self._deliver(stream, batch[:middle])
                batch, attempts = batch[middle:], 0
            elif done:
                stream.mark(batch[done - 1], "handled")
                batch, attempts = batch[done:], 1
            elif (attempts := attempts + 1) < MAX_ATTEMPTS:
                time.sleep(_FIRST_RETRY_SECONDS * 2 ** (attempts - 1))
            else:
                logger.error("Settlement keeps failing on %s; it is set aside", batch[0]["dynamodb"]["Keys"])
                stream.mark(batch[0], "failed")
                self.failed.append(batch[0])
                batch, attempts = batch[1:], 0

    def _invoke(self, batch: list[Record]) -> int | None:
        """How many records come before the first failure; None if the handler failed as a whole."""
        positions = {record["dynamodb"]["SequenceNumber"]: position for position, record in enumerate(batch)}
        try:
            replies = [self._settle({"Records": batch}, None) or {} for _ in range(self.deliveries)]
            failures = (failure for reply in replies for failure in reply.get("batchItemFailures") or ())
            return min((positions[failure["itemIdentifier"]] for failure in failures), default=len(batch))
        except Exception:
            logger.exception("Settlement failed on a batch of %d", len(batch))
            return None


def _off_thread(work: Callable[[], Any]) -> Any:
    """Handlers start their own event loop, which the caller's thread may already have."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()
