"""Carrying out a plan, many steps to a transaction. A person and their key land together or not at all.

So the ledger is the only record of progress, and planning the same list again resumes it.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial

from farebox.errors import Conflict
from farebox.ledger.changes import Change, commit
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import KeyCreated
from farebox.ledger.rules.keys import Key, hash_of, id_of
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.terms import Terms
from farebox.ledger.store import Store
from farebox.operations.accounts import plan_resource
from farebox.operations.checks import quoted
from farebox.operations.staff.planning import Plan, Step
from farebox.operations.staff.rows import amendment_of, text_of
from farebox.operations.terms import amended, plan_amendment, require_open

_ITEMS = 97  # Of a transaction's 100. The rest are for what every change writes.
_ITEMS_FOR_TERMS = 2  # The event and the purse.
_ITEMS_FOR_KEY = 3  # The event and two records.
_PATTERN_BYTES = 500_000  # Long lists of models could otherwise pass a transaction's 4 MB.


async def apply_plan(store: Store, plan: Plan, secrets: Mapping[str, str]) -> AsyncIterator[int]:
    """Yields how many steps are done. `secrets` has one for each of `plan.key_takers`, already kept somewhere safe."""
    done = 0
    for batch in _batches(plan.steps):
        await commit(store, plan.account, partial(_plan_batch, store, batch, secrets))
        done += len(batch)
        yield done


def _batches(steps: list[Step]) -> Iterator[list[Step]]:
    """Teammates go together, since each team that is joined or left takes an item."""
    batch: list[Step] = []
    teams: set[str] = set()
    items = pattern_bytes = 0
    for step in sorted(steps, key=lambda step: (step.stage, sorted(_teams_of(step)))):
        cost = _ITEMS_FOR_TERMS + _ITEMS_FOR_KEY * step.gets_key
        models = step.changes.get("models") or (step.before and step.before.terms.models)
        size = len((text_of(models) or "").encode())
        is_full = items + cost + len(teams | _teams_of(step)) > _ITEMS or pattern_bytes + size > _PATTERN_BYTES
        # One purse is never both changed and joined or left in a transaction.
        is_entangled = step.name in teams or any(other.name in _teams_of(step) for other in batch)
        if batch and (is_full or is_entangled or step.stage != batch[0].stage):
            yield batch
            batch, teams, items, pattern_bytes = [], set(), 0, 0
        batch.append(step)
        teams |= _teams_of(step)
        items, pattern_bytes = items + cost, pattern_bytes + size
    if batch:
        yield batch


def _teams_of(step: Step) -> set[str]:
    """Those that it joins or leaves."""
    if "team" not in step.changes:
        return set()
    return {team for team in (step.changes["team"], step.before and step.before.terms.parent) if team}


async def _plan_batch(store: Store, batch: list[Step], secrets: Mapping[str, str], change: Change) -> None:
    require_open(change.account)
    account = change.account.account
    hashes = {step.name: hash_of(secrets[step.name]) for step in batch if step.gets_key}
    names = {step.name for step in batch}.union(*map(_teams_of, batch))
    wanted = [layout.purse_key(PurseId(account, name)) for name in sorted(names)]
    wanted += [layout.key_record_key(id_of(secret_hash)) for secret_hash in hashes.values()]
    for item in await store.get_many(store.state, wanted):
        if not layout.is_purse(item):
            raise Conflict(f"key {item['key']['id']} was issued meanwhile, or to someone else: apply the list again")
        purse = Purse.from_item(item)
        change.known[purse.id] = purse
    for step in batch:
        now = change.known.get(PurseId(account, step.name))
        if (now and now.version) != (step.before and step.before.version):
            raise Conflict(f"{quoted(step.name)} was changed after the plan was made: apply the list again")
        if now is None:
            change.begin_another()
            terms = amended(Terms(), amendment_of(step.changes), is_account=False, version=change.number, since_ms=1)
            await plan_resource(store, change, step.name, terms)
        elif step.changes:
            change.begin_another()
            await plan_amendment(store, change, step.name, amendment_of(step.changes))
        if secret_hash := hashes.get(step.name):
            change.begin_another()
            key = Key(id_of(secret_hash), secret_hash, step.name, iso(store.now_ms()))
            change.event = KeyCreated(**change.header, resource=step.name, key_id=key.id, key=key)
