"""Two gateways under load for two minutes, killed at random, with the table out of reach at times."""

import http.client
import threading
import time
from collections import Counter
from decimal import Decimal
from random import Random

import pytest

from farebox.ledger.rules.clock import HOLD_LIFETIME_MS
from farebox.workers.sweeper import sweep
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.cli import run_cli
from tests.support.ledger import TableProxy, later
from tests.support.provider import Reply, Stall
from tests.support.requests import CHAT, DONE, at_once, chat, completion, delta, finish, usage_chunk
from tests.support.waiting import wait_until

SECONDS = 120
CALLERS = 8
MOST_CALLS_EACH = 5_000


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_each_completed_response_is_charged_once_whatever_dies(start_gateway, provider, new_account):
    account, random = new_account("1000"), Random(4)
    keys = [account.key, account.key_for("app", "--budget", "500/minute", "--budget", "900")]
    stream = Reply.sse(delta("a"), Stall(0.05), delta("b"), Stall(0.05), finish(), usage_chunk(), DONE)
    whole = Reply.json(completion(), before=[Stall(0.05)])
    provider.always(lambda request: stream if request.json["stream"] else whole)
    completed, faults, finished = [], Counter(), threading.Event()

    def keep_calling(index):
        for count in range(MOST_CALLS_EACH):
            if finished.is_set():
                return
            is_streamed = count % 2 == 0
            try:
                with gateways[index % 2].open_call(
                    CHAT, chat(stream=is_streamed), key=keys[index // 2 % 2]
                ) as response:
                    assert response.status in (200, 503)
                    # A stream counts as complete at its last frame, even if the connection then dies.
                    if response.status == 200 and (b"data: [DONE]\n" in response if is_streamed else response.read()):
                        completed.append(response.headers["x-farebox-generation-id"])
            except (OSError, http.client.HTTPException):
                time.sleep(0.05)

    with TableProxy() as tables:
        gateways = [start_gateway(env=tables.env) for _ in range(2)]
        callers = at_once(CALLERS, keep_calling)
        end = time.monotonic() + SECONDS
        try:
            while time.monotonic() < end:
                time.sleep(random.uniform(0.5, 2))
                fault = random.choice(["kill", "kill", "drop", "lose", "refuse", "verify"])
                faults[fault] += 1
                if fault == "kill":
                    victim = random.randrange(2)
                    gateways[victim].kill()
                    gateways[victim] = start_gateway(env=tables.env)
                elif fault == "verify":
                    assert run_cli("ledger", "verify", account.name).status == 0
                else:
                    tables.fault = lambda operation, body, fault=fault: fault
                    time.sleep(random.uniform(0.2, 3))
                    tables.fault = lambda operation, body: None
        finally:
            finished.set()
        for caller in callers:
            caller.result()

        provider.always(Reply.sse(*[delta("x" * 100_000)] * 200, finish(), usage_chunk(), DONE))
        with gateways[0].open_call(CHAT, chat(stream=True), key=account.key) as unread:
            completed.append(unread.headers["x-farebox-generation-id"])
            wait_until(
                lambda: "charge_usd" in gateways[1].call(f"/v1/generations/{completed[-1]}", key=account.key).json
            )

    later(HOLD_LIFETIME_MS / 1000 + 1, sweep)
    charged = [event for event in account.events() if "charge_usd" in event]
    print(
        f"{len(completed)} completed, {len(charged)} charged, {len(account.events('hold.expired'))} expired, {faults}"
    )
    assert len(completed) > 500
    assert len(faults) == 5
    assert len({event["generation_id"] for event in charged}) == len(charged) <= len(provider.requests)
    assert set(completed) <= {event["generation_id"] for event in charged}
    assert {Decimal(event["charge_usd"]) for event in charged} == {STANDARD_CHARGE_USD}
    assert len(account.charges()) == len(charged)
