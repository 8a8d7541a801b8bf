"""`farebox ledger show`."""

import asyncio
import json
import sys
from decimal import Decimal
from typing import Annotated

import typer

from farebox.cli.options import Account, KeyFilter, Since, Until
from farebox.cli.output import JsonOption, counted, moment, note, say
from farebox.cli.target import on_ledger
from farebox.errors import Conflict, Invalid
from farebox.money import dollar_text, percent_text
from farebox.operations import Json
from farebox.operations.keys import check_key_id
from farebox.operations.parsing import parse_range
from farebox.operations.reports.browse import Filter
from farebox.operations.reports.events import all_events, event_types, followed_events, newest_events, parse_types
from farebox.operations.tables import Tables

_POLL_SECONDS = 1


@on_ledger
async def show_events(
    store: Tables,
    account: Account,
    since: Since = None,
    until: Until = None,
    types: Annotated[
        list[str] | None,
        typer.Option(
            "--type",
            metavar="TYPE",
            help="Such as generation.settled, or half of one, such as credit; several with commas.",
            autocompletion=event_types,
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
    if key is not None:
        check_key_id(key)
    wanted = Filter(*parse_range(since, until, store.now_ms()), parse_types(types or []), resource, key, generation)
    printer = _Printer(as_json)
    if last:
        for event in await newest_events(store, account, wanted, last):
            printer.print(event)
    else:
        found = followed_events(store, account, wanted, _pause) if follow else all_events(store, account, wanted)
        async for event in found:
            printer.print(event)
    if printer.unreadable:
        raise Conflict(f"{counted(printer.unreadable, 'item')} could not be read; every other event is shown")
    if not (printer.shown or as_json):
        note("No event matches.")


class _Printer:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.shown = self.unreadable = 0

    def print(self, event: Json) -> None:
        if event["type"] == "unreadable":
            self.unreadable += 1
            note(f"Entry {event['entry']} is not a readable event: {event['reason']}")
            return
        self.shown += 1
        if self._as_json:
            print(json.dumps(event))
        else:
            words = [moment(event["at"]), f"{event['type']:<18}", *_details(event)]
            say("  ".join(filter(None, words)).rstrip(), indent=21)


async def _pause() -> None:
    sys.stdout.flush()
    await asyncio.sleep(_POLL_SECONDS)


def _details(event: Json) -> list[str | None]:
    call = [event.get("model"), event.get("generation_id")]
    match event:
        case {"type": "hold.placed"}:
            return [dollar_text(event["hold_usd"]), *call]
        case {"charge_usd": charge}:
            remarks = ["estimated" if event.get("estimated") else None, event.get("cut") and f"cut={event['cut']}"]
            return [
                dollar_text(charge),
                *call,
                *remarks,
                *(f"{name}={value}" for name, value in event.get("tags", {}).items()),
            ]
        case {"amount_usd": amount}:
            expiry = event.get("expires_at") and f"expiry={moment(event['expires_at'])}"
            return [dollar_text(amount), event.get("reference"), *call, event.get("reason"), expiry]
        case {"key": key}:
            return [event["key_id"], event["resource"], key.get("name")]
        case {"terms": terms}:
            return [event.get("resource"), *_settings(terms)]
        case _:
            return [*call, event.get("reason")]


def _settings(terms: Json) -> list[str]:
    words = []
    for limit in terms.get("limits", ()):
        period = f"/{limit['period']}" if "period" in limit else ""
        words.append(f"{limit['kind']}={limit['amount'].removesuffix('.00')}{period}")
    if Decimal(terms.get("overdraft_usd", 0)):
        words.append(f"overdraft={terms['overdraft_usd'].removesuffix('.00')}")
    if terms.get("fit_output"):
        words.append("fit_output")
    if "markup_percent" in terms:
        words.append(f"markup={percent_text(terms['markup_percent'])}")
    if "models" in terms:
        words.append(f"models={','.join(terms['models'])}")
    words += [f"{name}={terms[name]}" for name in ("timezone", "parent") if name in terms]
    return words + [f"boost={boost['amount_usd'].removesuffix('.00')}" for boost in terms.get("boosts", ())]
