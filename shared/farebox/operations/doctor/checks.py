"""Checking a deployment. It changes nothing, and a check that cannot run says so instead of passing."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from botocore.exceptions import BotoCoreError, ClientError

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import Item, TableError
from farebox.errors import FareboxError, Unavailable
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import HOLD_LIFETIME_MS, SECOND_MS, id_ms
from farebox.ledger.settlement import ended
from farebox.ledger.store import Store
from farebox.operations.secrets import is_stored, needs_permission

# `unknown` could not run; `skipped` does not apply.
Status = Literal["ok", "warning", "failure", "unknown", "skipped"]

_LONGEST_LAG_MS = 60 * SECOND_MS
_SWEEPER_GRACE_MS = 900 * SECOND_MS


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    fix: str | None = None


def judged(check: str, is_well: object, well: str, unwell: str, fix: str) -> Finding:
    return Finding(check, "ok", well) if is_well else Finding(check, "failure", unwell, fix)


def attempt(check: str, run: Callable[..., Iterable[Finding]], *arguments: object) -> Iterator[Finding]:
    try:
        yield from run(check, *arguments)
    except (BotoCoreError, ClientError, FareboxError, TableError) as error:
        yield Finding(check, "unknown", f"could not run: {error}", "Mend that, and run doctor again.")


def check_key(
    check: str, provider: str, sources: list[str], variables: Mapping[str, str], stack: str | None
) -> Iterator[Finding]:
    """`variables` are the gateway's. A provider with no key is simply not in use."""
    for source in sources:
        if variables.get(source.removeprefix("env:")) if source.startswith("env:") else is_stored(source):
            if stack and needs_permission(source, stack):
                fix = "See that the stack's ExtraSecretArns parameter has its ARN."
                yield Finding(check, "warning", f"{source} is outside the stack's own secrets", fix)
            else:
                yield Finding(check, "ok", f"in {source}")
            return
    target = f"--stack {stack}" if stack else "--local"
    remedy = f"Set {sources[0]}" if sources[-1].startswith("env:") else f"Run `farebox secret set {provider} {target}`"
    detail = f"none in {' or '.join(sources)}, so its models are not served"
    yield Finding(check, "skipped", detail, f"{remedy} if you want them.")


async def check_holds(store: Store, check: str) -> list[Finding]:
    """Reads only the purses that have had a hold since the last sweep."""
    findings: list[Finding] = []
    lags_ms = [0]
    stale: set[str] = set()
    now_ms = store.now_ms()

    async def inspect(key: Item) -> None:
        try:
            purse = await store.purse_by_id(layout.purse_owner(key))
        except Unavailable as error:
            findings.append(Finding("state", "failure", str(error), "Run `farebox ledger rebuild`."))
            return
        if purse:
            lags_ms.extend(now_ms - event.at_ms for event in await ended(store, purse))
            stale.update(name for name in purse.holds if now_ms - id_ms(name) > HOLD_LIFETIME_MS + _SWEEPER_GRACE_MS)

    await gather_bounded(inspect(key) for key in [key async for key in store.marked_keys() if layout.is_purse(key)])
    lag_ms = max(lags_ms)
    return [
        *findings,
        judged(
            check,
            lag_ms <= _LONGEST_LAG_MS,
            "no charge has waited over a minute",
            f"a request that ended {lag_ms // SECOND_MS} s ago is not settled",
            "Read the settlement function's log, and see that its stream mappings are enabled.",
        ),
        judged(
            "stale holds",
            not stale,
            "none",
            f"{len(stale)} should have been expired by now",
            "Read the sweeper function's log, and see that its schedule is enabled.",
        ),
    ]
