"""Publishing a catalog, and looking back over those that were."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from farebox.cli.catalog.common import DryRunOption, figure
from farebox.cli.output import JsonOption, YesOption, confirm, counted, moment, note, print_table, say, show
from farebox.cli.target import on_ledger
from farebox.operations.tables import Tables

if TYPE_CHECKING:
    from farebox.operations.catalog.published import Proposal

_LAST_VERSION = 10**9
_Note = Annotated[str | None, typer.Option("--note", metavar="TEXT", help="Why, for `catalog history`.")]


@on_ledger
async def publish(
    store: Tables,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The catalog file.")],
    why: _Note = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Validate a catalog, show what it changes, and serve it on every gateway with no deploy.

    \b
    Example:
      farebox catalog publish catalog.toml --stack farebox --note "March prices"
    """
    from farebox.operations.catalog.published import propose_file

    await _carry_out(store, await propose_file(store, file, why), dry_run, yes, as_json)


@on_ledger
async def rollback(
    store: Tables,
    version: Annotated[
        int | None, typer.Argument(min=0, max=_LAST_VERSION, help="Default: the one before. 0 is the deployed file.")
    ] = None,
    why: _Note = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Serve an earlier catalog again, as a new version.

    \b
    Example:
      farebox catalog rollback --stack farebox
    """
    from farebox.operations.catalog.published import propose_rollback

    await _carry_out(store, await propose_rollback(store, version, why), dry_run, yes, as_json)


@on_ledger
async def history(
    store: Tables, last: Annotated[int, typer.Option(min=1, help="How many.")] = 20, as_json: JsonOption = False
) -> None:
    """List the published catalogs, newest first.

    \b
    Example:
      farebox catalog history --stack farebox
    """
    from farebox.operations.catalog import published

    show({"versions": await published.history(store, last)}, as_json, _print_history)


@on_ledger
async def show_text(
    store: Tables,
    version: Annotated[
        int | None, typer.Argument(min=0, max=_LAST_VERSION, help="Default: the one that serves.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a published catalog's file, as it was published.

    \b
    Example:
      farebox catalog show 3 --stack farebox > catalog.toml
    """
    from farebox.operations.catalog.published import text_of

    show({"text": await text_of(store, version)}, as_json, lambda shown: print(shown["text"], end=""))


async def _carry_out(store: Tables, proposal: "Proposal", dry_run: bool, yes: bool, as_json: bool) -> None:
    from farebox.operations.catalog import published

    report = proposal.report
    if proposal.is_needed and not as_json:
        _print_changes(report)
    if proposal.is_needed and not dry_run:
        confirm("Serve this on every gateway?", yes)
        report = await published.publish(store, proposal)
        restoring = _restoring(report, ", which restores ")
        outcome = f"Published version {report['version']}{restoring}. Gateways take it within a minute."
    else:
        outcome = "Nothing was published" + ("." if proposal.is_needed else ": that catalog serves already.")
    show(report, as_json, lambda _: say(outcome))


def _print_changes(report: dict[str, Any]) -> None:
    if report["restores"] == 0:
        return say("Each gateway returns to the file that it was deployed with, which cannot be compared from here.")
    if report["compared_with"] is None:
        say("This replaces the gateways' own file, which cannot be read from here, so everything in it is listed.")
    else:
        say(f"{counted(len(report['changes']), 'change')} from version {report['compared_with']}.")
    rows = [
        [row["name"], row["key"], figure(row["old"]), figure(row["new"]), row["starting"] or "now"]
        for row in report["changes"]
    ]
    if rows:
        print_table(["Name", "What", "Was", "Becomes", "From"], rows, names=2)
    for warning in report["warnings"]:
        note(f"Warning: {warning}")
    return None


def _print_history(report: dict[str, Any]) -> None:
    rows = [
        [str(each["version"]), moment(each["at"]), str(each["models"]), _restoring(each), each["note"] or ""]
        for each in report["versions"]
    ]
    if rows:
        print_table(["Version", "Published (UTC)", "Models", "Restores", "Note"], rows)
    else:
        say("No catalog has been published, so each gateway serves the file that it was started with.")


def _restoring(version: dict[str, Any], lead_in: str = "") -> str:
    number = version["restores"]
    return "" if number is None else lead_in + (f"version {number}" if number else "the deployed file")
