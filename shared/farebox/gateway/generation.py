"""One admitted request's record: what was tried, what came back, and the single end event that it leaves."""

import asyncio
from functools import lru_cache

from farebox.gateway.admission import Admitted
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.plan import Candidate
from farebox.gateway.services import Services
from farebox.ledger.ending import record_end_by
from farebox.ledger.holding import Hold
from farebox.ledger.rules import events
from farebox.ledger.rules.events import Attempt, Event
from farebox.money import to_usd, usd_text
from farebox.pricing.bill import Bill, make_bill
from farebox.telemetry import Metric, log, measured
from farebox.wire.usage import Usage

# The provider is cut off this long before the deadline, to leave time for the end event.
_SETTLE_MS = 20_000
_SHORTEST_SECRET = 8


class Generation:
    def __init__(self, services: Services, exchange: Exchange, admitted: Admitted) -> None:
        self.services = services
        self.exchange = exchange
        self.plan = admitted.plan
        self.hold = admitted.hold
        self.candidate: Candidate = admitted.plan.candidates[0]
        self.attempts: list[Attempt] = []
        self.metrics: dict[Metric, float] = {Metric.ADMISSIONS: 1}
        self.bill: Bill | None = None
        self.charge_nanos = 0
        self.has_ended = False
        self._started_ms = services.store.now_ms()
        self._deadline_ms = admitted.deadline_ms
        self._margin_ms = min(_SETTLE_MS, (admitted.deadline_ms - self._started_ms) // 4)

    def seconds_left(self) -> float:
        return (self._deadline_ms - self.services.store.now_ms()) / 1000

    def provider_time(self) -> asyncio.Timeout:
        seconds = self.provider_seconds_left()
        if seconds <= 0:  # A process that was paused may have outlived its hold, and a timeout would act too late.
            raise TimeoutError
        return asyncio.timeout(seconds)

    def provider_seconds_left(self) -> float:
        return self.seconds_left() - self._margin_ms / 1000

    def note_first_byte(self) -> None:
        self.metrics.setdefault(Metric.FIRST_BYTE, self.services.store.now_ms() - self._started_ms)

    def redact(self, content: bytes) -> bytes:
        for spelling in _spellings(self.candidate.provider_key):
            content = content.replace(spelling, b"[redacted]")
        return content

    async def end(self, usage: Usage | None, outcome: str) -> None:
        """Make the end event durable, once. The caller must not have its last byte before this returns."""
        if self.has_ended:
            return
        self.has_ended = True
        if self.hold is None:
            return
        self.attempts.append(Attempt(self.candidate.model.id, outcome))
        event = self._end_event(self.hold, usage, outcome)
        await record_end_by(self.services.store, event, self._deadline_ms - self._margin_ms // 2)
        fields = {
            "generation_id": self.hold.generation_id,
            "model": self.candidate.model.id,
            "protocol": self.plan.demand.protocol.name,
            "outcome": outcome,
            "attempts": len(self.attempts),
            "charge_usd": usd_text(self.charge_nanos),
            "usage": {line.item: line.count for line in self.bill.lines} if self.bill else None,
            "duration_ms": self.services.store.now_ms() - self._started_ms,
        }
        log.info("generation", extra=self.exchange.log_fields | fields | measured(self.metrics))

    def _end_event(self, hold: Hold, usage: Usage | None, outcome: str) -> Event:
        model, now_ms = self.candidate.model, self.services.store.now_ms()
        details: dict[str, object] = {"model": model.id}
        if self.plan.route != model.id:
            details |= {"route": self.plan.route, "attempts": tuple(self.attempts)}
        if usage is None:
            return hold.released(now_ms, reason=outcome, **details)

        bill = self.bill = make_bill(self.services.catalog, model, usage)
        self.charge_nanos = events.charge_of(bill, hold.usd, estimated=usage.estimated)
        charge_usd = to_usd(self.charge_nanos)
        self.metrics[Metric.CHARGED_USD] = float(charge_usd)  # For graphs only.
        flags = {
            Metric.OVERRUNS: charge_usd > hold.usd,
            Metric.ESTIMATES: usage.estimated,
            Metric.UNPRICED: bill.unpriced,
        }
        self.metrics |= {metric: 1 for metric, is_raised in flags.items() if is_raised}
        details |= {"charge_usd": charge_usd, "cost_usd": to_usd(bill.cost_nanos()), "estimated": usage.estimated}
        return hold.settled(now_ms, bill=bill, **details)


@lru_cache(maxsize=256)
def _spellings(key: str) -> frozenset[bytes]:
    """As a key may stand in JSON. A short one is a placeholder, such as "ollama", which ordinary text may hold."""
    return frozenset({key.encode(), key.replace("/", "\\/").encode()} if len(key) >= _SHORTEST_SECRET else ())
