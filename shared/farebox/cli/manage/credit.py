"""`farebox credit`."""

from typing import Annotated

import typer

from farebox.cli.manage.amounts import SHELL_ADVICE, typed_usd
from farebox.cli.manage.notes import note_all
from farebox.cli.manage.purses import print_expiring
from farebox.cli.options import Account, InAccount
from farebox.cli.output import JsonOption, YesOption, confirm, progress_bar, say, show
from farebox.cli.target import on_ledger
from farebox.errors import Invalid
from farebox.money import dollar_text, dollars, to_nanos
from farebox.operations import Json, accounts, advice, credit
from farebox.operations.advice.doubts import about_grant
from farebox.operations.ends import end_of_grant
from farebox.operations.tables import Tables

app = typer.Typer(help="Put money into an account, correct it, or refund a charge.", no_args_is_help=True)

Reference = Annotated[
    str, typer.Option(metavar="ID", help="Unique in the account, such as a payment's id. A repeat does nothing.")
]


@app.command()
@on_ledger
async def grant(
    store: Tables,
    account: Account,
    amount: Annotated[str, typer.Argument(metavar="AMOUNT", help="Dollars: 10, 10.50, 1,000.00 or '$10'.")],
    reference: Reference,
    expires: Annotated[
        str | None, typer.Option(metavar="WHEN", help="What is left is lost after this day (UTC), time, or 30d.")
    ] = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add credit.

    \b
    Examples:
      farebox credit grant acme 25.00 --reference invoice-1001
      farebox credit grant acme 5 --reference trial --expires 14d
    """
    nanos = _nanos(amount)
    expires_ms = None if expires is None else await end_of_grant(store, account, reference, expires)
    if doubts := await about_grant(store, account, nanos, reference):
        note_all(doubts)
        confirm("Grant it as well?", yes)
    granted = await credit.grant(store, account, nanos, reference, expires_ms)
    show(granted, as_json, _print)
    if granted["applied"]:
        note_all(await advice.on_grant(store, granted))


@app.command()
@on_ledger
async def adjust(
    store: Tables,
    account: Account,
    amount: Annotated[str, typer.Option(metavar="USD", help="Negative to take credit away.")],
    reference: Reference,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept in the ledger, and shown on statements.")],
    grant: Annotated[
        str | None, typer.Option(metavar="ID", help="The reference of an expiring grant that this undoes.")
    ] = None,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Correct a balance, even to below zero.

    \b
    Example:
      farebox credit adjust acme --amount=-1.50 --reference dp-7 --reason chargeback
    """
    nanos = _nanos(amount)
    if nanos < 0:
        await accounts.show(store, account)
        confirm(f"Take {dollars(-nanos)} from {account!r}?", yes)
    show(await credit.adjust(store, account, nanos, reference, reason, grant), as_json, _print)


@app.command()
@on_ledger
async def refund(
    store: Tables,
    generation_id: Annotated[str, typer.Argument(metavar="GENERATION_ID", help="The call that was charged (gen_...).")],
    account: InAccount = None,
    reason: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Kept in the ledger, and shown on statements.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Give one call's charge back. A repeat does nothing.

    \b
    Example:
      farebox credit refund gen_1a2d74248f5454534b7197cb2c4 --reason "cut short"
    """
    with progress_bar():
        refunded = await credit.refund(store, generation_id.strip(), account, reason)
    show(refunded, as_json, _print_refund)


def _nanos(text: str) -> int:
    if nanos := to_nanos(typed_usd(text)):
        return nanos
    raise Invalid(f"the amount is zero, and must not be. If you typed $10 or the like: {SHELL_ADVICE}")


def _print(result: Json) -> None:
    _print_outcome(result, f"{dollar_text(result['amount_usd'])} as {result['reference']}")


def _print_refund(result: Json) -> None:
    _print_outcome(result, f"a refund of {dollar_text(result['amount_usd'])} for {result['generation_id']}")
    if forfeited := result.get("forfeited_usd"):
        say(f"The other {dollar_text(forfeited)} was paid by credit that has since expired, and does not come back.")


def _print_outcome(result: Json, what: str) -> None:
    done = f"Recorded {what}." if result["applied"] else f"Nothing changed: {what} was already recorded."
    say(f"{done} The balance of {result['account']} is {dollar_text(result['balance_usd'])}.")
    print_expiring(result)
