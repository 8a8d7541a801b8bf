"""The options and tables that accounts and resources share."""

from typing import Annotated, Any

import typer

from farebox.cli.output import print_table, usd
from farebox.ledger.terms import LimitKind
from farebox.ledger.views import Json
from farebox.operations.terms import Amendment
from farebox.operations.typed import parse_limits, parse_usd

_SEVERAL = "Repeat it for several periods; `none` removes them."

Account = Annotated[str, typer.Argument(metavar="ACCOUNT", show_default=False)]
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


def amendment(
    limits: dict[LimitKind, list[str] | None],
    overdraft: str | None,
    max_open_holds: int | None,
    low_balance: str | None = None,
) -> Amendment:
    return Amendment(
        limits={kind: parse_limits(kind, texts) for kind, texts in limits.items() if texts},
        overdraft_usd=... if overdraft is None else parse_usd(overdraft),
        max_open_holds=... if max_open_holds is None else max_open_holds,
        low_balance_usd=... if low_balance is None else None if low_balance == "none" else parse_usd(low_balance),
    )


def limit_text(limit: Json) -> str:
    amount = usd(limit["limit_usd"]) if "limit_usd" in limit else f"{limit['limit']} requests"
    return f"{amount}/{limit['period']}" if limit["period"] else amount


def print_purse(view: Json) -> None:
    print_purses([view])
    if view["limits"]:
        print()
        print_table(["Limit", "Amount", "Spent", "Held", "Available", "Resets"], map(_limit_row, view["limits"]))


def print_purses(views: list[Json]) -> None:
    is_account = not views or "resource" not in views[0]
    funds = ("balance_usd", "held_usd", "available_usd") if is_account else ()
    columns = ["Account", "Status", "Balance", "Held", "Available"] if is_account else ["Resource", "Status"]
    rows = [
        [
            view.get("resource", view["account"]),
            view["status"],
            *(usd(view[name]) for name in (*funds, "overdraft_usd")),
            ", ".join(map(limit_text, view["limits"])),
        ]
        for view in views
    ]
    print_table([*columns, "Overdraft", "Limits"], rows)


def _limit_row(limit: Json) -> list[Any]:
    if "limit_usd" in limit:
        figures = [usd(limit[f"{name}_usd"]) for name in ("spent", "held", "available")]
    else:
        figures = [limit["limit"] - limit["available"], "", limit["available"]]
    return [limit["kind"].replace("_", " "), limit_text(limit), *figures, limit["resets_at"] or "never"]
