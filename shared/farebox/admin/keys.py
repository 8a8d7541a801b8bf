"""The keys that callers present."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from farebox.admin import bodies
from farebox.admin.fields import PathName, Tables
from farebox.admin.idempotency import derive_secret
from farebox.admin.paging import PAGE_SIZE, Cursor, PageSize, page_of, place_of
from farebox.admin.responses import AdvisedKey, IssuedKey, Key, Page
from farebox.errors import Conflict
from farebox.operations import Json, advice, keys
from farebox.operations.parsing import parse_instant

router = APIRouter(tags=["keys"])

IdempotencyKey = Annotated[
    str, Header(alias="Idempotency-Key", description="A new version 4 UUID. Guard it like the key, which it yields.")
]


@router.post("/accounts/{account}/keys", response_model=IssuedKey, status_code=201)
async def create_key(
    store: Tables, account: PathName, body: bodies.NewKey, idempotency_key: IdempotencyKey, response: Response
) -> Json:
    """A repeat returns the same key and secret. The same Idempotency-Key with other settings is a conflict."""
    secret = derive_secret(idempotency_key, store.ledger)
    key = await keys.create_key(
        store,
        account,
        body.resource,
        name=body.name,
        models=body.models,
        expires_ms=body.expires_at,
        secret=secret,
        manage=body.manage,
    )
    expires_ms = key["expires_at"] and parse_instant(key["expires_at"])
    made_with = (key["name"], key["models"] and tuple(key["models"]), expires_ms, key["manage"])
    if made_with != (body.name, body.models, body.expires_at, body.manage):
        raise Conflict(f"this Idempotency-Key made {key['id']}, which has other settings: send a new one")
    if key["status"] != "active":
        raise Conflict(f"this Idempotency-Key made {key['id']}, which is {key['status']}: send a new one")
    response.headers["cache-control"] = "no-store"
    return key | {"warnings": await advice.on_key_models(store, key)}


@router.get("/accounts/{account}/keys", response_model=Page[Key])
async def list_keys(
    store: Tables,
    account: PathName,
    expired: Annotated[bool, Query(description="Also list those that have expired.")] = False,
    limit: PageSize = PAGE_SIZE,
    cursor: Cursor = None,
) -> Json:
    found = await keys.list_keys(store, account, place_of(cursor)[0], limit + 1, expired=expired)
    return page_of(found, limit, lambda view: [view["id"]])


@router.get("/keys/{key_id}", response_model=Key)
async def show_key(store: Tables, key_id: PathName) -> Json:
    return await keys.show_key(store, key_id)


@router.patch("/keys/{key_id}", response_model=AdvisedKey)
async def update_key(store: Tables, key_id: PathName, body: bodies.KeySettings) -> Json:
    """A field that is left out keeps its value, and null clears it."""
    key = await keys.update_key(
        store, key_id, name=body.given("name"), models=body.given("models"), expires_ms=body.given("expires_at")
    )
    return key | {"warnings": await advice.on_key_models(store, key) if body.models else []}


@router.post("/keys/{key_id}/revoke", response_model=Key)
async def revoke_key(store: Tables, key_id: PathName, body: bodies.Body | None = None) -> Json:
    return await keys.revoke_key(store, key_id)
