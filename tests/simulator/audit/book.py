"""What one purse ought to hold. It keeps every window's spending, where the real one keeps a running figure."""

from collections import Counter
from copy import copy

from .credit import Credit
from .periods import next_window, window
from .records import nanos, number, text

_SHORT = {"credit": "insufficient_credit", "budget": "budget_exceeded", "spend_cap": "spend_rate_exceeded"}


class Gauge:
    def __init__(self, kind, period=None, since_version=0, since_ms=0):
        self.kind, self.period, self.since_version, self.since_ms = kind, period, since_version, since_ms
        self.name = f"{kind}_{period}" if period else kind
        self.is_money = kind != "requests"
        self.amount = 0
        self.window_ms = 0
        self.used = Counter()  # By window.
        self.zone = self.bridge = None

    def window(self, ms):
        if self.bridge and ms < self.bridge[1]:
            return self.bridge[0] * (ms >= self.bridge[0])
        return max(window(self.period, ms, self.zone), self.bridge[1] if self.bridge else 0)

    def end_of(self, window_ms):
        is_bridge = self.bridge and window_ms == self.bridge[0]
        return self.bridge[1] if is_bridge else next_window(self.period, window_ms, self.zone)

    def counts(self, end, version):
        return self.is_money and end.nanos and (version >= self.since_version or end.at_ms >= self.since_ms)


