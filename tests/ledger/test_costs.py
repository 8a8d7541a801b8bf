"""What refusals and busy accounts cost in calls and capacity units, and what stays exact all the same."""

import asyncio
from decimal import Decimal

import pytest

from farebox.ledger.callers import Callers
from farebox.ledger.holding import Stale
from farebox.ledger.rules.keys import hash_of, id_of
from farebox.ledger.rules.shortfall import Shortfall
from farebox.ledger.rules.terms import Limit
from farebox.ledger.settlement import current, ended
from farebox.operations import credit, keys
from farebox.operations.terms import Amendment, amend
from tests.support.purses import DOLLAR, budget

RATE = Amendment({"requests": [Limit("requests", Decimal(499), "day")]})


async def crowd(purses, key, holds, usd="0.01"):
    placed = []
    for _ in range(holds):
        purses.now_ms += 1
        placed.append(await purses.hold(key, usd))
    await purses.deliver()
    purses.usage.reset()
    return placed


async def storm(purses, gateways, key, rounds, callers=100):
    """Each caller tries again every tenth of a second."""
    codes = set()
    for _ in range(rounds):
        purses.now_ms += 100
        tries = (purses.refusal(gateways[index % len(gateways)], key) for index in range(callers))
        codes |= {refused.code for refused in await asyncio.gather(*tries)}
    return codes


@pytest.mark.parametrize(
    ("usd", "of_account", "of_resource", "holds", "code"),
    [
        ("100", None, None, 500, "too_many_open_requests"),
        ("100", RATE, None, 499, "rate_limit_exceeded"),
        ("100", None, RATE, 499, "rate_limit_exceeded"),
        ("4.99", None, None, 499, "credit_held"),
    ],
)
async def test_a_429_in_a_storm_costs_under_three_units(purses, usd, of_account, of_resource, holds, code):
    await purses.open(usd, of_account)
    key = await purses.key_for("app", of_resource)
    await crowd(purses, key, holds)
    assert await storm(purses, [purses.gateway()], key, rounds=40, callers=25) == {code}
    assert purses.units / 1_000 < 3


async def test_processes_that_serve_one_request_at_a_time_share_their_looks(purses):
    key = await purses.open("100")
    other = await purses.open("1", account="other")
    await crowd(purses, key, 500)
    sandboxes = [purses.gateway() for _ in range(20)]
    await storm(purses, sandboxes, key, rounds=1, callers=20)
    purses.usage.reset()
    await storm(purses, sandboxes, key, rounds=30, callers=20)
    assert purses.units / 600 < 3
    assert purses.usage.calls["Query"] <= 4

    await purses.callers.fresh(hash_of(other))
    purses.usage.reset()
    await purses.hold(other, "0.01")
    assert (purses.usage.calls, purses.units) == ({"UpdateItem": 1}, pytest.approx(2, abs=1))


async def test_a_storm_hides_no_top_up_revocation_or_402_and_no_end_for_over_a_second(purses):
    key = await purses.open("1")
    holds = await crowd(purses, key, 100)
    gateways = [purses.gateway(), purses.gateway()]

    async def outcomes():
        return ["admitted" if (each := await purses.refusal(one, key)).status == 502 else each.code for one in gateways]

    assert await storm(purses, gateways, key, rounds=2, callers=4) == {"credit_held"}
    await credit.grant(purses.store, "acme", DOLLAR, "top-up")
    assert await outcomes() == ["admitted"] * 2

    await credit.adjust(purses.store, "acme", -DOLLAR, "undone", "A test")
    assert await storm(purses, gateways, key, rounds=2, callers=4) == {"credit_held"}
    for hold in holds[:10]:
        await purses.end(hold, "0")
    purses.now_ms += 1_000
    assert await outcomes() == ["admitted"] * 2

    await crowd(purses, key, 1, "0.1")
    assert await storm(purses, gateways, key, rounds=2, callers=4) == {"credit_held"}
    await credit.adjust(purses.store, "acme", -DOLLAR, "emptied", "A test")
    assert await outcomes() == ["insufficient_credit"] * 2

    await credit.grant(purses.store, "acme", DOLLAR, "refilled")
    assert await storm(purses, gateways, key, rounds=2, callers=4) == {"credit_held"}
    await keys.revoke_key(purses.store, id_of(hash_of(key)))
    assert await outcomes() == ["invalid_api_key"] * 2


async def test_one_request_after_another_is_served_in_the_last_place_of_a_crowded_purse(purses):
    loud = await purses.open("100", Amendment(max_open_holds=60))
    quiet = await purses.key_for("quiet")
    await crowd(purses, loud, 59)
    gateways = [purses.gateway(), purses.gateway()]
    for turn in range(6):
        hold = await purses.hold(quiet, "0.01", crowds=gateways[turn % 2].crowds)
        assert await storm(purses, gateways, loud, rounds=1, callers=2) == {"too_many_open_requests"}
        await purses.end(hold, "0.001")


