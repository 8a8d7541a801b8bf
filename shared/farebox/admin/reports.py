"""Events, receipts, usage and statements."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from farebox.admin.fields import MomentMs, Name, PathName, Tables
from farebox.admin.paging import PAGE_SIZE, Cursor, PageSize, cursor_at, page_of, place_of
from farebox.admin.responses import Event, Page, Receipt, Statement, Usage
from farebox.operations import Json
from farebox.operations.parsing import parse_month
from farebox.operations.reports.browse import Filter
from farebox.operations.reports.events import event_page
from farebox.operations.reports.explain import receipt
from farebox.operations.reports.statement import statement
from farebox.operations.reports.usage import parse_groupings, read_usage

router = APIRouter(tags=["reports"])

By = Annotated[str, Query(description="Any of day, account, resource, team, key, model, provider, tag:NAME.")]
Day = Annotated[date | None, Query(description="A UTC day, included.")]


@router.get("/accounts/{account}/events", response_model=Page[Event], response_model_exclude_unset=True)
async def list_events(
    store: Tables,
    account: PathName,
    type: Annotated[Name | None, Query(description="A type, or a family such as `credit`.")] = None,
    resource: Name | None = None,
    key_id: Name | None = None,
    since: MomentMs | None = None,
    until: Annotated[MomentMs | None, Query(description="Not included.")] = None,
    order: Literal["oldest", "newest"] = "oldest",
    limit: PageSize = PAGE_SIZE,
    cursor: Cursor = None,
) -> Json:
    """In order of admission. With a filter, a page may be short or empty and still have a `next_cursor`."""
    wanted = Filter(since, until, [type] if type else (), resource, key_id)
    page = await event_page(
        store, account, wanted, limit=limit, after=place_of(cursor)[0], newest_first=order == "newest"
    )
    return {"data": page.events, "next_cursor": page.next and cursor_at([page.next])}


@router.get(
    "/accounts/{account}/generations/{generation_id}", response_model=Receipt, response_model_exclude_unset=True
)
async def show_receipt(store: Tables, account: PathName, generation_id: PathName) -> Json:
    return await receipt(store, generation_id, account)


@router.get("/accounts/{account}/usage", response_model=Usage, response_model_exclude_unset=True)
async def show_account_usage(
    store: Tables,
    account: PathName,
    resource: Name | None = None,
    by: By = "day",
    since: Day = None,
    until: Day = None,
    limit: PageSize = PAGE_SIZE,
    cursor: Cursor = None,
) -> Json:
    return await _usage(store, account, resource, by, since, until, limit, cursor)


@router.get("/accounts/{account}/statement", response_model=Statement)
async def show_statement(
    store: Tables,
    account: PathName,
    month: Annotated[str | None, Query(description="UTC, such as 2027-01. Default: this month so far.")] = None,
) -> Json:
    """It has no cost or margin, so it can go to the customer."""
    return await statement(store, account, parse_month("this-month" if month is None else month, store.now_ms()))


@router.get("/usage", response_model=Usage, response_model_exclude_unset=True)
async def show_usage(
    store: Tables,
    by: By = "account",
    since: Day = None,
    until: Day = None,
    limit: PageSize = PAGE_SIZE,
    cursor: Cursor = None,
) -> Json:
    """Of every account."""
    return await _usage(store, None, None, by, since, until, limit, cursor)


async def _usage(
    store: Tables,
    account: str | None,
    resource: str | None,
    by: str,
    since: date | None,
    until: date | None,
    limit: int,
    cursor: str | None,
) -> Json:
    groupings, after = parse_groupings([by]), place_of(cursor)
    report = (await read_usage(store, account, since, until, resource, by=groupings)).by(*groupings)

    def place(row: Json) -> list[str]:
        """Sorts as the rows do, with None last."""
        return ["1" if row[name] is None else f"0{row[name]}" for name in report["by"]]

    rows = [row for row in report["rows"] if place(row) > after]
    return page_of(rows, limit, place) | {name: report[name] for name in ("by", "total", "timezone")}
