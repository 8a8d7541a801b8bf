"""One try at one model: what has come back, and how long the provider has worked with nothing to show."""

from collections.abc import Callable

from farebox.gateway.planning.plan import Candidate, Plan
from farebox.pricing import estimate
from farebox.providers.client import Answer
from farebox.wire.reply import Reply
from farebox.wire.usage import Usage

# Output that comes within this of the last counts as still arriving.
_FLOWING_MS = 1_000
_REQUEST_ID_HEADERS = ("x-generation-id", "request-id", "x-request-id", "x-amzn-requestid", "apim-request-id")
_LONGEST_REQUEST_ID = 128


class Call:
    def __init__(self, plan: Plan, candidate: Candidate, now_ms: Callable[[], int]) -> None:
        self.candidate = candidate
        self.is_last = candidate is plan.candidates[-1]
        has_hosted_shell = any(tool.facts.fee == "shell" for tool in candidate.known.tools)
        self.reply = Reply(
            plan.demand.protocol, plan.shown_name or candidate.model.id, has_hosted_shell=has_hosted_shell
        )
        self.answer: Answer | None = None
        self._demand = plan.demand
        self._now_ms = now_ms
        self._sent_ms: int | None = None
        self._latest_output_ms: int | None = None
        self._flowing_ms = 0

    @property
    def was_accepted(self) -> bool:
        return self.answer is not None and 200 <= self.answer.status < 300

    @property
    def may_be_working(self) -> bool:
        """Whether the provider may have the body, and has not refused it."""
        return self._sent_ms is not None and (self.answer is None or self.was_accepted)

    @property
    def provider_request_id(self) -> str | None:
        headers = self.answer.headers if self.answer else {}
        for name in _REQUEST_ID_HEADERS:
            if value := headers.get(name):
                return self.candidate.auth.redact(value.encode("ascii", "replace")).decode()[:_LONGEST_REQUEST_ID]
        return None

    def note_sent(self) -> None:
        self._sent_ms = self._now_ms()

    def note_output(self) -> None:
        now_ms = self._now_ms()
        if self._latest_output_ms is not None and now_ms - self._latest_output_ms <= _FLOWING_MS:
            self._flowing_ms += now_ms - self._latest_output_ms
        self._latest_output_ms = now_ms

    def usage(self, *, is_broken: bool = False) -> Usage | None:
        """For a call that the provider ended. Of a refusal, only what it reported is charged."""
        if self.candidate.quote is None:
            return None
        usage = estimate.usage_of(self._priced(), self.reply, is_broken=is_broken)
        is_reported = usage and self.reply.has_had_usage and not usage.estimated
        return usage if self.was_accepted or is_reported else None

    def quiet_ms(self) -> int:
        return max(0, self._now_ms() - (self._sent_ms or self._now_ms()) - self._flowing_ms)

    def usage_when_cut(self, quiet_ms: int) -> Usage:
        return estimate.usage_when_cut(self._priced(), self.reply, quiet_ms)

    def close(self) -> None:
        """Hangs up on a provider that has not finished."""
        if self.answer:
            self.answer.close()

    def _priced(self) -> estimate.Request:
        candidate = self.candidate
        assert candidate.quote
        return estimate.Request(candidate.model, self._demand, candidate.known, candidate.quote.ceiling)
