"""The list of accounts, and one account's overview, budgets and keys."""

from decimal import Decimal

from starlette.responses import Response

from farebox.console.pages.chart import spend_chart
from farebox.console.pages.reports import recent_days, spenders
from farebox.console.rendering import percent
from farebox.console.visit import PAGE_ROWS, Visit
from farebox.operations import Json, accounts, keys
from farebox.operations.reports.browse import Filter
from farebox.operations.reports.events import event_page, open_holds
from farebox.operations.reports.usage import read_usage

_OVERVIEW_ROWS = 4
_OVERVIEW_HOLDS = 10
# A placed hold is listed while it is open, and afterwards its end tells more.
_NEWS = Filter(types=("generation", "credit", "key", "account", "resource", "hold.released", "hold.expired"))


async def directory(visit: Visit) -> Response:
    rows = await accounts.list_accounts(visit.store, visit.after, PAGE_ROWS + 1, visit.form.text("search"))
    return visit.render("accounts", **_paged(rows, "account"))


async def overview(visit: Visit) -> Response:
    store, name = visit.store, visit.account
    account = await accounts.show(store, name)
    since, until = recent_days(store)
    usage = await read_usage(store, name, since, until)
    resources = await accounts.list_resources(store, name, limit=PAGE_ROWS + 1)
    meters = [(purse.get("resource"), limit) for purse in [account, *resources] for limit in purse.get("limits", ())]
    recent = await event_page(store, name, _NEWS, limit=_OVERVIEW_ROWS, newest_first=True)
    return visit.render(
        "account",
        account=account,
        chart=spend_chart(usage, since, until),
        total=usage.by()["total"],
        by_model=await spenders(store, usage, "model", 0, _OVERVIEW_ROWS),
        meters=sorted(meters, key=lambda meter: _share_left(meter[1]))[:_OVERVIEW_ROWS],
        has_more_meters=len(meters) > _OVERVIEW_ROWS or len(resources) > PAGE_ROWS,
        holds=await open_holds(store, name, None if "holds" in visit.query else _OVERVIEW_HOLDS),
        events=recent.events,
    )


async def budgets(visit: Visit) -> Response:
    account = await accounts.show(visit.store, visit.account)
    rows = await accounts.list_resources(visit.store, visit.account, visit.after, PAGE_ROWS + 1)
    return visit.render("budgets", account=account, **_paged(rows, "resource"))


async def key_list(visit: Visit) -> Response:
    account = await accounts.show(visit.store, visit.account)
    rows = await keys.list_keys(visit.store, visit.account, visit.after, PAGE_ROWS + 1)
    return visit.render("keys", account=account, **_paged(rows, "id"))


def _share_left(limit: Json) -> Decimal:
    unit = "_usd" if "limit_usd" in limit else ""
    return percent(limit[f"available{unit}"], limit[f"limit{unit}"])


def _paged(rows: list[Json], cursor: str) -> Json:
    """`rows` has one more than a page if there is a next page."""
    return {"rows": rows[:PAGE_ROWS], "next": rows[PAGE_ROWS - 1][cursor] if len(rows) > PAGE_ROWS else None}
