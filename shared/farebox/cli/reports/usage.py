"""`farebox usage`."""

from typing import Annotated, Any

import typer

from farebox.cli.options import AnyAccount
from farebox.cli.output import JsonOption, print_table, progress_bar, say, show
from farebox.cli.output.spreadsheet import CsvOption, one_format, print_csv
from farebox.cli.target import on_ledger
from farebox.money import dollar_text
from farebox.operations import Json, accounts
from farebox.operations.parsing import parse_days
from farebox.operations.reports.usage import groupings, parse_groupings, read_usage
from farebox.operations.tables import Tables

COUNTS = {"requests": "Requests", "input_tokens": "Input", "cache_read_tokens": "Cached", "output_tokens": "Output"}
_AMOUNTS = {"charge_usd": "Charge", "cost_usd": "Cost", "margin_usd": "Margin"}


@on_ledger
async def usage(
    store: Tables,
    account: AnyAccount = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="day, model, provider, resource, team, key, account or tag:NAME; several with commas. "
            "Default: day, or account for all.",
            autocompletion=groupings,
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
      farebox usage acme --by tag:user --since this-month
      farebox usage acme --by day,key --since 2027-01 --until 2027-01 --csv
    """
    one_format(as_json, as_csv)
    names = parse_groupings(by or ["day" if account else "account"])
    first = None if since is None else parse_days(since, store.now_ms())[0]
    last = None if until is None else parse_days(until, store.now_ms())[1]
    with progress_bar():
        found = await read_usage(store, account, first, last, resource, by=names)
    report: Json = {"account": account, "since": first and str(first), "until": last and str(last)}
    report |= found.by(*names)
    if as_csv:
        print_csv([*report["by"], *report["total"]], report["rows"])
    else:
        zone = "UTC" if as_json or account is None else (await accounts.show(store, account))["timezone"]
        show(report, as_json, lambda _: _print_usage(report, zone))


def _print_usage(report: Json, account_zone: str) -> None:
    caveat = "" if account_zone == "UTC" else f", though its limits follow {account_zone}"
    days = f"from {report['since'] or 'the start'} to {report['until'] or 'today'} (days are UTC{caveat})"
    if not report["rows"]:
        return say(f"No usage for {report['account'] or 'any account'} {days}.")
    say(f"Usage of {report['account'] or 'every account'} {days}")
    print()
    by = report["by"]
    rows = [[*(row[name] or "(none)" for name in by), *figures(row, _AMOUNTS, COUNTS)] for row in report["rows"]]
    rows.append(["Total", *[None] * (len(by) - 1), *figures(report["total"], _AMOUNTS, COUNTS)])
    headings = [name[0].upper() + name[1:] for name in by]
    return print_table([*headings, *_AMOUNTS.values(), *COUNTS.values()], rows, names=len(by))


def figures(row: Json, amounts: dict[str, str], counts: dict[str, str]) -> list[Any]:
    return [*(dollar_text(row[name]) for name in amounts), *(f"{row[name]:,}" for name in counts)]
