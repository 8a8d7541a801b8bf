"""The sweeper's part in expiring credit: warning of a grant's end, and writing off what was left of it.

Neither is urgent, since a grant stops serving at its instant without them. Each grant leaves two reminders in one
partition, in order of time, so a sweep with nothing due makes one query however many grants there are.
"""

from collections import defaultdict

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import Item, TableError
from farebox.errors import FareboxError
from farebox.ledger.changes import read_purse
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import id_floor
from farebox.ledger.rules.purse_updates import purse_update
from farebox.ledger.store import Store
from farebox.ledger.write_offs import write_off
from farebox.telemetry import log


async def act_on_reminders(store: Store) -> int:
    """Returns the number of accounts that failed. Their reminders stay for the next sweep."""
    by_account: dict[str, list[Item]] = defaultdict(list)
    async for reminder in store.query(store.state, layout.DUE, last=id_floor(store.now_ms() + 1)):
        by_account[reminder["account"]].append(reminder)

    async def fails(account: str) -> bool:
        try:
            await _act(store, account, by_account[account])
        except (TableError, FareboxError, ValueError) as error:
            log.error("expiring credit was not seen to", extra={"account": account, "cause": str(error)})
            return True
        return False

    return sum(await gather_bounded(map(fails, by_account)))


async def _act(store: Store, account: str, reminders: list[Item]) -> None:
    await write_off(store, account)
    purse, done = await read_purse(store, account), []
    for reminder in reminders:
        is_live = purse.schedule.lot(reminder["reference"]) is not None
        if is_live and reminder["task"] == "warn":
            update = purse_update(purse)
            update.set("warning", reminder["reference"])  # Settlement sees it in the stream, and announces it.
            await store.update(update)
        if not is_live or reminder["task"] == "warn":
            done.append(reminder)
    await store.write_state(deletes=done)
