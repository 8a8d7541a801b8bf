"""The Ledger's items: one class for each type of event. An event is written once, if absent, and never changed.

A class with a `tag` is a stored type. One without is a family, which holds what its members share. `Event` is the
union of the stored types, and an item of any other type cannot be read.
"""

import builtins
import re
from decimal import Decimal
from typing import Any, Final, TypedDict, TypeVar, get_args

import msgspec

from farebox.dynamo.protocol import Item
from farebox.ledger.rules.clock import id_ms, iso, ms_of
from farebox.ledger.rules.keys import Key
from farebox.ledger.rules.lots import Payment, Schedule
from farebox.ledger.rules.purse_id import PurseId, Scope
from farebox.ledger.rules.terms import Terms
from farebox.money import to_nanos
from farebox.pricing.bill import Bill

SCHEMA_VERSION = 1

# An entry is `{id}#{slot}`, so a generation's events sit side by side, and its three kinds of end share one place.
CHANGE_SLOT = "0-change"
HOLD_SLOT = "1-hold"
END_SLOT = "2-end"
LATE_SLOT = "3-late"

GENERATION_PREFIX = "gen_"
NOT_ADMITTED: Final = "not_admitted"  # A release's reason when no provider was called.

_Next = TypeVar("_Next", bound="GenerationEvent")

_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")


class Header(TypedDict):
    """What every event begins with."""

    account: str
    entry: str
    at: str
    schema_version: int


def header(account: str, event_id: str, slot: str, at_ms: int) -> Header:
    return {"account": account, "entry": f"{event_id}#{slot}", "at": iso(at_ms), "schema_version": SCHEMA_VERSION}


