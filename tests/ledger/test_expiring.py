"""Credit that expires."""

from decimal import Decimal
from itertools import permutations

import pytest

from farebox.dynamo.protocol import from_wire
from farebox.errors import Conflict, Invalid, NotFound
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import DAY_MS, iso
from farebox.ledger.rules.events import to_item
from farebox.ledger.rules.purse import Purse
from farebox.ledger.rules.shortfall import Shortfall
from farebox.ledger.settlement import settle_now
from farebox.operations import credit, repair
from farebox.operations.terms import Amendment
from farebox.workers.crossings import crossings
from tests.support.purses import DOLLAR, HOUR_MS, Purses

MINUTE_MS = 60_000


async def grant(purses, usd, reference, lasts_ms):
    return await credit.grant(purses.store, "acme", usd * DOLLAR, reference, purses.now_ms + lasts_ms)


async def undo(purses, usd, reference):
    result = await credit.adjust(purses.store, "acme", usd * DOLLAR, reference, "A refund", grant="plan")
    return result["amount_usd"]


async def funds(purses):
    shown = await purses.show()
    return shown["balance_usd"], [each["amount_usd"] for each in shown["expiring"]]


async def pass_time(purses, ms, *, is_swept):
    purses.now_ms += ms
    if is_swept:
        await purses.deliver()
        await purses.sweep()


async def test_charges_spend_the_soonest_to_expire_first_and_an_event_takes_the_rest(purses):
    key = await purses.open("10")
    await purses.spend(key, "1")
    await grant(purses, 20, "plan", 30 * DAY_MS)
    shown = await grant(purses, 5, "trial", DAY_MS)
    assert shown["expiring"][0] == {"amount_usd": "5.00", "expires_at": iso(purses.now_ms + DAY_MS)}
    await purses.spend(key, "7")
    assert await funds(purses) == ("27.00", ["18.00"])
    await pass_time(purses, 31 * DAY_MS, is_swept=True)
    expired = [(each["reference"], each["amount_usd"]) for each in await purses.events("credit.expired")]
    assert (expired, await funds(purses)) == ([("trial", 0), ("plan", -18)], ("9.00", []))
    await purses.check()


async def test_from_its_instant_it_admits_nothing_with_no_sweep_and_no_added_call(purses):
    key = await purses.open("1")
    await grant(purses, 5, "trial", MINUTE_MS)
    purses.now_ms += MINUTE_MS - 1
    running = await purses.hold(key, "6")
    purses.now_ms += 1
    await pass_time(purses, 0, is_swept=True)
    assert await purses.events("credit.expired") == []
    await purses.end(running, "4")
    await purses.deliver()
    purses.usage.reset()
    await purses.end(await purses.hold(key, "1"), "0")
    # Its cached figures lack the last charge, so only a hold this near the limit is sent twice.
    assert purses.usage.calls == {"UpdateItem": 2, "PutItem": 1}
    with pytest.raises(Shortfall):
        await purses.hold(key, "1.000000001")
    purses.usage.reset()
    await purses.end(await purses.hold(key, "1"), "0")
    assert purses.usage.calls == {"UpdateItem": 1, "PutItem": 1}
    assert await funds(purses) == ("1.00", [])
    await purses.check()


async def test_a_gateway_that_has_never_heard_of_a_grant_cannot_spend_it_after_its_end(purses):
    key = await purses.open("1")
    await purses.spend(key, "0.5")
    await grant(purses, 5, "trial", MINUTE_MS)
    purses.now_ms += MINUTE_MS
    with pytest.raises(Shortfall):
        await purses.hold(key, "1")


async def test_the_order_in_which_charges_are_applied_changes_nothing():
    for order in permutations(range(4)):
        purses = Purses()
        key = await purses.open("10")
        await grant(purses, 3, "first", 2 * MINUTE_MS)
        holds = [await purses.hold(key, "2")]
        for minute in range(3):
            purses.now_ms += MINUTE_MS
            if minute == 0:
                await grant(purses, 4, "second", 2 * MINUTE_MS)
            holds.append(await purses.hold(key, "1"))
        for index in order:
            await settle_now(purses.store, await purses.end(holds[index], ("2", "1", "1", "1")[index]))
            await purses.sweep()
        expired = {each["reference"]: each["amount_usd"] for each in await purses.events("credit.expired")}
        assert expired == {"first": 0, "second": -3}
        assert await funds(purses) == ("9.00", [])


