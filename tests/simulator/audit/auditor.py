"""Checks every write, and all that callers and the provider see, against the ledger's promises."""

from collections import Counter, defaultdict

from .account import Account
from .periods import day_of
from .records import number
from .request import LEAST_FITTED_CEILING, LONGEST_MS
from .violation import Violation

_DAY_MS = 86_400_000
_SETTLING_MS = 30_000  # How long before its deadline a gateway may give up on the end event.
_STOPPING_MS = 30_000  # For a cancel to be seen, by a gateway whose reads may be throttled or slow.


class Auditor:
    def __init__(self, now_ms, skew_ms, crowd_holds, counts):
        self._crowd_holds = crowd_holds
        self.now_ms = now_ms
        self.counts = counts
        self.tick = 0  # Orders what happens within a millisecond.
        self.violation = None
        self._skew_ms = skew_ms
        self._accounts = {}
        self._requests = []
        self._rows = {}
        self._uncounted = {}  # Charges that the usage rows do not have yet.

    def fail(self, check, detail):
        self.violation = self.violation or Violation(check, detail)
        raise self.violation

    def latest_ms(self):
        return self.now_ms() + self._skew_ms

    def wrote(self, events, items, request):
        """The stream records of one call, and the request that made it, if one did."""
        self.tick += 1
        for record in events:
            change = record["dynamodb"]
            if record["eventName"] != "INSERT":
                self.fail("one end event", f"{change['Keys']['entry']['S']} was overwritten")
            name = change["Keys"]["account"]["S"]
            if name not in self._accounts:
                self._accounts[name] = Account(name, self)
            self._accounts[name].add_event(change["NewImage"])
        for record in items:
            change = record["dynamodb"]
            pk, sk, image = change["Keys"]["pk"]["S"], change["Keys"]["sk"]["S"], change.get("NewImage")
            kind, _, name = pk.partition("#")
            if kind == "account" and sk.startswith(("purse#", "resource#")):
                resource = sk.split("#")[1] if sk.startswith("resource#") else None
                self._accounts[name].set_purse(resource, image, request)
            elif kind == "usage":
                self._rows[pk, sk] = image
            elif kind == "counted" and image:
                self._uncounted.pop(name, None)

    def began(self, request):
        self.tick += 1
        self.counts["requests"] += 1
        self._requests.append(request)
        request.began_tick, request.began_ms = self.tick, request.process.now_ms()
        request.was_revoked = self._accounts[request.account].keys[request.key_id].is_revoked
        request.changes_before = self._accounts[request.account].changes

    def looked(self, request):
        """The gateway has just learned something of the tables, and may refuse on the strength of it."""
        if not request.calls:
            request.grounds.update(self._accounts[request.account].grounds(request))
            self._accounts[request.account].note_crowds(request, self._crowd_holds)

    def refused(self, request, code):
        self.counts[f"refusal.{code}"] += 1
        account = self._accounts[request.account]
        if code in request.grounds or account.was_damaged_since(request.began_tick):
            return
        if code == "provider_timeout" and request.process.frozen_until:  # It woke with no time left.
            return
        if code == "ledger_unavailable" and (request.is_disturbed or account.shared_a_fault(request)):
            return
        if code in account.grounds(request):
            return
        if code not in account.crowd_grounds(request):
            self.fail("no false refusal", f"{request.account} got {code}; true were only {sorted(request.grounds)}")
        self.counts["refused_by_a_crowd"] += 1

    def reached_counter(self, request, model, *, has_counted):
        self.counts["shrunk.counted"] += has_counted
        if has_counted:
            request.counted.add(model)

    def reached_provider(self, request, model, ceiling):
        if request.cut_after_ms is not None:
            self.fail("no cut call is free", f"{request.hold.id} went on to {model} after a cut")
        request.model, request.sent_ceiling = model, ceiling
        self.counts["admitted"] += not request.calls
        request.calls += 1
        if request.was_revoked:
            self.fail("no admission without cover", f"{request.key_id} was served after its revocation")
        if request.is_free:
            return
        live = [hold for hold in request.holds if hold.end is None]
        if not live or live[-1].nanos < request.cover_nanos(model, ceiling, model in request.counted):
            self.fail("no admission without cover", f"a request of {request.account} has no open hold for {model}")
        request.hold = live[-1]
        if ceiling != request.ceiling:
            self.counts["shrunk.fitted"] += 1
            if not (request.may_be_fitted and LEAST_FITTED_CEILING <= ceiling < request.ceiling):
                self.fail("no edit but a declared one", f"{request.hold.id} had its ceiling changed to {ceiling}")

    def provider_ended(self, request):
        self._require_stopped_in_time(request)
        request.working_since_ms = None

    def cut_off(self, request):
        """The gateway has closed its connection to the provider."""
        if request.working_since_ms is not None:
            request.cut_after_ms = request.process.now_ms() - request.working_since_ms
            self.provider_ended(request)

    def cancelled(self, request):
        request.cancelled_at = self.tick, self.now_ms()

    def _require_stopped_in_time(self, request):
        if request.cancelled_at and request.working_since_ms is not None:
            tick, at_ms = request.cancelled_at
            process = request.process
            has_excuse = process.is_dead or process.frozen_until or process.met_outage_ms >= at_ms
            is_late = self.now_ms() - at_ms > _STOPPING_MS
            if is_late and not (has_excuse or self._accounts[request.account].was_damaged_since(tick)):
                self.fail("a cancel stops its stream", f"{request.hold.id} ran on after its cancel")

    def logged(self, request):
        self.counts["logged_for_recovery"] += not request.is_logged
        request.is_logged = True

    def charged(self, hold):
        self._uncounted[hold.id] = hold.charge

    def answered(self, request):
        """The caller has its last frame."""
        hold = request.hold
        if hold is None or (hold.charge if request.is_owed else hold.end):
            return
        waited_ms = request.process.now_ms() - request.began_ms
        if not (request.is_logged and waited_ms >= LONGEST_MS - _SETTLING_MS):
            self.fail("durable before the last frame", f"{hold.id} was answered before its end was recorded")

    def finished(self, request):
        request.is_complete = not request.process.is_dead
        hold, account = request.hold, self._accounts[request.account]
        for placed in request.holds if request.is_complete else ():
            was_logged = placed is hold and request.is_logged
            if not (placed.end or was_logged or f"{placed.id}#2-end" in request.entries_sent):
                self.fail("every hold ends", f"{placed.id} was left to expire by a gateway that could have ended it")
        if hold and hold.charge and hold.charge.nanos > hold.nanos:
            self.counts["overrun"] += 1
            is_pending = any(hold.id in account.books[resource].holds for resource in hold.versions)
            if is_pending and not (request.is_disturbed or account.was_damaged_since(request.began_tick)):
                self.fail("an overrun counts at once", f"the next request can spend what {hold.id} took")

    def delivered(self, records, since_tick):
        """Settlement has reported these records done, and began on them at `since_tick`."""
        for keys in (record["dynamodb"]["Keys"] for record in records):
            hold_id, _, slot = keys.get("entry", {"S": ""})["S"].partition("#")
            if slot == "2-end" and not (account := self._accounts[keys["account"]["S"]]).was_damaged_since(since_tick):
                hold = account.books[None].holds.get(hold_id)
                if hold and hold.ticks[None] < since_tick:
                    self.fail("settlement applies its records", f"{hold_id} is still held")

    def moved(self, account, reference, nanos):
        if self._accounts[account].movements.get(reference) != nanos:
            self.fail("changes apply once", f"{reference} was confirmed to {account}, but is not in the Ledger")

    def charged_holds(self, account):
        return self._accounts[account].charged

    def shared_charges(self, account):
        credit, charged = self._accounts[account].books[None].credit, self._accounts[account].charged
        return [hold for hold in charged if not hold.is_refunded and credit.was_shared(hold.charge.stretch)][:6]

    def refunded(self, account, hold_id, usd):
        hold = self._accounts[account].holds[hold_id]
        if not hold.is_refunded or usd.scaleb(9) != hold.charge.nanos:
            self.fail("changes apply once", f"a refund of {hold_id} was confirmed, but is not in the Ledger")

    def revoked(self, account, key_id):
        if not self._accounts[account].keys[key_id].is_revoked:
            self.fail("changes apply once", f"the revocation of {key_id} was confirmed, but is not in the Ledger")

    def damaged(self, account):
        self._accounts[account].is_damaged = True

    def balance(self, account):
        book = self._accounts[account].books[None]
        return book.balance + book.shift(book.gauges["credit"], self.now_ms())

    def is_open(self, hold_id):
        return any(hold_id in account.holds and not account.holds[hold_id].end for account in self._accounts.values())

    def usage_lags(self, account):
        yesterday = day_of(self.latest_ms() - _DAY_MS)
        return any(end.row[1] == account and end.row[0] < yesterday for end in self._uncounted.values())

    def close(self):
        """Once all is still."""
        for request in self._requests:
            is_owed = request.is_owed and (request.is_complete or request.is_logged)
            if is_owed and not request.hold.charge:
                self.fail("charged exactly once", f"{request.hold.id} was served and never charged")
        usage = defaultdict(Counter)
        for account in self._accounts.values():
            if account.is_damaged:
                self.fail("replay equals State", f"{account.name} was never restored")
            for book in account.books.values():
                if book.holds:
                    self.fail("every hold ends", f"{book.name} still holds {list(book.holds)}")
                if book.credit.grants:
                    self.fail("every grant is written off", f"{book.name} still has {list(book.credit.grants)}")
                book.replay(account.holds)
            for hold in account.holds.values():
                if None in hold.versions and not hold.end:
                    self.fail("every hold ends", f"{hold.id} has no end event")
                if hold.charge:
                    for place in _rows_of(hold):
                        usage[place].update(_figures(hold))
        rows = {_place_of(item): item for item in self._rows.values() if item}
        for place in sorted(usage.keys() | rows.keys()):
            actual = {name: number(rows.get(place, {}), name) for name in _FIGURES}
            if actual != {name: usage[place][name] for name in _FIGURES}:
                self.fail("usage equals the Ledger", f"{place} has {actual}, and should have {dict(usage[place])}")


_FIGURES = ("requests", "charge_nanos", "input_tokens", "output_tokens")


def _rows_of(hold):
    """A tagged charge is summed once without its tags, and once with them."""
    names, tags = (*hold.charge.row, "sim", hold.charge.team or ""), hold.request.tags
    return [("account", *names, "*"), ("tags", *names, tags)] if tags else [("account", *names, "")]


def _place_of(item):
    return item["pk"]["S"].split("#")[1], *(name["S"] for name in item["usage_of"]["L"])


def _figures(hold):
    return dict(zip(_FIGURES, (1, hold.charge.nanos, *hold.request.tokens()), strict=True))
