"""An account's expiring credit: what each grant has paid for, and what must be lost at its end."""

from collections import Counter
from typing import NamedTuple

from .records import moment_ms, nanos, number, text

LASTING = ""


class Grant(NamedTuple):
    ends_ms: int
    starts_ms: int
    nanos: int


class Credit:
    def __init__(self, fail):
        self._fail = fail
        self.grants = {}  # By reference, soonest to end first.
        self.charged = Counter()  # By stretch.
        self._moved = Counter()  # Lasting credit, by stretch.
        self._paid = {}  # For each closed stretch, who has still to be repaid by its refunds, and how much.
        self._shared = set()  # The closed stretches that had more than one payer.
        self._lost = Counter()  # By reference: what was written off, and has not been counted as taken back.
        self._borne = Counter()  # By reference: what undoing that grant has cost the lasting credit.

    def copy(self):
        twin = Credit(self._fail)
        twin.grants, twin.charged, twin._moved = self.grants, self.charged.copy(), self._moved
        return twin

    def stretch(self, ms):
        if not self.grants:
            return 0
        newest_ms = max(grant.starts_ms for grant in self.grants.values())
        return max([newest_ms, *(grant.ends_ms for grant in self.grants.values() if grant.ends_ms <= ms)])

    def is_open(self, stretch):
        return any(grant.starts_ms <= stretch for grant in self.grants.values())

    def was_shared(self, stretch):
        return stretch in self._shared

    def charge(self, stretch, amount):
        if self.is_open(stretch):
            self.charged[stretch] += amount

    def expired(self, balance, ms, pending=()):
        """How much of the balance has expired by then, once the `pending` ends have been applied too."""
        stretch = self.stretch(ms)
        if not (ended := [name for name, grant in self.grants.items() if grant.ends_ms <= stretch]):
            return 0
        charged = self.charged.copy()
        for end in pending:
            balance -= end.nanos
            charged[end.stretch] += end.nanos * self.is_open(end.stretch)
        left, _ = self._run(balance, charged, stretch)
        return sum(left[name] for name in ended)

    def _run(self, balance, charged, until_ms):
        """What is left of each grant when that moment comes, and who paid for each stretch before it."""
        left = {name: grant.nanos for name, grant in self.grants.items()}
        lasting = balance + charged.total() - self._moved.total() - sum(left.values())
        paid = {}
        for ms in sorted({ms for grant in self.grants.values() for ms in grant[:2] if ms <= until_ms}):
            for name, grant in self.grants.items():
                if grant.starts_ms <= ms <= grant.ends_ms and lasting < 0:
                    part = min(left[name], -lasting)
                    left[name], lasting = left[name] - part, lasting + part
            if ms < until_ms:
                due, paid[ms] = charged[ms], []
                for name, grant in self.grants.items():
                    if grant.starts_ms <= ms < grant.ends_ms:
                        part = min(left[name], due)
                        left[name], due = left[name] - part, due - part
                        paid[ms].append([name, part])
                paid[ms].append([LASTING, due])
                lasting += self._moved[ms] - due
        return left, paid

    def follow(self, item, book, hold, latest_ms, *, is_damaged):
        """An event that moves credit, before the balance has it. `hold` is a refund's."""
        kind, amount = text(item, "type"), nanos(item, "amount_usd")
        grants, moved = dict(self.grants), self._moved.copy()
        found_grants, found_moved = _schedule_in(item)
        live = {name for name, grant in grants.items() if grant.ends_ms > self.stretch(moment_ms(item, "at"))}
        parts, expected = [(LASTING, amount)], amount
        if kind == "credit.expired":
            grants, moved, expected = self._write_off(item, book, latest_ms, is_damaged)
            parts = []
        elif kind == "credit.refunded":
            parts = [] if self.is_open(hold.charge.stretch) else list(self._repay(hold.charge))
            expected = hold.charge.nanos - sum(part for name, part in parts if name and name not in live)
            parts = [(name, part) for name, part in parts if not name or name in live]
        elif "asked_usd" in item:
            parts = self._undo(item, book, live, is_damaged)
        elif "expires_at" in item:
            name = text(item, "reference")
            grants[name] = Grant(moment_ms(item, "expires_at"), found_grants[name].starts_ms, amount)
            if self.grants and grants[name].starts_ms <= self.stretch(moment_ms(item, "at")):
                self._fail("expiring credit is exact", f"{name} would pay for charges that were held before it")
            parts = []
        for name, part in parts:
            if name in grants:
                grants[name] = grants[name]._replace(nanos=grants[name].nanos + part)
            elif not name and grants:
                moved[self.stretch(moment_ms(item, "at"))] += part
        if not is_damaged and (amount, found_grants, found_moved) != (expected, grants, moved):
            figures = f"{amount}, {found_grants} and {found_moved}; due were {expected}, {grants} and {moved}"
            self._fail("expiring credit is exact", f"{book.name}'s {kind} has {figures}")
        self.grants, self._moved = dict(sorted(found_grants.items(), key=lambda each: each[1].ends_ms)), found_moved
        self.charged = Counter({stretch: sum_ for stretch, sum_ in self.charged.items() if self.is_open(stretch)})

    def _write_off(self, item, book, latest_ms, is_damaged):
        name = text(item, "reference")
        end_ms = self.grants[name].ends_ms
        left, paid = self._run(book.balance, self.charged, end_ms)
        if is_damaged:  # Then what it wrote is what later refunds go by.
            paid = {}
            for payment in (member["M"] for member in item.get("payments", {"L": ()})["L"]):
                entry = [text(payment, "reference", LASTING), nanos(payment, "amount_usd")]
                paid.setdefault(number(payment, "stretch_ms"), []).append(entry)
        elif end_ms > latest_ms or any(hold.stretch < end_ms > hold.made_ms for hold in book.holds.values()):
            self._fail("no early write-off", f"{book.name} wrote off {name} while it could still pay")
        elif left[name] > max(
            0,
            book.balance
            + sum(sum_ for ms, sum_ in self.charged.items() if ms >= end_ms)
            - sum(sum_ for ms, sum_ in self._moved.items() if ms >= end_ms),
        ):
            self._fail("expiring credit is exact", f"writing off {name} put {book.name} in debt")
        self._paid |= paid
        self._shared |= {ms for ms, parts in paid.items() if sum(part > 0 for _, part in parts) > 1}
        self._lost[name] -= nanos(item, "amount_usd")
        grants = {
            other: Grant(grant.ends_ms, max(grant.starts_ms, end_ms), left[other])
            for other, grant in self.grants.items()
            if other != name
        }
        first_ms = min((grant.starts_ms for grant in grants.values()), default=float("inf"))
        return grants, Counter({ms: sum_ for ms, sum_ in self._moved.items() if ms >= first_ms}), -left[name]

    def _repay(self, charge):
        due = charge.nanos
        for payment in reversed(self._paid.get(charge.stretch, ())):
            part = min(due, payment[1])
            payment[1], due = payment[1] - part, due - part
            yield payment[0], part
        yield LASTING, due

    def _undo(self, item, book, live, is_damaged):
        """What is unused of a grant moves with traffic, so that part is only held within bounds."""
        name, asked, lasting = text(item, "grant"), nanos(item, "asked_usd"), nanos(item, "lasting_usd")
        of_grant = nanos(item, "amount_usd") - lasting
        if asked > 0:
            is_right = lasting == min(asked, self._borne[name]) and of_grant == (asked - lasting) * (name in live)
        else:
            most = self.grants[name].nanos if name in self.grants else 0
            is_right = 0 <= -of_grant <= min(most, -asked) and lasting == min(0, asked - of_grant + self._lost[name])
        if not (is_right or is_damaged):
            self._fail("expiring credit is exact", f"undoing {asked} of {name} cost {book.name} {lasting} that lasts")
        self._borne[name] -= lasting
        self._lost[name] += asked - lasting - of_grant
        return [(name, of_grant), (LASTING, lasting)]


def _schedule_in(item):
    schedule = item.get("schedule", {"M": {}})["M"]
    grants = {
        text(lot, "reference"): Grant(number(lot, "ends_ms"), number(lot, "starts_ms"), nanos(lot, "amount_usd"))
        for lot in (member["M"] for member in schedule.get("lots", {"L": ()})["L"])
    }
    lasting = schedule.get("lasting_usd", {"M": {}})["M"]
    return grants, Counter({int(stretch): nanos(lasting, stretch) for stretch in lasting})