@pytest.mark.parametrize("is_swept", [True, False])
async def test_a_grant_pays_a_debt_before_it_ends_and_no_later_top_up_does(purses, is_swept):
    await purses.open()
    await credit.adjust(purses.store, "acme", -2 * DOLLAR, "chargeback", "A dispute")
    await grant(purses, 5, "plan", HOUR_MS)
    assert await funds(purses) == ("3.00", ["3.00"])
    await pass_time(purses, HOUR_MS, is_swept=is_swept)
    assert await funds(purses) == ("0.00", [])
    await credit.grant(purses.store, "acme", 10 * DOLLAR, "top-up")
    assert await funds(purses) == ("10.00", [])
    await purses.check()


async def test_an_overdraft_does_not_serve_on_credit_that_has_expired(purses):
    key = await purses.open(None, Amendment(overdraft_usd=Decimal(10)))
    await grant(purses, 5, "trial", HOUR_MS)
    purses.now_ms += HOUR_MS
    with pytest.raises(Shortfall):
        await purses.hold(key, "1")


@pytest.mark.parametrize("is_swept", [True, False])
async def test_a_refund_gives_back_lasting_credit_but_not_a_trial_that_has_ended(purses, is_swept):
    key = await purses.open("10")
    await grant(purses, 5, "trial", HOUR_MS)
    await grant(purses, 1, "plan", DAY_MS)
    charges = [await purses.spend(key, usd) for usd in ("1", "3", "4")]
    await pass_time(purses, HOUR_MS, is_swept=is_swept)
    after = []
    for charge in charges:
        await credit.refund(purses.store, charge.generation_id, "acme")
        after.append(await funds(purses))
    assert after == [("9.00", []), ("11.00", ["1.00"]), ("11.00", ["1.00"])]
    await purses.check()


@pytest.mark.parametrize(("wait_ms", "is_swept"), [(0, False), (HOUR_MS, False), (HOUR_MS, True)])
async def test_undoing_a_plan_costs_only_what_was_spent_of_it(purses, wait_ms, is_swept):
    key = await purses.open("10")
    await grant(purses, 20, "plan", HOUR_MS)
    await purses.spend(key, "4")
    await pass_time(purses, wait_ms, is_swept=is_swept)
    await undo(purses, -10, "half")
    await undo(purses, -10, "other half")
    await undo(purses, -10, "other half")
    assert await funds(purses) == ("6.00", [])
    await undo(purses, 20, "dispute won")
    assert await funds(purses) == (("10.00", []) if wait_ms else ("26.00", ["16.00"]))
    await purses.check()


@pytest.mark.parametrize("is_swept", [True, False])
async def test_a_dispute_that_is_won_after_the_plans_end_makes_no_credit(purses, is_swept):
    key = await purses.open()
    await grant(purses, 20, "plan", HOUR_MS)
    await purses.spend(key, "4")
    await undo(purses, -20, "dispute")
    await pass_time(purses, HOUR_MS, is_swept=is_swept)
    for usd, reference, balance in ((20, "won", "0.00"), (-20, "refund", "-4.00")):
        await undo(purses, usd, reference)
        assert await funds(purses) == (balance, [])
    await purses.check()


@pytest.mark.parametrize("is_swept", [True, False])
async def test_a_refund_of_a_trial_that_has_ended_pays_no_debt(purses, is_swept):
    key = await purses.open()
    await grant(purses, 5, "trial", HOUR_MS)
    charge = await purses.spend(key, "5")
    await credit.adjust(purses.store, "acme", -3 * DOLLAR, "chargeback", "A dispute")
    await pass_time(purses, HOUR_MS, is_swept=is_swept)
    result = await credit.refund(purses.store, charge.generation_id, "acme")
    assert (result["balance_usd"], result["amount_usd"], result["forfeited_usd"]) == ("-3.00", "0.00", "5.00")
    await purses.check()