class LedgerItem(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    account: str
    entry: str
    at: str
    schema_version: int

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def id(self) -> str:
        return self.entry.partition("#")[0]

    @property
    def at_ms(self) -> int:
        return ms_of(self.at)


# What operators do.


class OperatorEvent(LedgerItem, frozen=True, kw_only=True):
    number: int  # Its place among the account's changes, from 1.


class TermsEvent(OperatorEvent, frozen=True, kw_only=True):
    terms: Terms  # All of them, after the change.

    @property
    def purse_id(self) -> PurseId:
        return PurseId(self.account)


class AccountCreated(TermsEvent, frozen=True, tag="account.created"):
    """The resource `default` comes with it."""


class AccountUpdated(TermsEvent, frozen=True, tag="account.updated"):
    pass


class AccountSuspended(TermsEvent, frozen=True, tag="account.suspended"):
    pass


class AccountResumed(TermsEvent, frozen=True, tag="account.resumed"):
    pass


class AccountClosed(TermsEvent, frozen=True, tag="account.closed"):
    pass


class ResourceEvent(TermsEvent, frozen=True, kw_only=True):
    resource: str

    @property
    def purse_id(self) -> PurseId:
        return PurseId(self.account, self.resource)


class ResourceCreated(ResourceEvent, frozen=True, tag="resource.created"):
    pass


class ResourceUpdated(ResourceEvent, frozen=True, tag="resource.updated"):
    pass


class ResourceSuspended(ResourceEvent, frozen=True, tag="resource.suspended"):
    pass


class ResourceResumed(ResourceEvent, frozen=True, tag="resource.resumed"):
    pass


class ResourceClosed(ResourceEvent, frozen=True, tag="resource.closed"):
    pass


class ResourceBoosted(ResourceEvent, frozen=True, tag="resource.boosted"):
    pass


class KeyEvent(OperatorEvent, frozen=True, kw_only=True):
    resource: str
    key_id: str
    key: Key  # All of it, after the change.


class KeyCreated(KeyEvent, frozen=True, tag="key.created"):
    pass


class KeyUpdated(KeyEvent, frozen=True, tag="key.updated"):
    pass


class KeyRevoked(KeyEvent, frozen=True, tag="key.revoked"):
    pass


class CreditEvent(OperatorEvent, frozen=True, kw_only=True):
    """It adds `amount_usd` to the balance."""

    amount_usd: Decimal
    reason: str | None = None
    schedule: Schedule | None = None  # All of it after the change, if the account had or gained expiring credit.

    @property
    def amount_nanos(self) -> int:
        return to_nanos(self.amount_usd)


class CreditGranted(CreditEvent, frozen=True, kw_only=True, tag="credit.granted"):
    reference: str
    expires_at: str | None = None


class CreditAdjusted(CreditEvent, frozen=True, kw_only=True, tag="credit.adjusted"):
    reference: str
    # If it undoes an expiring grant, or undoes that: the grant's reference, the amount that was asked for, and how
    # much of `amount_usd` fell on lasting credit. What had expired is not taken again, and does not come back.
    grant: str | None = None
    asked_usd: Decimal | None = None
    lasting_usd: Decimal | None = None

    @property
    def asked_nanos(self) -> int:
        return to_nanos(self.asked_usd or self.amount_usd)


class CreditExpired(CreditEvent, frozen=True, kw_only=True, tag="credit.expired"):
    """Takes what was left of a grant, which may be nothing."""

    reference: str
    expires_at: str
    payments: tuple[Payment, ...] = ()  # Of the stretches that it closes, for any later refund of their charges.


class CreditRefunded(CreditEvent, frozen=True, kw_only=True, tag="credit.refunded"):
    """One generation's whole charge, given back."""

    generation_id: str
    resource: str
    key_id: str
    forfeited_usd: Decimal | None = None  # The rest of the charge, paid by credit that has since expired.
    stretch_ms: int = 0  # The charge's, if that had been closed.

    @property
    def charge_nanos(self) -> int:
        return self.amount_nanos + to_nanos(self.forfeited_usd or Decimal(0))


class RebuildStarted(LedgerItem, frozen=True, tag="rebuild.started"):
    pass


# What becomes of a request.


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    """A hold's place in one purse: the version of its terms, and the count of its holds (0 if never learned)."""

    version: int
    number: int = 0
    stretch_ms: int = 0  # In an account that has expiring credit.


class Attempt(msgspec.Struct, frozen=True):
    model: str
    outcome: str


class GenerationEvent(LedgerItem, frozen=True, kw_only=True):
    """Each repeats what is known of the hold. The sweeper may know only its id and amount."""

    generation_id: str
    hold_usd: Decimal
    resource: str | None = None
    team: str | None = None  # The one that the resource was in when the request was admitted.
    key_id: str | None = None
    request_id: str | None = None
    model: str | None = None
    protocol: str | None = None
    tags: dict[str, str] = {}
    purses: dict[Scope, Stamp] = {}

    @property
    def hold_nanos(self) -> int:
        return to_nanos(self.hold_usd)

    @property
    def stamps(self) -> dict[PurseId, Stamp]:
        """The purses that the hold is known to have been sent to."""
        names = {"account": None, "team": self.team, "resource": self.resource}
        return {PurseId(self.account, names[scope]): stamp for scope, stamp in self.purses.items()}

    @property
    def purse_ids(self) -> list[PurseId]:
        """The purses that may have the hold: the account's, and any other with a stamp."""
        return list(dict.fromkeys([PurseId(self.account), *self.stamps]))

    def as_a(self, event_class: builtins.type[_Next], **changes: Any) -> _Next:
        """The generation's next event, which repeats this one's fields but for `changes`."""
        return event_class(**msgspec.structs.asdict(self) | changes)


class HoldPlaced(GenerationEvent, frozen=True, tag="hold.placed"):
    pass


class HoldExpired(GenerationEvent, frozen=True, tag="hold.expired"):
    pass


class Outcome(GenerationEvent, frozen=True, kw_only=True):
    """How a request went, as its gateway saw it."""

    reason: str | None = None
    route: str | None = None  # What the caller asked for, where that was not the model itself.
    attempts: tuple[Attempt, ...] = ()
    cut: str | None = None  # Why Farebox cut the call short, if it did.
    provider_request_id: str | None = None
    catalog_version: str | None = None


class HoldReleased(Outcome, frozen=True, tag="hold.released"):
    pass


class Charge(Outcome, frozen=True, kw_only=True):
    resource: str
    key_id: str
    model: str
    charge_usd: Decimal
    cost_usd: Decimal
    estimated: bool
    bill: Bill
    provider: str | None = None

    @property
    def charge_nanos(self) -> int:
        return to_nanos(self.charge_usd)

    @property
    def due_nanos(self) -> int:
        """The charge, worked out again from the bill."""
        return charge_of(self.bill, self.hold_usd, estimated=self.estimated)


class GenerationSettled(Charge, frozen=True, tag="generation.settled"):
    pass


class GenerationSettledLate(Charge, frozen=True, kw_only=True, tag="generation.settled_late"):
    """The charge of a request whose hold had expired. It is a numbered change, like an operator's."""

    number: int


End = GenerationSettled | HoldReleased | HoldExpired  # A generation has one, in its end slot.
Numbered = OperatorEvent | GenerationSettledLate

Event = (
    AccountCreated
    | AccountUpdated
    | AccountSuspended
    | AccountResumed
    | AccountClosed
    | ResourceCreated
    | ResourceUpdated
    | ResourceSuspended
    | ResourceResumed
    | ResourceClosed
    | ResourceBoosted
    | CreditGranted
    | CreditAdjusted
    | CreditRefunded
    | CreditExpired
    | KeyCreated
    | KeyUpdated
    | KeyRevoked
    | HoldPlaced
    | GenerationSettled
    | HoldReleased
    | HoldExpired
    | GenerationSettledLate
    | RebuildStarted
)
EVENT_TYPES: tuple[str, ...] = tuple(kind.__struct_config__.tag for kind in get_args(Event))
CHARGE_TYPES = (GenerationSettled.__struct_config__.tag, GenerationSettledLate.__struct_config__.tag)


class _Stored(msgspec.Struct):
    """msgspec keeps its plan for reading a struct's field, but would plan a bare union anew for each item."""

    event: Event


def charge_of(bill: Bill, hold_usd: Decimal, *, estimated: bool) -> int:
    """Reported usage is charged in full; the part that is an estimate never passes the hold."""
    if not estimated:
        return bill.charge_nanos()
    reported_nanos = bill.reported_part().charge_nanos()
    return reported_nanos + min(bill.charge_nanos() - reported_nanos, to_nanos(hold_usd))


def to_item(record: msgspec.Struct) -> Item:
    item: Item = msgspec.to_builtins(record, builtin_types=(Decimal,))
    return item


def from_item(item: Item) -> Event:
    """Raises ValueError for anything that is not a whole event of this schema."""
    event = msgspec.convert({"event": item}, _Stored).event
    if event.schema_version != SCHEMA_VERSION:
        raise ValueError(f"schema version {event.schema_version} is not one that this release reads")
    if not _UTC_TIME.fullmatch(event.at):
        raise ValueError("its `at` is not a UTC time that ends in Z")
    ms_of(event.at)  # Refuses a day that the calendar lacks.
    id_ms(event.id)  # Refuses an id that does not begin with a time.
    if isinstance(event, GenerationEvent):
        _check_amounts(event.hold_usd)
    if isinstance(event, Charge):
        _check_amounts(event.charge_usd, event.cost_usd)
        if "account" not in event.purses:
            raise ValueError("a charge needs its stamp in the account's purse")
    return event


def _check_amounts(*amounts_usd: Decimal) -> None:
    if not all(amount.is_finite() and amount >= 0 for amount in amounts_usd):
        raise ValueError("a hold, a charge or a cost is a number that is not negative")
