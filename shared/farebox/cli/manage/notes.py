"""Saying when a limit or a balance is too small for one ordinary hold."""

import shlex
from decimal import Decimal

from farebox.cli.manage.amounts import SHELL_ADVICE
from farebox.cli.output import counted, note
from farebox.errors import FareboxError
from farebox.money import NANOS_PER_USD, dollar_text, dollars, to_nanos, usd_text
from farebox.operations import Json, accounts
from farebox.operations.tables import Tables

_CENT = NANOS_PER_USD // 100


async def note_small_limits(store: Tables, purse: Json) -> None:
    if limits := [limit for limit in purse["limits"] if "limit_usd" in limit]:
        least = min(limits, key=lambda limit: Decimal(limit["limit_usd"]))
        period = f"/{least['period']}" if least["period"] else ""
        what = f"the {least['kind'].replace('_', ' ')} of {dollar_text(least['limit_usd'])}{period}"
        if not Decimal(least["limit_usd"]):
            note(f"Note: {what} refuses every request. If you typed $10 or the like: {SHELL_ADVICE}.")
        elif not await _fits_output(store, purse):
            _note(purse, what, least["limit_usd"])


def note_small_balance(account: Json) -> None:
    if Decimal(account["balance_usd"]) <= 0:
        note("Note: the balance is not above zero, so requests are still refused.")
    elif not account["fit_output"]:
        _note(account, f"the balance of {dollar_text(account['balance_usd'])}", account["balance_usd"])


async def _fits_output(store: Tables, purse: Json) -> bool:
    """An account's setting covers its resources."""
    if purse["fit_output"] or "resource" not in purse:
        return bool(purse["fit_output"])
    return bool((await accounts.show(store, purse["account"]))["fit_output"])


def _note(purse: Json, what: str, amount_usd: str) -> None:
    from farebox.local.files import packaged_file
    from farebox.operations.ordinary_hold import nearest_catalog, ordinary_holds

    try:
        holds = ordinary_holds(nearest_catalog(packaged_file("catalog.toml")))
    except (FareboxError, OSError) as error:  # The change is made, and advice must not make it look failed.
        return note(f"Note: {what} was not compared with an ordinary hold: {error}")
    overdraft = to_nanos(Decimal(purse["overdraft_usd"]))
    too_dear = [model for model, nanos in holds.items() if nanos > to_nanos(Decimal(amount_usd)) + overdraft]
    if too_dear:
        model = max(too_dear, key=holds.__getitem__)
        owner = (
            ["resource", purse["account"], purse["resource"]] if "resource" in purse else ["account", purse["account"]]
        )
        enough = usd_text(-(-holds[model] // _CENT) * _CENT)
        command = shlex.join(["farebox", owner[0], "update", *owner[1:]])
        note(
            f"Note: {what}{', even with the overdraft,' if overdraft else ''} is below one ordinary hold on "
            f"{len(too_dear)} of {counted(len(holds), 'model')}. A short request to {model} with no max_tokens "
            f"holds {dollars(holds[model])}, so it would be refused. To serve it with its reply cut to the money left: "
            f"{command} --fit-output. Or to admit it whole, and let charges pass the limit by up to that much: "
            f"{command} --overdraft {enough}"
        )
    return None