async def test_a_charge_that_comes_after_the_write_off_is_taken_from_lasting_credit_and_refunded_to_it(purses):
    key = await purses.open("10")
    await grant(purses, 5, "trial", MINUTE_MS)
    await purses.spend(key, "2")
    abandoned = await purses.hold(key, "1")
    await pass_time(purses, HOUR_MS, is_swept=True)
    await purses.end(abandoned, "1")
    assert await funds(purses) == ("9.00", [])
    assert (await credit.refund(purses.store, abandoned.generation_id, "acme"))["balance_usd"] == "10.00"
    await purses.check()


async def test_a_charge_from_a_gateway_that_knows_nothing_of_grants_is_not_lost(purses):
    key = await purses.open("10")
    running = await purses.hold(key, "1")  # Its stamp is as the last release wrote it.
    await grant(purses, 5, "trial", MINUTE_MS)
    assert to_item(await purses.end(running, "1"))["purses"] == {"account": {"version": 1, "number": 1}}
    await pass_time(purses, HOUR_MS, is_swept=True)
    assert await funds(purses) == ("9.00", [])
    await purses.check()


async def test_a_plain_adjustment_leaves_a_trial_alone(purses):
    await purses.open("10")
    await grant(purses, 5, "trial", HOUR_MS)
    await credit.adjust(purses.store, "acme", -10 * DOLLAR, "refund", "A refund", grant="opening")
    assert await funds(purses) == ("5.00", ["5.00"])


async def test_bad_grants_are_refused_and_a_repeat_changes_nothing_even_after_the_end(purses):
    await purses.open()
    for lasts_ms in (0, -HOUR_MS, 10**15):
        with pytest.raises(Invalid):
            await grant(purses, 5, "bad", lasts_ms)
    with pytest.raises(NotFound):
        await undo(purses, -1, "of no plan")
    for index in range(20):
        await grant(purses, 1, f"grant-{index}", HOUR_MS)
    for reference, lasts_ms in (("one too many", HOUR_MS), ("grant-0", DAY_MS)):
        with pytest.raises(Conflict):
            await grant(purses, 1, reference, lasts_ms)
    await pass_time(purses, HOUR_MS, is_swept=True)
    assert not (await grant(purses, 1, "grant-0", 0))["applied"]
    assert await funds(purses) == ("0.00", [])
    await purses.check()


async def test_grants_that_are_not_due_cost_a_sweep_nothing(purses):
    await purses.open()
    await purses.sweep()
    purses.usage.reset()
    await purses.sweep()
    idle = purses.usage.summary()
    await grant(purses, 5, "trial", 4 * DAY_MS)
    purses.usage.reset()
    await purses.sweep()
    assert purses.usage.summary() == idle


async def test_its_end_is_announced_three_days_ahead_and_then_the_empty_balance(purses):
    async def announced(after_ms):
        await pass_time(purses, after_ms, is_swept=True)
        changes = [record["dynamodb"] for record in await purses.deliver()]
        images = [
            [Purse.from_item(from_wire(change[side])) for side in ("OldImage", "NewImage")]
            for change in changes
            if layout.is_purse(from_wire(change["Keys"]))
        ]
        return {each.type: each.detail for old, new in images for each in crossings(old, new, purses.now_ms)}

    key = await purses.open()
    await grant(purses, 5, "trial", 4 * DAY_MS)
    ends_at = iso(purses.now_ms + 4 * DAY_MS)
    await purses.spend(key, "1")
    assert await announced(DAY_MS - 1) == {}
    detail = {"reference": "trial", "amount_usd": "4.00", "expires_at": ends_at, "balance_usd": "4.00"}
    assert await announced(1) == {"credit.expiring": detail}
    assert await announced(DAY_MS) == {}
    assert list(await announced(2 * DAY_MS)) == ["balance.exhausted"]


async def test_verify_finds_a_lost_reminder_and_rebuild_restores_it(purses):
    await purses.open()
    await grant(purses, 5, "trial", DAY_MS)
    await purses.store.write_state(deletes=[item async for item in purses.store.state_items(layout.DUE)])
    [verdict] = await repair.verify(purses.store, "acme")
    assert verdict.differences == ["the account: it has expiring credit that the sweeper cannot find"]
    await repair.rebuild_state(purses.store, "acme", wait=False)
    await pass_time(purses, DAY_MS, is_swept=True)
    assert [each["amount_usd"] for each in await purses.events("credit.expired")] == [-5]
