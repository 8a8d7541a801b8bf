"""The limit on calls that are free. Each costs the operator table calls, so none may be made without end.

They have a count of their own, so that a status line that polls takes nothing from its user's requests.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from farebox.gateway.admission import authenticate
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.callers import Caller
from farebox.ledger.rules.keys import id_of
from farebox.ledger.throttle import Throttled

READS_PER_MINUTE = 300
LEAST_READS_PER_MINUTE = 60
MAKERS_READS_PER_MINUTE = 3_000  # Of all the keys that one managing key has made, or more keys would buy more reads.
ITEMS_PER_READ = 1_000
MAX_ITEMS = 100_000

_ITEM_BYTES = 1_000
_KEY_RULE = "This key may make {:,} free calls"
_SHARED_RULE = "The keys that one managing key has issued may together make {:,} free calls"


async def admit_read(services: Services, exchange: Exchange) -> Caller:
    if secret_hash := exchange.secret_hash():
        with throttled_as(_KEY_RULE):
            services.throttle.check(_count_name(id_of(secret_hash)))
    caller = await authenticate(services, exchange)
    await _count(services, caller)
    return caller


@dataclass
class LongRead:
    """Counts a read again for each thousand items that it goes through."""

    services: Services
    exchange: Exchange
    caller: Caller
    items: int = 0

    async def on_read(self, items: int) -> None:
        before, self.items = self.items, self.items + items
        if self.items > MAX_ITEMS:
            message = f"This would read over {MAX_ITEMS:,} rows. Ask for fewer months, or for one resource."
            raise Refusal(None, message)
        for _ in range(self.items // ITEMS_PER_READ - before // ITEMS_PER_READ):
            self.exchange.memory.take(ITEMS_PER_READ * _ITEM_BYTES)
            await _count(self.services, self.caller)


@contextmanager
def throttled_as(rule: str) -> Iterator[None]:
    """`rule` has a place for the limit."""
    try:
        yield
    except Throttled as error:
        message = f"{rule.format(error.limit)} a minute. Try again in {error.wait_seconds} s."
        raise Refusal("rate_limit_exceeded", message, retry_after_seconds=error.wait_seconds) from None


async def _count(services: Services, caller: Caller) -> None:
    """The key's own count goes first, so that one key cannot use up the count that it shares."""
    key, throttle = caller.key, services.throttle
    shared = f"issued#{key.made_by}"
    with throttled_as(_SHARED_RULE):
        throttle.check(shared)
    with throttled_as(_KEY_RULE):
        await throttle.count(_count_name(key.id), _allowance(caller))
    if key.made_by:
        with throttled_as(_SHARED_RULE):
            await throttle.count(shared, MAKERS_READS_PER_MINUTE)


def _count_name(key_id: str) -> str:
    return f"reads#{key_id}"


def _allowance(caller: Caller) -> int:
    """The key's rate limit by the minute, if it has one. One that a customer may have set cannot raise it."""
    meters = [meter for purse in caller.purses for meter in purse.request_meters]
    rate = min((meter.amount for meter in meters if meter.limit.period == "minute"), default=READS_PER_MINUTE)
    return max(LEAST_READS_PER_MINUTE, min(rate, READS_PER_MINUTE) if caller.key.made_by else rate)
