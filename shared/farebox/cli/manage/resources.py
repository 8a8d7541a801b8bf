"""`farebox resource`."""

from typing import Annotated

import typer

from farebox.cli.manage.amounts import typed_usd
from farebox.cli.manage.notes import note_terms
from farebox.cli.manage.purses import print_purse, print_purses
from farebox.cli.manage.settings import (
    Budgets,
    FitOutput,
    Models,
    OpenHolds,
    Overdraft,
    Parent,
    RateLimits,
    amendment,
    require_change,
)
from farebox.cli.options import Account
from farebox.cli.output import JsonOption, YesOption, confirm, show
from farebox.cli.output.spreadsheet import CsvOption, one_format, print_csv
from farebox.cli.target import on_ledger
from farebox.errors import Invalid
from farebox.money import to_nanos
from farebox.operations import accounts, terms
from farebox.operations.ends import end_of_boost
from farebox.operations.staff.roster import export_rows
from farebox.operations.staff.table import COLUMNS
from farebox.operations.tables import Tables
from farebox.operations.terms import Amendment, amend

app = typer.Typer(help="An account's apps, teams or end users, with budgets of their own.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The resource's name.")]


@app.command()
@on_ledger
async def create(
    store: Tables,
    account: Account,
    resource: Name,
    parent: Parent = None,
    models: Models = None,
    budget: Budgets = None,
    rate_limit: RateLimits = None,
    overdraft: Overdraft = None,
    fit_output: FitOutput = None,
    max_open_holds: OpenHolds = None,
    as_json: JsonOption = False,
) -> None:
    """Add a resource to an account.

    \b
    Examples:
      farebox resource create acme search --budget 50/day --budget 600/month
      farebox resource create acme ada --parent search --budget 10/day
    """
    settings = amendment(
        max_open_holds,
        fit_output,
        budget=budget,
        requests=rate_limit,
        overdraft=overdraft,
        parent=parent,
        models=models,
    )
    created = await accounts.create_resource(store, account, resource, settings)
    show(created, as_json, print_purse)
    await note_terms(store, created, settings)


@app.command("list")
@on_ledger
async def list_all(store: Tables, account: Account, as_csv: CsvOption = False, as_json: JsonOption = False) -> None:
    """An account's resources. The CSV is a staff list, for `farebox apply`.

    \b
    Examples:
      farebox resource list acme
      farebox resource list acme --csv > staff.csv
    """
    one_format(as_json, as_csv)
    if as_csv:
        print_csv(COLUMNS, await export_rows(store, account))
    else:
        show(await accounts.list_resources(store, account), as_json, print_purses)


@app.command("show")
@on_ledger
async def show_one(store: Tables, account: Account, resource: Name, as_json: JsonOption = False) -> None:
    """A resource's limits, and what is left of each.

    \b
    Example:
      farebox resource show acme search
    """
    show(await accounts.show(store, account, resource), as_json, print_purse)


@app.command()
@on_ledger
async def update(
    store: Tables,
    account: Account,
    resource: Name,
    parent: Parent = None,
    models: Models = None,
    budget: Budgets = None,
    rate_limit: RateLimits = None,
    overdraft: Overdraft = None,
    fit_output: FitOutput = None,
    max_open_holds: OpenHolds = None,
    as_json: JsonOption = False,
) -> None:
    """Change a resource's limits, from its next request.

    \b
    Examples:
      farebox resource update acme search --budget 80/day --overdraft 20
      farebox resource update acme search --budget none/month --rate-limit none
    """
    settings = amendment(
        max_open_holds,
        fit_output,
        budget=budget,
        requests=rate_limit,
        overdraft=overdraft,
        parent=parent,
        models=models,
    )
    require_change(settings)
    updated = await amend(store, account, resource, settings)
    show(updated, as_json, print_purse)
    await note_terms(store, updated, settings)


@app.command()
@on_ledger
async def boost(
    store: Tables,
    account: Account,
    resource: Name,
    amount: Annotated[str, typer.Argument(metavar="AMOUNT", help="Dollars, or `none` to end its boosts now.")],
    until: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="The last day, a time, or 3d. It is in the account's time zone."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Raise each of a resource's budgets for a while.

    \b
    Examples:
      farebox resource boost acme search 25 --until tomorrow
      farebox resource boost acme search none
    """
    if amount == "none":
        if until is not None:
            raise Invalid("`none` ends the boosts now, so it takes no --until")
        return show(await terms.end_boosts(store, account, resource), as_json, print_purse)
    nanos = to_nanos(typed_usd(amount))
    if until is None:
        raise Invalid("say when the boost ends, as in --until tomorrow")
    until_ms = await end_of_boost(store, account, until)
    return show(await terms.boost(store, account, resource, nanos, until_ms), as_json, print_purse)


@app.command()
@on_ledger
async def suspend(store: Tables, account: Account, resource: Name, as_json: JsonOption = False) -> None:
    """Refuse the resource's requests, and its members', until it is resumed.

    \b
    Example:
      farebox resource suspend acme search
    """
    show(await amend(store, account, resource, Amendment(status="suspended")), as_json, print_purse)


@app.command()
@on_ledger
async def resume(store: Tables, account: Account, resource: Name, as_json: JsonOption = False) -> None:
    """Serve a suspended resource again.

    \b
    Example:
      farebox resource resume acme search
    """
    show(await amend(store, account, resource, Amendment(status="active")), as_json, print_purse)


@app.command()
@on_ledger
async def close(
    store: Tables, account: Account, resource: Name, yes: YesOption = False, as_json: JsonOption = False
) -> None:
    """Close a resource for good.

    \b
    Example:
      farebox resource close acme search
    """
    await accounts.show(store, account, resource)
    confirm(f"Close resource {resource!r} of {account!r}? This cannot be undone.", yes)
    show(await amend(store, account, resource, Amendment(status="closed")), as_json, print_purse)
