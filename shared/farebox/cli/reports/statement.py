"""`farebox statement`."""

import re
from decimal import Decimal
from typing import Annotated

import typer

from farebox.cli.options import AnyAccount
from farebox.cli.output import JsonOption, counted, moment, note, print_table, progress_bar, say, show
from farebox.cli.output.spreadsheet import CsvOption, one_format, print_csv
from farebox.cli.reports.usage import COUNTS, figures
from farebox.cli.target import on_ledger
from farebox.errors import Invalid
from farebox.money import decimal_text, dollar_text
from farebox.operations import Json
from farebox.operations.accounts import account_names
from farebox.operations.parsing import parse_month
from farebox.operations.reports import statement as statements
from farebox.operations.tables import Tables

_BALANCE = {
    "opening_balance_usd": "Opening",
    "grants_usd": "Grants",
    "adjustments_usd": "Adjustments",
    "charges_usd": "Charges",
    "closing_balance_usd": "Closing",
}


@on_ledger
async def statement(
    store: Tables,
    account: AnyAccount = None,
    month: Annotated[
        str | None, typer.Argument(metavar="[MONTH]", help="2027-01 or last-month (UTC). Default: this month so far.")
    ] = None,
    month_option: Annotated[
        str | None, typer.Option("--month", metavar="MONTH", help="The month, for every account.")
    ] = None,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """A month's opening balance, grants, adjustments, charges and closing balance.

    \b
    Examples:
      farebox statement acme 2027-01
      farebox statement --month last-month --csv
    """
    one_format(as_json, as_csv)
    if month is not None and month_option is not None:
        raise Invalid("give the month once: as MONTH or as --month")
    month = month_option if month is None else month
    is_month = account is not None and re.fullmatch(r"\d{4}-\d\d|(this|last)-month", account)
    if is_month and month is None:
        if account in await account_names(store):
            raise Invalid(f"{account!r} is both an account and a month: add the MONTH, or use --month alone")
        account, month = None, account
    month = parse_month("this-month" if month is None else month, store.now_ms())
    with progress_bar() as progress:
        if account is None:
            found = await statements.all_statements(store, month, progress)
        else:
            found = [await statements.statement(store, account, month)]
    if as_csv:
        print_csv(["account", "month", *_BALANCE, "requests", "refunds_usd", "expiries_usd"], found)
    elif account is None:
        show(found, as_json, lambda _: _print_statements(month, found))
    else:
        show(found[0], as_json, _print_statement)
    if replayed := [one["account"] for one in found if one["replayed"]]:
        note(
            f"Note: usage lacks charges of {counted(len(replayed), 'account')}, first {replayed[0]!r}, so these "
            "figures come from the events. `farebox ledger rebuild --usage` mends `farebox usage`."
        )


def _title(whose: str, month: str, has_ended: bool) -> None:
    say(f"Statement of {whose} for {month} (UTC){'' if has_ended else ', so far'}")
    print()


def _print_statement(one: Json) -> None:
    _title(one["account"], one["month"], one["month_has_ended"])
    labels = ("Opening balance", "+ Grants", "+ Adjustments", "- Charges", "= Closing balance")
    sums = list(zip(labels, figures(one, _BALANCE, {}), strict=True))
    parts = [(f"  of which {name}", one[f"{name}_usd"]) for name in ("refunds", "expiries")]
    after_adjustments = labels.index("- Charges")
    sums[after_adjustments:after_adjustments] = [(label, dollar_text(usd)) for label, usd in parts if Decimal(usd)]
    print_table(["Item", "Amount"], sums)
    if one["movements"]:
        print()
        print_table(["Credit", "Amount", "Reference", "Reason"], map(_movement_row, one["movements"]))
    if one["models"]:
        print()
        rows = [[row["model"], *figures(row, {"charge_usd": ""}, COUNTS)] for row in one["models"]]
        print_table(["Model", "Charge", *COUNTS.values()], rows)


def _movement_row(movement: Json) -> list[str | None]:
    reason = movement["reason"]
    if movement["expires_at"]:
        reason = f"{'expired' if movement['type'] == 'credit.expired' else 'expires'} {moment(movement['expires_at'])}"
    return [moment(movement["at"]), dollar_text(movement["amount_usd"]), movement["reference"], reason]


def _print_statements(month: str, found: list[Json]) -> None:
    if not found:
        return say(f"No account was open in {month}.")
    _title("every account", month, found[0]["month_has_ended"])
    total = {name: decimal_text(sum((Decimal(one[name]) for one in found), Decimal(0))) for name in _BALANCE}
    rows = [[one["account"], *figures(one, _BALANCE, {})] for one in [*found, {"account": "Total"} | total]]
    return print_table(["Account", *_BALANCE.values()], rows)
