"""Telling a caller which limit stopped its request, when that resets, and what would fit."""

from farebox.gateway.http.exchange import Exchange
from farebox.gateway.planning.edits import kept_ceilings
from farebox.gateway.planning.plan import Plan
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.callers import Caller
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.rules.shortfall import Cause, Shortfall, reach
from farebox.money import dollars, to_nanos, usd_text

_SOON_SECONDS = 1
# Clients sleep through any Retry-After, however long.
_LONGEST_RETRY_SECONDS = 120


def refusal_for(
    services: Services, exchange: Exchange, caller: Caller, shortfall: Shortfall, plan: Plan | None
) -> Refusal:
    """`plan` is None for a request that takes no hold."""
    purse, meter, now_ms = shortfall.purse, shortfall.meter, services.store.now_ms()
    if meter is None:
        name = caller.scope_of(purse) + _team_name(caller, purse)
        message = f"This {name} is at its limit of {purse.terms.max_open_holds} requests at once."
        return Refusal("too_many_open_requests", f"{message} Wait for one to end.", retry_after_seconds=_SOON_SECONDS)
    exchange.log_fields |= {
        "by_limit": True,
        "fitted": purse.terms.fit_output,
        "limit_kind": meter.limit.kind,
        "limit_period": meter.limit.period,
        "limit_resource": purse.id.resource,
        "hold_usd": usd_text(plan.hold_nanos) if plan else None,
    }
    if plan is None or shortfall.cause is Cause.REQUEST_RATE:
        refusal = Refusal(
            "rate_limit_exceeded", f"This request is over {_describe(caller, purse, meter)}.{_resets(meter)}"
        )
        return _with_wait(services, exchange, refusal, meter)

    hold, limit, is_secret = plan.hold_nanos, _describe(caller, purse, meter), _is_secret(caller, purse)
    # A hold that was fitted to the money left gives that away too.
    hides_hold = caller.is_rationed and any(candidate.fitting_edits for candidate in plan.candidates)
    needs = "This request needs a hold" + ("" if hides_hold else f" of {dollars(hold)}")
    if hold <= reach(purse, meter):
        code = "spend_rate_exceeded" if shortfall.cause is Cause.SPEND_RATE else "credit_held"
        share = "too much" if is_secret else f"{dollars(purse.held)} of the {dollars(meter.left)} left"
        message = f"{needs}, but running requests hold {share} of {limit}. Try again when one ends.{_resets(meter)}"
        return Refusal(code, message, retry_after_seconds=_SOON_SECONDS)

    most_nanos = min(reach(purse, other) for other in purse.at(now_ms).meters if other.is_money)
    advice = "" if hides_hold else _largest_part(plan) + ("" if is_secret else _ceiling_advice(plan, most_nanos))
    left = "too little" if is_secret else dollars(meter.left)
    message = f"{needs}, but {left} is left of {limit}.{_resets(meter)}{advice}"
    if shortfall.cause is Cause.NO_CREDIT:
        return Refusal("insufficient_credit", f"{message} More credit will let it through.", final=True)
    if shortfall.cause is Cause.NO_BUDGET:
        return _with_wait(services, exchange, Refusal("budget_exceeded", message), meter, is_worth_waiting=False)
    is_hopeless = hold > meter.amount + purse.overdraft * (meter.amount > 0)
    if is_hopeless:
        message = f"{needs}, which is larger than the whole of {limit}, so waiting will not help.{advice}"
    refusal = Refusal("spend_rate_exceeded", message)
    return _with_wait(services, exchange, refusal, meter, is_worth_waiting=not is_hopeless)


def _with_wait(
    services: Services, exchange: Exchange, refusal: Refusal, meter: Meter, *, is_worth_waiting: bool = True
) -> Refusal:
    """A short wait gets `Retry-After`. A long one tells the client to give up, and when the limit resets."""
    if meter.resets_ms:
        refusal.headers.append(services.header("resets-at", iso(meter.resets_ms)))
        wait_seconds = max(1, -((services.store.now_ms() - meter.resets_ms) // 1000))
        if is_worth_waiting and wait_seconds <= _LONGEST_RETRY_SECONDS:
            refusal.headers.append((b"retry-after", b"%d" % wait_seconds))
            return refusal
    refusal.headers.append((b"x-should-retry", b"false"))
    if refusal.status == 429 and any(name.startswith(b"x-codex-") for name in exchange.headers):
        # Codex shows the message of no other 429.
        refusal.type = "usage_limit_reached"
        refusal.headers.append((b"x-codex-promo-message", _header_text(str(refusal).removesuffix("."))))
    return refusal


def _header_text(message: str) -> bytes:
    """The message may quote a tool's name, which is the caller's text."""
    return message.encode("unicode_escape")


def _is_secret(caller: Caller, purse: Purse) -> bool:
    """Whether the purse's money is none of this caller's business."""
    return caller.is_rationed and purse.id.is_account


def _describe(caller: Caller, purse: Purse, meter: Meter) -> str:
    limit, scope = meter.limit, caller.scope_of(purse)
    if limit.kind == "credit":
        return "the account's credit"
    name = {"budget": "budget", "spend_cap": "spend cap", "requests": "rate limit"}[limit.kind]
    if meter.is_money and _is_secret(caller, purse):
        return f"the account's {name}"
    amount = dollars(meter.amount) if meter.is_money else f"{meter.amount} requests"
    period = f"per {limit.period}" if limit.period else "in all"
    return f"the {scope}'s {name} of {amount} {period}{_team_name(caller, purse)}"


def _team_name(caller: Caller, purse: Purse) -> str:
    return f" ({purse.id.resource})" if caller.scope_of(purse) == "team" else ""


def _resets(meter: Meter) -> str:
    return f" It resets at {iso(meter.resets_ms)}." if meter.resets_ms else ""


def _largest_part(plan: Plan) -> str:
    demand = plan.demand
    quote = max(plan.quotes, key=lambda quote: quote.hold_nanos)
    is_guess = all(candidate.known.counted_tokens is None for candidate in plan.candidates)
    has_whole_file = demand.findings.linked.files or (demand.findings.media.files and is_guess)
    prompt = "a file, which may fill the context window" if has_whole_file else "the prompt"
    choices = f" in each of {demand.choices:,} choices" if demand.choices > 1 else ""
    parts = {prompt: quote.prompt_usd, f"up to {quote.ceiling:,} tokens of output{choices}": quote.output_usd}
    part, usd = max((parts | quote.tools_usd).items(), key=lambda named: named[1])
    return f" The largest part of the hold, {dollars(to_nanos(usd))}, is for {part}."


def _ceiling_advice(plan: Plan, nanos: int) -> str:
    protocol = plan.demand.protocol
    if not protocol.ceiling_fields:
        return ""
    too_dear = [each for each in plan.candidates if each.quote and each.quote.hold_nanos > nanos]
    ceiling = min((each.quote.ceiling_within(nanos) for each in too_dear if each.quote), default=0)
    fields = [
        field
        for field in protocol.ceiling_fields
        if all(field in kept_ceilings(each.model, protocol) for each in too_dear)
    ]
    if not (fields and ceiling):
        return " No output ceiling would make it fit."
    field = next((field for field in fields if field in plan.body), fields[0])
    return f" With `{field}` at {ceiling} or less it would fit."
