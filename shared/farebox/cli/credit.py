"""`farebox credit`."""

from typing import Annotated

import typer

from farebox.cli.limits import Account
from farebox.cli.output import JsonOption, YesOption, confirm, show, usd
from farebox.cli.target import on_ledger
from farebox.ledger.store import Store
from farebox.ledger.views import Json
from farebox.money import dollars
from farebox.operations import credit
from farebox.operations.typed import parse_nanos

app = typer.Typer(help="Put money into an account, or correct it.", no_args_is_help=True)

Reference = Annotated[
    str, typer.Option(metavar="ID", help="Unique in the account, such as a payment's id. A repeat does nothing.")
]


@app.command()
@on_ledger
async def grant(store: Store, account: Account, amount: str, reference: Reference, as_json: JsonOption = False) -> None:
    """Add credit."""
    show(await credit.grant(store, account, parse_nanos(amount), reference), as_json, _print)


@app.command()
@on_ledger
async def adjust(
    store: Store,
    account: Account,
    amount: Annotated[str, typer.Option(metavar="USD", help="Negative to take credit away.")],
    reference: Reference,
    reason: Annotated[str, typer.Option(metavar="TEXT")],
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Correct a balance, even to below zero."""
    nanos = parse_nanos(amount)
    if nanos < 0:
        confirm(f"Take {dollars(-nanos)} from {account!r}?", yes)
    show(await credit.adjust(store, account, nanos, reference, reason), as_json, _print)


def _print(result: Json) -> None:
    what = f"{usd(result['amount_usd'])} as {result['reference']}"
    done = f"Recorded {what}." if result["applied"] else f"Nothing changed: {what} was already recorded."
    print(f"{done} The balance of {result['account']} is {usd(result['balance_usd'])}.")
