"""Accounts and resources, as text."""

from typing import Any

from farebox.cli.output import moment, note, print_facts, print_table
from farebox.money import dollar_text, percent_text
from farebox.operations import Json


def limit_text(limit: Json) -> str:
    amount = dollar_text(limit["limit_usd"]) if "limit_usd" in limit else f"{limit['limit']} requests"
    period = f"/{limit['period']}" if limit["period"] else ""
    return amount + period + (" (boosted)" if "boost_usd" in limit else "")


def print_purse(view: Json) -> None:
    amounts = {
        name.removesuffix("_usd"): dollar_text(text) for name, text in view.items() if name.endswith("_usd") and text
    }
    print_facts(
        {
            "Account": view["account"],
            "Resource": view.get("resource"),
            "Team": view.get("parent"),
            "Members": view.get("members") or None,
            "Status": view["status"],
            **{name.title(): amounts.get(name) for name in ("balance", "held", "available", "overdraft")},
            "Fit output": "on" if view["fit_output"] else None,
            "Open holds": f"{view['open_holds']} of {view['max_open_holds']}",
            "Low balance": amounts.get("low_balance"),
            "Markup": view.get("markup_percent") and percent_text(view["markup_percent"]),
            "Models": view.get("models") and ", ".join(view["models"]),
            "Time zone": None if view.get("timezone") == "UTC" else view.get("timezone"),
        }
    )
    print_expiring(view)
    if boosts := [[dollar_text(boost["amount_usd"]), moment(boost["until"])] for boost in view.get("boosts", ())]:
        print()
        print_table(["Boost", "Until (UTC)"], boosts)
    if view["limits"]:
        print()
        print_table(["Limit", "Spent", "Held", "Available", "Resets (UTC)"], map(_limit_row, view["limits"]))


def print_expiring(view: Json) -> None:
    if rows := [[dollar_text(lot["amount_usd"]), moment(lot["expires_at"])] for lot in view.get("expiring", ())]:
        print()
        print_table(["Of the balance", "Expires (UTC)"], rows)


def print_purses(views: list[Json]) -> None:
    if not views:
        print("There is no account yet: `farebox account create NAME` opens one.")
        return
    is_account = "resource" not in views[0]
    funds = ("balance_usd", "held_usd", "available_usd") if is_account else ()
    columns = ["Account", "Status", "Balance", "Held", "Available"] if is_account else ["Resource", "Status"]
    columns += ["Team", "Overdraft", "Limits"]

    def row(view: Json) -> list[Any]:
        name = view.get("resource", view["account"])
        if "trouble" in view:
            return [name, "unavailable", *[None] * (len(columns) - 2)]
        overdraft = None if view["overdraft_usd"] == "0.00" else dollar_text(view["overdraft_usd"])
        limits = [limit_text(limit) for limit in view["limits"]]
        if view["fit_output"]:
            limits.append("fit output")
        if view.get("markup_percent"):
            limits.append(f"markup {percent_text(view['markup_percent'])}")
        return [
            name,
            view["status"],
            *(dollar_text(view[fund]) for fund in funds),
            view.get("parent"),
            overdraft,
            ", ".join(limits),
        ]

    print_table(columns, map(row, views))
    for trouble in dict.fromkeys(view["trouble"] for view in views if "trouble" in view):
        note(f"Note: {trouble}.")


def _limit_row(limit: Json) -> list[Any]:
    if "limit_usd" in limit:
        figures = [dollar_text(limit[f"{name}_usd"]) for name in ("spent", "held", "available")]
    else:
        figures = [limit["limit"] - limit["available"], "", limit["available"]]
    return [limit_text(limit), *figures, (moment(limit["resets_at"]) or "never").removesuffix(":00")]
