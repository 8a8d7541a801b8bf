"""One account, followed write by write."""

from .book import Book
from .records import End, Hold, Key, nanos, number, text
from .request import LONGEST_MS

_PASSING = {"credit_held", "spend_rate_exceeded", "rate_limit_exceeded", "too_many_open_requests"}
_STALE_MS = 1_000


class Account:
    def __init__(self, name, auditor):
        self.name = name
        self._auditor = auditor
        self._fail, self._counts = auditor.fail, auditor.counts
        self.books = {resource: Book(name, resource, auditor.fail) for resource in (None, "default")}
        self.holds = {}
        self.keys = {}
        self.movements = {}
        self.charged = []  # Holds, in the order of their charges.
        self.epochs = set()
        self.changes = 0
        self.is_damaged = False  # Or stopped. Until it is rebuilt, its State proves nothing.
        self.damaged_tick = 0
        self._crowds = []  # Crowded books, as requests saw them.

    def hold(self, hold_id):
        if hold_id not in self.holds:
            self.holds[hold_id] = Hold(hold_id)
        return self.holds[hold_id]

    def add_event(self, item):
        hold_id, _, slot = item["entry"]["S"].partition("#")
        if "number" in item:
            self.changes += 1
            if number(item, "number") != self.changes:
                self._fail("changes apply once", f"{self.name}'s change {self.changes} has another number")
        if slot == "0-change":
            self._add_change(item)
        elif slot != "1-hold":
            self._add_end(self.hold(hold_id), End(item, self._auditor.tick))

    def _add_change(self, item):
        resource = text(item, "resource")
        if "terms" in item:
            book = self.books.setdefault(resource, Book(self.name, resource, self._fail))
            book.set_terms(item["terms"]["M"], self.changes, is_damaged=self.is_damaged)
            self._require_sound_terms(book, text(item, "type"))
        if "key" in item:
            self.keys[text(item, "key_id")] = Key(item["key"]["M"])
        if text(item, "type").startswith("credit."):
            self._add_credit(item)

    def _require_sound_terms(self, book, kind):
        if any(other.parent and self.books[other.parent].parent for other in self.books.values()):
            self._fail("teams are one level deep", f"{book.name} made a team within a team")
        zones = {gauge.zone for gauge in book.gauges.values() if gauge.period in ("day", "week", "month")}
        if kind != "resource.boosted" and zones - {self.books[None].timezone}:
            self._fail("limits follow their account", f"{book.name} has limits in {zones}")

    def _add_credit(self, item):
        kind, book, amount = text(item, "type"), self.books[None], nanos(item, "amount_usd")
        hold = self.hold(text(item, "generation_id").removeprefix("gen_")) if kind == "credit.refunded" else None
        if hold:
            self._add_refund(item, hold)
            self._counts["refund.forfeited"] += "forfeited_usd" in item
        elif kind == "credit.expired":
            self._counts["event.credit.expired"] += amount != 0
        elif (reference := text(item, "reference")) in self.movements:
            self._fail("changes apply once", f"{self.name} has {reference} twice")
        else:
            self.movements[reference] = nanos(item, "asked_usd") or amount
        book.credit.follow(item, book, hold, self._auditor.latest_ms(), is_damaged=self.is_damaged)
        book.gauges["credit"].amount += amount - (hold.charge.nanos if hold else 0)
        if "schedule" in item:
            book.version = self.changes

    def _add_refund(self, item, hold):
        if hold.is_refunded:
            self._fail("refunded at most once", f"{hold.id} has two refunds")
        if not hold.charge or nanos(item, "amount_usd") + nanos(item, "forfeited_usd") != hold.charge.nanos:
            self._fail("a refund is its charge", f"{hold.id} was refunded what it was not charged")
        hold.is_refunded = True
        self._counts[f"refund.{hold.charge.type}"] += 1
        for book in (self.books[resource] for resource in hold.versions):
            if hold.id in book.holds and not (hold.late or self.is_damaged):
                self._fail("a refund is its charge", f"{book.name} gave back {hold.id} before it had taken it")
            book.charge(hold, hold.charge, sign=-1)

    def _add_end(self, hold, end):
        request = hold.request
        self._counts[f"event.{end.type}"] += 1
        self._counts[f"cut.{end.cut}"] += end.cut is not None
        if end.type == "generation.settled_late":
            if hold.late or not hold.end or hold.end.type != "hold.expired":
                self._fail("charged exactly once", f"{hold.id} was settled late, but had not expired")
            hold.late = end
            for resource in hold.versions:
                self.books[resource].charge(hold, end)
        elif hold.end:
            self._fail("one end event", f"{hold.id} has both {hold.end.type} and {end.type}")
        else:
            hold.end = end
        if end.is_charge:
            due = request.due_nanos() if request and request.hold is hold else None
            if request and request.cut_after_ms is not None and not end.cut:
                self._fail("no cut call is free", f"{hold.id} was cut, and its charge does not say so")
            if end.nanos != due:
                self._fail("charged the right amount", f"{hold.id} was charged {end.nanos}, and {due} was due")
            if not (hold.stretch <= end.stretch <= hold.latest_stretch or self.was_damaged_since(request.began_tick)):
                self._fail("expiring credit is exact", f"{hold.id} is charged to a stretch that it was not held in")
            if hold.late and not self.books[None].credit.is_open(end.stretch):
                end.stretch = 0  # No grant can pay it now.
            if end.team not in ([hold.team] if hold.team else [None, end.row[2]]):
                self._fail("the team that held pays", f"{hold.id} names team {end.team}, not {hold.team}")
            self._counts["charged.to_a_team"] += hold.team in hold.versions.keys() - {None}
            self._auditor.charged(hold)
            self.charged.append(hold)
        elif end.type == "hold.released" and request and request.hold is hold and request.cut_after_ms is not None:
            self._fail("no cut call is free", f"{hold.id} was cut after {request.cut_after_ms} ms, and released")
        elif end.type == "hold.released" and not end.was_admitted and request and not request.is_disturbed:
            if not (self.was_damaged_since(request.began_tick) or self.shared_a_fault(request)):
                self._fail("a refusal leaves no event", f"{hold.id} was released, though nothing had failed")
        elif end.type == "hold.expired" and request and not request.is_logged:
            age_ms = self._auditor.now_ms() - (hold.made_ms - request.process.skew_ms)
            if age_ms < LONGEST_MS:
                self._fail("no early expiry", f"{hold.id} expired after {age_ms} ms")
            if not request.is_disturbed:
                self._fail("only a fault expires a hold", f"{hold.id} expired, though nothing had failed")

    def set_purse(self, resource, image, request):
        book = self.books[resource]
        old, book.image = book.image or {}, image
        before, after = (item.get("holds", {}).get("M", {}) for item in (old, image or {}))
        added = [self._note_hold(book, name, after, request) for name in after if name not in before]
        if resource is None and image:
            self._follow_rebuild(old, image, added)
        if self.is_damaged or "frozen" in old:
            return
        for hold in [hold for name, hold in book.holds.items() if name not in after]:
            # Its gateway may take back a hold that the account never had, even as the sweeper expires it.
            may_withdraw = None not in hold.versions and request is hold.request
            is_withdrawn = may_withdraw and (
                not hold.end or (hold.end.was_admitted and book.has_more_requests_than(old))
            )
            if hold.end is None and not is_withdrawn:
                self._fail("every hold ends", f"{book.name} dropped {hold.id}, which has no end event")
            hold.is_withdrawn |= is_withdrawn
            self._counts["withdrawn"] += is_withdrawn
            book.give_back(hold, is_withdrawn=is_withdrawn)
        book.follow_windows(self._auditor.latest_ms())
        if added or (request and request.is_free and len(after) == len(before)):
            book.count_request()
        for hold in added:
            self._counts["overdrawn"] += book.require_cover(hold, hold.nanos)
            if resource is None:
                self._require_entitled(hold)
            book.holds[hold.id] = hold
        if not added and number(image, "hold_count") != number(old, "hold_count"):
            self._fail("a hold is placed once", f"{book.name} counted a hold that it already had")
        if resource and number(image, "members") != sum(other.parent == resource for other in self.books.values()):
            self._fail("replay equals State", f"{book.name} has miscounted its members")
        book.compare()

    def _note_hold(self, book, name, amounts, request):
        hold = self.hold(name)
        if book.resource in hold.versions:
            self._fail("a hold is placed once", f"{book.name} took {name} again")
        hold.request, hold.nanos = request, number(amounts, name)
        hold.versions[book.resource], hold.ticks[book.resource] = book.version, self._auditor.tick
        if book.resource is None:
            if hold.is_withdrawn:
                self._fail("no admission without cover", f"{name} was held after a resource had given it back")
            request.holds.append(hold)
            hold.team = self.books[self.keys[request.key_id].resource].parent
            hold.stretch, hold.latest_stretch = map(book.credit.stretch, (hold.made_ms, request.process.now_ms()))
        return hold

    def _follow_rebuild(self, old, image, added):
        if "frozen" in image:
            self.is_damaged = True
            if added:
                self._fail("no admission without cover", f"{self.name} took a hold during its rebuild")
        elif "frozen" in old:
            self.is_damaged, self.damaged_tick = False, self._auditor.tick
            if number(image, "epoch") in self.epochs:
                self._fail("an epoch is never reused", f"{self.name} was rebuilt with one that a gateway may have")
            for book in self.books.values():
                book.restart(self.holds, self._auditor.latest_ms())
        self.epochs.add(number(image, "epoch"))

    def _require_entitled(self, hold):
        request = hold.request
        key = self.keys[request.key_id]
        if objections := list(self._objections(request, key, request.began_ms)):
            self._fail("no admission without cover", f"{hold.id} was held in spite of {objections}")
        limited = [book for book in self._books_of(key) if book.restricts]
        if hold.versions != {book.resource: book.version for book in limited}:
            self._fail("no admission without cover", f"{hold.id} was not held under just its own limits")
        possible = self._possible_holds(request, request.models(key.models))
        is_fitted = request.may_be_fitted and min(possible) <= hold.nanos <= max(possible)
        if not (hold.nanos == max(possible) or (request.counted and hold.nanos in possible) or is_fitted):
            self._fail("no admission without cover", f"{hold.id} holds {hold.nanos}, and may cost {max(possible)}")

    def _books_of(self, key):
        resource = self.books[key.resource]
        return [self.books[None], resource, *([self.books[resource.parent]] if resource.parent else [])]

    def _possible_holds(self, request, models):
        request.may_be_fitted |= any(book.fits_output for book in self._books_of(self.keys[request.key_id]))
        return request.possible_holds(models)

    def _objections(self, request, key, now_ms):
        if key.is_revoked or (key.expires_ms and key.expires_ms <= now_ms):
            yield "invalid_api_key"
        if self.books[None].status != "active":
            yield "account_inactive"
        if any(book.status != "active" for book in self._books_of(key)[1:]):
            yield "resource_inactive"
        if not request.models(key.models):
            yield "model_not_found"

    def grounds(self, request):
        key, now_ms = self.keys[request.key_id], request.process.now_ms()
        yield from self._objections(request, key, now_ms)
        request.purses_seen.update(book.resource for book in self._books_of(key))
        if models := request.models(key.models):
            amounts = [None] if request.is_free else self._possible_holds(request, models)
            least_fitted = min(amounts) if request.may_be_fitted else None
            for amount in amounts:
                for book in self._books_of(key):
                    yield from book.grounds(request, amount, (request.began_ms, now_ms), least_fitted)

    def shared_a_fault(self, request):
        """Requests in one process share their looks at a crowded purse, and so the faults that those meet."""
        return bool(self._crowds) and request.process.met_fault_tick >= request.began_tick

    def note_crowds(self, request, crowd_holds):
        for book in self.books.values():
            if len(book.holds) >= crowd_holds:
                seen = self._auditor.tick, request.process.now_ms(), self.changes
                self._crowds.append((*seen, request, book.frozen()))

    def crowd_grounds(self, request):
        """A 429 may go by another request's sight of a crowded purse, up to a second old if nothing has changed."""
        key, moments_ms = self.keys[request.key_id], (request.began_ms, request.process.now_ms())
        amounts = [None] if request.is_free else self._possible_holds(request, request.models(None))
        if models := not request.is_free and request.models(key.models):
            amounts |= self._possible_holds(request, models)
        for tick, clock_ms, changes, witness, book in self._crowds:
            is_exact = tick >= request.began_tick
            is_recent = clock_ms > request.began_ms - _STALE_MS and changes >= request.changes_before
            if (is_exact or is_recent) and book.resource in request.purses_seen:
                for amount in amounts:
                    yield from _PASSING.intersection(book.grounds(witness, amount, moments_ms))

    def was_damaged_since(self, tick):
        return self.is_damaged or self.damaged_tick >= tick
