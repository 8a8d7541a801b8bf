"""One account's events, folded into what State should hold. Verify compares with this, and rebuild writes it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from farebox.dynamo.protocol import Item
from farebox.ledger.rules import events, layout
from farebox.ledger.rules.clock import id_ms
from farebox.ledger.rules.events import Stamp
from farebox.ledger.rules.lots import Schedule
from farebox.ledger.rules.purse import Meter, Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.terms import DEFAULT_RESOURCE, Terms
from farebox.ledger.store import Store
from farebox.ledger.usage import rows
from farebox.money import dollars

Place = tuple[str, str]  # A State item's `pk` and `sk`.


def place_of(item: Item) -> Place:
    return item["pk"], item["sk"]


class Debit(NamedTuple):
    """A charge, as it falls on one purse."""

    hold_id: str
    at_ms: int
    nanos: int
    stamp: Stamp
    change_number: int  # 0 unless it was settled late.


class Admission(NamedTuple):
    began_ms: int
    stamp: Stamp


@dataclass
class PurseHistory:
    terms: dict[int, Terms] = field(default_factory=dict)  # By the number of the change that set them.
    debits: list[Debit] = field(default_factory=list)
    admissions: list[Admission] = field(default_factory=list)
    last_hold_number: int = 0
    ever_members: set[PurseId] = field(default_factory=set)

    def version_at(self, last_change: int) -> int:
        """0 if the purse did not exist then."""
        return max((number for number in self.terms if number <= last_change), default=0)


@dataclass
class History:
    account: str
    event_count: int = 0
    faults: list[str] = field(default_factory=list)
    change_numbers: list[int] = field(default_factory=list)
    open_holds: dict[str, events.HoldPlaced] = field(default_factory=dict)  # Those with no end event, by id.
    usage: rows.Totals = field(default_factory=dict)
    payments: list[events.CreditEvent] = field(default_factory=list)  # Grants, adjustments and expiries.
    schedules: dict[int, Schedule] = field(default_factory=dict)  # By the number of the change that left each.
    refunds: dict[str, events.CreditRefunded] = field(default_factory=dict)  # By hold id.
    purses: dict[PurseId, PurseHistory] = field(default_factory=lambda: defaultdict(PurseHistory))
    # Each version of State's other items, by the number of the change that wrote it.
    records: dict[Place, dict[int, Item]] = field(default_factory=lambda: defaultdict(dict))

    @property
    def purse_ids(self) -> list[PurseId]:
        return [purse_id for purse_id, past in self.purses.items() if past.terms]

    def add(self, event: events.Event) -> None:
        """Events must come in the table's order."""
        if isinstance(event, events.Numbered):
            self.change_numbers.append(event.number)
            for record in layout.records_of(event):
                self.records[place_of(record)][event.number] = record
        if isinstance(event, events.CreditEvent) and event.schedule is not None:
            self.schedules[event.number] = event.schedule
        match event:
            case events.AccountCreated():
                self.purses[event.purse_id].terms[event.number] = event.terms
                self.purses[PurseId(event.account, DEFAULT_RESOURCE)].terms[event.number] = Terms()
            case events.TermsEvent():
                self.purses[event.purse_id].terms[event.number] = event.terms
                if event.terms.parent:
                    self.purses[PurseId(event.account, event.terms.parent)].ever_members.add(event.purse_id)
            case events.CreditGranted() | events.CreditAdjusted() | events.CreditExpired():
                self.payments.append(event)
            case events.CreditRefunded():
                self._add_refund(event)
            case events.HoldPlaced():
                self._add_stamps(event)
                self.open_holds[event.id] = event
            case events.GenerationSettled():
                self._add_end(event, was_admitted=True)
                self._add_charge(event, change_number=0)
            case events.HoldReleased():
                self._add_end(event, was_admitted=event.reason != events.NOT_ADMITTED)
            case events.HoldExpired():
                self._add_end(event, was_admitted=True)
            case events.GenerationSettledLate():
                self._add_stamps(event)
                self._add_charge(event, change_number=event.number)
            case events.KeyEvent() | events.RebuildStarted():
                pass  # They change no purse.
            case _:
                assert_never(event)

    def _add_stamps(self, event: events.GenerationEvent) -> None:
        for purse_id, stamp in event.stamps.items():
            past = self.purses[purse_id]
            past.last_hold_number = max(past.last_hold_number, stamp.number)

    def _add_end(self, end: events.End, *, was_admitted: bool) -> None:
        self._add_stamps(end)
        self.open_holds.pop(end.id, None)
        if was_admitted:
            for purse_id, stamp in end.stamps.items():
                self.purses[purse_id].admissions.append(Admission(id_ms(end.id), stamp))

    def _add_charge(self, charge: events.Charge, change_number: int) -> None:
        if charge.due_nanos != charge.charge_nanos:
            charged, due = dollars(charge.charge_nanos), dollars(charge.due_nanos)
            self.faults.append(f"{charge.generation_id} is charged {charged}, but its counts and rates give {due}")
        rows.add_to(self.usage, charge)
        for purse_id, stamp in charge.stamps.items():
            debit = Debit(charge.id, charge.at_ms, charge.charge_nanos, stamp, change_number)
            self.purses[purse_id].debits.append(debit)

    def _add_refund(self, refund: events.CreditRefunded) -> None:
        hold_id = refund.generation_id.removeprefix(events.GENERATION_PREFIX)
        if hold_id in self.refunds:
            self.faults.append(f"{refund.generation_id} is refunded twice")
        self.refunds[hold_id] = refund

    def wrong_refunds(self, last_change: int) -> Iterator[str]:
        """A later refund cannot be judged: its charge may have landed in a page that had been read already."""
        charged = {debit.hold_id: debit.nanos for debit in self.purses[PurseId(self.account)].debits}
        for hold_id, refund in self.refunds.items():
            if refund.number <= last_change and refund.charge_nanos != charged.get(hold_id):
                yield f"{refund.generation_id} is refunded {dollars(refund.charge_nanos)}, which is not its charge"

    def purse(
        self, purse_id: PurseId, last_change: int, is_applied: Callable[[Debit], bool], windows_ms: dict[str, int]
    ) -> Purse | None:
        """The purse after change `last_change`, with no open hold. None if it did not exist then.

        A hold rolls a meter's window and leaves no word of that in the Ledger, so `windows_ms` may say, by a
        limit's name, how far its meter has come.
        """
        past = self.purses[purse_id]
        if not (version := past.version_at(last_change)):
            return None
        purse = Purse.unused(purse_id, past.terms[version], version)
        purse.members = sum(self._parent(member, last_change) == purse_id.resource for member in past.ever_members)
        debits = [debit for debit in past.debits if debit.nanos and is_applied(debit)]
        refunded = {hold_id for hold_id, refund in self.refunds.items() if refund.number <= last_change}
        standing = [debit for debit in debits if debit.hold_id not in refunded]
        if purse_id.is_account:
            self._add_credit(purse, standing, last_change)
        purse.last_charge_ms = max((debit.at_ms for debit in debits), default=0)
        for meter in purse.money_meters:
            _move_window(meter, debits, windows_ms.get(meter.limit.name, 0))
            meter.left -= sum(debit.nanos for debit in standing if meter.counts(debit.at_ms, debit.stamp))
            meter.room = meter.left
        for meter in purse.request_meters:
            _count_requests(meter, past.admissions)
        return purse

    def _parent(self, purse_id: PurseId, last_change: int) -> str | None:
        past = self.purses[purse_id]
        return past.terms.get(past.version_at(last_change), Terms()).parent

    def _add_credit(self, account: Purse, standing: list[Debit], last_change: int) -> None:
        account.credit.left = sum(payment.amount_nanos for payment in self.payments if payment.number <= last_change)
        refunds = [refund for refund in self.refunds.values() if refund.number <= last_change]
        account.credit.left -= sum(refund.charge_nanos - refund.amount_nanos for refund in refunds)
        if latest := max((number for number in self.schedules if number <= last_change), default=0):
            account.schedule, account.version = self.schedules[latest], max(account.version, latest)
            for debit in standing:
                if account.schedule.has_stretch(stretch_ms := debit.stamp.stretch_ms):
                    account.spent[stretch_ms] = account.spent.get(stretch_ms, 0) + debit.nanos

    def record(self, place: Place, last_change: int) -> Item | None:
        """The item as it stood after change `last_change`."""
        versions = self.records.get(place, {})
        return versions.get(max((number for number in versions if number <= last_change), default=0))


def _move_window(meter: Meter, debits: list[Debit], not_before_ms: int) -> None:
    """A charge rolls its meter, so the window is never behind one that has been applied."""
    times_ms = [debit.at_ms for debit in debits if debit.stamp.version >= meter.limit.since_version]
    if latest_ms := max([not_before_ms, *times_ms]):
        meter.window_ms = max(meter.window_ms, meter.limit.window_start(latest_ms))


def _count_requests(meter: Meter, admissions: list[Admission]) -> None:
    """Put the meter in the window of its latest request."""
    times_ms = [began_ms for began_ms, stamp in admissions if stamp.version >= meter.limit.since_version]
    if times_ms:
        meter.window_ms = max(meter.window_ms, meter.limit.window_start(max(times_ms)))
        meter.room -= len([began_ms for began_ms in times_ms if began_ms >= meter.window_ms])


async def read_history(store: Store, account: str) -> History:
    history = History(account)
    async for item in store.query(store.ledger, account):
        history.event_count += 1
        try:
            history.add(events.from_item(item))
        except (ValueError, ArithmeticError) as error:
            history.faults.append(f"entry {item['entry']} is not a readable event: {error}")
    return history
