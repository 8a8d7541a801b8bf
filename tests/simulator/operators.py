"""Operators, who change credit, limits, lifecycles and keys while requests run."""

import asyncio
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from farebox.ledger.changes import commit
from farebox.ledger.rules.terms import Limit
from farebox.operations import accounts, credit, keys
from farebox.operations.terms import Amendment, amend, boost, plan_amendment

from .audit.periods import PERIODS

# One moves its clocks at midnight, one by half an hour, and the last is nearly a day behind that.
ZONES = (None, None, "Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Pacific/Pago_Pago")

_RESOURCES = ("default", "app", "team")
_MILLI_NANOS = 1_000_000  # A hold is from 1 to 9 of these.


class IssuedKey(NamedTuple):
    account: str
    id: str
    secret: str


async def _amend_together(store, account, amendments):
    async def plan(change):
        for resource, amendment in amendments.items():
            change.begin_another()
            await plan_amendment(store, change, resource, amendment)

    return await commit(store, account, plan)


class Operators:
    def __init__(self, world):
        self._world = world
        self._random = world.random
        self._references = 0
        self._expiring = []  # Each such grant's account and reference.
        self.accounts = ["ash", "birch", "cedar"]
        self.keys = {account: [] for account in self.accounts}

    async def set_up(self):
        run = self._world.run
        for account in self.accounts:
            await run(
                accounts.create_account, account, replace(self._amendment(None), timezone=self._random.choice(ZONES))
            )
            await self.grant(account)
            for resource in _RESOURCES:
                if resource != "default":
                    await run(accounts.create_resource, account, resource, self._amendment(resource))
                await self._issue(account, resource)
            await self._join(account)

    async def act(self, account):
        await asyncio.sleep(self._random.random() ** 2)
        weights = {self._limit: 10, self._adjust: 1, self._suspend: 1.5, self._revoke: 1.5, self._restrict: 1}
        weights |= {self._close: 0.3, self._join: 2, self._boost: 2, self._rezone: 1.5, self._undo: 1.5, self.grant: 1}
        await self._random.choices(list(weights), weights.values())[0](account)

    async def top_up(self, account):
        if self._world.auditor.balance(account) < 30 * _MILLI_NANOS and self._random.random() < 0.7:
            await asyncio.sleep(self._random.random())
            await self.grant(account)

    async def grant(self, account):
        nanos = self._random.choice((10, 40, 120)) * _MILLI_NANOS
        if self._random.random() < 0.5:
            await self._move("grant", credit.grant, account, nanos)
        else:
            self._expiring.append((account, f"payment-{self._references + 1}"))
            await self._move("grant_expiring", credit.grant, account, nanos, self._end_ms(account))

    def _end_ms(self, account):
        """Requests arrive around each end that is near."""
        seconds = self._random.choice((2, 10, 60, 60, 600, 100_000)) * (0.5 + self._random.random())
        if seconds < 100:
            self._world.spawn(self._call_after(account, seconds - self._random.random()))
        return self._world.loop.now_ms() + int(seconds * 1000)

    async def _call_after(self, account, seconds):
        await asyncio.sleep(seconds)
        if self.keys[account]:  # The account's first grant may end before it has a key.
            self._world.traffic.call(self._random.choice(self.keys[account]), 3)

    async def _undo(self, account):
        if grants := [reference for owner, reference in self._expiring if owner == account][-3:]:
            grant, nanos = self._random.choice(grants), self._random.choice((10, 40)) * _MILLI_NANOS
            await self._move("undo", credit.adjust, account, -nanos, "a dispute", grant)
            if self._random.random() < 0.6:
                await asyncio.sleep(self._random.choice((1, 100)) * self._random.random())
                await self._move("undo", credit.adjust, account, nanos, "it was won", grant)

    async def _join(self, account):
        member, team = self._random.sample(_RESOURCES, 2)
        if self._random.random() < 0.6:  # Most other pairs would make a team within a team.
            member, team = "app", self._random.choice(("team", "default"))
        await self._do("join", amend, account, member, Amendment(parent=self._random.choice((team, team, None))))

    async def _boost(self, account):
        nanos = self._random.choice((5, 30)) * _MILLI_NANOS
        await self._do("boost", boost, account, self._random.choice(_RESOURCES), nanos, self._end_ms(account))

    async def _rezone(self, account):
        await self._do("rezone", amend, account, None, Amendment(timezone=self._random.choice(ZONES)))

    async def _adjust(self, account):
        await self._move("adjust", credit.adjust, account, self._random.choice((-60, -9, 7)) * _MILLI_NANOS, "a reason")

    async def _move(self, name, operation, account, nanos, *details):
        """Often sent twice at once, as a payment system's webhook may be."""
        self._references += 1
        reference = f"payment-{self._references}"

        async def move():
            if await self._do(name, operation, account, nanos, reference, *details):
                self._world.auditor.moved(account, reference, nanos)

        if self._random.random() < 0.4:
            self._world.spawn(move())
        await move()

    async def refund(self, account):
        """Mostly of a charge so fresh that settlement has not seen it, and often asked for twice at once."""
        await asyncio.sleep(self._random.random())
        charged = self._world.auditor.charged_holds(account)
        if not charged:
            return
        rare = [hold for hold in charged if hold.late and not hold.is_refunded]  # These are too rare to leave to luck.
        if self._random.random() < 0.25:  # So are charges that lasting credit shared with a grant that has ended.
            rare = rare or self._world.auditor.shared_charges(account)
        hold_id = self._random.choice(rare or charged[-self._random.choice((2, 2, 20, 500)) :]).id
        named = self._random.choice((account, account, None))

        async def refund():
            if result := await self._do("refund", credit.refund, f"gen_{hold_id}", named):
                usd = Decimal(result["amount_usd"]) + Decimal(result.get("forfeited_usd", 0))
                self._world.auditor.refunded(account, hold_id, usd)

        if self._random.random() < 0.4:
            self._world.spawn(refund())
        await refund()

    async def _limit(self, account):
        resource = self._random.choice((None, *_RESOURCES))
        if self._random.random() < 0.85:
            await self._do("limit", amend, account, resource, self._amendment(resource))
        else:
            amendments = {name: self._amendment(name) for name in self._random.sample(_RESOURCES, 2)}
            await self._do("limit_together", _amend_together, account, amendments)

    async def _suspend(self, account):
        resource = self._random.choice((None, *_RESOURCES))
        await self._do("suspend", amend, account, resource, Amendment(status="suspended"))
        await asyncio.sleep(3 * self._random.random())
        await self._insist("resume", amend, account, resource, Amendment(status="active"))

    async def _close(self, account):
        self._references += 1
        resource = f"trial-{self._references}"
        settings = replace(self._amendment(resource), parent=self._random.choice((None, *_RESOURCES)))
        await self._do("open", accounts.create_resource, account, resource, settings)
        if key := await self._issue(account, resource):
            await asyncio.sleep(60)
            await self._do("close", amend, account, resource, Amendment(status="closed"))
            await self._retire(key)

    async def _revoke(self, account):
        key = self._random.choice(self.keys[account])
        if await self._do("revoke", keys.revoke_key, key.id):
            self._world.auditor.revoked(key.account, key.id)
            self._world.traffic.call(key, 3, free_share=0.5)
        await self._replace(key)

    async def _restrict(self, account):
        key = self._random.choice(self.keys[account])
        setting = self._random.choice(({"models": ["sim/small"]}, {"expires_ms": self._world.loop.now_ms() + 500}))
        await self._do("restrict", keys.update_key, key.id, **setting)
        await self._replace(key)

    async def _replace(self, key):
        if await self._issue(key.account, self._random.choice(_RESOURCES)):
            await self._retire(key)

    async def _retire(self, key):
        await asyncio.sleep(30)
        if key in self.keys[key.account] and len(self.keys[key.account]) > 1:
            self.keys[key.account].remove(key)

    async def _issue(self, account, resource):
        secret = f"fb_{self._random.getrandbits(192):048x}"
        issued = await self._do("issue", keys.create_key, account, resource, secret=secret)
        key = issued and IssuedKey(account, issued["id"], secret)
        if key:
            self.keys[account].append(key)
        return key

    async def _do(self, name, operation, *arguments, **options):
        result = await self._world.run(operation, *arguments, **options)
        self._world.counts[f"operator.{name if result else 'failed'}"] += 1
        return result

    async def _insist(self, name, operation, *arguments):
        for _ in range(100):
            if await self._do(name, operation, *arguments):
                return
            await asyncio.sleep(60)

    def _amendment(self, resource):
        random = self._random

        def limits(kind, how_many, amounts, periods):
            chosen = random.sample(periods, random.choice(how_many))
            return [Limit(kind, random.choice(amounts) * (1 if period else 3), period) for period in chosen]

        money = "spend_cap" if resource is None else "budget"
        dollars = [Decimal(text) for text in ("0.008", "0.03", "0.06", "0.2", "0.2", "1")]
        requests = [Decimal(number) for number in (8, 30, 100, 300)]
        return Amendment(
            limits={
                money: limits(money, (0, 1, 1, 2), dollars, (None, "minute", *PERIODS[1:])),
                "requests": limits("requests", (0, 0, 1), requests, (None, *PERIODS)),
            },
            overdraft_usd=Decimal(random.choice(("0", "0", "0.005", "0.03"))),
            max_open_holds=random.choice((3, 8, 500, 500, 500, 500, 500)),
            fit_output=random.random() < 0.3,
        )
