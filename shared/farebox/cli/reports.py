"""`farebox usage` and `farebox statement`."""

import re
from decimal import Decimal
from typing import Annotated, Any, cast, get_args

import typer

from farebox.cli.limits import AnyAccount
from farebox.cli.output import JsonOption, counted, moment, note, print_table, progress_bar, say, show, usd
from farebox.cli.spreadsheet import CsvOption, one_format, print_csv
from farebox.cli.target import on_ledger
from farebox.errors import Invalid
from farebox.ledger.changes import read_purse
from farebox.ledger.store import Store
from farebox.ledger.usage.reports import Dimension, opening_days, usage_report, usage_totals
from farebox.ledger.views import Json
from farebox.money import decimal_text
from farebox.operations.checks import quoted
from farebox.operations.parsing import parse_days, parse_month
from farebox.operations.reports import statement as statements

_DIMENSIONS = get_args(Dimension)
_COUNTS = {"requests": "Requests", "input_tokens": "Input", "cache_read_tokens": "Cached", "output_tokens": "Output"}
_AMOUNTS = {"charge_usd": "Charge", "cost_usd": "Cost", "margin_usd": "Margin"}
_BALANCE = {
    "opening_balance_usd": "Opening",
    "grants_usd": "Grants",
    "adjustments_usd": "Adjustments",
    "charges_usd": "Charges",
    "closing_balance_usd": "Closing",
}


@on_ledger
async def usage(
    store: Store,
    account: AnyAccount = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="day, model, resource, key or account; several with commas. Default: day, or account for all.",
            autocompletion=lambda: list(_DIMENSIONS),
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DAY", help="The first UTC day: 2027-01-15, 2027-01, 7d.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="The last day or month, included.")] = None,
    resource: Annotated[str | None, typer.Option(metavar="NAME", help="Only this resource of the account.")] = None,
    as_csv: CsvOption = False,
    as_json: JsonOption = False,
) -> None:
    """Who spent what: tokens, cache hits, provider cost, charge and margin.

    \b
    Examples:
      farebox usage --since this-month
      farebox usage acme --by model --since 7d
      farebox usage acme --by day,key --since 2027-01 --until 2027-01 --csv
    """
    one_format(as_json, as_csv)
    dimensions = _dimensions(by, account)
    first = None if since is None else parse_days(since, store.now_ms())[0]
    last = None if until is None else parse_days(until, store.now_ms())[1]
    if resource is not None:
        if account is None:
            raise Invalid("--resource needs the ACCOUNT that it belongs to")
        await read_purse(store, account, resource)
    with progress_bar():
        totals = await usage_totals(store, account, resource, first, last)
    report: Json = {"account": account, "since": first and str(first), "until": last and str(last)}
    report |= usage_report(totals, dimensions)
    if as_csv:
        print_csv([*dimensions, *report["total"]], report["rows"])
    else:
        show(report, as_json, _print_usage)


@on_ledger
async def statement(
    store: Store,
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
        if account in await opening_days(store, None):
            raise Invalid(f"{account!r} is both an account and a month: add the MONTH, or use --month alone")
        account, month = None, account
    month = parse_month("this-month" if month is None else month, store.now_ms())
    with progress_bar() as progress:
        if account is None:
            found = await statements.all_statements(store, month, progress)
        else:
            found = [await statements.statement(store, account, month)]
    if as_csv:
        print_csv(["account", "month", *_BALANCE, "requests"], found)
    elif account is None:
        show(found, as_json, lambda _: _print_statements(month, found))
    else:
        show(found[0], as_json, _print_statement)
    if replayed := [one["account"] for one in found if one["replayed"]]:
        note(
            f"Note: usage lacks charges of {counted(len(replayed), 'account')}, first {replayed[0]!r}, so these "
            "figures come from the events. `farebox ledger rebuild --usage` mends `farebox usage`."
        )


def _dimensions(texts: list[str] | None, account: str | None) -> list[Dimension]:
    names = [name.strip().lower() for text in texts or ["day" if account else "account"] for name in text.split(",")]
    for name in names:
        if name not in _DIMENSIONS:
            raise Invalid(f"--by {quoted(name)}: choose from {', '.join(_DIMENSIONS)}")
    if account is None and "account" not in names and {"resource", "key"} & set(names):
        names.insert(0, "account")  # Two accounts' resources may share a name.
    return cast(list[Dimension], list(dict.fromkeys(names)))


def _print_usage(report: Json) -> None:
    days = f"from {report['since'] or 'the start'} to {report['until'] or 'today'} (UTC)"
    if not report["rows"]:
        return say(f"No usage for {report['account'] or 'any account'} {days}.")
    say(f"Usage of {report['account'] or 'every account'} {days}")
    print()
    by = report["by"]
    total = dict.fromkeys(by) | {by[0]: "Total"} | report["total"]
    rows = [[*(row[name] for name in by), *_figures(row, _AMOUNTS, _COUNTS)] for row in [*report["rows"], total]]
    return print_table([*map(str.title, by), *_AMOUNTS.values(), *_COUNTS.values()], rows, names=len(by))


def _figures(row: Json, amounts: dict[str, str], counts: dict[str, str]) -> list[Any]:
    return [*(usd(row[name]) for name in amounts), *(f"{row[name]:,}" for name in counts)]


def _title(whose: str, month: str, has_ended: bool) -> None:
    say(f"Statement of {whose} for {month} (UTC){'' if has_ended else ', so far'}")
    print()


def _print_statement(one: Json) -> None:
    _title(one["account"], one["month"], one["month_has_ended"])
    labels = ("Opening balance", "+ Grants", "+ Adjustments", "- Charges", "= Closing balance")
    sums = list(zip(labels, _figures(one, _BALANCE, {}), strict=True))
    if Decimal(one["refunds_usd"]):
        sums.insert(labels.index("- Charges"), ("  of which refunds", usd(one["refunds_usd"])))
    print_table(["Item", "Amount"], sums)
    if one["movements"]:
        print()
        rows = [[moment(m["at"]), usd(m["amount_usd"]), m["reference"], m["reason"]] for m in one["movements"]]
        print_table(["Credit", "Amount", "Reference", "Reason"], rows)
    if one["models"]:
        print()
        rows = [[row["model"], *_figures(row, {"charge_usd": ""}, _COUNTS)] for row in one["models"]]
        print_table(["Model", "Charge", *_COUNTS.values()], rows)


def _print_statements(month: str, found: list[Json]) -> None:
    if not found:
        return say(f"No account was open in {month}.")
    _title("every account", month, found[0]["month_has_ended"])
    total = {name: decimal_text(sum((Decimal(one[name]) for one in found), Decimal(0))) for name in _BALANCE}
    rows = [[one["account"], *_figures(one, _BALANCE, {})] for one in [*found, {"account": "Total"} | total]]
    return print_table(["Account", *_BALANCE.values()], rows)
