"""`farebox ledger`."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from farebox.cli.events import show_events
from farebox.cli.limits import AnyAccount
from farebox.cli.output import JsonOption, YesOption, confirm, counted, interruptible, note, progress_bar, say, show
from farebox.cli.target import on_ledger
from farebox.dynamo.protocol import TableError
from farebox.errors import Conflict
from farebox.ledger.rules.events import Event
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.operations import repair
from farebox.operations.log_export import events_in_log

app = typer.Typer(help="Read the ledger, check it, and repair what is kept from it.", no_args_is_help=True)
app.command("show")(show_events)


@app.command()
@on_ledger
async def verify(store: Store, account: AnyAccount = None, as_json: JsonOption = False) -> None:
    """Replay the events and compare with State. Safe under traffic; exits 1 on any difference.

    \b
    Examples:
      farebox ledger verify
      farebox ledger verify acme --json
    """
    with progress_bar() as progress:
        verdicts = await repair.verify(store, account, progress)
    report = {
        "ok": not any(verdict.differences for verdict in verdicts),
        "accounts": len(verdicts),
        "events": sum(verdict.events for verdict in verdicts),
        "differences": [asdict(verdict) for verdict in verdicts if verdict.differences],
    }
    show(report, as_json, _print_verdicts)
    if not report["ok"]:
        raise typer.Exit(1)


@app.command()
@on_ledger
async def rebuild(
    store: Store,
    account: AnyAccount = None,
    usage: Annotated[bool, typer.Option("--usage", help="Only add missing charges to usage; stops nothing.")] = False,
    wait: Annotated[bool, typer.Option(help="Wait out running requests. Skip it only if no gateway runs.")] = True,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Restore an empty or damaged State table from the events, keys included.

    \b
    Examples:
      farebox ledger rebuild acme
      farebox ledger rebuild --usage
    """
    if usage:
        with progress_bar("counting"):
            added = await repair.recount_usage(store, account)
        return show(added, as_json, lambda _: say(f"Added {counted(added['charges_added'], 'charge')} to usage."))
    confirm(f"Requests of {repr(account) if account else 'every account'} are refused until this ends. Go on?", yes)
    try:
        with progress_bar() as progress:
            rebuilt = await repair.rebuild_state(store, account, progress, wait=wait)
    except (asyncio.CancelledError, TableError) as error:
        advice = "accounts may stay stopped until `farebox ledger rebuild` is run again"
        raise Conflict(f"{str(error) or 'interrupted'}; {advice}") from None
    show(rebuilt, as_json, lambda accounts: say(f"Rebuilt {counted(len(accounts), 'account')}."))
    if faults := [f"{result['account']}: {fault}" for result in rebuilt for fault in result["faults"]]:
        raise Conflict(f"State is rebuilt, but the Ledger itself has {len(faults)} faults, first {faults[0]}")
    return None


@app.command()
@on_ledger
async def recover(
    store: Store,
    file: Annotated[
        typer.FileText,
        typer.Argument(metavar="FILE", encoding="utf-8-sig", errors="replace", help="A log or its export, or -."),
    ],
    as_json: JsonOption = False,
) -> None:
    """Record the end events that a gateway could only log. Safe to repeat.

    \b
    Example:
      farebox ledger recover gateway.log
    """
    with interruptible():
        logged = events_in_log(file)
    with progress_bar() as progress:

        def each() -> Iterator[Event]:
            for done, event in enumerate(logged):
                progress("recording", done, len(logged))
                yield event

        result = await repair.recover(store, each())
    if not logged:
        note("Note: no line of this log has an unrecorded_event. If an alarm rang, check the log's time range.")
    show(result, as_json, lambda _: print(f"Recovered {result['recovered']}; {result['already_recorded']} were there."))
    if failures := result["failures"]:
        raise Conflict(f"{len(failures)} events were not recorded, first {failures[0]}")


def _print_verdicts(report: Json) -> None:
    for verdict in report["differences"]:
        for difference in verdict["differences"]:
            say(f"{verdict['account']}: {difference}")
    outcome = "State agrees with the Ledger" if report["ok"] else "State and the Ledger differ"
    say(f"{outcome}: {counted(report['accounts'], 'account')}, {counted(report['events'], 'event')}.")
