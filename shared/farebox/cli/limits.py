"""The options and tables that commands share."""

from typing import Annotated, Any

import typer

from farebox.cli.amounts import as_typed, typed_usd
from farebox.cli.output import moment, note, print_facts, print_table, usd
from farebox.errors import Invalid
from farebox.ledger.rules.terms import LimitKind
from farebox.ledger.views import Json
from farebox.operations.parsing import parse_limits, parse_markup, parse_patterns, parse_span
from farebox.operations.terms import UNCHANGED, Amendment

_SEVERAL = "Repeat it for several periods; `none` removes them."

Account = Annotated[str, typer.Argument(metavar="ACCOUNT", help="The account's name.")]
AnyAccount = Annotated[str | None, typer.Argument(metavar="[ACCOUNT]", help="Default: every account.")]
InAccount = Annotated[str | None, typer.Option("--account", metavar="ACCOUNT", help="Spares looking in every account.")]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help="A UTC day, month or time, or 30min, 2h, 7d ago.")]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise. A day or month is included.")]
KeyFilter = Annotated[str | None, typer.Option("--key", metavar="KEY_ID", help="Only this key's.")]
SpendCaps = Annotated[
    list[str] | None, typer.Option("--spend-cap", metavar="500/hour", help=f"Spend plus open holds. {_SEVERAL}")
]
Budgets = Annotated[
    list[str] | None, typer.Option("--budget", metavar="50/day", help=f"With no period, for life. {_SEVERAL}")
]
RateLimits = Annotated[
    list[str] | None, typer.Option("--rate-limit", metavar="60/minute", help=f"Requests. {_SEVERAL}")
]
Overdraft = Annotated[str | None, typer.Option(metavar="USD", help="How far holds may exceed what is left.")]
OpenHolds = Annotated[int | None, typer.Option(metavar="N", help="Requests running at once, up to 500.")]
LowBalance = Annotated[str | None, typer.Option(metavar="USD", help="Announce a fall below this; `none` for never.")]
Markup = Annotated[str | None, typer.Option(metavar="PERCENT", help="In place of the catalog's; `none` clears it.")]
Models = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERNS", help="Such as 'openai/*'; repeat it, or use commas. `all` removes the list."),
]
FitOutput = Annotated[
    bool | None,
    typer.Option("--fit-output/--no-fit-output", help="Lower a request's output ceiling to the money left."),
]


def amendment(
    limits: dict[LimitKind, list[str] | None],
    overdraft: str | None,
    max_open_holds: int | None,
    fit_output: bool | None,
    low_balance: str | None = None,
    markup: str | None = None,
    models: list[str] | None = None,
) -> Amendment:
    return Amendment(
        limits={kind: parse_limits(kind, [*map(as_typed, texts)]) for kind, texts in limits.items() if texts},
        overdraft_usd=UNCHANGED if overdraft is None else typed_usd("0" if overdraft == "none" else overdraft),
        max_open_holds=UNCHANGED if max_open_holds is None else max_open_holds,
        markup_percent=UNCHANGED if markup is None else parse_markup(markup),
        models=parse_patterns(models) if models else UNCHANGED,
        fit_output=UNCHANGED if fit_output is None else fit_output,
        low_balance_usd=UNCHANGED if low_balance is None else None if low_balance == "none" else typed_usd(low_balance),
    )


def require_change(settings: Amendment) -> None:
    if settings == Amendment():
        raise Invalid("say what to change, such as --overdraft or --rate-limit; --help lists the options")


def time_range(since: str | None, until: str | None, now_ms: int) -> tuple[int | None, int | None]:
    since_ms = None if since is None else parse_span(since, now_ms)[0]
    until_ms = None if until is None else parse_span(until, now_ms)[1]
    if since_ms is not None and until_ms is not None and since_ms >= until_ms:
        raise Invalid(f"--until {until} is not after --since {since}")
    return since_ms, until_ms


def limit_text(limit: Json) -> str:
    amount = usd(limit["limit_usd"]) if "limit_usd" in limit else f"{limit['limit']} requests"
    return f"{amount}/{limit['period']}" if limit["period"] else amount


def print_purse(view: Json) -> None:
    amounts = {name.removesuffix("_usd"): usd(text) for name, text in view.items() if name.endswith("_usd") and text}
    print_facts(
        {
            "Account": view["account"],
            "Resource": view.get("resource"),
            "Status": view["status"],
            **{name.title(): amounts.get(name) for name in ("balance", "held", "available", "overdraft")},
            "Fit output": "on" if view["fit_output"] else None,
            "Open holds": f"{view['open_holds']} of {view['max_open_holds']}",
            "Low balance": amounts.get("low_balance"),
            "Markup": view.get("markup_percent") and view["markup_percent"].removesuffix(".00") + "%",
            "Models": view.get("models") and ", ".join(view["models"]),
        }
    )
    if view["limits"]:
        print()
        print_table(["Limit", "Spent", "Held", "Available", "Resets (UTC)"], map(_limit_row, view["limits"]))


def print_purses(views: list[Json]) -> None:
    if not views:
        print("There is no account yet: `farebox account create NAME` opens one.")
        return
    is_account = "resource" not in views[0]
    funds = ("balance_usd", "held_usd", "available_usd") if is_account else ()
    columns = ["Account", "Status", "Balance", "Held", "Available"] if is_account else ["Resource", "Status"]
    columns += ["Overdraft", "Limits"]

    def row(view: Json) -> list[Any]:
        name = view.get("resource", view["account"])
        if "trouble" in view:
            return [name, "unavailable", *[None] * (len(columns) - 2)]
        overdraft = None if view["overdraft_usd"] == "0.00" else usd(view["overdraft_usd"])
        limits = [limit_text(limit) for limit in view["limits"]]
        if view["fit_output"]:
            limits.append("fit output")
        return [name, view["status"], *(usd(view[fund]) for fund in funds), overdraft, ", ".join(limits)]

    print_table(columns, map(row, views))
    for trouble in dict.fromkeys(view["trouble"] for view in views if "trouble" in view):
        note(f"Note: {trouble}.")


def _limit_row(limit: Json) -> list[Any]:
    if "limit_usd" in limit:
        figures = [usd(limit[f"{name}_usd"]) for name in ("spent", "held", "available")]
    else:
        figures = [limit["limit"] - limit["available"], "", limit["available"]]
    return [limit_text(limit), *figures, (moment(limit["resets_at"]) or "never").removesuffix(":00")]
