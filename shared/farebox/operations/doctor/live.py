"""`doctor --live`: one cheap call and a few free ones, from an account that is closed afterwards."""

import asyncio
import os
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import httpx2

from farebox.errors import Invalid, Unavailable
from farebox.ledger.changes import read_purse
from farebox.ledger.connect import open_store
from farebox.ledger.rules.clock import SECOND_MS
from farebox.ledger.rules.events import GenerationSettled, HoldPlaced
from farebox.ledger.store import Store
from farebox.ledger.views import Json, generation_events
from farebox.money import dollars
from farebox.operations import accounts, credit, keys
from farebox.operations.aws import Stack, read_stack
from farebox.operations.doctor import front_door
from farebox.operations.doctor.checks import Finding
from farebox.operations.doctor.front_door import FrontDoor
from farebox.operations.parsing import parse_nanos
from farebox.operations.terms import Amendment, amend

SETTLEMENT_SECONDS = 30

_CREDIT_NANOS = parse_nanos("1")
_KEY_LIFETIME_MS = 600 * SECOND_MS  # In case the command is killed before it closes the account.
_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Deployment:
    url: str
    admin_url: str | None = None
    cors_origins: list[str] = field(default_factory=list)
    is_buffered_by_choice: bool = False


def find_deployment(stack_name: str | None, url: str | None) -> Deployment:
    """With a `url`, that gateway alone is checked."""
    stack = read_stack(stack_name) if stack_name else Stack({}, {})
    address = url or stack.outputs.get("GatewayUrl")
    if not address or not re.fullmatch(r"https?://[\w.:\[\]-]+(/\S*)?", address):
        raise Invalid("--live needs the gateway's address: give --stack NAME, --local or --url https://HOST")
    origins = stack.parameters.get("CorsOrigins", os.environ.get("FAREBOX_CORS_ORIGINS", ""))
    return Deployment(
        address.rstrip("/").removesuffix("/v1"),
        None if url else stack.outputs["AdminUrl"],
        origins.replace(",", " ").split(),
        stack.parameters.get("GatewayAdapter") == "mangum",
    )


async def examine_live(deployment: Deployment, model_id: str | None) -> list[Finding]:
    async with (
        open_store() as store,
        httpx2.AsyncClient() as http,
        _throwaway_account(store) as (account, key),
    ):
        door = FrontDoor(http, deployment.url, key)
        try:
            listing = await door.ask("/v1/models")
        except Unavailable as error:
            fix = "Check the address. A custom domain needs a DNS record that points to the stack's DomainTarget."
            return [Finding("gateway", "failure", str(error), fix)]
        if "data" not in listing.json:
            return [Finding("gateway", "failure", f"GET /v1/models got {listing}", _remedy(listing.status))]

        findings = [Finding("gateway", "ok", f"{deployment.url} takes a new key of the account {account}")]
        model = _chosen(listing.json["data"], model_id)
        if model:
            findings += await _check_call(store, door, account, model, deployment.is_buffered_by_choice)
            findings.append(await _attempt("model name with %2F", front_door.check_model_name, door, model["id"]))
        else:
            fix = "Run `farebox secret set PROVIDER` and wait 10 s, or give a --model that GET /v1/models lists."
            findings.append(Finding("call", "failure", f"the gateway cannot serve {model_id or 'any text model'}", fix))
        if admin_url := deployment.admin_url:
            check = "account name with %2F"
            findings.append(await _attempt(check, front_door.check_account_name, door, admin_url, account))
        return [
            *findings,
            await _attempt("upload", front_door.check_upload, door),
            await _attempt("compressed body", front_door.check_compression, door),
            await _attempt("CORS", front_door.check_cors, door, deployment.cors_origins),
        ]


@asynccontextmanager
async def _throwaway_account(store: Store) -> AsyncIterator[tuple[str, str]]:
    """Its name and a key. It ends closed and empty, so that it adds nothing to what the operator owes."""
    name = f"doctor/{secrets.token_hex(4)}"
    await accounts.create_account(store, name)
    try:
        await credit.grant(store, name, _CREDIT_NANOS, "doctor")
        yield name, (await keys.create_key(store, name, expires_ms=store.now_ms() + _KEY_LIFETIME_MS))["key"]
    finally:
        closed = await amend(store, name, None, Amendment(status="closed"))
        if left := parse_nanos(closed["balance_usd"]):
            await credit.adjust(store, name, -left, "doctor-done", "Credit that `farebox doctor --live` did not use")


def _remedy(status: int) -> str:
    return {
        401: "This gateway uses other tables, or something on the way drops the Authorization header.",
        403: "AWS refused it: see the WAF's rules, the function URL's permissions, or the domain's mapping.",
        429: "Lambda has no concurrency to spare: see the GatewayConcurrency parameter and the region's quota.",
    }.get(status, "Read the gateway's log; the runbook's GatewayFailing has the usual causes.")


def _chosen(models: list[Json], model_id: str | None) -> Json | None:
    return front_door.cheapest_model([model for model in models if model_id in (None, model["id"])])


async def _attempt(check: str, run: Callable[..., Awaitable[Finding]], *arguments: object) -> Finding:
    try:
        return await run(check, *arguments)
    except Unavailable as error:
        return Finding(check, "failure", str(error), "Check the network between here and there, and the gateway's log.")


async def _check_call(store: Store, door: FrontDoor, account: str, model: Json, is_buffered: bool) -> list[Finding]:
    fix = "Check the provider's key and your credit there, read the gateway's log, or try another --model."
    try:
        reply = await front_door.stream_a_reply(door, model)
    except Unavailable as error:
        return [Finding("call", "failure", f"{model['id']}: {error}", fix)]
    generation_id = reply.headers.get("x-farebox-generation-id")
    if reply.status != 200 or not generation_id:
        return [Finding("call", "failure", f"{model['id']} got {reply}", fix)]
    return [
        Finding("call", "ok", f"{model['id']} answered, as {generation_id}"),
        front_door.judge_streaming(reply, is_buffered),
        await _check_charge(store, account, generation_id),
    ]


async def _check_charge(store: Store, account: str, generation_id: str) -> Finding:
    """Nothing here applies an event, so what changes in the tables is the settlement function's work."""
    check = "charge"
    for _ in range(int(SETTLEMENT_SECONDS / _POLL_SECONDS)):
        events = await generation_events(store, account, generation_id)
        end = next((event for event in events if isinstance(event, GenerationSettled)), None)
        if not end or end.estimated:
            fix = f"Run `farebox explain {generation_id}`, and check the model's entry in the catalog."
            return Finding(check, "failure", "the call was not charged from usage that the provider reported", fix)
        charge, purse = end.charge_nanos, await read_purse(store, account)
        is_applied = not purse.holds and purse.credit.left == _CREDIT_NANOS - charge
        if is_applied and isinstance(events[0], HoldPlaced):
            return Finding(check, "ok", f"{dollars(charge)} was settled through both streams")
        await asyncio.sleep(_POLL_SECONDS)
    stream = "State" if is_applied else "Ledger"
    fix = "Read the settlement function's log, and see that its stream mappings are enabled. New ones take a minute."
    return Finding(check, "failure", f"the {stream} table's stream was not settled in {SETTLEMENT_SECONDS} s", fix)
