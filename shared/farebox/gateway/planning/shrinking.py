"""Making a hold smaller before refusing it: by counting its input, and then by lowering its output ceiling."""

import asyncio
from dataclasses import dataclass, replace

from farebox.gateway.http.exchange import Exchange
from farebox.gateway.planning.edits import can_lower_ceiling, lowered_ceiling
from farebox.gateway.planning.plan import Candidate, Plan
from farebox.gateway.services import Services
from farebox.gateway.upstream import can_count, count_tokens
from farebox.money import to_nanos
from farebox.pricing.hold import Quote, output_ceiling, quote
from farebox.wire.demand import thinking_budget

_LEAST_FITTED_TOKENS = 1_000
_COUNT_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Funds:
    """Nanodollars that every limit would let one more request hold."""

    now: int
    when_idle: int  # If no other request were running.


async def shrink(services: Services, exchange: Exchange, plan: Plan, funds: Funds, *, fits_output: bool) -> None:
    """Leaves the plan within `funds.now` if it can. If not, its hold is the one to explain the refusal by."""
    for candidate in plan.candidates:
        candidate.quote, candidate.fitting_edits = _quote_as_asked(plan, candidate), {}
    if funds.now > 0 and not plan.has_asked_counter and _count_could_help(plan, funds, fits_output):
        await _count(services, exchange, plan, funds)
    if fits_output and plan.hold_nanos > funds.when_idle:
        # Where only running requests are in the way, the refusal must say so, and then it is worth a retry.
        _ = _fit(plan, funds.now) or _fit(plan, funds.when_idle)


def _quote_as_asked(plan: Plan, candidate: Candidate, counted_tokens: int | None = None) -> Quote:
    known = candidate.known if counted_tokens is None else replace(candidate.known, counted_tokens=counted_tokens)
    return quote(candidate.model, plan.demand, output_ceiling(candidate.model, plan.demand) or 0, known)


def _too_dear(plan: Plan, funds: Funds) -> list[Candidate]:
    return [each for each in plan.candidates if each.quote and each.quote.hold_nanos > funds.now]


def _count_could_help(plan: Plan, funds: Funds, fits_output: bool) -> bool:
    def could_fit(candidate: Candidate) -> bool:
        is_countable = can_count(candidate.model, plan.demand.protocol)
        least = _quote_as_asked(plan, candidate, 0 if is_countable else None)
        if least.hold_nanos <= funds.now:
            return True
        return fits_output and _fitted_ceiling(plan, candidate, least, funds.now) is not None

    def would_gain(candidate: Candidate) -> bool:
        """A ceiling that is fitted anyway gains little from counting a prompt that is a small part of the funds."""
        assert candidate.quote
        least = _quote_as_asked(plan, candidate, 0)
        guessed_nanos = to_nanos(candidate.quote.input_usd - least.input_usd)
        is_fitted_anyway = _fitted_ceiling(plan, candidate, candidate.quote, funds.now) is not None
        return least.hold_nanos <= funds.now or not is_fitted_anyway or guessed_nanos > funds.now // 10

    too_dear = _too_dear(plan, funds)
    return all(map(could_fit, too_dear)) and any(map(would_gain, too_dear))


async def _count(services: Services, exchange: Exchange, plan: Plan, funds: Funds) -> None:
    async def count(candidate: Candidate) -> None:
        candidate.known.counted_tokens = await count_tokens(services, exchange, plan, candidate, _COUNT_SECONDS)
        candidate.quote = _quote_as_asked(plan, candidate)

    plan.has_asked_counter = True
    await asyncio.gather(*map(count, _too_dear(plan, funds)))


def _fit(plan: Plan, nanos: int) -> bool:
    """All of a route's models fit, or none is changed."""
    ceilings = [each.quote and _fitted_ceiling(plan, each, each.quote, nanos) for each in plan.candidates]
    if not all(ceilings):
        return False
    for candidate, ceiling in zip(plan.candidates, ceilings, strict=True):
        if candidate.quote and isinstance(ceiling, int) and ceiling < candidate.quote.ceiling:
            candidate.quote = candidate.quote.with_ceiling(ceiling)
            candidate.fitting_edits = lowered_ceiling(candidate.model, plan.demand.protocol, plan.body, ceiling)
    return True


def _fitted_ceiling(plan: Plan, candidate: Candidate, asked: Quote, nanos: int) -> int | None:
    """None where no useful ceiling fits, or where the provider would not keep to one."""
    if asked.hold_nanos <= nanos:
        return asked.ceiling
    if not can_lower_ceiling(candidate.model, plan.demand.protocol, plan.body):
        return None
    least = max(_LEAST_FITTED_TOKENS, thinking_budget(plan.body, plan.demand) + 1)
    # Half is left for a second request, unless that would cut this one to a small part of what it asked for.
    of_half = asked.ceiling_within(nanos // 2)
    ceiling = of_half if of_half >= max(least, asked.ceiling // 16) else asked.ceiling_within(nanos)
    return ceiling if ceiling >= least else None
