"""`farebox apply`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from farebox.cli.output import JsonOption, YesOption, confirm, counted, note, progress_bar, say, show
from farebox.cli.target import on_ledger
from farebox.errors import Invalid
from farebox.operations import Json
from farebox.operations.staff.applying import apply_plan
from farebox.operations.staff.cells import MAX_FILE_BYTES
from farebox.operations.staff.new_keys import KeyFile
from farebox.operations.staff.planning import Plan, plan_list
from farebox.operations.staff.wording import describe_counts, describe_step
from farebox.operations.tables import Tables


@on_ledger
async def apply(
    store: Tables,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The staff list, as CSV or xlsx.")],
    account: Annotated[str, typer.Option("--account", metavar="ACCOUNT", help="Whose resources these are.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Suspend those who are not in the list.")] = False,
    keys_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Give a key to each person who has had none, and add it here.")
    ] = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Make an account's people and teams match a spreadsheet.

    Its columns are name, team, per_day, per_week, per_month, models and status, and only name is needed. A team is a
    row too. An empty cell changes nothing: `none` removes a budget or a team, and `all` a list of models. To resume
    a run that was cut short, repeat it.

    \b
    Examples:
      farebox apply staff.csv --account acme --keys-out keys.csv
      farebox apply staff.xlsx --account acme --prune --dry-run
    """
    key_file = KeyFile(keys_out, account) if keys_out else None
    plan = await plan_list(store, account, _read(file), prune=prune, with_keys=key_file is not None)
    view = plan.view()
    if view["mistakes"]:
        show(view | {"applied": False}, as_json, _print_mistakes)
        raise Invalid(f"{file} has {counted(len(view['mistakes']), 'mistake')}, so nothing was changed")
    if not as_json:
        _print_plan(view, prune)
    if plan.steps and not dry_run:
        confirm(f"Apply this to account {account!r}: {describe_counts(view['counts'])}?", yes)
        await _carry_out(store, plan, key_file.secrets_for(plan.key_takers) if key_file and plan.key_takers else {})
    show(view | {"applied": not dry_run}, as_json, lambda view: _print_outcome(view, keys_out))


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Invalid(f"cannot read {file}: {error.strerror}") from None


async def _carry_out(store: Tables, plan: Plan, secrets: dict[str, str]) -> None:
    done = 0
    try:
        with progress_bar("applying") as progress:
            async for done in apply_plan(store, plan, secrets):
                progress("applying", done, len(plan.steps))
    finally:
        if done < len(plan.steps):
            note(f"Stopped after {done:,} of {counted(len(plan.steps), 'change')}. The same command resumes.")


def _print_mistakes(view: Json) -> None:
    for mistake in view["mistakes"]:
        say(f"row {mistake['row']}: {mistake['message']}", 2, file=sys.stderr)


def _print_plan(view: Json, prune: bool) -> None:
    for step in view["steps"]:
        place = f" (row {step['row']})" if step["row"] else ""
        say(f"{step['action']:<8}{step['name']}{place}: {describe_step(step) or 'no settings'}", 10)
    if view["missing"] and not prune:
        say(f"Not in the list, and still active (--prune suspends them): {', '.join(view['missing'])}")
    for text in view["notes"]:
        note(f"Note: {text}.")
    say(f"Plan: {describe_counts(view['counts'])}.")
    sys.stdout.flush()


def _print_outcome(view: Json, keys_out: Path | None) -> None:
    if not view["steps"]:
        say("Nothing to change.")
    elif not view["applied"]:
        say("This was a dry run, so nothing was changed.")
    else:
        say(f"Applied. The new keys are in {keys_out}." if view["counts"]["keys"] else "Applied.")
        if view["counts"]["create"] and not keys_out:
            note("Note: no keys were made. Run it again with --keys-out FILE to give the new people theirs.")
