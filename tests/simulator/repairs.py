"""Damage to State, and the three repair commands, all while requests run."""

import asyncio

from farebox.operations import repair

from .loop import PROCESS
from .network import STATE

_DAMAGE = ("none", "table_wiped", "account_wiped", "holds_erased", "balance_altered", "resource_unreadable")
_ERASES_HOLDS = ("table_wiped", "account_wiped", "holds_erased")


class Repairs:
    def __init__(self, world):
        self._world = world
        self._rebuilds = 0
        self.is_running = False
        self.has_erased_holds = False
        self.log_lines = []

    async def verify(self, account):
        """With no damage about, it must find nothing."""
        world = self._world
        await asyncio.sleep(world.random.random() / 2)
        was_sound, rebuilds = not self.is_running, self._rebuilds
        usage_lagged = world.auditor.usage_lags(account)
        if world.random.random() < 0.5:
            world.spawn(world.operators.grant(account))
        verdicts = await world.run(repair.verify, account)
        if verdicts and was_sound and rebuilds == self._rebuilds:
            world.counts["repair.verified"] += 1
            usage_lagged = usage_lagged or world.auditor.usage_lags(account)
            for difference in verdicts[0].differences:
                if not (usage_lagged and difference.startswith("usage")):
                    world.auditor.fail("verify is right", f"{account}: {difference}")

    async def recover(self):
        lines = list(self.log_lines)
        result = lines and await self._world.run(repair.recover, repair.logged_events(lines))
        if result:
            self._world.counts["repair.recovered"] += result["recovered"]
            if not result["failures"] and self._world.random.random() < 0.7:  # Otherwise they are replayed again.
                self.log_lines = [line for line in self.log_lines if line not in lines]

    async def rebuild(self, account):
        world = self._world
        # So that some running requests are known to State alone.
        if world.is_neglected:
            world.streams.paused_until = world.loop.time() + 2_000
        elif world.random.random() < 0.5:
            world.streams.paused_until = world.loop.time() + world.random.choice((20, 20, 1_500))
        for key in world.operators.keys[account][:3]:
            world.traffic.call(key, 2)
        await asyncio.sleep(world.random.random())
        if self.is_running:
            return
        damage = world.random.choice(_ERASES_HOLDS if world.is_neglected else _DAMAGE)
        if damage in _ERASES_HOLDS and any(map(world.auditor.is_open, world.streams.lost_holds)):
            damage = "none"  # A hold that is gone from both State and its stream has left no trace to act on.
        self.is_running, self.has_erased_holds = True, damage in _ERASES_HOLDS
        self._rebuilds += 1
        world.counts[f"damage.{damage}"] += 1
        self._damage(damage, account)
        if self.has_erased_holds:
            world.streams.note_erasure()
        if world.is_neglected:
            world.crash(world.traffic.gateway()[0])
        if damage != "none":
            verdicts = await world.run(repair.verify, account)
            if verdicts and not verdicts[0].differences and self._must_be_seen(damage, account):
                world.auditor.fail("verify is right", f"{account}: it overlooked the damage {damage!r}")
        while not await world.run(_rebuild_unluckily, None if damage == "table_wiped" else account):
            world.counts["repair.rebuild_cut_short"] += 1
            await asyncio.sleep(60 * world.random.random())
        world.counts["repair.rebuilt"] += 1
        for key in world.operators.keys[account][:2]:
            world.traffic.call(key, 3)
        await asyncio.sleep(60)  # Until its last late write has landed.
        self.is_running = self.has_erased_holds = False

    def _must_be_seen(self, damage, account):
        if damage == "resource_unreadable":  # A change that was already on its way writes the terms afresh.
            key = {"pk": {"S": f"account#{account}"}, "sk": {"S": "resource#app#0"}}
            return "S" in self._world.network.apply("GetItem", {"TableName": STATE, "Key": key})["Item"]["terms"]
        return damage != "holds_erased"

    def _damage(self, damage, account):
        world, apply = self._world, self._world.network.apply
        for name in world.operators.accounts if damage == "table_wiped" else [account] * (damage != "none"):
            world.auditor.damaged(name)
        if damage.endswith("wiped"):
            due = {"KeyConditionExpression": "pk = :due", "ExpressionAttributeValues": {":due": {"S": "due"}}}
            items = apply("Query", {"TableName": STATE} | due)["Items"]
            reminders = {("due", item["sk"]["S"]) for item in items if item["account"]["S"] == account}
            for pk, sk in list(world.network.tables.tables[STATE].rows):
                if damage == "table_wiped" or pk == f"account#{account}" or (pk, sk) in reminders:
                    apply("DeleteItem", {"TableName": STATE, "Key": {"pk": {"S": pk}, "sk": {"S": sk}}})
        elif damage != "none":
            sk, expression, value = {
                "holds_erased": ("purse#0", "SET holds = :v", {"M": {}}),
                "balance_altered": ("purse#0", "ADD left_credit :v, room_credit :v", {"N": "5000000"}),
                "resource_unreadable": ("resource#app#0", "SET terms = :v", {"S": "nonsense"}),
            }[damage]
            key = {"pk": {"S": f"account#{account}"}, "sk": {"S": sk}}
            update = {"UpdateExpression": expression, "ExpressionAttributeValues": {":v": value}}
            apply("UpdateItem", {"TableName": STATE, "Key": key} | update)


async def _rebuild_unluckily(store, account):
    """A rebuild makes too few writes for the usual odds to test them."""
    PROCESS.get().late_write_share = 0.2
    return await repair.rebuild_state(store, account)
