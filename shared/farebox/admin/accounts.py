"""Accounts, their credit and their resources."""

from fastapi import APIRouter

from farebox.admin import bodies
from farebox.admin.fields import PathName, Status, Tables
from farebox.admin.paging import PAGE_SIZE, Cursor, PageSize, page_of, place_of
from farebox.admin.responses import (
    Account,
    AdvisedAccount,
    AdvisedResource,
    Balance,
    Movement,
    Page,
    Refunded,
    Resource,
    UnavailableAccount,
    UnavailableResource,
)
from farebox.money import to_nanos
from farebox.operations import Json, accounts, advice, credit
from farebox.operations.terms import Amendment, amend, boost, end_boosts

router = APIRouter(prefix="/accounts", tags=["accounts"])

_STATUSES: dict[str, Status] = {"suspend": "suspended", "resume": "active", "close": "closed"}


@router.get("", response_model=Page[Account | UnavailableAccount])
async def list_accounts(store: Tables, limit: PageSize = PAGE_SIZE, cursor: Cursor = None) -> Json:
    found = await accounts.list_accounts(store, place_of(cursor)[0], limit + 1)
    return page_of(found, limit, lambda view: [view["account"]])


@router.post("", response_model=AdvisedAccount, status_code=201)
async def create_account(store: Tables, body: bodies.NewAccount) -> Json:
    """A repeat returns the account. The same name with other settings is a conflict."""
    settings = body.amendment()
    created = await accounts.create_account(store, body.name, settings, exist_ok=True)
    return created | {"warnings": await advice.on_models(store, created, settings)}


@router.get("/{account}", response_model=Account)
async def show_account(store: Tables, account: PathName) -> Json:
    return await accounts.show(store, account)


@router.patch("/{account}", response_model=AdvisedAccount)
async def update_account(store: Tables, account: PathName, body: bodies.AccountSettings) -> Json:
    settings = body.amendment()
    updated = await amend(store, account, None, settings)
    return updated | {"warnings": await advice.on_models(store, updated, settings)}


@router.get("/{account}/balance", response_model=Balance)
async def show_balance(store: Tables, account: PathName) -> Json:
    return await accounts.show(store, account)


@router.post("/{account}/grants", response_model=Movement)
async def grant_credit(store: Tables, account: PathName, body: bodies.Grant) -> Json:
    """The same reference with another amount or expiry is a conflict."""
    return await credit.grant(store, account, to_nanos(body.amount_usd), body.reference, body.expires_at)


@router.post("/{account}/adjustments", response_model=Movement)
async def adjust_credit(store: Tables, account: PathName, body: bodies.Adjustment) -> Json:
    """A negative amount takes credit away, even to below zero or from a closed account."""
    return await credit.adjust(store, account, to_nanos(body.amount_usd), body.reference, body.reason, body.grant)


@router.post("/{account}/generations/{generation_id}/refund", response_model=Refunded)
async def refund_generation(
    store: Tables, account: PathName, generation_id: PathName, body: bodies.Refund | None = None
) -> Json:
    """Gives the whole charge back, once. A generation that is running, or was charged nothing, is a conflict."""
    return await credit.refund(store, generation_id, account, body.reason if body else None)


@router.get("/{account}/resources", response_model=Page[Resource | UnavailableResource])
async def list_resources(store: Tables, account: PathName, limit: PageSize = PAGE_SIZE, cursor: Cursor = None) -> Json:
    found = await accounts.list_resources(store, account, place_of(cursor)[0], limit + 1)
    return page_of(found, limit, lambda view: [view["resource"]])


@router.post("/{account}/resources", response_model=AdvisedResource, status_code=201)
async def create_resource(store: Tables, account: PathName, body: bodies.NewResource) -> Json:
    """A repeat returns the resource. The same name with other settings is a conflict."""
    settings = body.amendment()
    created = await accounts.create_resource(store, account, body.name, settings, exist_ok=True)
    return created | {"warnings": await advice.on_models(store, created, settings)}


@router.get("/{account}/resources/{resource}", response_model=Resource)
async def show_resource(store: Tables, account: PathName, resource: PathName) -> Json:
    return await accounts.show(store, account, resource)


@router.patch("/{account}/resources/{resource}", response_model=AdvisedResource)
async def update_resource(store: Tables, account: PathName, resource: PathName, body: bodies.ResourceSettings) -> Json:
    settings = body.amendment()
    updated = await amend(store, account, resource, settings)
    return updated | {"warnings": await advice.on_models(store, updated, settings)}


@router.post("/{account}/resources/{resource}/boosts", response_model=Resource)
async def boost_resource(store: Tables, account: PathName, resource: PathName, body: bodies.Boost) -> Json:
    """Raises each of its budgets until then. Boosts add up, but the same amount and end again changes nothing."""
    return await boost(store, account, resource, to_nanos(body.amount_usd), body.until)


@router.delete("/{account}/resources/{resource}/boosts", response_model=Resource)
async def end_resource_boosts(store: Tables, account: PathName, resource: PathName) -> Json:
    return await end_boosts(store, account, resource)


def _add_lifecycle(action: str, status: Status) -> None:
    @router.post(f"/{{account}}/{action}", response_model=Account, name=f"{action}_account")
    async def of_account(store: Tables, account: PathName, body: bodies.Body | None = None) -> Json:
        return await amend(store, account, None, Amendment(status=status))

    @router.post(f"/{{account}}/resources/{{resource}}/{action}", response_model=Resource, name=f"{action}_resource")
    async def of_resource(
        store: Tables, account: PathName, resource: PathName, body: bodies.Body | None = None
    ) -> Json:
        return await amend(store, account, resource, Amendment(status=status))


for _action, _status in _STATUSES.items():
    _add_lifecycle(_action, _status)
