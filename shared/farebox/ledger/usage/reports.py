"""Usage reports, whose cost follows the rows that they add up, and neither requests nor days."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from operator import attrgetter

from farebox.errors import Invalid, NotFound
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import day_of, ms_of
from farebox.ledger.store import Store
from farebox.ledger.throttle import OnRead, unmetered
from farebox.ledger.usage import tags
from farebox.ledger.usage.day_rows import ONE_DAY
from farebox.ledger.usage.reading import Selection, read_rows
from farebox.ledger.usage.rows import FIGURES, SOME_TAGS, Row, Totals, add_to, named_provider
from farebox.ledger.usage.uncounted import uncounted_charges, unmarked
from farebox.ledger.views import Json
from farebox.money import usd_text

DIMENSIONS = ("day", "account", "resource", "team", "key", "model", "provider")
TAG = "tag:"


def parse_dimensions(text: str, allowed: Sequence[str] = DIMENSIONS) -> list[str]:
    """From a list with commas between. A tag's name keeps its case."""
    names = [part.strip() for part in text.split(",")]
    by = list(dict.fromkeys(TAG + name[len(TAG) :] if _is_tag(name.lower()) else name.lower() for name in names))
    for name in by:
        if _is_tag(name) and not tags.NAME.fullmatch(name.removeprefix(TAG)):
            raise Invalid(f"a tag's name is {tags.NAME_RULE}, as in tag:user")
        if not (_is_tag(name) or name in allowed):
            raise Invalid(f"usage goes by one or more of {', '.join(allowed)} and tag:NAME, with commas between")
    if sum(map(_is_tag, by)) > tags.MAX_TAGS:
        raise Invalid(f"usage goes by at most {tags.MAX_TAGS} tags at once")
    return by


def _is_tag(dimension: str) -> bool:
    return dimension.startswith(TAG)


async def usage_totals(
    store: Store,
    account: str | None,
    resource: str | None,
    since: date | None,
    until: date | None,
    by: Sequence[str] = (),
    *,
    on_read: OnRead = unmetered,
) -> Totals:
    """Both days are UTC and included. With none given, the report runs from the opening of the account to today.

    Charges that settlement has not reached yet are included, once. Tags are read only if `by` has one. Nothing is
    written.
    """
    if since and until and since > until:
        raise Invalid(f"the report would end on {until}, before it starts on {since}")
    today = day_of(store.now_ms())
    opened = await opening_days(store, account)
    # A day either side, since charges are dated by the gateways' clocks.
    first = max(since or date.min, min([today, *opened.values()]) - ONE_DAY)
    last = min(until or date.max, today + ONE_DAY)
    if first > last:
        return {}
    pending = await uncounted_charges(store, list(opened), ms_of(f"{first}T00Z"), ms_of(f"{last + ONE_DAY}T00Z"))
    pending = [event for event in pending if resource in (None, event.resource)]

    totals: Totals = {}
    wanted = Selection(list(opened), resource, first, last, on_read)
    while True:
        totals |= await read_rows(store, wanted, tag_values=any(map(_is_tag, by)))
        # A charge that was counted meanwhile may or may not be in the rows just read, so they are read again.
        still = {event.id: event for event in await unmarked(store, pending)}
        counted = [event for event in pending if event.id not in still]
        if not counted:
            break
        pending, days = list(still.values()), [day_of(event.at_ms) for event in counted]
        wanted = replace(wanted, accounts=sorted({event.account for event in counted}), first=min(days), last=max(days))
    for event in pending:
        add_to(totals, event)
    return totals


def usage_report(totals: Totals, by: Sequence[str], *, retail: bool = False) -> Json:
    """Usage with no such tag, or no team, has None there, and comes last.

    `retail` is for callers. It leaves out the provider's cost and the margin, and who really serves a model.
    """
    readers = [_reader(dimension, retail) for dimension in by]
    groups: dict[tuple[str, ...], Counter[str]] = {}
    for row, figures in totals.items():
        groups.setdefault(tuple(read(row) for read in readers), Counter()).update(figures)
    rows: list[Json] = []
    total: Counter[str] = Counter()
    for names in sorted(groups, key=lambda names: [(not name, name) for name in names]):
        total.update(groups[names])
        rows.append(
            {field: name or None for field, name in zip(by, names, strict=True)} | _figures(groups[names], retail)
        )
    return {"by": list(by), "rows": rows, "total": _figures(total, retail)}


def _reader(dimension: str, retail: bool) -> Callable[[Row], str]:
    if dimension == "provider" and retail:
        return lambda row: named_provider(row.model)
    if not _is_tag(dimension):
        return attrgetter("key_id" if dimension == "key" else dimension)

    def value(row: Row) -> str:
        assert row.tags != SOME_TAGS, "give `by` to usage_totals too"
        return tags.value_in(row.tags, dimension.removeprefix(TAG))

    return value


def _figures(figures: Counter[str], retail: bool) -> Json:
    view: Json = {name: figures[name] for name in FIGURES if not name.endswith("_nanos")}
    cost, charge = figures["cost_nanos"], figures["charge_nanos"]
    if retail:
        return view | {"charge_usd": usd_text(charge)}
    return view | {"cost_usd": usd_text(cost), "charge_usd": usd_text(charge), "margin_usd": usd_text(charge - cost)}


async def opening_days(store: Store, account: str | None) -> dict[str, date]:
    """When this account was opened, or each of them."""
    if account is None:
        entries = [item async for item in store.state_items(layout.DIRECTORY)]
    elif entry := await store.get(store.state, layout.directory_key(account)):
        entries = [entry]
    else:
        raise NotFound(f"there is no account {account!r}: see `farebox account list`")
    return {entry["sk"]: date.fromisoformat(entry["created_at"][:10]) for entry in entries}
