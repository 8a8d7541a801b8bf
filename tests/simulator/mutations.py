"""Ways to break the ledger's rules, each of which the simulator must notice.

An edit is a file in the package, a text that it has exactly once, and what replaces that.
"""

_HOLDING, _UPDATES, _ENDING = "ledger/holding.py", "ledger/rules/purse_updates.py", "ledger/ending.py"
_VERIFY, _REBUILD, _SWEEPER = "ledger/repair/verify.py", "ledger/repair/rebuild.py", "workers/sweeper.py"
_PURSE, _HISTORY = "ledger/rules/purse.py", "ledger/repair/history.py"
_REFUNDS, _STREAMS = "ledger/refunds.py", "workers/streams.py"
_LOTS, _EPOCHS, _ZONES = (f"ledger/rules/{name}.py" for name in ("lots", "epochs", "zones"))
_CREDIT, _TERMS, _EXPIRY = "operations/credit.py", "operations/terms.py", "ledger/write_offs.py"
_CALLERS, _CROWDS, _CHANGES = "ledger/callers.py", "ledger/crowds.py", "ledger/changes.py"
_GENERATION, _STREAM, _WHOLE = (f"gateway/relaying/{name}.py" for name in ("generation", "stream", "whole"))

MUTATIONS = {
    # A hold write is never sent twice.
    "hold-resent": [(_HOLDING, "once=True", "once=False")],
    "hold-id-reused": [
        (_HOLDING, "hold_id = store.new_id()", "hold_id = hold_id if attempt else store.new_id()"),
    ],
    "hold-unknown-not-released": [
        (_HOLDING, "await _release(store, placed, stamps | {scope: Stamp(purse.version)})", "pass"),
    ],
    # No false refusal.
    "refusal-without-catching-up": [(_HOLDING, "_MAX_CATCH_UPS = 3", "_MAX_CATCH_UPS = 0")],
    "refusal-of-rate-without-catching-up": [
        (_HOLDING, "catch_ups >= _MAX_CATCH_UPS", "(catch_ups >= _MAX_CATCH_UPS or shortfall.cause == 5)"),
    ],
    "overdraft-without-catching-up": [(_HOLDING, "caught_up=catch_ups > 0", "caught_up=True")],
    # A change to a key or to terms holds from the next request.
    "epoch-not-required": [(_UPDATES, "require_spared(update, marks, purse.epoch)", "pass")],
    "epoch-not-bumped-by-key": [("operations/keys.py", "change.bump_epoch()", "pass")],
    "epoch-not-bumped-by-terms": [("operations/terms.py", "change.bump_epoch()", "pass")],
    "free-request-trusts-cache": [("gateway/admission.py", ' or "") if protocol.billed else None', ' or "")')],
    "epoch-spares-the-touched": [
        (_EPOCHS, '{update.value(mark)})" for mark in marks', '{update.value(mark)})" for mark in ()')
    ],
    "epoch-spares-when-read": [(_EPOCHS, "any(mark in self.marks for mark in marks)", "False")],
    "epoch-spares-the-long-stale": [
        (_EPOCHS, "epoch + len(new_marks) - len(marks) // _MARK_LENGTH", "0"),
        (_EPOCHS, "_MARKS_KEPT = 16", "_MARKS_KEPT = 1"),
    ],
    # A refusal is cheap, and leaves nothing behind.
    "refusal-leaves-an-event": [
        (_HOLDING, "await _give_back(store, caller, placed, stamps)", "await _release(store, placed, stamps)")
    ],
    "refusal-keeps-the-hold": [(_HOLDING, "await _give_back(store, caller, placed, stamps)", "pass")],
    "crowd-note-lasts": [
        (_CROWDS, "_NOTE_LIFE_MS = 1_000", "_NOTE_LIFE_MS = 10**6"),
        (_CROWDS, "_RENEW_AFTER_MS = 700", "_RENEW_AFTER_MS = 10**6"),
    ],
    "crowd-note-outlives-a-change": [(_CHANGES, "(event)), no_looks]", "(event))]")],
    "crowd-look-without-catching-up": [(_CROWDS, "await settle(store, purse, await ended(store, purse))", "purse")],
    "crowd-query-skips-ends": [("ledger/settlement.py", 'if unseen.pop() == item["entry"]:', "if not unseen.pop():")],
    # Expiring credit stops at its instant, pays for what it admitted, and takes no more than is left of it.
    "credit-serves-after-its-end": [(_PURSE, "return -sum(left[lot.reference] for lot in ended)", "return 0")],
    "credit-takes-what-was-spent": [
        (_PURSE, "-sum(left[lot.reference] for lot in ended)", "-sum(lot.nanos for lot in ended)")
    ],
    "credit-spent-latest-first": [
        (_LOTS, "for lot in self.lots:\n            is_live", "for lot in self.lots[::-1]:\n            is_live")
    ],
    "credit-hold-not-stamped": [(_HOLDING, "Stamp(version, hold_number, stretch_ms)", "Stamp(version, hold_number)")],
    "credit-charge-not-summed": [(_UPDATES, "nanos - purse.spent.get(stretch_ms, 0)", "0")],
    "credit-grant-unseen-by-gateways": [
        (_UPDATES, 'to_item(schedule))\n    update.set("terms_version", version)', "to_item(schedule))")
    ],
    "credit-leaves-a-debt": [(_LOTS, "result.pay_debt(ms, ms)", "pass")],
    "credit-top-up-undated": [(_CREDIT, 'schedule.with_amount("", nanos, change.at_ms)', "schedule")],
    "credit-written-off-under-a-hold": [(_EXPIRY, "id_ms(hold_id) < lot.ends_ms for", "False for")],
    "credit-never-written-off": [(_CREDIT, "change.new_items += layout.reminders_of(account, lot)", "pass")],
    "credit-refund-outlasts-it": [
        (_REFUNDS, "if reference and not schedule.is_live(reference, change.at_ms):", "if False:")
    ],
    "credit-refund-stays-spent": [(_UPDATES, "_add_spent(update, stretch_ms, -charge.charge_nanos)", "pass")],
    "credit-refund-repays-twice": [(_REFUNDS, "max(0, nanos - repaid))", "nanos)")],
    "credit-undone-twice": [(_CREDIT, "nanos + left + lost)", "nanos + left)")],
    "credit-redone-as-lasting": [(_CREDIT, "lasting = min(nanos,", "lasting = max(nanos,")],
    "credit-lost-by-rebuild": [(_REBUILD, "for lot in purse.schedule.lots for", "for lot in () for")],
    # A boost raises each budget, and ends by itself.
    "boost-never-ends": [(_PURSE, " if boost.ends_ms > ms)", ")")],
    "boost-skips-periods": [(_PURSE, 'kind == "budget":', 'kind == "budget" and not meter.limit.period:')],
    # A member's request fits its team too.
    "team-not-held": [
        (_CALLERS, "or purse.terms.restricts)", "or (purse is self.resource and purse.terms.restricts))")
    ],
    "team-held-without-limits": [
        (_CALLERS, "or purse.terms.restricts)", "or purse is self.team or purse.terms.restricts)")
    ],
    "team-suspension-ignored": [
        ("gateway/admission.py", "reversed(caller.all_purses)", "(caller.account, caller.resource)")
    ],
    "team-change-unseen": [
        (_CALLERS, "for purse in self.all_purses))", "for purse in (self.resource, self.account)))")
    ],
    "team-within-a-team": [(_TERMS, "if member.members:", "if False:")],
    "team-forgets-who-left": [(_TERMS, "team.members -= 1", "pass")],
    # Windows begin at the account's midnight, and a new zone refills none.
    "zone-ignored": [("ledger/rules/clock.py", "ZoneInfo(zone) if zone else UTC", "UTC")],
    "zone-not-inherited": [("operations/accounts.py", "change.account.terms.timezone)", "None)")],
    "zone-change-refills": [(_ZONES, "_bridge(meter, zone, latest_ms) if meter else None", "None")],
    "zone-change-ends-a-window-early": [
        (_ZONES, "if meter.room == meter.amount:", "if True:"),
        (_UPDATES, 'update.require(f"room_{old.limit.name}", "=", old.amount)', "pass"),
    ],
    # One end event.
    "end-overwritten": [
        (
            "ledger/store.py",
            "return await self._try_put(self._put_event(event))",
            'return await self._try_put({"TableName": self.ledger, "Item": to_wire(to_item(event))})',
        ),
    ],
    "end-beside-expiry": [(_ENDING, "placed.id, END_SLOT,", 'placed.id, "2-expired",')],
    # The end event is durable before the last frame.
    "durable-after-json": [
        (_WHOLE, "    await generation.end(usage, outcome)\n", ""),
        (
            _WHOLE,
            "exchange.respond(status, content, headers)\n",
            "exchange.respond(status, content, headers)\n    await generation.end(usage, outcome)\n",
        ),
    ],
    "durable-after-stream": [(_STREAM, "deferred.append(frame)", "ready.append(frame)")],
    "durable-not-retried": [(_ENDING, "if store.now_ms() >= deadline_ms:", "if True:")],
    "durable-not-logged": [(_ENDING, "UNRECORDED: msgspec.to_builtins(event), ", "")],
    "deadline-missing": [(_GENERATION, "asyncio.timeout(seconds)", "asyncio.timeout(None)")],
    "deadline-waits-for-caller": [
        ("gateway/http/outbox.py", "_MAX_BACKLOG_BYTES = 32 << 20", "_MAX_BACKLOG_BYTES = 0"),
        (
            _STREAM,
            "await self._end(outbox)\n            await outbox.close",
            "await outbox.make_room()\n            await self._end(outbox)\n            await outbox.close",
        ),
        ("gateway/http/outbox.py", "_STALL_SECONDS = 30", "_STALL_SECONDS = None"),
    ],
    "deadline-passed-in-a-pause": [(_GENERATION, " or seconds <= 0:", ":")],
    # A call that Farebox cuts is charged.
    "cut-is-free": [(_GENERATION, "await self.end(call.usage_when_cut(quiet_ms),", "await self.end(None,")],
    "cut-ignores-hidden-output": [("pricing/estimate.py", "seen_tokens + hidden_tokens", "seen_tokens")],
    "cut-passes-the-ceiling": [("pricing/estimate.py", "request.ceiling * demand.choices", "10**9")],
    "cut-caps-what-was-reported": [("pricing/bill.py", "for line in self.lines if line.reported", "for line in ()")],
    "cut-moves-on": [
        (
            "gateway/relaying/forward.py",
            "    except ConnectionLost as error:",
            '    except Cut:\n        raise _Failed("timeout") from None\n    except ConnectionLost as error:',
        ),
    ],
    "cancel-not-polled": [("gateway/running.py", "_POLL_SECONDS = 2", "_POLL_SECONDS = 2_000")],
    # A hold that is made smaller still covers its call.
    "count-without-margin": [("pricing/prompt.py", "_COUNT_MARGIN_PERCENT = 5", "_COUNT_MARGIN_PERCENT = 0")],
    "fit-not-sent": [("gateway/upstream.py", "candidate.all_edits", "candidate.edits")],
    "fit-too-low": [("gateway/planning/shrinking.py", "_LEAST_FITTED_TOKENS = 1_000", "_LEAST_FITTED_TOKENS = 100")],
    "fit-unasked": [("gateway/admission.py", "fits_output=fits_output(caller)", "fits_output=True")],
    # Settlement requires the hold, and is never refused.
    "settlement-without-hold": [(_UPDATES, 'update.conditions.append(f"attribute_exists({path})")', "pass")],
    "settlement-drops-batch": [("ledger/settlement.py", "purse = Purse.from_item(failure.item)", "return purse")],
    "settlement-capped-at-hold": [
        (_PURSE, "= charge.charge_nanos, charge.at_ms", "= min(charge.charge_nanos, charge.hold_nanos), charge.at_ms"),
    ],
    "settlement-of-overrun-waits": [(_ENDING, "await settle_now(store, winner)", "pass")],
    "usage-counted-twice": [
        (
            "ledger/usage/rollups.py",
            "new=[marker(event.id) for event in events]",
            "puts=[marker(event.id) for event in events]",
        ),
    ],
    "usage-without-tags": [("ledger/usage/rows.py", "tags_text(event.tags)", '""')],
    "usage-of-tags-not-summed": [("ledger/usage/rows.py", "return totals | summaries", "return totals")],
    "usage-of-tags-rebuilt-in-part": [("ledger/usage/rows.py", "in as_stored(totals).items())", "in totals.items())")],
    # Expiry is an end event, and comes only after the longest request.
    "expiry-early": [("ledger/rules/clock.py", "LONGEST_REQUEST_MS + 120_000", "LONGEST_REQUEST_MS // 2")],
    "expiry-without-event": [
        (_ENDING, "return await store.append(expiry)", "await settle_now(store, expiry)\n    return True"),
    ],
    "expiry-ignores-existing-end": [
        (_SWEEPER, "import Charge", "import Charge, HoldExpired"),
        (
            _SWEEPER,
            "purse = await settle(store, purse, ends)",
            "purse = await settle(store, purse, [HoldExpired(**{name: getattr(end, name)"
            " for name in HoldExpired.__struct_fields__}) for end in ends])",
        ),
    ],
    "sweep-marker-not-set": [(_UPDATES, 'update.set("sweep", "#".join(purse.key.values()))', "pass")],
    "sweep-marker-cleared-with-holds": [
        (_UPDATES, 'update.require("size(holds)", "=", 0)', 'update.require("size(holds)", ">=", 0)'),
    ],
    # A late settlement.
    "late-never": [(_ENDING, "return await _settle_late(store, event)", "return False")],
    "late-after-own-event": [(_ENDING, "isinstance(winner, HoldExpired)", "not is_written")],
    "late-not-once": [
        (_ENDING, '#{LATE_SLOT}"', '#{LATE_SLOT}{store.new_id()}"'),
        (_ENDING, "change.new_items.append(rollups.marker(late.id))", "pass"),
        (_ENDING, "change.other_updates += rollups.additions([late])", "pass"),
    ],
    "late-in-two-writes": [
        (
            "ledger/changes.py",
            "await store.transact(*written, new=change.new_items, puts=records, updates=updates)",
            "is_split = isinstance(change.event, events.Charge) and await store.append(change.event)\n"
            "            await store.transact(*([] if is_split else written),"
            " new=change.new_items, puts=records, updates=updates)",
        ),
    ],
    "late-applied-by-stream": [
        (_STREAMS, "import replace", "import replace\nfrom farebox.ledger.rules.events import to_item"),
        (
            _STREAMS,
            "    for event in events:\n",
            "    for event in events:\n"
            "        if isinstance(event, GenerationSettledLate):\n"
            '            event = from_item(to_item(event) | {"type": "generation.settled"})\n',
        ),
    ],
    # A refund is made once, of a charge that has been taken, to the meters that count it.
    "refund-not-once": [(_REFUNDS, "if await read_refund(store, charge.account, charge.generation_id):", "if False:")],
    "refund-before-its-charge": [(_REFUNDS, "if isinstance(charge, GenerationSettled):", "if False:")],
    "refund-skips-budgets": [
        (_UPDATES, "in purse.meters_counting(charge):", "in purse.meters_counting(charge) * purse.id.is_account:"),
    ],
    "refund-to-a-later-window": [(_UPDATES, "in purse.meters_counting(charge):", "in purse.money_meters:")],
    "refund-lost-by-replay": [(_HISTORY, " if debit.hold_id not in refunded]", "]")],
    # Windows roll lazily and only forward.
    "window-rolls-back": [
        (_UPDATES, "return start_ms > meter.window_ms", "return start_ms != meter.window_ms"),
        (_UPDATES, 'update.require(window, "<", start_ms)', 'update.require(window, "<>", start_ms)'),
    ],
    "window-forgets-open-holds": [(_UPDATES, "{update.value(spare)} - held", "{update.value(spare)}")],
    "window-roll-unconditional": [(_UPDATES, 'update.require(window, "<", start_ms)', "pass")],
    "window-not-required": [(_UPDATES, 'update.require(f"window_{meter.limit.name}", "=", meter.window_ms)', "pass")],
    "window-not-rolled-by-charge": [
        (_PURSE, "meter.rolled(at_ms, self.held) if meter.is_money else meter for", "meter for"),
    ],
    "window-ahead-is-charged": [
        (_PURSE, "window_start(at_ms) == self.window_ms", "window_start(at_ms) <= self.window_ms"),
    ],
    # Rare changes are transactions.
    "change-reference-reused": [(_CREDIT, "earlier = await _movement(store, account, reference)", "earlier = None")],
    "change-not-serial": [("ledger/changes.py", 'update.require("last_change", "=", purse.last_change)', "pass")],
    "change-new-limit-forgets-holds": [
        (_UPDATES, "{update.value(meter.amount)} - held", "{update.value(meter.amount)}"),
    ],
    "change-version-not-required": [(_UPDATES, 'update.require("terms_version", "=", purse.version)', "pass")],
    # Verify runs beside traffic.
    "verify-ignores-hold-number": [
        (_VERIFY, "debit.stamp.number <= actual.hold_count and debit.hold_id", "debit.hold_id")
    ],
    "verify-ignores-open-holds": [(_VERIFY, " and debit.hold_id not in actual.holds", "")],
    "verify-ignores-change-number": [
        (_HISTORY, "in self.payments if payment.number <= last_change", "in self.payments")
    ],
    "verify-reads-ledger-first": [
        (_VERIFY, "    history = await read_history(store, account)\n", ""),
        (
            _VERIFY,
            "    head = await store.get(",
            "    history = await read_history(store, account)\n    head = await store.get(",
        ),
    ],
    # Rebuild does not.
    "rebuild-admits": [(_UPDATES, 'update.conditions.append("attribute_not_exists(frozen)")', "pass")],
    "rebuild-does-not-wait": [("operations/repair.py", "        if wait:\n", "        if False:\n")],
    "rebuild-does-not-wait-for-marker": [
        (_REBUILD, "running is None and await store.event(account, stopped.marker.entry)", "running is None"),
    ],
    "rebuild-reuses-epoch": [(_REBUILD, "_LEAST_EPOCH + store.random.getrandbits(60)", "0")],
    "rebuild-writes-unguarded": [
        (_REBUILD, 'guard.require("frozen", "=", self.marker.id)', 'guard.require("pk", "<>", self.marker.id)'),
    ],
    "rebuild-strands-unseen-hold": [(_STREAMS, "await expire_placed(store, placed)", "pass")],
    "rebuild-forgets-requests": [(_HISTORY, "meter.room -= len(", "len(")],
}
