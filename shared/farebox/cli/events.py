"""`farebox ledger show`."""

import asyncio
import json
import sys
from typing import Annotated

import typer

from farebox.cli.limits import Account, KeyFilter, Since, Until, time_range
from farebox.cli.output import JsonOption, counted, moment, note, say, usd
from farebox.cli.target import on_ledger
from farebox.errors import Conflict, Invalid
from farebox.ledger.rules import events
from farebox.ledger.rules.events import EVENT_TYPES, LedgerItem
from farebox.ledger.rules.keys import SECRET_PREFIX
from farebox.ledger.rules.terms import Terms
from farebox.ledger.store import Store
from farebox.ledger.views import event_view, plain
from farebox.operations.checks import quoted
from farebox.operations.keys import find_key
from farebox.operations.reports.browse import Filter, Unreadable, is_of_type, read_events, read_refund_of
from farebox.operations.reports.follow import Follower

_POLL_SECONDS = 1


@on_ledger
async def show_events(
    store: Store,
    account: Account,
    since: Since = None,
    until: Until = None,
    types: Annotated[
        list[str] | None,
        typer.Option(
            "--type",
            metavar="TYPE",
            help="Such as generation.settled, or half of one, such as credit; several with commas.",
            autocompletion=lambda: list(EVENT_TYPES),
        ),
    ] = None,
    resource: Annotated[str | None, typer.Option(metavar="NAME", help="Only this resource's.")] = None,
    key: KeyFilter = None,
    generation: Annotated[str | None, typer.Option(metavar="ID", help="Only this generation's.")] = None,
    last: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the newest N.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new events until Ctrl-C.")] = False,
    as_json: JsonOption = False,
) -> None:
    """An account's events, one a line, in order of admission. Times are UTC.

    \b
    Examples:
      farebox ledger show acme --last 20
      farebox ledger show acme --type credit --since 2027-01 --json
      farebox ledger show acme --since now --follow
    """
    if follow and (until is not None or last):
        raise Invalid("--follow goes with --since, not with --until or --last")
    if key is not None and key.startswith(SECRET_PREFIX):
        await find_key(store, key)  # Refuses it, and names its id.
    wanted = Filter(*time_range(since, until, store.now_ms()), _types(types or []), resource, key, generation)
    printer = _Printer(as_json)
    if follow:
        await _follow(Follower(store, account, wanted), printer)
    elif last:
        newest = await read_refund_of(store, account, wanted)
        async for event in read_events(store, account, wanted, backwards=True, page_size=min(max(last, 100), 1000)):
            newest.append(event)
            if len(newest) >= last:
                break
        for event in reversed(newest[:last]):
            printer.print(event)
    else:
        async for event in read_events(store, account, wanted):
            printer.print(event)
        for event in await read_refund_of(store, account, wanted):
            printer.print(event)
    if printer.unreadable:
        raise Conflict(f"{counted(printer.unreadable, 'item')} could not be read; every other event is shown")
    if not (printer.shown or as_json):
        note("No event matches.")


class _Printer:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.shown = self.unreadable = 0

    def print(self, event: LedgerItem) -> None:
        if isinstance(event, Unreadable):
            self.unreadable += 1
            note(f"Entry {event.entry} is not a readable event: {event.reason}")
            return
        self.shown += 1
        if self._as_json:
            print(json.dumps(event_view(event)))
        else:
            say("  ".join(filter(None, [moment(event.at), f"{event.type:<18}", *_details(event)])).rstrip(), indent=21)


async def _follow(follower: Follower, printer: _Printer) -> None:
    async for event in follower.history():
        printer.print(event)
    while True:
        sys.stdout.flush()
        await asyncio.sleep(_POLL_SECONDS)
        for event in await follower.poll():
            printer.print(event)


def _types(texts: list[str]) -> list[str]:
    names = [name.strip() for text in texts for name in text.split(",")]
    for name in names:
        if not any(is_of_type(known, name) for known in EVENT_TYPES):
            raise Invalid(f"--type {quoted(name)}: choose from {', '.join(EVENT_TYPES)}")
    return names


def _details(event: LedgerItem) -> list[str | None]:
    match event:
        case events.HoldPlaced():
            return [usd(plain(event.hold_usd)), event.model, event.generation_id]
        case events.Charge():
            remarks = ["estimated" if event.estimated else None, event.cut and f"cut={event.cut}"]
            return [usd(plain(event.charge_usd)), event.model, event.generation_id, *remarks]
        case events.HoldReleased():
            return [event.model, event.generation_id, event.reason]
        case events.HoldExpired():
            return [event.model, event.generation_id]
        case events.CreditGranted() | events.CreditAdjusted():
            return [usd(plain(event.amount_usd)), event.reference, event.reason]
        case events.CreditRefunded():
            return [usd(plain(event.amount_usd)), event.generation_id, event.reason]
        case events.KeyEvent():
            return [event.key_id, event.resource, event.key.name]
        case events.TermsEvent():
            return [event.purse_id.resource, *_settings(event.terms)]
        case _:
            return []


def _settings(terms: Terms) -> list[str]:
    words = [f"{limit.kind}={limit.amount:f}" + (f"/{limit.period}" if limit.period else "") for limit in terms.limits]
    if terms.overdraft_usd:
        words.append(f"overdraft={terms.overdraft_usd:f}")
    if terms.fit_output:
        words.append("fit_output")
    return words
