"""What needs an operator now. It reads each account's purse and a bounded part of the last day's log."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from farebox.concurrency import gather_bounded
from farebox.errors import FareboxError, NotFound, Unavailable
from farebox.ledger.refunds import read_refund
from farebox.ledger.rules.clock import DAY_MS
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.operations import accounts
from farebox.operations.reports.log_lines import ANY, CLOCK_SKEW_MS, Search, Wanted
from farebox.operations.reports.remedies import code_of, diagnosis
from farebox.operations.reports.standing import WARNINGS, mark_limits

_MOST_LINES = 1_000  # Of each kind.
_MOST_LOG_CALLS = 12
_MOST_LOOKED_UP = 50  # Resources, and estimated charges.
# The request was at fault, or the gateway.
_NOT_THE_PROVIDERS = {"status_400", "status_413", "status_422", "gateway_stopped", "upstream_response_too_large"}


@dataclass
class LastDay:
    """The log's lines, newest first. Without a log there are none, and `fault` says why."""

    store: Store
    fault: str | None = None
    is_partial: bool = False

    async def lines(self, wanted: Wanted) -> list[Json]:
        now_ms = self.store.now_ms()
        search = Search(wanted, now_ms - DAY_MS, now_ms + CLOCK_SKEW_MS, most_calls=_MOST_LOG_CALLS)
        try:
            found = await asyncio.to_thread(search.newest, _MOST_LINES)
        except FareboxError as error:
            self.fault = str(error)
            return []
        self.is_partial |= search.is_partial or len(found) == _MOST_LINES
        return found

    async def refused_by_limits(self, account: str | None = None) -> list[Json]:
        return await self.lines({"by_limit": True, "account": account or ANY})


@dataclass
class Attention:
    accounts: list[Json] = field(default_factory=list)
    limits: list[Json] = field(default_factory=list)
    providers: list[Json] = field(default_factory=list)
    estimates: list[Json] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.accounts or self.limits or self.providers or self.estimates)


async def attention(log: LastDay, standings: Sequence[Json], refused: Sequence[Json]) -> Attention:
    """`standings` are those of every account, and `refused` the lines that they were judged by."""
    failed, estimated = await asyncio.gather(log.lines({"has_failures": True}), log.lines({"estimated": True}))
    dry = [account for account in standings if account["warning"] and _is_called(account)]
    dry.sort(key=lambda account: (WARNINGS.index(account["warning"]), Decimal(account["balance_usd"])))
    log.is_partial |= len(estimated) > _MOST_LOOKED_UP
    return Attention(
        dry,
        await _refusing_limits(log.store, standings, refused),
        _failing_providers(failed),
        await _unrefunded(log.store, estimated[:_MOST_LOOKED_UP]),
    )


def _is_called(account: Json) -> bool:
    """One that is empty and idle has been left, and would stay on the list for good."""
    return bool(account["is_in_use"] or (account["refusing"] and account["refusing"]["calls"]))


async def _refusing_limits(store: Store, standings: Sequence[Json], refused: Sequence[Json]) -> list[Json]:
    async def resource(account: str, name: str) -> Json:
        try:
            return mark_limits(await accounts.show(store, account, name), refused)
        except (NotFound, Unavailable):  # Its account's row says so, if it is damaged.
            return {}

    named = dict.fromkeys((line["account"], line["limit_resource"]) for line in refused if "limit_resource" in line)
    resources = await gather_bounded(resource(*names) for names in list(named)[:_MOST_LOOKED_UP])
    limits = [
        {"account": purse["account"], "resource": purse.get("resource")} | limit
        for purse in (*standings, *resources)
        if purse.get("status") == "active"
        for limit in purse["limits"]
        if limit["refusing"] and limit["refusing"]["calls"]
    ]
    return sorted(limits, key=lambda limit: limit["refusing"]["at"], reverse=True)


def _failing_providers(lines: Sequence[Json]) -> list[Json]:
    """One row for each provider and cause, with its latest call. A failure that a fallback covered counts too."""
    rows: dict[tuple[str, str], Json] = {}
    for line in lines:
        for failure in line["failures"]:
            if failure["outcome"] not in _NOT_THE_PROVIDERS:
                advice = diagnosis(code_of(failure["outcome"])[0], failure["status"])
                latest = {name: line[name] for name in ("at", "account", "generation_id")}
                row = rows.setdefault((failure["provider"], advice["why"]), failure | advice | latest | {"calls": 0})
                row["calls"] += 1
    return list(rows.values())


async def _unrefunded(store: Store, lines: Sequence[Json]) -> list[Json]:
    lines = [line for line in lines if Decimal(line["charge_usd"])]
    refunds = await gather_bounded(read_refund(store, line["account"], line["generation_id"]) for line in lines)
    return [line for line, refund in zip(lines, refunds, strict=True) if not refund]
