"""`farebox ledger`."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any, TypeVar

import typer

from farebox.cli.options import AnyAccount
from farebox.cli.output import JsonOption, YesOption, confirm, counted, interruptible, note, progress_bar, say, show
from farebox.cli.reports.events import show_events
from farebox.cli.target import on_ledger, select_target
from farebox.errors import Conflict, Invalid, StorageError
from farebox.operations import repair
from farebox.operations.parsing import parse_span
from farebox.operations.recovery import backup, failed_batches
from farebox.operations.recovery.gateway_log import events_in_cloudwatch
from farebox.operations.recovery.log_export import events_in_log
from farebox.operations.tables import Tables

_Logged = TypeVar("_Logged")

app = typer.Typer(help="Read the ledger, check it, and repair what is kept from it.", no_args_is_help=True)
app.command("show")(show_events)


@app.command()
@on_ledger
async def verify(store: Tables, account: AnyAccount = None, as_json: JsonOption = False) -> None:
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
    store: Tables,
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
    except (asyncio.CancelledError, StorageError) as error:
        advice = "accounts may stay stopped until `farebox ledger rebuild` is run again"
        raise Conflict(f"{str(error) or 'interrupted'}; {advice}") from None
    show(rebuilt, as_json, lambda accounts: say(f"Rebuilt {counted(len(accounts), 'account')}."))
    if faults := [f"{result['account']}: {fault}" for result in rebuilt for fault in result["faults"]]:
        raise Conflict(f"State is rebuilt, but the Ledger itself has {len(faults)} faults, first {faults[0]}")
    return None


@app.command()
@on_ledger
async def recover(
    store: Tables,
    file: Annotated[
        typer.FileText | None,
        typer.Argument(
            metavar="[FILE]",
            encoding="utf-8-sig",
            errors="replace",
            help="A log or its export, or -. Default: the stack's log in CloudWatch.",
        ),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Search CloudWatch only from then: 3d.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Record the end events that a gateway could only log. Safe to repeat.

    \b
    Examples:
      farebox ledger recover --stack farebox
      farebox ledger recover gateway.log
    """
    if file and since:
        raise Invalid("--since is for CloudWatch: a FILE is read whole")
    since_ms = max(0, parse_span(since, store.now_ms())[0]) if since else 0
    with interruptible():
        logged = events_in_log(file) if file else events_in_cloudwatch(since_ms)
    with progress_bar() as progress:
        result = await repair.recover(store, _counted_off(logged, progress))
    if not logged:
        note("Note: no line of this log has an unrecorded_event. If an alarm rang, check the log's time range.")
    show(result, as_json, lambda _: print(f"Recovered {result['recovered']}; {result['already_recorded']} were there."))
    if failures := result["failures"]:
        raise Conflict(f"{len(failures)} events were not recorded, first {failures[0]}")


@app.command()
def replay(
    stack: Annotated[str, typer.Option("--stack", metavar="NAME", help="A deployed stack.")],
    as_json: JsonOption = False,
) -> None:
    """Give settlement every batch of stream records that Lambda gave up on. Safe to repeat.

    \b
    Example:
      farebox ledger replay --stack farebox
    """
    select_target(stack, local=False)
    with progress_bar() as progress:
        result = failed_batches.replay(stack, progress)
    show(result, as_json, lambda _: say(f"Batches replayed: {result['replayed']:,}."))
    if failures := result["failures"]:
        raise Conflict(f"the bucket still has {len(failures):,}, first {failures[0]}")


@app.command()
@on_ledger
async def restore(
    store: Tables,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="A moment before the damage, in UTC, or 3h.")] = None,
    source: Annotated[
        str | None, typer.Option("--from", metavar="TABLE", help="Another Ledger table, such as a deleted stack's.")
    ] = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Copy a backup's events into the Ledger, keeping those written since. It waits for DynamoDB's restore.

    \b
    Examples:
      farebox ledger restore --at 2027-01-02T09:00:00Z --stack farebox
      farebox ledger restore --from old-LedgerTable-1A2B3C --stack farebox
    """
    moment_ms = parse_span(at, store.now_ms())[0] if at is not None else None
    if source:
        confirm(f"Every event of {source!r} is copied into {store.ledger!r}, for good. Go on?", yes)
    with interruptible(), progress_bar("restoring") as progress:
        result = backup.restore(source, moment_ms, progress)
    advice = "Now run `farebox ledger rebuild`, and then `farebox ledger verify`."
    show(result, as_json, lambda _: say(f"Copied {counted(result['copied'], 'event')}. {advice}"))


def _counted_off(events: list[_Logged], progress: repair.Progress) -> Iterator[_Logged]:
    for done, event in enumerate(events):
        progress("recording", done, len(events))
        yield event


def _print_verdicts(report: dict[str, Any]) -> None:
    for verdict in report["differences"]:
        for difference in verdict["differences"]:
            say(f"{verdict['account']}: {difference}")
    outcome = "State agrees with the Ledger" if report["ok"] else "State and the Ledger differ"
    say(f"{outcome}: {counted(report['accounts'], 'account')}, {counted(report['events'], 'event')}.")
