"""One admitted request's record: what was tried, how long it may run, and the single end event that it leaves."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from farebox.catalog import Model
from farebox.gateway.admission import Admitted
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.planning.plan import Candidate
from farebox.gateway.relaying.call import Call
from farebox.gateway.running import CutReason
from farebox.gateway.services import Services
from farebox.gateway.upstream import count_tokens
from farebox.ledger.ending import record_end_by
from farebox.ledger.holding import Hold
from farebox.ledger.rules.events import Attempt, Event, charge_of
from farebox.money import to_usd, usd_text
from farebox.pricing.bill import Bill, make_bill, with_failed_attempts
from farebox.pricing.estimate import is_zero_with_output
from farebox.telemetry import Metric, log, measured
from farebox.wire.usage import Usage

# The provider is cut off this long before the deadline, to leave time for the end event.
_SETTLE_MS = 20_000
_COUNT_SECONDS = 3
_NOT_FAILURES = ("ok", "refusal", "cancelled", "internal_error")


class Cut(Exception):
    """Farebox has stopped waiting for the provider."""

    def __init__(self, reason: CutReason) -> None:
        self.reason = reason


class Generation:
    def __init__(self, services: Services, exchange: Exchange, admitted: Admitted) -> None:
        self.services = services
        self.exchange = exchange
        self.caller = admitted.caller
        self.plan = admitted.plan
        self.hold = admitted.hold
        self.call = Call(self.plan, self.plan.candidates[0], services.store.now_ms)
        self.metrics: dict[Metric, float] = {Metric.ADMISSIONS: 1}
        self.usage: Usage | None = None
        self.charge_nanos = 0
        self.has_ended = False
        self._attempts: list[Attempt] = []
        self._failures: list[dict[str, object]] = []
        self._failed_bills: list[tuple[Model, Bill]] = []
        self._cut_reason: CutReason | None = None
        self._waiting: asyncio.Timeout | None = None
        self._started_ms = services.store.now_ms()
        self._deadline_ms = admitted.deadline_ms
        self._margin_ms = min(_SETTLE_MS, (admitted.deadline_ms - self._started_ms) // 4)

    def seconds_left(self) -> float:
        return (self._deadline_ms - self.services.store.now_ms()) / 1000

    def provider_seconds_left(self) -> float:
        return self.seconds_left() - self._margin_ms / 1000

    @asynccontextmanager
    async def waiting_for_provider(self) -> AsyncIterator[None]:
        """Raises Cut at the deadline, when the provider falls silent, or when `cut` is called."""
        seconds = self.provider_seconds_left()
        # A process that was paused may have outlived its hold, and a timeout would act too late.
        if self._cut_reason or seconds <= 0:
            raise Cut(self._cut_reason or "deadline")
        waiting = asyncio.timeout(seconds)
        try:
            async with waiting as self._waiting:
                yield
        except TimeoutError:
            raise Cut(self._cut_reason or ("deadline" if waiting.expired() else "silence")) from None
        finally:
            self._waiting = None

    def cut(self, reason: CutReason) -> None:
        self._cut_reason = self._cut_reason or reason
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    def note_first_byte(self) -> None:
        self.metrics.setdefault(Metric.FIRST_BYTE, self.services.store.now_ms() - self._started_ms)

    def note_provider_failure(self) -> None:
        self.metrics[Metric.PROVIDER_FAILURES] = len(self._attempts) + 1
        self.services.health.note_failure(self.call.candidate.model.entry.provider, self.services.store.now_ms())

    def note_told(self, status: int, code: str | None, message: str) -> None:
        """The caller's error, for the log. Never a provider's words, which may quote a prompt."""
        self.exchange.log_fields |= {"status": status, "code": code, "told": message}

    def _note_attempt(self, outcome: str) -> None:
        call = self.call
        self._attempts.append(Attempt(call.candidate.model.id, outcome))
        if outcome not in _NOT_FAILURES:
            provider, status = call.candidate.model.entry.provider, call.answer and call.answer.status
            self._failures.append({"provider": provider, "outcome": outcome, "status": status})

    def move_on(self, candidate: Candidate, outcome: str) -> None:
        """The present call has failed. What it reported is still owed to its provider."""
        model = self.call.candidate.model
        self._note_attempt(outcome)
        if usage := self.call.usage(is_broken=True):
            self._failed_bills.append((model, self._bill_of(usage)))
        self.call = Call(self.plan, candidate, self.services.store.now_ms)

    async def end_cut(self, reason: CutReason, outcome: str) -> None:
        """A provider bills for the work that it has done, whether or not we wait for its report."""
        call = self.call
        call.close()
        if self.has_ended or not (self.hold and call.may_be_working):
            await self.end(None, outcome)
            return
        quiet_ms, known = call.quiet_ms(), call.candidate.known
        if self.plan.demand.findings.media.files and known.counted_tokens is None and not call.reply.has_input_usage:
            seconds = min(_COUNT_SECONDS, self._margin_ms / 4000)
            known.counted_tokens = await count_tokens(self.services, self.exchange, self.plan, call.candidate, seconds)
        self.metrics[Metric.CUT_CALLS] = 1
        await self.end(call.usage_when_cut(quiet_ms), outcome, reason)

    async def end(self, usage: Usage | None, outcome: str, cut: CutReason | None = None) -> None:
        """Make the end event durable, once. The caller must not have its last byte before this returns."""
        if self.has_ended:
            return
        self.has_ended, self.usage = True, usage
        if self.hold is None:
            return
        model = self.call.candidate.model
        self._note_attempt(outcome)
        bill = self._whole_bill(usage)
        event = self._end_event(self.hold, bill, outcome, cut)
        await record_end_by(self.services.store, event, self._deadline_ms - self._margin_ms // 2)
        fields: dict[str, object] = {
            "generation_id": self.hold.generation_id,
            "provider_request_id": self.call.provider_request_id,
            "model": model.id,
            "protocol": self.plan.demand.protocol.name,
            "outcome": outcome,
            "cut": cut,
            "attempts": len(self._attempts),
            "charge_usd": usd_text(self.charge_nanos),
            "usage": bill.counts() if bill else None,
            "duration_ms": self.services.store.now_ms() - self._started_ms,
        }
        if usage and usage.estimated:
            fields["estimated"] = True
        if self._failures:
            fields |= {"has_failures": True, "failures": self._failures, "provider": model.entry.provider}
            fields["provider_status"] = self.call.answer and self.call.answer.status
        log.info("generation", extra=self.exchange.log_fields | fields | measured(self.metrics))

    def _bill_of(self, usage: Usage) -> Bill:
        candidate = self.call.candidate
        return make_bill(self.services.catalog, candidate.model, usage, list(candidate.known.named.values()))

    def _whole_bill(self, usage: Usage | None) -> Bill | None:
        if not self._failed_bills:
            return self._bill_of(usage) if usage else None
        usage = usage or Usage([])
        return with_failed_attempts(self._bill_of(usage), self._failed_bills, estimated=usage.estimated)

    def _end_event(self, hold: Hold, bill: Bill | None, outcome: str, cut: CutReason | None) -> Event:
        model, now_ms = self.call.candidate.model, self.services.store.now_ms()
        details: dict[str, object] = {"model": model.id, "provider_request_id": self.call.provider_request_id}
        details["catalog_version"] = self.services.catalog.version
        if self.plan.route != model.id:
            details |= {"route": self.plan.route, "attempts": tuple(self._attempts)}
        if bill is None:
            return hold.released(now_ms, reason=outcome, **details)

        estimated = self.usage is not None and self.usage.estimated
        self.charge_nanos = charge_of(bill, hold.usd, estimated=estimated)
        charge_usd = to_usd(self.charge_nanos)
        self.metrics[Metric.CHARGED_USD] = float(charge_usd)  # For graphs only.
        flags = {
            Metric.OVERRUNS: charge_usd > hold.usd,
            Metric.ESTIMATES: estimated,
            Metric.UNPRICED: bill.unpriced,
            Metric.ZERO_USAGE: self.usage and is_zero_with_output(self.usage, self.call.reply),
        }
        self.metrics |= {metric: 1 for metric, is_raised in flags.items() if is_raised}
        details |= {"charge_usd": charge_usd, "cost_usd": to_usd(bill.cost_nanos()), "estimated": estimated}
        return hold.settled(now_ms, bill=bill, cut=cut, provider=model.entry.provider, **details)
