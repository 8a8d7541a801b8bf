"""`farebox resource`."""

from typing import Annotated

import typer

from farebox.cli.limits import Account, Budgets, OpenHolds, Overdraft, RateLimits, amendment, print_purse, print_purses
from farebox.cli.output import JsonOption, YesOption, confirm, show
from farebox.cli.target import on_ledger
from farebox.ledger.store import Store
from farebox.operations import accounts
from farebox.operations.terms import Amendment, amend

app = typer.Typer(help="An account's apps, teams or end users, with budgets of their own.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", show_default=False)]


@app.command()
@on_ledger
async def create(
    store: Store,
    account: Account,
    name: Name,
    budget: Budgets = None,
    rate_limit: RateLimits = None,
    overdraft: Overdraft = None,
    max_open_holds: OpenHolds = None,
    as_json: JsonOption = False,
) -> None:
    """Add a resource to an account."""
    settings = amendment({"budget": budget, "requests": rate_limit}, overdraft, max_open_holds)
    show(await accounts.create_resource(store, account, name, settings), as_json, print_purse)


@app.command("list")
@on_ledger
async def list_all(store: Store, account: Account, as_json: JsonOption = False) -> None:
    """An account's resources."""
    show(await accounts.list_resources(store, account), as_json, print_purses)


@app.command("show")
@on_ledger
async def show_one(store: Store, account: Account, name: Name, as_json: JsonOption = False) -> None:
    """A resource's limits, and what is left of each."""
    show(await accounts.show(store, account, name), as_json, print_purse)


@app.command()
@on_ledger
async def update(
    store: Store,
    account: Account,
    name: Name,
    budget: Budgets = None,
    rate_limit: RateLimits = None,
    overdraft: Overdraft = None,
    max_open_holds: OpenHolds = None,
    as_json: JsonOption = False,
) -> None:
    """Change a resource's limits, from its next request."""
    settings = amendment({"budget": budget, "requests": rate_limit}, overdraft, max_open_holds)
    show(await amend(store, account, name, settings), as_json, print_purse)


@app.command()
@on_ledger
async def suspend(store: Store, account: Account, name: Name, as_json: JsonOption = False) -> None:
    """Refuse the resource's requests until it is resumed."""
    show(await amend(store, account, name, Amendment(status="suspended")), as_json, print_purse)


@app.command()
@on_ledger
async def resume(store: Store, account: Account, name: Name, as_json: JsonOption = False) -> None:
    """Serve a suspended resource again."""
    show(await amend(store, account, name, Amendment(status="active")), as_json, print_purse)


@app.command()
@on_ledger
async def close(
    store: Store, account: Account, name: Name, yes: YesOption = False, as_json: JsonOption = False
) -> None:
    """Close a resource for good."""
    confirm(f"Close resource {name!r} of {account!r}? This cannot be undone.", yes)
    show(await amend(store, account, name, Amendment(status="closed")), as_json, print_purse)
