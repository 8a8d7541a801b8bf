"""Telling a caller which limit stopped its request, when that resets, and what would fit."""

from farebox.gateway.plan import Plan
from farebox.gateway.refusals import Refusal
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.rules.shortfall import Cause, Shortfall, reach
from farebox.money import dollars

_SOON_SECONDS = 1
_NEVER_SECONDS = 3_600


def refusal_for(shortfall: Shortfall, plan: Plan | None, now_ms: int) -> Refusal:
    """`plan` is None for a request that takes no hold."""
    purse, meter = shortfall.purse, shortfall.meter
    if meter is None:
        message = (
            f"This {purse.scope} is at its limit of {purse.terms.max_open_holds} requests at once. Wait for one to end."
        )
        return Refusal("too_many_open_requests", message, retry_after_seconds=_SOON_SECONDS)

    limit = _describe(purse, meter)
    resets = f" It resets at {iso(meter.resets_ms)}." if meter.resets_ms else ""
    wait_seconds = max(1, -((now_ms - meter.resets_ms) // 1000)) if meter.resets_ms else _NEVER_SECONDS
    if plan is None or shortfall.cause is Cause.REQUEST_RATE:
        return Refusal(
            "rate_limit_exceeded", f"This request is over {limit}.{resets}", retry_after_seconds=wait_seconds
        )

    hold = plan.hold_nanos
    needs = f"This request needs a hold of {dollars(hold)}"
    if hold <= reach(purse, meter):
        code = "spend_rate_exceeded" if shortfall.cause is Cause.SPEND_RATE else "credit_held"
        message = (
            f"{needs}, but running requests hold {dollars(purse.held)} of the {dollars(meter.left)} left of {limit}."
        )
        return Refusal(code, f"{message} Try again when one ends.{resets}", retry_after_seconds=_SOON_SECONDS)

    advice = _advice(plan, min(reach(purse, other) for other in purse.at(now_ms).meters if other.is_money))
    message = f"{needs}, but {dollars(meter.left)} is left of {limit}.{resets}{advice}"
    if shortfall.cause is Cause.NO_CREDIT:
        return Refusal("insufficient_credit", f"{message} More credit will let it through.")
    if shortfall.cause is Cause.NO_BUDGET:
        return Refusal("budget_exceeded", message)
    is_hopeless = hold > meter.amount + purse.overdraft * (meter.amount > 0)
    if is_hopeless:
        message = f"{needs}, which is larger than the whole of {limit}, so waiting will not help.{advice}"
    final = is_hopeless or meter.resets_ms is None
    return Refusal("spend_rate_exceeded", message, retry_after_seconds=wait_seconds, final=final)


def _describe(purse: Purse, meter: Meter) -> str:
    limit = meter.limit
    if limit.kind == "credit":
        return "the account's credit"
    name = {"budget": "budget", "spend_cap": "spend cap", "requests": "rate limit"}[limit.kind]
    amount = dollars(meter.amount) if meter.is_money else f"{meter.amount} requests"
    return f"the {purse.scope}'s {name} of {amount} {f'per {limit.period}' if limit.period else 'in all'}"


def _advice(plan: Plan, nanos: int) -> str:
    fields = plan.demand.protocol.ceiling_fields
    ceiling = min((quote.ceiling_within(nanos) for quote in plan.quotes if quote.hold_nanos > nanos), default=0)
    if not (fields and ceiling):
        return " No output ceiling would make it fit." if fields else ""
    field = next((field for field in fields if field in plan.body), fields[0])
    return f" With `{field}` at {ceiling} or less it would fit."
