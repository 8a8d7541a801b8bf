"""Who spent what, a month's statement, and why calls were refused."""

import asyncio
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

from starlette.responses import Response

from farebox.concurrency import gather_bounded
from farebox.console.pages.chart import by_charge, spend_chart
from farebox.console.pages.downloads import download, is_download
from farebox.console.pages.filters import check_names, row_number, time_range
from farebox.console.visit import PAGE_ROWS, Visit
from farebox.errors import FareboxError, Invalid
from farebox.money import decimal_text
from farebox.operations import Json, accounts
from farebox.operations.keys import check_key_id, name_of_key
from farebox.operations.parsing import day_of, parse_days, parse_month
from farebox.operations.reports.log_lines import place_of
from farebox.operations.reports.refusals import LOOK_BACK_DAYS, began_ms, parse_code, recent_refusals
from farebox.operations.reports.remedies import CODES
from farebox.operations.reports.statement import statement as read_statement
from farebox.operations.reports.usage import Usage, parse_groupings, read_usage
from farebox.operations.tables import Tables

_RECENT_DAYS = 30
_MAX_DAYS = 366
_DIMENSIONS = ("account", "model", "provider", "team", "resource", "key", "day")
_PRESETS = {
    "Today": ("today", None),
    "7 days": ("6d", None),
    "30 days": (None, None),
    "This month": ("this-month", None),
    "Last month": ("last-month", "last-month"),
}
_STATEMENT_COLUMNS = ("account", "month", "item", "day", "reference", "reason", "model", "requests", "amount_usd")


def recent_days(store: Tables) -> tuple[date, date]:
    today = day_of(store.now_ms())
    return today - timedelta(_RECENT_DAYS - 1), today


async def usage(visit: Visit) -> Response:
    form, store = visit.form, visit.store
    account = await _account_if_named(visit)
    dimensions = _DIMENSIONS[1:] if account else _DIMENSIONS
    by = next((dimension for dimension in dimensions if dimension == form.text("by")), dimensions[0])
    by = form.read("tag", lambda name: parse_groupings([f"tag:{name}"])[0]) or by
    since, until = _period(visit)
    start = row_number(visit)
    name = visit.account if account else None
    found = Usage(name, {}) if form.errors else await read_usage(store, name, since, until, by=[by])
    if is_download(visit):
        report = found.by(by)
        columns = [*report["by"], *(["key_name"] if by == "key" else []), *report["total"]]
        rows = (await spenders(store, found, by, 0, len(report["rows"])))["rows"]
        return download(["usage", name, since, until], columns, rows)
    return visit.render(
        "usage",
        account=account,
        since=since,
        until=until,
        dimensions=dimensions,
        presets=_PRESETS,
        chart=spend_chart(found, since, until),
        total=found.by()["total"],
        spenders=await spenders(store, found, by, start, PAGE_ROWS),
    )


async def spenders(store: Tables, usage: Usage, by: str, start: int, limit: int) -> Json:
    """One page of rows: days newest first, and anything else by its charge."""
    report = usage.by(by)
    ordered = report["rows"][::-1] if by == "day" else by_charge(report["rows"])
    rows: list[Json] = [{"account": usage.account} | row for row in ordered[start : start + limit]]
    if by == "key":
        for row, name in zip(rows, await gather_bounded(name_of_key(store, row["key"]) for row in rows), strict=True):
            row["key_name"] = name
    following = start + limit if start + limit < len(ordered) else None
    return {
        "by": by,
        "rows": rows,
        "names_account": by != "account" and "account" in report["by"],
        "total": report["total"],
        "next": following,
    }


def _period(visit: Visit) -> tuple[date, date]:
    form, (_, today) = visit.form, recent_days(visit.store)
    first, last = (form.read(field, partial(parse_days, now_ms=visit.store.now_ms())) for field in ("since", "until"))
    until = min(today, last[1]) if last else today
    since = first[0] if first else until - timedelta(_RECENT_DAYS - 1)
    if since > until:
        form.reject("since", f"this is after the last day, {until}")
    elif (until - since).days >= _MAX_DAYS:
        form.reject("since", f"a page covers at most {_MAX_DAYS} days; farebox usage takes any period")
    return since, until


async def statement(visit: Visit) -> Response:
    account = await accounts.show(visit.store, visit.account)
    this_month = parse_month("this-month", visit.store.now_ms())
    typed = visit.form.values["month"] = visit.form.text("month") or this_month
    found = None
    try:
        month = parse_month(typed, visit.store.now_ms())
        found = await read_statement(visit.store, visit.account, month)
    except Invalid as error:
        visit.form.reject("month", str(error))
    if found and is_download(visit):
        return download(["statement", visit.account, month], _STATEMENT_COLUMNS, _statement_rows(found))
    first = date.fromisoformat(f"{month}-01") if found else None
    return visit.render(
        "statement",
        account=account,
        statement=found,
        first_day=first,
        today=day_of(visit.store.now_ms()),
        earlier=first and f"{first - timedelta(1):%Y-%m}",
        later=first and month < this_month and f"{first + timedelta(31):%Y-%m}",
    )


def _statement_rows(found: Json) -> list[Json]:
    """Each amount has its sign, so that the rows above the closing balance add up to it."""
    charges = [used | {"amount_usd": decimal_text(-Decimal(used["charge_usd"]))} for used in found["models"]]
    rows = [
        {"item": "opening balance", "amount_usd": found["opening_balance_usd"]},
        *(moved | {"item": moved["type"], "day": moved["at"][:10]} for moved in found["movements"]),
        *(used | {"item": "charges"} for used in charges),
        {"item": "closing balance", "amount_usd": found["closing_balance_usd"]},
    ]
    return [{"account": found["account"], "month": found["month"]} | row for row in rows]


async def refusals(visit: Visit) -> Response:
    account = await _account_if_named(visit)
    form, found, cause = visit.form, [], None
    since_ms, until_ms = time_range(visit)
    code = form.read("code", parse_code)
    form.read("request", began_ms)
    form.read("key", check_key_id)
    if not form.errors:
        try:
            found = await asyncio.to_thread(
                recent_refusals,
                visit.account if account else None,
                request_id=form.text("request") or None,
                code=code,
                key_id=form.text("key") or None,
                since_ms=since_ms,
                until_ms=until_ms,
                limit=PAGE_ROWS + 1,
                after=visit.after,
            )
        except FareboxError as error:
            cause = str(error)
        if not found:
            await check_names(visit)
    following = place_of(found[PAGE_ROWS - 1]) if len(found) > PAGE_ROWS else None
    return visit.render(
        "refusals",
        account=account,
        refusals=found[:PAGE_ROWS],
        next=following,
        cause=cause,
        days=LOOK_BACK_DAYS,
        codes=CODES,
    )


async def _account_if_named(visit: Visit) -> Json | None:
    return await accounts.show(visit.store, visit.account) if visit.query.get("account") else None
