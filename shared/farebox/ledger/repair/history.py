"""One account's events, folded into what State should hold. Verify compares with this, and rebuild writes it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from farebox.dynamo.protocol import Item
from farebox.errors import NotFound
from farebox.ledger.rules import events, layout
from farebox.ledger.rules.clock import id_ms, window_start
from farebox.ledger.rules.events import Event, Stamp
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.terms import DEFAULT_RESOURCE, Terms
from farebox.ledger.store import Store
from farebox.ledger.usage import rollups
from farebox.money import dollars, to_nanos

Place = tuple[str, str]


class Charge(NamedTuple):
    id: str
    at_ms: int
    nanos: int
    stamp: Stamp
    change_number: int  # 0 unless it was settled late.


@dataclass
class History:
    account: str
    event_count: int = 0
    faults: list[str] = field(default_factory=list)
    change_numbers: list[int] = field(default_factory=list)
    last_hold_number: int = 0
    open_holds: dict[str, Event] = field(default_factory=dict)  # Placed, with no end event.
    usage: rollups.Totals = field(default_factory=dict)
    amounts: list[tuple[int, int]] = field(default_factory=list)  # Grants and adjustments, by change number.
    # Each of these is by resource, with None for the account.
    terms: dict[str | None, dict[int, Terms]] = field(default_factory=lambda: defaultdict(dict))
    charges: dict[str | None, list[Charge]] = field(default_factory=lambda: defaultdict(list))
    # Each admitted request's time, and the version of the terms that it was counted under.
    admissions: dict[str | None, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    records: dict[Place, dict[int, Item]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, event: Event) -> None:
        """Events must come in the table's order."""
        if event.number:
            self.change_numbers.append(event.number)
        if stamp := event.purses.get("account"):
            self.last_hold_number = max(self.last_hold_number, stamp.number)
        if event.type == events.PLACED:
            self.open_holds[event.id] = event
        elif event.type in events.END_TYPES:
            self.open_holds.pop(event.id, None)
            for scope, stamp in event.purses.items() if event.reason != events.NOT_ADMITTED else ():
                owner = event.resource if scope == "resource" else None
                self.admissions[owner].append((id_ms(event.id), stamp.version))
        if event.type in events.CHARGE_TYPES:
            self._add_charge(event)
        if event.terms:
            self.terms[event.resource][event.number] = event.terms
        if event.type == "account.created":
            self.terms[DEFAULT_RESOURCE][event.number] = Terms()
        if event.amount_usd is not None:
            self.amounts.append((event.number, to_nanos(event.amount_usd)))
        for record in layout.records_of(event):
            self.records[record["pk"], record["sk"]][event.number] = record

    def _add_charge(self, event: Event) -> None:
        assert event.bill and event.hold_usd is not None
        due = events.charge_of(event.bill, event.hold_usd, estimated=bool(event.estimated))
        if due != event.charge_nanos:
            charged = dollars(event.charge_nanos)
            self.faults.append(
                f"{event.generation_id} is charged {charged}, but its counts and rates give {dollars(due)}"
            )
        rollups.add_to(self.usage, event)
        for scope, stamp in event.purses.items():
            charge = Charge(event.id, event.at_ms, event.charge_nanos, stamp, event.number)
            self.charges[event.resource if scope == "resource" else None].append(charge)

    def purse(
        self,
        resource: str | None,
        last_change: int,
        is_applied: Callable[[Charge], bool],
        windows_ms: Callable[[str], int],
    ) -> Purse | None:
        """The purse after change `last_change` with no open hold, each meter in the window that has the given time."""
        version = max((number for number in self.terms[resource] if number <= last_change), default=None)
        if version is None:
            return None
        purse = Purse.opened(self.account, resource, self.terms[resource][version], version)
        if resource is None:
            purse.credit.left = sum(nanos for number, nanos in self.amounts if number <= last_change)
        charges = [charge for charge in self.charges[resource] if is_applied(charge)]
        purse.last_charge_ms = max((charge.at_ms for charge in charges if charge.nanos), default=0)
        for meter in purse.meters:
            if meter.is_money:
                # A charge rolls its meter, so the window is never behind one that has been applied.
                latest_ms = max(windows_ms(meter.limit.name), _latest_counted_ms(charges, meter.limit.since_version))
                meter.window_ms = window_start(meter.limit.period, latest_ms) if latest_ms else 0
                meter.left -= sum(charge.nanos for charge in charges if meter.counts(charge.at_ms, charge.stamp))
                meter.room = meter.left
            elif times_ms := [ms for ms, version in self.admissions[resource] if version >= meter.limit.since_version]:
                meter.window_ms = window_start(meter.limit.period, max(times_ms))
                meter.room -= sum(ms >= meter.window_ms for ms in times_ms)
        return purse

    def record(self, place: Place, last_change: int) -> Item | None:
        versions = self.records.get(place, {})
        return versions.get(max((number for number in versions if number <= last_change), default=0))


def _latest_counted_ms(charges: list[Charge], since_version: int) -> int:
    return max(
        (charge.at_ms for charge in charges if charge.nanos and charge.stamp.version >= since_version), default=0
    )


async def read_history(store: Store, account: str) -> History:
    history = History(account)
    async for item in store.query(store.ledger, account):
        history.event_count += 1
        try:
            history.add(events.from_item(item))
        except (ValueError, ArithmeticError) as error:
            history.faults.append(f"entry {item['entry']} is not a readable event: {error}")
    return history


async def has_events(store: Store, account: str) -> bool:
    return await anext(store.query(store.ledger, account, page_size=1), None) is not None


class Survey(NamedTuple):
    """The accounts, and the places of the key items and usage rows that claim to be each one's."""

    accounts: list[str]
    keys: dict[str, list[Item]]
    usage: dict[str, list[Item]]


async def survey(store: Store, only: str | None = None) -> Survey:
    """Every account that either table knows of, or `only` that one. Scans State, and without `only` the Ledger."""
    accounts = set()
    keys, usage = defaultdict(list), defaultdict(list)
    async for item in store.scan(store.state, "pk", "sk", "account"):
        place = {"pk": item["pk"], "sk": item["sk"]}
        if item["pk"].startswith(layout.ACCOUNT_PREFIX):
            accounts.add(item["pk"].removeprefix(layout.ACCOUNT_PREFIX))
        elif item["pk"] == layout.DIRECTORY:
            accounts.add(item["sk"])
        elif item["pk"].startswith(layout.KEY_PREFIX):
            keys[str(item.get("account") or item["pk"])].append(place)
        elif item["pk"].startswith(rollups.ROW_PREFIX):
            usage[rollups.account_of(item)].append(place)
    accounts |= keys.keys()
    if only is None:
        accounts |= {item["account"] async for item in store.scan(store.ledger, "account")}
    elif only in accounts or await has_events(store, only):
        accounts = {only}
    else:
        raise NotFound(f"there is no account {only!r} in either table")
    return Survey(sorted(accounts), keys, usage)


async def read_state(store: Store, account: str, key_items: list[Item]) -> dict[Place, Item]:
    """Everything in State that is this account's, usage aside."""
    items = [item async for item in store.state_items(layout.partition(account))]
    key_ids = {item["sk"] for item in items if item["sk"].startswith(layout.KEY_PREFIX)}
    key_ids |= {item["pk"] for item in key_items}
    elsewhere = [layout.key_record_key(key_id.removeprefix(layout.KEY_PREFIX)) for key_id in sorted(key_ids)]
    items += await store.get_many(store.state, [layout.directory_key(account), *elsewhere])
    return {(item["pk"], item["sk"]): item for item in items}
