"""`farebox account` and `farebox balance`."""

from typing import Annotated

import typer

from farebox.cli.manage.notes import note_terms
from farebox.cli.manage.purses import print_purse, print_purses
from farebox.cli.manage.settings import (
    FitOutput,
    LowBalance,
    Markup,
    Models,
    OpenHolds,
    Overdraft,
    RateLimits,
    SpendCaps,
    Timezone,
    amendment,
    require_change,
)
from farebox.cli.options import Account
from farebox.cli.output import JsonOption, YesOption, confirm, progress_bar, show
from farebox.cli.target import on_ledger
from farebox.operations import accounts
from farebox.operations.tables import Tables
from farebox.operations.terms import Amendment, amend

app = typer.Typer(help="Accounts, which own credit.", no_args_is_help=True)


@app.command()
@on_ledger
async def create(
    store: Tables,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its id, such as your payment system's customer id.")],
    spend_cap: SpendCaps = None,
    rate_limit: RateLimits = None,
    overdraft: Overdraft = None,
    fit_output: FitOutput = None,
    max_open_holds: OpenHolds = None,
    low_balance: LowBalance = None,
    markup: Markup = None,
    models: Models = None,
    timezone: Timezone = None,
    as_json: JsonOption = False,
) -> None:
    """Open an account, with no credit.

    \b
    Examples:
      farebox account create acme
      farebox account create acme --spend-cap 500/hour --overdraft 2
    """
    settings = amendment(
        max_open_holds,
        fit_output,
        spend_cap=spend_cap,
        requests=rate_limit,
        overdraft=overdraft,
        low_balance=low_balance,
        markup=markup,
        models=models,
        timezone=timezone,
    )
    created = await accounts.create_account(store, name, settings)
    show(created, as_json, print_purse)
    await note_terms(store, created, settings)


@app.command("list")
@on_ledger
async def list_all(store: Tables, as_json: JsonOption = False) -> None:
    """Every account, with its balance.

    \b
    Example:
      farebox account list --json
    """
    with progress_bar():
        found = await accounts.list_accounts(store)
    show(found, as_json, print_purses)


@app.command("show")
@on_ledger
async def balance(store: Tables, account: Account, as_json: JsonOption = False) -> None:
    """An account's balance, holds and limits.

    \b
    Examples:
      farebox balance acme
      farebox account show acme --json
    """
    show(await accounts.show(store, account), as_json, print_purse)


@app.command()
@on_ledger
async def update(
    store: Tables,
    account: Account,
    spend_cap: SpendCaps = None,
    rate_limit: RateLimits = None,
    overdraft: Overdraft = None,
    fit_output: FitOutput = None,
    max_open_holds: OpenHolds = None,
    low_balance: LowBalance = None,
    markup: Markup = None,
    models: Models = None,
    timezone: Timezone = None,
    as_json: JsonOption = False,
) -> None:
    """Change an account's limits, prices or models, from its next request.

    \b
    Examples:
      farebox account update acme --rate-limit 600/minute
      farebox account update acme --spend-cap none/hour --timezone Europe/Berlin
      farebox account update acme --markup 20 --models 'openai/*,bigco/*'
      farebox account update acme --markup none --models all
    """
    settings = amendment(
        max_open_holds,
        fit_output,
        spend_cap=spend_cap,
        requests=rate_limit,
        overdraft=overdraft,
        low_balance=low_balance,
        markup=markup,
        models=models,
        timezone=timezone,
    )
    require_change(settings)
    updated = await amend(store, account, None, settings)
    show(updated, as_json, print_purse)
    await note_terms(store, updated, settings)


@app.command()
@on_ledger
async def suspend(store: Tables, account: Account, as_json: JsonOption = False) -> None:
    """Refuse the account's requests until it is resumed.

    \b
    Example:
      farebox account suspend acme
    """
    show(await amend(store, account, None, Amendment(status="suspended")), as_json, print_purse)


@app.command()
@on_ledger
async def resume(store: Tables, account: Account, as_json: JsonOption = False) -> None:
    """Serve a suspended account again.

    \b
    Example:
      farebox account resume acme
    """
    show(await amend(store, account, None, Amendment(status="active")), as_json, print_purse)


@app.command()
@on_ledger
async def close(store: Tables, account: Account, yes: YesOption = False, as_json: JsonOption = False) -> None:
    """Close an account for good. Its ledger stays.

    \b
    Example:
      farebox account close acme
    """
    await accounts.show(store, account)
    confirm(f"Close account {account!r}? This cannot be undone.", yes)
    show(await amend(store, account, None, Amendment(status="closed")), as_json, print_purse)
