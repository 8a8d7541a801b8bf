"""Events, receipts and usage."""

from datetime import date
from typing import Annotated, Literal, cast, get_args

from fastapi import APIRouter, Query

from farebox.admin.fields import MomentMs, Name, PathName, Tables
from farebox.admin.paging import PAGE_SIZE, Cursor, PageSize, cursor_at, page_of, place_of
from farebox.admin.responses import Event, Page, Receipt, Usage
from farebox.errors import Invalid
from farebox.ledger.refunds import read_refund
from farebox.ledger.store import Store
from farebox.ledger.usage.reports import Dimension, usage_report, usage_totals
from farebox.ledger.views import Json, event_view, receipt_view
from farebox.operations.reports.browse import Filter, find_generation, read_events

router = APIRouter(tags=["reports"])

# A filter that matches little must not read a whole account in one invocation.
_MOST_EVENTS_READ = 5_000

By = Annotated[str, Query(description="Any of day, account, resource, key and model, with commas between.")]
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
    wanted = Filter(types=[type] if type else (), resource=resource, key_id=key_id)
    events = read_events(
        store,
        account,
        Filter(since, until),
        after=place_of(cursor)[0],
        backwards=order == "newest",
        page_size=limit + 2 if wanted == Filter() else None,
    )
    found: list[Json] = []
    read_count = 0
    async for event in events:
        if wanted.admits(event):
            found.append(event_view(event))
        if len(found) > limit:
            break
        if (read_count := read_count + 1) == _MOST_EVENTS_READ:
            return {"data": found, "next_cursor": cursor_at([event.entry])}
    return page_of(found, limit, lambda view: [view["entry"]])


@router.get(
    "/accounts/{account}/generations/{generation_id}", response_model=Receipt, response_model_exclude_unset=True
)
async def show_receipt(store: Tables, account: PathName, generation_id: PathName) -> Json:
    events = await find_generation(store, generation_id, account)
    refund = await read_refund(store, account, events[-1].generation_id)
    return receipt_view(events[-1], refund) | {"events": [event_view(event) for event in (*events, refund) if event]}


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
    store: Store,
    account: str | None,
    resource: str | None,
    by: str,
    since: date | None,
    until: date | None,
    limit: int,
    cursor: str | None,
) -> Json:
    dimensions = cast(list[Dimension], list(dict.fromkeys(by.split(","))))
    if not set(dimensions) <= set(get_args(Dimension)):
        raise Invalid(f"`by` is one or more of {', '.join(get_args(Dimension))}, with commas between")

    def place(row: Json) -> list[str]:
        return [row[dimension] for dimension in dimensions]

    after = place_of(cursor)
    report = usage_report(await usage_totals(store, account, resource, since, until), dimensions)
    rows = [row for row in report["rows"] if place(row) > after]
    return page_of(rows, limit, place) | {"by": dimensions, "total": report["total"]}
