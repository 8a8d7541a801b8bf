"""Checking the books, and putting them right."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from farebox.concurrency import gather_bounded
from farebox.errors import FareboxError, Invalid
from farebox.ledger.changes import read_purse
from farebox.ledger.ending import UNRECORDED, expire, record_end
from farebox.ledger.repair import rebuild
from farebox.ledger.repair.survey import has_events, survey
from farebox.ledger.repair.verify import Verdict, verify_account
from farebox.ledger.rules import events
from farebox.ledger.rules.events import Event
from farebox.ledger.store import Store
from farebox.ledger.views import Json

# What is being done, and how many accounts or events of how many are finished.
Progress = Callable[[str, int, int], None]

_LOGGED_EVENT = re.compile(rf'(\\*)"{UNRECORDED}\\*"+\s*:')
_OWN_LINE = {"level", "message", "timestamp"}


def _quiet(task: str, done: int, total: int) -> None:
    pass


async def verify(store: Store, account: str | None = None, progress: Progress = _quiet) -> list[Verdict]:
    """With no account named, both tables are scanned, so that nothing in either can be overlooked."""
    accounts, keys, _ = ([account], {}, {}) if account is not None else await survey(store)
    done = 0

    async def one(name: str) -> Verdict:
        nonlocal done
        verdict = await verify_account(store, name, keys.get(name))
        done += 1
        progress("verifying", done, len(accounts))
        return verdict

    return await gather_bounded(one(name) for name in accounts)


async def rebuild_state(
    store: Store, account: str | None = None, progress: Progress = _quiet, *, wait: bool = True
) -> list[Json]:
    """`wait=False` is right only when no gateway is running."""
    accounts, keys, usage = await survey(store, account)
    # All stop first, so that their running requests are waited out together.
    stopped = await gather_bounded(rebuild.stop(store, name) for name in accounts)
    done = 0

    async def one(account: rebuild.Stopped) -> Json:
        nonlocal done
        if wait:
            await rebuild.wait_out(store, account, lambda reason: progress(f"waiting {reason}", done, len(stopped)))
        history = await rebuild.restore(store, account, keys.get(account.account, []), usage[account.account])
        done += 1
        progress("rebuilding", done, len(stopped))
        return {"account": account.account, "events": history.event_count, "faults": history.faults}

    return await gather_bounded(one(account) for account in stopped)


async def recount_usage(store: Store, account: str | None = None) -> Json:
    accounts = [account] if account and await has_events(store, account) else (await survey(store, account)).accounts
    return {"charges_added": sum(await gather_bounded(rebuild.recount_usage(store, name) for name in accounts))}


def logged_events(lines: Iterable[str]) -> list[Event]:
    """The end events in a log. All are read before any is written, so that a bad file changes nothing."""
    found = {}
    for number, line in enumerate(lines, 1):
        if UNRECORDED in line:
            try:
                for event in _events_in(line):
                    found[event.account, event.entry] = event
            except (ValueError, ArithmeticError) as error:
                raise Invalid(f"line {number} has an end event that cannot be read: {error}") from None
    return list(found.values())


def _events_in(text: str) -> list[Event]:
    """A log line, perhaps after a timestamp, or JSON from CloudWatch that has such lines as strings in it."""
    values = []
    for candidate in (text[max(0, text.find("{")) :], "{" + text.strip().rstrip(",") + "}", text):
        with suppress(msgspec.DecodeError):
            values = [msgspec.json.decode(candidate)]
            break
    if not values and _LOGGED_EVENT.search(text):
        raise ValueError("the line is cut short, or is not JSON")
    found = []
    while values:
        value = values.pop()
        if isinstance(value, dict) and UNRECORDED in value:
            found.append(_checked(events.from_item(value[UNRECORDED])))
        elif isinstance(value, dict) and value.keys() >= _OWN_LINE:
            continue  # Its other fields may quote a caller.
        elif isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and _LOGGED_EVENT.search(value):
            found += _events_in(value)
    return found


def _checked(event: Event) -> Event:
    is_from_gateway = isinstance(event, events.GenerationSettled | events.HoldReleased)
    if not is_from_gateway or event.entry != f"{event.id}#{events.END_SLOT}":
        raise ValueError("it is not a settlement or a release")
    if isinstance(event, events.Charge) and event.due_nanos != event.charge_nanos:
        raise ValueError("its charge is not the sum of its lines")
    return event


async def recover(store: Store, logged: Iterable[Event]) -> Json:
    """Record end events that a gateway could only log. Safe to repeat."""
    outcomes: Counter[str] = Counter()
    failures = []
    for event in logged:
        assert isinstance(event, events.End)  # `logged_events` gives no other.
        try:
            purse = await read_purse(store, event.account)
            if event.id not in purse.holds:
                # Unless it has ended, a rebuild dropped this hold, and only a late settlement can still charge it.
                await expire(store, event.account, event.id, event.hold_nanos)
            outcomes["recovered" if await record_end(store, event) else "already_recorded"] += 1
        except FareboxError as error:
            failures.append(f"{event.generation_id}: {error}")
    return {"recovered": outcomes["recovered"], "already_recorded": outcomes["already_recorded"], "failures": failures}
