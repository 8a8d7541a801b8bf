"""The list of accounts, and one account's overview, budgets and keys."""

from decimal import Decimal

from starlette.responses import Response

from farebox.console.pages.chart import spend_chart
from farebox.console.pages.filters import row_number
from farebox.console.pages.reports import recent_days, spenders
from farebox.console.rendering import percent
from farebox.console.visit import PAGE_ROWS, Visit
from farebox.operations import Json, accounts
from farebox.operations.parsing import parse_usd
from farebox.operations.reports.attention import LastDay, attention
from farebox.operations.reports.browse import Filter
from farebox.operations.reports.events import event_page, open_holds
from farebox.operations.reports.search import name_has
from farebox.operations.reports.standing import mark_limits, standing, standings
from farebox.operations.reports.usage import read_usage

_ORDERS = {"lowest": 1, "highest": -1}
_OVERVIEW_ROWS = 4
_OVERVIEW_HOLDS = 10
# A placed hold is listed while it is open, and afterwards its end tells more.
_NEWS = Filter(types=("generation", "credit", "key", "account", "resource", "hold.released", "hold.expired"))


async def directory(visit: Visit) -> Response:
    """In order of name, only the page's balances are read, unless it is the first page, which needs them all."""
    form, store, log = visit.form, visit.store, LastDay(visit.store)
    search, after, order = form.text("search"), visit.after, _ORDERS.get(form.text("sort"))
    below_usd = form.read("below", parse_usd)
    only_warned = bool(form.text("warned"))
    is_by_name = not (order or only_warned or below_usd is not None)
    is_front = is_by_name and not (search or after or form.errors)
    refused = await log.refused_by_limits()
    names = [name for name in _matching(await accounts.account_names(store), search) if name > after]
    rows = await standings(store, names[: PAGE_ROWS + 1] if is_by_name and not is_front else names, refused)
    needs = await attention(log, rows, refused) if is_front and rows else None
    if is_by_name:
        return visit.render("accounts", needs=needs, log=log, cursor="after", **_paged(rows, "account"))

    rows = [row for row in rows if "trouble" not in row and (row["warning"] or not only_warned)]
    rows = [row for row in rows if below_usd is None or Decimal(row["balance_usd"]) < below_usd]
    if order:
        rows.sort(key=lambda row: order * Decimal(row["balance_usd"]))
    start = row_number(visit)
    following = start + PAGE_ROWS if start + PAGE_ROWS < len(rows) else None
    return visit.render("accounts", needs=None, log=log, cursor="start", rows=rows[start:][:PAGE_ROWS], next=following)


def _matching(names: list[str], search: str) -> list[str]:
    """Accents and punctuation count only where some name has them as typed."""
    as_typed = [name for name in names if search.casefold() in name.casefold()]
    return as_typed or [name for name in names if name_has(name, search)]


async def overview(visit: Visit) -> Response:
    store, name = visit.store, visit.account
    account, refused = await _standing(visit, LastDay(store))
    since, until = recent_days(store)
    usage = await read_usage(store, name, since, until)
    resources = [mark_limits(row, refused) for row in await accounts.list_resources(store, name, limit=PAGE_ROWS + 1)]
    meters = [(purse.get("resource"), limit) for purse in [account, *resources] for limit in purse.get("limits", ())]
    recent = await event_page(store, name, _NEWS, limit=_OVERVIEW_ROWS, newest_first=True)
    return visit.render(
        "account",
        account=account,
        chart=spend_chart(usage, since, until),
        total=usage.by()["total"],
        by_model=await spenders(store, usage, "model", 0, _OVERVIEW_ROWS),
        meters=sorted(meters, key=lambda meter: (not meter[1]["refusing"], _share_left(meter[1])))[:_OVERVIEW_ROWS],
        has_more_meters=len(meters) > _OVERVIEW_ROWS or len(resources) > PAGE_ROWS,
        holds=await open_holds(store, name, None if "holds" in visit.query else _OVERVIEW_HOLDS),
        events=recent.events,
    )


async def budgets(visit: Visit) -> Response:
    log = LastDay(visit.store)
    account, refused = await _standing(visit, log)
    rows = await accounts.list_resources(visit.store, visit.account, visit.after, PAGE_ROWS + 1)
    rows = [mark_limits(row, refused) for row in rows]
    return visit.render("budgets", account=account, log=log, **_paged(rows, "resource"))


async def _standing(visit: Visit, log: LastDay) -> tuple[Json, list[Json]]:
    """The account with its warnings, and the calls that its limits have refused."""
    account = await accounts.show(visit.store, visit.account)
    refused = await log.refused_by_limits(visit.account)
    return await standing(visit.store, account, refused), refused


def _share_left(limit: Json) -> Decimal:
    unit = "_usd" if "limit_usd" in limit else ""
    return percent(limit[f"available{unit}"], limit[f"limit{unit}"])


def _paged(rows: list[Json], cursor: str) -> Json:
    """`rows` has one more than a page if there is a next page."""
    return {"rows": rows[:PAGE_ROWS], "next": rows[PAGE_ROWS - 1][cursor] if len(rows) > PAGE_ROWS else None}
