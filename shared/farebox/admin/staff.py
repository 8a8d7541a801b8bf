"""An account's staff list."""

import time
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Response
from pydantic import Base64Bytes, BaseModel, Field

from farebox.admin.bodies import Body
from farebox.admin.fields import PathName, Tables
from farebox.admin.idempotency import derive_secret
from farebox.errors import Invalid
from farebox.operations import Json
from farebox.operations.staff.applying import apply_plan
from farebox.operations.staff.new_keys import derived_keys, derived_secret
from farebox.operations.staff.planning import plan_list
from farebox.operations.staff.roster import export_csv

router = APIRouter(prefix="/accounts/{account}/staff", tags=["staff"])

WORKING_SECONDS = 20  # Well within the function's timeout, and most clients'.
_LISTED = 1_000  # Lambda's reply has a size limit.
_MISTAKES_NAMED = 5


class StaffList(Body):
    file_base64: Base64Bytes = Field(strict=False, description="The CSV or xlsx file.")
    dry_run: bool = Field(False, description="Give the plan, or every mistake, and change nothing.")
    prune: bool = Field(False, description="Suspend those who are not in the list.")
    issue_keys: bool = Field(False, description="Give a key to each person who has had none.")


class Mistake(BaseModel):
    row: int
    message: str


class Step(BaseModel):
    action: Literal["create", "update", "suspend"]
    name: str
    row: int | None
    changes: dict[str, dict[Literal["from", "to"], str | None]] = Field(description="By column.")
    key: bool


class NewKey(BaseModel):
    name: str
    key: str
    key_id: str


class StaffPlan(BaseModel):
    account: str
    mistakes: list[Mistake] = Field(description=f"The first {_LISTED}.")
    counts: dict[Literal["create", "update", "suspend", "unchanged", "keys"], int]
    steps: list[Step] = Field(description=f"The first {_LISTED}.")
    missing: list[str] = Field(description="Active, and not in the list.")
    notes: list[str]
    applied: bool = Field(description="Whether the resources now match. If time ran out, repeat the request.")
    keys: list[NewKey] = Field(description="Every live key that this Idempotency-Key has made.")


@router.get("", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
async def export_staff(store: Tables, account: PathName) -> Response:
    """The resources, as a list that applies cleanly."""
    return Response(await export_csv(store, account), media_type="text/csv")


@router.post("", response_model=StaffPlan)
async def apply_staff(
    store: Tables,
    account: PathName,
    body: StaffList,
    response: Response,
    idempotency_key: Annotated[
        str, Header(alias="Idempotency-Key", description="For `issue_keys`: a version 4 UUID. Guard it like the keys.")
    ] = "",
) -> Json:
    """Make the resources match a staff list. A repeat resumes, and returns the same keys."""
    stop_at = time.monotonic() + WORKING_SECONDS
    seed = (
        derive_secret(idempotency_key, f"{store.ledger} staff").encode()
        if body.issue_keys and not body.dry_run
        else b""
    )
    plan = await plan_list(store, account, body.file_base64, prune=body.prune, with_keys=body.issue_keys)
    view = plan.view()
    view |= {"mistakes": view["mistakes"][:_LISTED], "steps": view["steps"][:_LISTED], "applied": False, "keys": []}
    if body.dry_run:
        return view
    if view["mistakes"]:
        named = "; ".join(f"row {each['row']}: {each['message']}" for each in view["mistakes"][:_MISTAKES_NAMED])
        raise Invalid(f"nothing was changed, because the list has mistakes, which `dry_run` lists: {named}")
    view["applied"] = True
    async for done in apply_plan(store, plan, {name: derived_secret(seed, account, name) for name in plan.key_takers}):
        if done < len(plan.steps) and time.monotonic() > stop_at:
            view["applied"] = False
            break
    response.headers["cache-control"] = "no-store"
    return view | {"keys": await derived_keys(store, account, seed) if seed else []}