class Book:
    def __init__(self, account, resource, fail):
        self.name = account if resource is None else f"{account}/{resource}"
        self.resource = resource
        self._fail = fail
        self.gauges = {"credit": Gauge("credit")} if resource is None else {}
        self.holds = {}
        self.credit = Credit(fail)
        self.image = None
        self.set_terms({}, 1)

    @property
    def restricts(self):
        return bool(self.gauges) or self.max_open_holds < 500

    @property
    def balance(self):
        return self.gauges["credit"].amount - self.gauges["credit"].used[0]

    def frozen(self):
        """A copy that later writes leave alone."""
        twin = copy(self)
        twin.holds, twin.credit = dict(self.holds), self.credit.copy()
        twin.gauges = {name: copy(gauge) for name, gauge in self.gauges.items()}
        for gauge in twin.gauges.values():
            gauge.used = Counter({gauge.window_ms: gauge.used[gauge.window_ms]})
        return twin

    def shift(self, gauge, ms, ended=()):
        """What boosts add to a budget at that moment, or expiry takes from the credit."""
        if gauge.kind == "budget":
            return sum(amount for amount, ends_ms in self.boosts if ms < ends_ms)
        if gauge.kind == "credit" and self.credit.grants:
            return -self.credit.expired(self.balance, ms, [hold.end for hold in ended])
        return 0

    def set_terms(self, terms, version, *, is_damaged=False):
        self.parent, self.timezone = text(terms, "parent"), text(terms, "timezone")
        boosts = (member["M"] for member in terms.get("boosts", {"L": ()})["L"])
        self.boosts = [(nanos(boost, "amount_usd"), number(boost, "ends_ms")) for boost in boosts]
        self.version = version
        self.status = text(terms, "status", "active")
        self.overdraft = nanos(terms, "overdraft_usd")
        self.fits_output = "fit_output" in terms
        self.max_open_holds = number(terms, "max_open_holds", 500)
        before, self.gauges = self.gauges, {name: gauge for name, gauge in self.gauges.items() if name == "credit"}
        for limit in (member["M"] for member in terms.get("limits", {"L": ()})["L"]):
            gauge = Gauge(text(limit, "kind"), text(limit, "period"), version, number(limit, "since_ms"))
            gauge = self.gauges[gauge.name] = before.get(gauge.name, gauge)
            gauge.amount = nanos(limit, "amount") if gauge.is_money else number(limit, "amount")
            bridge = tuple(int(member["N"]) for member in limit["bridge_ms"]["L"]) if "bridge_ms" in limit else None
            if gauge.name in before and (text(limit, "zone"), bridge) != (gauge.zone, gauge.bridge) and not is_damaged:
                self._require_no_refill(gauge, bridge)
            gauge.zone, gauge.bridge = text(limit, "zone"), bridge

    def _require_no_refill(self, gauge, bridge):
        if bridge is None or not gauge.window_ms <= bridge[0] == gauge.window(bridge[0]):
            self._fail("a new zone refills nothing", f"{self.name} left its window of {gauge.name} for {bridge}")
        if gauge.used[bridge[0]] and bridge[1] < gauge.end_of(bridge[0]):
            self._fail("a new zone refills nothing", f"{self.name} cut its window of {gauge.name} short")

    def charge(self, hold, end, sign=1):
        self.credit.charge(end.stretch, sign * end.nanos)
        for gauge in self.gauges.values():
            if gauge.counts(end, hold.versions[self.resource]):
                gauge.used[gauge.window(end.at_ms)] += sign * end.nanos

    def give_back(self, hold, *, is_withdrawn=False):
        del self.holds[hold.id]
        if not is_withdrawn:
            self.charge(hold, hold.end)
        for gauge in self.gauges.values():
            if self._refunds(gauge, hold, gauge.window_ms, is_withdrawn):
                gauge.used[gauge.window_ms] -= 1

    def has_more_requests_than(self, image):
        rooms = (f"room_{name}" for name, gauge in self.gauges.items() if not gauge.is_money)
        return any(number(self.image, room) > number(image, room) for room in rooms)

    def _refunds(self, gauge, hold, window_ms, is_withdrawn=False):
        was_admitted = not is_withdrawn and hold.end.was_admitted
        if gauge.is_money or was_admitted or hold.versions[self.resource] < gauge.since_version:
            return False
        return gauge.window(hold.made_ms) == window_ms

    def count_request(self):
        for gauge in self.gauges.values():
            if not gauge.is_money:
                gauge.used[gauge.window_ms] += 1
                if gauge.used[gauge.window_ms] > gauge.amount:
                    self._fail("no admission without cover", f"{self.name} went over {gauge.name}")

    def require_cover(self, hold, amount):
        """Returns whether the hold drew on the overdraft."""
        held, overdraws = sum(other.nanos for other in self.holds.values()), False
        if len(self.holds) >= self.max_open_holds:
            self._fail("no admission without cover", f"{self.name} went over its cap on open holds")
        for gauge in self.gauges.values():
            if gauge.window_ms < gauge.window(hold.made_ms):
                self._fail("windows roll forward", f"{self.name} took {hold.id} from a past window of {gauge.name}")
            stored = gauge.amount - gauge.used[gauge.window_ms]
            left = stored + self.shift(gauge, hold.made_ms)
            if gauge.is_money and amount > left - held:
                overdraws = True
                ended = self._ended_before(hold.request)
                known_left = stored - self._charged(gauge, ended, gauge.window_ms)
                known_left += self.shift(gauge, hold.made_ms, ended)
                if amount > left - held + self.overdraft or known_left <= 0:
                    figures = f"{left} left, {known_left} after known charges, {held} held"
                    self._fail("no admission without cover", f"{self.name} held {amount} on {gauge.name}: {figures}")
        return overdraws

    def grounds(self, request, amount, moments_ms, least_fitted=None):
        """The refusals that are true, leaving aside holds that had ended before the request began."""
        ended = self._ended_before(request)
        held = sum(hold.nanos for hold in self.holds.values()) - sum(hold.nanos for hold in ended)
        if amount is not None and len(self.holds) - len(ended) >= self.max_open_holds:
            yield "too_many_open_requests"
        for gauge in self.gauges.values():
            states = {(max(gauge.window_ms, gauge.window(ms)), self.shift(gauge, ms, ended)) for ms in moments_ms}
            for window_ms, shift in states:
                left = gauge.amount + shift - gauge.used[window_ms] - self._charged(gauge, ended, window_ms)
                if not gauge.is_money:
                    if left + sum(self._refunds(gauge, hold, window_ms) for hold in ended) < 1:
                        yield "rate_limit_exceeded"
                elif amount is not None:
                    reach = left + self.overdraft if left > 0 else left
                    if amount > reach:
                        yield _SHORT[gauge.kind]
                    # Fitting may stop anywhere between the least hold and the one asked for.
                    fitted = min(amount, reach) if least_fitted is not None and least_fitted <= reach else amount
                    if reach >= fitted > reach - held:
                        yield "spend_rate_exceeded" if gauge.kind == "spend_cap" else "credit_held"

    def _ended_before(self, request):
        tick = request.began_tick
        return [hold for hold in self.holds.values() if hold.end and hold.end.tick < tick > hold.ticks[self.resource]]

    def _charged(self, gauge, holds, window_ms):
        return sum(
            hold.end.nanos
            for hold in holds
            if gauge.counts(hold.end, hold.versions[self.resource]) and gauge.window(hold.end.at_ms) == window_ms
        )

    def follow_windows(self, latest_ms):
        for gauge in self.gauges.values():
            if gauge.period:
                window_ms = number(self.image, f"window_{gauge.name}")
                if window_ms != gauge.window_ms:
                    if not gauge.window_ms < window_ms == gauge.window(window_ms) <= latest_ms:
                        moved = f"from {gauge.window_ms} to {window_ms}"
                        self._fail("windows roll forward", f"{self.name} moved {gauge.name} {moved}")
                    gauge.window_ms = window_ms

    def compare(self):
        held = sum(hold.nanos for hold in self.holds.values())
        expected = {"held": held, "terms_version": self.version}
        for name, gauge in self.gauges.items():
            left = gauge.amount - gauge.used[gauge.window_ms]
            expected[f"room_{name}"] = left - held * gauge.is_money
            if gauge.is_money:
                expected[f"left_{name}"] = left
            if gauge.used and max(gauge.used) > gauge.window_ms:
                self._fail("windows roll forward", f"{self.name} has a charge that is ahead of {name}")
        for name, value in expected.items():
            if (actual := number(self.image, name, None)) != value:
                self._fail("replay equals State", f"{self.name} has {name} {actual}, and should have {value}")
        if self.credit.grants:
            spent = self.image["spent"]["M"]
            if Counter({int(stretch): number(spent, stretch) for stretch in spent}) != self.credit.charged:
                self._fail("replay equals State", f"{self.name} has spent {spent}, not {self.credit.charged}")
        if self.holds and "sweep" not in self.image:
            self._fail("every hold ends", f"{self.name} has open holds that the sweeper cannot find")

    def replay(self, holds):
        """Count every charge in the Ledger afresh, which is right only when none is waiting to be applied."""
        for gauge in self.gauges.values():
            if gauge.is_money:
                gauge.used = Counter()
        self.credit.charged = Counter()
        for hold in holds.values():
            if hold.charge and not hold.is_refunded and self.resource in hold.versions:
                self.charge(hold, hold.charge)
        self.compare()

    def restart(self, holds, latest_ms):
        """After a rebuild. A request rate must count at least the requests that the Ledger shows to have run."""
        self.holds = {name: holds[name] for name in self.image["holds"]["M"]}
        for gauge in self.gauges.values():
            gauge.window_ms, gauge.used = 0, Counter()
        self.follow_windows(latest_ms)
        for gauge in self.gauges.values():
            if not gauge.is_money:
                used = gauge.used[gauge.window_ms] = gauge.amount - number(self.image, f"room_{gauge.name}")
                ran = sum(
                    hold.versions.get(self.resource, 0) >= gauge.since_version
                    and gauge.window(hold.made_ms) >= gauge.window_ms
                    for hold in holds.values()
                    if hold.end and hold.end.was_admitted and hold.end.type != "hold.expired"
                )
                if used < ran:
                    self._fail("replay equals State", f"{self.name} has {used} on {gauge.name} after {ran} requests")
        self.replay(holds)
