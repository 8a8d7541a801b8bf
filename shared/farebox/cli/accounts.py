"""`farebox account` and `farebox balance`."""

from typing import Annotated

import typer

from farebox.cli.limits import (
    Account,
    LowBalance,
    OpenHolds,
    Overdraft,
    RateLimits,
    SpendCaps,
    amendment,
    print_purse,
    print_purses,
)
from farebox.cli.output import JsonOption, YesOption, confirm, show
from farebox.cli.target import on_ledger
from farebox.ledger.store import Store
from farebox.operations import accounts
from farebox.operations.terms import Amendment, amend

app = typer.Typer(help="Accounts, which own credit.", no_args_is_help=True)


@app.command()
@on_ledger
async def create(
    store: Store,
    name: Annotated[str, typer.Argument(help="Its id, such as your payment system's customer id.")],
    spend_cap: SpendCaps = None,
    rate_limit: RateLimits = None,
    overdraft: Overdraft = None,
    max_open_holds: OpenHolds = None,
    low_balance: LowBalance = None,
    as_json: JsonOption = False,
) -> None:
    """Open an account, with no credit."""
    settings = amendment({"spend_cap": spend_cap, "requests": rate_limit}, overdraft, max_open_holds, low_balance)
    show(await accounts.create_account(store, name, settings), as_json, print_purse)


@app.command("list")
@on_ledger
async def list_all(store: Store, as_json: JsonOption = False) -> None:
    """Every account, with its balance."""
    show(await accounts.list_accounts(store), as_json, print_purses)


@app.command("show")
@on_ledger
async def balance(store: Store, account: Account, as_json: JsonOption = False) -> None:
    """An account's balance, holds and limits."""
    show(await accounts.show(store, account), as_json, print_purse)


@app.command()
@on_ledger
async def update(
    store: Store,
    account: Account,
    spend_cap: SpendCaps = None,
    rate_limit: RateLimits = None,
    overdraft: Overdraft = None,
    max_open_holds: OpenHolds = None,
    low_balance: LowBalance = None,
    as_json: JsonOption = False,
) -> None:
    """Change an account's limits, from its next request."""
    settings = amendment({"spend_cap": spend_cap, "requests": rate_limit}, overdraft, max_open_holds, low_balance)
    show(await amend(store, account, None, settings), as_json, print_purse)


@app.command()
@on_ledger
async def suspend(store: Store, account: Account, as_json: JsonOption = False) -> None:
    """Refuse the account's requests until it is resumed."""
    show(await amend(store, account, None, Amendment(status="suspended")), as_json, print_purse)


@app.command()
@on_ledger
async def resume(store: Store, account: Account, as_json: JsonOption = False) -> None:
    """Serve a suspended account again."""
    show(await amend(store, account, None, Amendment(status="active")), as_json, print_purse)


@app.command()
@on_ledger
async def close(store: Store, account: Account, yes: YesOption = False, as_json: JsonOption = False) -> None:
    """Close an account for good. Its ledger stays."""
    confirm(f"Close account {account!r}? This cannot be undone.", yes)
    show(await amend(store, account, None, Amendment(status="closed")), as_json, print_purse)
