"""Accounts, and the resources that belong to them."""

from collections.abc import AsyncIterator

from farebox.concurrency import gather_bounded
from farebox.dynamo.protocol import ConditionFailed, Item
from farebox.errors import Conflict, Unavailable
from farebox.ledger.changes import Change, change_header, commit, read_purse
from farebox.ledger.repair.survey import has_events
from farebox.ledger.rules import layout
from farebox.ledger.rules.events import AccountCreated, ResourceCreated
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.purse_id import PurseId
from farebox.ledger.rules.terms import DEFAULT_RESOURCE, Terms
from farebox.ledger.rules.zones import in_zone
from farebox.ledger.store import Store
from farebox.ledger.views import Json, names_view
from farebox.operations.checks import check_text
from farebox.operations.terms import Amendment, amended, change_team, describe, has_same_terms, require_open


async def create_account(store: Store, name: str, settings: Amendment | None = None, *, exist_ok: bool = False) -> Json:
    """With `exist_ok`, an account that is already there with these settings is no error."""
    check_text("an account's name", name)
    terms = amended(Terms(), settings or Amendment(), is_account=True, version=1, since_ms=1)
    terms = in_zone(terms, terms.timezone)
    event = AccountCreated(**change_header(store, name, store.new_id(), 1), terms=terms)
    if not await has_events(store, name):
        purses = [Purse.unused(PurseId(name), terms, 1), Purse.unused(PurseId(name, DEFAULT_RESOURCE), Terms(), 1)]
        try:
            await store.transact(event, new=[purse.to_item() for purse in purses], puts=layout.records_of(event))
            return await describe(store, purses[0])
        except ConditionFailed:
            exist_ok = exist_ok or await store.event(name, event.entry) is not None
    existing = await store.purse(name)
    if existing is None:
        raise Conflict(f"account {name!r} is in the Ledger but not in State: run `farebox ledger rebuild`")
    if not (exist_ok and has_same_terms(existing.terms, terms)):
        raise Conflict(f"account {name!r} already exists")
    return await describe(store, existing)


async def create_resource(
    store: Store, account: str, name: str, settings: Amendment | None = None, *, exist_ok: bool = False
) -> Json:
    check_text("a resource's name", name)

    async def plan(change: Change) -> None:
        require_open(change.account)
        terms = amended(Terms(), settings or Amendment(), is_account=False, version=change.number, since_ms=1)
        if existing := await store.purse(account, name):
            if exist_ok and has_same_terms(existing.terms, terms):
                return
            raise Conflict(f"account {account!r} already has a resource {name!r}")
        await plan_resource(store, change, name, terms)

    await commit(store, account, plan)
    return await show(store, account, name)


async def plan_resource(store: Store, change: Change, name: str, terms: Terms) -> None:
    terms = in_zone(terms, change.account.terms.timezone)
    purse = Purse.unused(PurseId(change.account.account, name), terms, change.number)
    change.event = ResourceCreated(**change.header, resource=name, terms=terms)
    change.new_items.append(purse.to_item())
    await change_team(store, change, purse, None, terms.parent)


async def show(store: Store, account: str, resource: str | None = None) -> Json:
    return await describe(store, await read_purse(store, account, resource))


async def account_names(store: Store, after: str = "", limit: int | None = None) -> list[str]:
    items = store.query(store.state, layout.DIRECTORY, after, page_size=limit and limit + 1)
    return [item["sk"] for item in await page(items, after, limit)]


async def list_accounts(store: Store, after: str = "", limit: int | None = None) -> list[Json]:
    """By name, from the one after `after`."""
    keys = [layout.purse_key(PurseId(name)) for name in await account_names(store, after, limit)]
    found = {item["pk"]: item for item in await store.get_many(store.state, keys)}
    # A purse that is missing reads as one with nothing in it, which is damaged.
    return await gather_bounded(_listed(store, found.get(key["pk"], key)) for key in keys)


async def list_resources(store: Store, account: str, after: str = "", limit: int | None = None) -> list[Json]:
    await read_purse(store, account)
    start = layout.purse_key(PurseId(account, after))["sk"] if after else ""
    items = await page(store.state_items(layout.partition(account), layout.RESOURCE_PREFIX, start), start, limit)
    return await gather_bounded(_listed(store, item) for item in items)


async def _listed(store: Store, item: Item) -> Json:
    """A purse that is damaged, or being rebuilt, must not hide the others: its row has only names and `trouble`."""
    try:
        purse = Purse.from_item(item)
    except Unavailable as error:
        return names_view(layout.purse_owner(item)) | {"trouble": str(error)}
    return await describe(store, purse)


async def page(items: AsyncIterator[Item], after: str, limit: int | None) -> list[Item]:
    """Up to `limit` items, less the one whose sort key is `after`."""
    taken = []
    async for item in items:
        if item["sk"] != after:
            taken.append(item)
        if len(taken) == limit:
            break
    return taken
