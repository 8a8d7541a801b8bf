"""`farebox ledger`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from farebox.cli.limits import Account
from farebox.cli.output import JsonOption, YesOption, confirm, progress_bar, show, usd
from farebox.cli.target import on_ledger
from farebox.errors import Conflict
from farebox.ledger.changes import read_purse
from farebox.ledger.events import from_item
from farebox.ledger.store import Store
from farebox.ledger.views import Json, event_view
from farebox.operations import repair

app = typer.Typer(help="Read the ledger, check it, and repair what is kept from it.", no_args_is_help=True)

AnyAccount = Annotated[str | None, typer.Argument(metavar="[ACCOUNT]", help="Default: every account.")]


@app.command("show")
@on_ledger
async def show_events(store: Store, account: Account, as_json: JsonOption = False) -> None:
    """An account's events, one a line."""
    is_empty = True
    async for item in store.query(store.ledger, account):
        is_empty = False
        event = event_view(from_item(item))
        print(json.dumps(event) if as_json else _line(event))
    if is_empty:
        await read_purse(store, account)


@app.command()
@on_ledger
async def verify(store: Store, account: AnyAccount = None, as_json: JsonOption = False) -> None:
    """Replay the events and compare with State. Safe under traffic; exits 1 on any difference."""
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
    """Restore an empty or damaged State table from the events, keys included."""
    if usage:
        added = await repair.recount_usage(store, account)
        return show(added, as_json, lambda result: print(f"Added {result['charges_added']} charges to usage."))
    confirm(f"Requests of {repr(account) if account else 'every account'} are refused until this ends. Go on?", yes)
    with progress_bar() as progress:
        rebuilt = await repair.rebuild_state(store, account, progress, wait=wait)
    show(rebuilt, as_json, lambda accounts: print(f"Rebuilt {len(accounts)} accounts."))
    if faults := [f"{result['account']}: {fault}" for result in rebuilt for fault in result["faults"]]:
        raise Conflict(f"State is rebuilt, but the Ledger itself has {len(faults)} faults, first {faults[0]}")
    return None


@app.command()
@on_ledger
async def recover(
    store: Store,
    file: Annotated[
        typer.FileText, typer.Argument(encoding="utf-8-sig", errors="replace", help="A gateway's log, or -.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Record the end events that a gateway could only log. Safe to repeat."""
    result = await repair.recover(store, repair.logged_events(file))
    show(result, as_json, lambda _: print(f"Recovered {result['recovered']}; {result['already_recorded']} were there."))
    if failures := result["failures"]:
        raise Conflict(f"{len(failures)} events were not recorded, first {failures[0]}")


def _line(event: Json) -> str:
    amount = event.get("charge_usd") or event.get("amount_usd") or event.get("hold_usd")
    subject = event.get("generation_id") or event.get("reference") or event.get("key_id") or event.get("resource")
    return "  ".join(
        filter(None, [event["at"], f"{event['type']:<23}", subject, event.get("model"), amount and usd(amount)])
    )


def _print_verdicts(report: Json) -> None:
    for verdict in report["differences"]:
        for difference in verdict["differences"]:
            print(f"{verdict['account']}: {difference}")
    outcome = "State agrees with the Ledger" if report["ok"] else "State and the Ledger differ"
    print(f"{outcome}: {report['accounts']} accounts, {report['events']} events.")
