"""What the files in events/ need from `farebox dev`: an account, its published key, and the way here."""

from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random
from typing import Any

from farebox.catalog import Catalog, build_catalog
from farebox.errors import Conflict
from farebox.ledger.callers import Callers
from farebox.ledger.connect import open_store
from farebox.ledger.holding import place_hold
from farebox.ledger.rules.clock import ms_of
from farebox.ledger.rules.keys import hash_of
from farebox.ledger.store import Store
from farebox.local import demo
from farebox.money import to_usd
from farebox.operations.accounts import create_account
from farebox.operations.catalog.toml_text import document_text
from farebox.operations.credit import grant
from farebox.operations.keys import create_key, update_key
from farebox.pricing.bill import make_bill
from farebox.wire.usage import Pass, Usage

ACCOUNT = "sample-events"
KEY = "fb_sample_works_only_with_farebox_dev"
DOCKER_HOST = "host.docker.internal"

_CREDIT_NANOS = 10**9
_HOLD_NANOS = 10**7
_OPENED_MS = ms_of("2026-01-01T00:00:00Z")


async def prepare_account(served: Catalog, demo_url: str) -> bool:
    """Returns whether there is one: it is opened only in a SAM project's folder.

    Anyone can read the key, so it may call only what the demo provider answers, whatever the catalog says.
    """
    harmless = [
        name
        for name in (demo.CHAT_MODEL, demo.EMBEDDING_MODEL)
        if name not in served.aliases and served.models[name].provider.base_url == f"{demo_url}/v1"
    ] or ["no model"]
    async with open_store() as store:
        # With this clock and these ids, every `dev` has the very events that events/settlement-batch.json holds.
        fixed = replace(store, now_ms=count(_OPENED_MS).__next__, random=Random(0))
        is_new = await store.purse(ACCOUNT) is None
        if is_new and not Path("samconfig.toml").exists():
            return False
        with suppress(Conflict):  # the user closed the account, or revoked the key
            if is_new:
                await create_account(fixed, ACCOUNT)
            await grant(fixed if is_new else store, ACCOUNT, _CREDIT_NANOS, "farebox-dev")
            key = await create_key(fixed if is_new else store, ACCOUNT, models=harmless, secret=KEY)
            if is_new:
                await _generate(fixed, build_catalog(demo.with_demo_models({}, demo_url)))
            await update_key(store, key["id"], models=harmless)
    return True


def sam_environment(cloud_env: dict[str, str], demo_url: str) -> dict[str, Any]:
    """For `sam local invoke --env-vars`. Its container sees only the bundle, so the catalog goes in a variable."""
    variables = {name: value for name, value in cloud_env.items() if name.startswith("FAREBOX_")} | demo.KEY_ENV
    variables["AWS_ENDPOINT_URL"] = _from_docker(cloud_env["AWS_ENDPOINT_URL"])
    variables["FAREBOX_CATALOG_TEXT"] = document_text(demo.with_demo_models({}, _from_docker(demo_url)))
    return {"Parameters": variables}


def _from_docker(url: str) -> str:
    return url.replace("127.0.0.1", DOCKER_HOST)


async def _generate(store: Store, catalog: Catalog) -> None:
    caller = await Callers(store).fresh(hash_of(KEY))
    assert caller
    hold = await place_hold(store, caller, _HOLD_NANOS, model=demo.CHAT_MODEL, protocol="chat", request_id="req_sample")
    bill = make_bill(catalog, catalog.models[demo.CHAT_MODEL], Usage([Pass({"input": 100, "output": 50})]))
    amounts = {"charge_usd": to_usd(bill.charge_nanos()), "cost_usd": to_usd(bill.cost_nanos())}
    await store.append(hold.settled(store.now_ms(), bill=bill, estimated=False, **amounts))
