"""A staff list that the console holds between its upload and the end of its run."""

import asyncio
import secrets
from dataclasses import dataclass, field

from farebox.errors import FareboxError, StorageError
from farebox.operations.staff.applying import apply_plan
from farebox.operations.staff.new_keys import derived_secret
from farebox.operations.staff.planning import Plan, plan_list
from farebox.operations.tables import Tables


@dataclass
class StaffUpload:
    data: bytes
    prune: bool
    with_keys: bool
    plan: Plan
    seed: bytes = field(default_factory=secrets.token_bytes)
    saved_keys: set[str] = field(default_factory=set)  # Whose keys have been downloaded.
    run: asyncio.Task[None] | None = None
    done: int = 0
    trouble: str | None = None  # Why the last run stopped.

    @property
    def is_running(self) -> bool:
        return self.run is not None and not self.run.done()

    @property
    def is_applied(self) -> bool:
        return self.run is not None and self.done == len(self.plan.steps)

    @property
    def has_unsaved_keys(self) -> bool:
        return not self.saved_keys.issuperset(self.plan.key_takers)

    def secrets_of(self, names: set[str]) -> dict[str, str]:
        return {name: derived_secret(self.seed, self.plan.account, name) for name in sorted(names)}

    def start(self, store: Tables) -> asyncio.Task[None]:
        self.trouble = None
        self.run = asyncio.create_task(self._apply(store))
        return self.run

    async def plan_the_rest(self, store: Tables) -> None:
        self.plan = await plan_list(store, self.plan.account, self.data, prune=self.prune, with_keys=self.with_keys)
        self.run, self.done = None, 0

    async def _apply(self, store: Tables) -> None:
        try:
            async for done in apply_plan(store, self.plan, self.secrets_of(set(self.plan.key_takers))):
                self.done = done
        except (FareboxError, StorageError) as error:
            self.trouble = str(error)
