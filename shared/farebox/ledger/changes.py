"""Rare changes: one transaction of the event and its effect, numbered in order within the account."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import Busy, ConditionFailed, Item
from farebox.errors import NotFound, Unavailable
from farebox.ledger.rules import events, layout
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.rules.epochs import add_epoch, mark_of
from farebox.ledger.rules.lots import Schedule
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.purse_updates import add_amount, add_schedule, purse_update
from farebox.ledger.store import Store

_MAX_TRIES = 40


class ChangeHeader(events.Header):
    number: int


@dataclass
class Change:
    """What a plan fills in. It starts from the account's purse as just read, and is written if it has an `event`."""

    account: Purse
    attempt: int
    header: ChangeHeader
    event: events.Numbered | None = None
    new_items: list[Item] = field(default_factory=list)
    purse_updates: dict[PurseId, Update] = field(default_factory=dict)
    other_updates: list[Update] = field(default_factory=list)
    earlier: list[events.Numbered] = field(default_factory=list)  # See `begin_another`.
    known: dict[PurseId, Purse] = field(default_factory=dict)  # Those that this attempt has read.
    marks: list[str] = field(default_factory=list)  # One for each step that the epoch takes.

    @property
    def number(self) -> int:
        return self.header["number"]

    @property
    def at_ms(self) -> int:
        return ms_of(self.header["at"])

    async def purse(self, store: Store, purse_id: PurseId) -> Purse:
        if purse_id.is_account:
            return self.account
        if purse_id not in self.known:
            self.known[purse_id] = await read_purse(store, *purse_id)
        return self.known[purse_id]

    def begin_another(self) -> None:
        """Keep the event so far, if any, and go on to the next number in the same transaction, which takes 100 items.

        Purses still read as they were before the transaction, so each one's terms may be set only once in it.
        """
        if self.event:
            next_id = f"{int(self.event.id, 16) + 1:0{len(self.event.id)}x}"
            self.header = {**self.header, "entry": f"{next_id}#{events.CHANGE_SLOT}", "number": self.number + 1}
            self.earlier.append(self.event)
            self.event = None

    def update(self, purse: Purse) -> Update:
        """The change's one update of this purse."""
        if purse.id not in self.purse_updates:
            update = self.purse_updates[purse.id] = purse_update(purse)
            update.require("last_change", "=", purse.last_change)
        self.purse_updates[purse.id].set("last_change", self.number)
        return self.purse_updates[purse.id]

    def bump_epoch(self) -> None:
        """Make every gateway read again, before its next hold, the callers that the event touches."""
        if isinstance(self.event, events.KeyEvent):
            mark = mark_of("key", self.event.key_id)
        else:
            assert isinstance(self.event, events.TermsEvent)
            mark = mark_of("purse", self.event.purse_id.resource)
        self.marks.append(mark)

    def move_credit(self, event: events.CreditEvent, schedule: Schedule) -> None:
        """Make `event` the change, with its effect on the balance and the `schedule` that it leaves."""
        add_amount(self.update(self.account), self.account.credit, event.amount_nanos)
        self.reschedule(event, schedule)

    def reschedule(self, event: events.CreditEvent, schedule: Schedule) -> None:
        self.event = event
        if self.account.schedule.lots or schedule.lots:
            self.event = replace(event, schedule=schedule)
            add_schedule(self.update(self.account), self.account, schedule, self.number)


def change_header(store: Store, account: str, event_id: str, number: int) -> ChangeHeader:
    return {**events.header(account, event_id, events.CHANGE_SLOT, store.now_ms()), "number": number}


async def read_purse(store: Store, account: str, resource: str | None = None) -> Purse:
    purse = await store.purse(account, resource)
    if purse:
        return purse
    if resource is None or await store.purse(account) is None:
        raise NotFound(f"there is no account {account!r}: see `farebox account list`")
    raise NotFound(f"account {account!r} has no resource {resource!r}: see `farebox resource list`")


async def commit(store: Store, account: str, plan: Callable[[Change], Awaitable[None]]) -> bool:
    """Run `plan` and write its change. False if it found nothing to change.

    Every change is conditional on the account's last one, so whatever `plan` read still holds when it lands.
    """
    event_id = store.new_id()
    for attempt in range(_MAX_TRIES):
        purse = await read_purse(store, account)
        change = Change(purse, attempt, change_header(store, account, event_id, purse.last_change + 1))
        await plan(change)
        if change.event is None:
            return False
        written = [*change.earlier, change.event]
        add_epoch(change.update(purse), purse.epoch, purse.touched, change.marks)
        try:
            # No refusal that was noted before this change is repeated after it.
            no_looks = layout.crowd_key(account) | {"last_change": change.number}
            records = [*(record for event in written for record in layout.records_of(event)), no_looks]
            updates = [*change.purse_updates.values(), *change.other_updates]
            await store.transact(*written, new=change.new_items, puts=records, updates=updates)
            return True
        except (ConditionFailed, Busy):
            if await store.event(account, written[0].entry):  # A resend fails where its first try landed.
                return True
        await store.back_off(min(attempt, 5))
    raise Unavailable(f"account {account!r} is too busy for this change: try again")