async def test_current_funds_at_500_holds_take_one_call(purses):
    key = await purses.open("100")
    holds = await crowd(purses, key, 500)
    for hold in holds[::50]:
        await purses.end(hold, "0.002")
    account = await purses.store.purse("acme")
    purses.usage.reset()
    account = await current(purses.store, account)
    assert (account.credit.left, account.open_holds) == (99_980_000_000, 490)
    assert purses.usage.calls == {"Query": 1}
    assert purses.units < 60


async def test_ends_are_found_among_many_other_events_without_reading_them_all(purses):
    key = await purses.open("100")
    old = await crowd(purses, key, 12)
    for _ in range(200):
        purses.now_ms += 1
        await purses.spend(key, "0.001")
    new = await crowd(purses, key, 12)
    for hold in (old[0], old[-1], new[0], new[-1]):
        await purses.end(hold, "0.001")
    account = await purses.store.purse("acme")
    purses.usage.reset()
    assert [end.id for end in await ended(purses.store, account)] == [
        hold.placed.id for hold in (old[0], old[-1], new[0], new[-1])
    ]
    assert purses.units < 30


@pytest.mark.parametrize("at_once", [True, False])
async def test_200_streams_on_an_overdraft_take_a_few_calls_each(purses, at_once):
    key = await purses.open("0.01", Amendment(overdraft_usd=Decimal(50)))
    crowds = purses.gateway().crowds
    await purses.callers.fresh(hash_of(key))
    purses.usage.reset()
    streams = [purses.hold(key, "0.02", crowds=crowds) for _ in range(200)]
    _ = await asyncio.gather(*streams) if at_once else [await stream for stream in streams]
    assert purses.usage.calls.total() <= 4 * 200
    assert sum(purses.usage.read_units.values()) <= 5 * 200


async def test_an_empty_account_whose_resource_has_a_budget_writes_no_events(purses):
    await purses.open()
    key = await purses.key_for("app", budget("50/day"))
    before = await purses.events()
    assert await storm(purses, [purses.gateway()], key, rounds=10, callers=20) == {"insufficient_credit"}
    await purses.deliver()
    assert await purses.events() == before
    assert (await purses.show("app"))["limits"][0]["available_usd"] == "50.00"
    await purses.check()


async def test_a_revocation_before_every_table_call_stops_no_other_key(purses):
    await purses.open("100")
    key = await purses.key_for("app", budget("50/day"))
    doomed = [(await keys.create_key(purses.store, "acme", "app"))["id"] for _ in range(150)]
    gateway, call = purses.gateway(), purses.call

    async def revoke_first(operation, request):
        purses.call = call
        await keys.revoke_key(purses.store, doomed.pop())
        purses.call = revoke_first
        return await call(operation, request)

    purses.call = revoke_first
    for _ in range(10):
        assert (await purses.refusal(gateway, key)).status == 502


async def test_a_revocation_reaches_a_cached_key_however_many_changes_follow_it(purses):
    others = [await purses.open("100")] + [(await keys.create_key(purses.store, "acme"))["key"] for _ in range(40)]
    for later_changes in (0, 15, 16, 17):
        key = (await keys.create_key(purses.store, "acme"))["key"]
        await purses.hold(key, "0.01")
        await keys.revoke_key(purses.store, id_of(hash_of(key)))
        for index in range(later_changes):
            await keys.update_key(purses.store, id_of(hash_of(others[index])), name=f"after {later_changes}")
        with pytest.raises(Stale):
            await purses.hold(key, "0.01")


async def test_revoking_a_managing_key_reaches_the_cached_keys_that_it_made(purses):
    await purses.open("100")
    maker = await keys.create_key(purses.store, "acme", manage=True)
    made = (await keys.create_key(purses.store, "acme", made_by=maker["id"]))["key"]
    await purses.hold(made, "0.01")
    await keys.revoke_key(purses.store, maker["id"])
    with pytest.raises(Stale):
        await purses.hold(made, "0.01")
    assert (await Callers(purses.store).fresh(hash_of(made))).key.status(purses.now_ms) == "revoked"


async def test_new_keys_resources_and_members_cost_a_cached_caller_nothing(purses):
    key = await purses.open("100")
    await amend(purses.store, "acme", "default", budget("50"))
    await purses.hold(key, "0.01")
    for index in range(40):
        await purses.key_for(f"user-{index}", budget("1", parent="default"))
    purses.usage.reset()
    await purses.hold(key, "0.01")
    assert purses.usage.calls == {"UpdateItem": 2}


async def test_a_refusal_by_the_account_gives_the_resource_its_request_back(purses):
    await purses.open("1")
    key = await purses.key_for("app", RATE)
    with pytest.raises(Shortfall):
        await purses.hold(key, "2")
    assert (await purses.show("app"))["limits"][0]["available"] == 499
