"""Teams, boosts and time zones, and what a rationed key may learn from a refusal."""

import asyncio
import re
from decimal import Decimal

import pytest

from farebox.errors import Conflict, Invalid, NotFound
from farebox.ledger.holding import Stale
from farebox.ledger.rules.shortfall import Shortfall
from farebox.ledger.rules.terms import Limit
from farebox.operations.terms import Amendment, LimitChange, amend, boost, end_boosts
from tests.support.purses import DOLLAR, HOUR_MS, budget


async def limit_of(purses, resource, *names):
    limit = (await purses.show(resource))["limits"][0]
    return tuple(limit.get(name) for name in names)


async def set_zone(purses, zone):
    return await amend(purses.store, "acme", None, Amendment(timezone=zone))


async def test_a_burst_fits_each_member_and_their_team_exactly(purses):
    await purses.open("100")
    await purses.key_for("platform", budget("10"))
    members = [await purses.key_for(name, budget("4", parent="platform")) for name in ("ada", "bo", "cy")]
    results = await asyncio.gather(*(purses.hold(key, "1") for key in members * 20), return_exceptions=True)
    holds = [each for each in results if not isinstance(each, Shortfall)]
    assert len(holds) == 10
    assert all(sum(hold.placed.resource == name for hold in holds) <= 4 for name in ("ada", "bo", "cy"))
    for hold in holds:
        await purses.end(hold, "0.5")
    assert await limit_of(purses, "platform", "spent_usd", "held_usd") == ("5.00", "0.00")
    await purses.check()


async def test_only_purses_with_limits_are_written_to_and_the_team_is_recorded_anyway(purses):
    await purses.open("100")
    await purses.key_for("free")
    await purses.key_for("capped", budget("10"))
    for team, writes in (("free", 1), ("capped", 2)):
        key = await purses.key_for(f"in-{team}", Amendment(parent=team))
        await purses.spend(key, "1")
        purses.usage.reset()
        assert (await purses.hold(key, "1")).placed.team == team
        assert purses.usage.calls == {"UpdateItem": writes}


async def test_a_member_moves_while_a_request_runs_and_the_old_team_pays_for_it(purses):
    await purses.open("100")
    for team in ("old", "new"):
        await purses.key_for(team, budget("10"))
    key = await purses.key_for("ada", Amendment(parent="old"))
    running = await purses.hold(key, "5")
    await amend(purses.store, "acme", "ada", Amendment(parent="new"))
    with pytest.raises(Stale):
        await purses.hold(key, "1")
    charges = [await purses.end(running, "3"), await purses.spend(key, "1")]
    assert [charge.team for charge in charges] == ["old", "new"]
    shown = [await purses.show(team) for team in ("old", "new")]
    assert [(each["members"], each["limits"][0]["spent_usd"]) for each in shown] == [(0, "3.00"), (1, "1.00")]
    await purses.check()


async def test_a_refusal_names_the_team_and_suspending_it_stops_a_cached_member(purses):
    await purses.open("100")
    await purses.key_for("platform", budget("0.001/day"))
    key, gateway = await purses.key_for("ada", budget("5/day", parent="platform")), purses.gateway()
    refused = await purses.refusal(gateway, key)
    assert refused.code == "budget_exceeded"
    assert "the team's budget of $0.001 per day (platform)" in refused.message
    await amend(purses.store, "acme", "platform", budget(status="suspended"))
    refused = await purses.refusal(gateway, key)
    assert (refused.code, "team is suspended" in refused.message) == ("resource_inactive", True)


async def test_teams_are_one_level_deep(purses):
    await purses.open()
    await purses.key_for("team")
    await purses.key_for("ada", Amendment(parent="team"))
    for resource, parent, error in (
        ("default", "ada", Conflict),
        ("team", "default", Conflict),
        ("default", "default", Invalid),
        ("default", "nobody", NotFound),
        (None, "team", Invalid),
    ):
        with pytest.raises(error):
            await amend(purses.store, "acme", resource, Amendment(parent=parent))
    await amend(purses.store, "acme", "ada", Amendment(parent=None))
    assert (await amend(purses.store, "acme", "team", Amendment(parent="ada")))["parent"] == "ada"
    await purses.check()


@pytest.mark.parametrize("settings", [budget("50"), Amendment(parent="default"), budget("50", fit_output=True)])
@pytest.mark.parametrize("is_capped", [False, True])
@pytest.mark.parametrize("is_held", [False, True])
async def test_a_refusal_tells_a_rationed_key_nothing_of_the_accounts_money(purses, settings, is_capped, is_held):
    """Two accounts that differ only in their money give the same words."""
    messages = set()
    for usd in ("0.0051", "0.0083") if is_held else ("0.0011", "0.0023"):
        purses = type(purses)()
        cap = Amendment({"spend_cap": [Limit("spend_cap", Decimal(usd), "day")]})
        owner = await (purses.open("100", cap) if is_capped else purses.open(usd))
        key = await purses.key_for("app", settings)
        if is_held:
            await purses.hold(owner, usd)
        ceiling = 1_000 if is_held and not settings.fit_output else 8_000
        refused = await purses.refusal(purses.gateway(), key, max_tokens=ceiling)
        assert refused.status in (402, 429)
        messages.add(refused.message)
        assert re.search(r"\$0\.00", (await purses.refusal(purses.gateway(), owner, max_tokens=ceiling)).message)
    assert len(messages) == 1


async def test_a_boost_raises_each_budget_in_every_window_and_ends_by_itself(purses):
    await purses.open("1000")
    key = await purses.key_for("ada", budget("10/day", "100/month"))
    await purses.spend(key, "10")
    until_ms = purses.now_ms + 24 * HOUR_MS
    for _ in range(2):
        shown = await boost(purses.store, "acme", "ada", 5 * DOLLAR, until_ms)
    assert [limit["limit_usd"] for limit in shown["limits"]] == ["15.00", "105.00"]
    assert shown["boosts"] == [{"amount_usd": "5.00", "until": "2027-03-11T12:00:00.000Z"}]
    await purses.spend(key, "5")
    purses.now_ms = until_ms - 1
    await purses.end(await purses.hold(key, "15"), "4")
    purses.now_ms = until_ms
    with pytest.raises(Shortfall):
        await purses.hold(key, "6.000000001")
    await purses.end(await purses.hold(key, "6"), "1")
    assert await limit_of(purses, "ada", "limit_usd", "spent_usd", "boost_usd") == ("10.00", "5.00", None)
    await purses.check()


async def test_a_boost_needs_a_budget_and_a_future_and_can_be_ended(purses):
    await purses.open()
    await purses.key_for("ada", budget("10"))
    for resource, usd, lasts_ms, error in (("default", 1, 1, Conflict), ("ada", 1, 0, Invalid), ("ada", 0, 1, Invalid)):
        with pytest.raises(error):
            await boost(purses.store, "acme", resource, usd * DOLLAR, purses.now_ms + lasts_ms)
    for usd in (1, 2):
        await boost(purses.store, "acme", "ada", usd * DOLLAR, purses.now_ms + HOUR_MS)
    await amend(purses.store, "acme", "ada", Amendment(limit_changes=[LimitChange("budget", Decimal(20))]))
    assert await limit_of(purses, "ada", "limit_usd", "boost_usd") == ("23.00", "3.00")
    assert (await end_boosts(purses.store, "acme", "ada"))["limits"][0]["limit_usd"] == "20.00"


@pytest.mark.parametrize(
    ("zone", "period", "moment", "resets_at"),
    [
        ("Europe/Berlin", "day", "2027-03-27T23:00:00Z", "2027-03-28T22:00"),  # 23 hours
        ("Europe/Berlin", "day", "2027-10-30T22:00:00Z", "2027-10-31T23:00"),  # 25 hours
        ("Europe/Berlin", "week", "2027-03-28T21:59:59Z", "2027-03-28T22:00"),
        ("America/Santiago", "day", "2027-09-04T12:00:00Z", "2027-09-05T04:00"),  # Its midnight is skipped.
        ("Asia/Kathmandu", "month", "2027-01-31T18:15:00Z", "2027-02-28T18:15"),
        ("Asia/Kolkata", "hour", "2027-01-31T18:15:00Z", "2027-01-31T19:00"),
    ],
)
async def test_windows_begin_at_the_accounts_midnight(purses, zone, period, moment, resets_at):
    purses.set_clock(moment)
    await purses.open("100", Amendment(timezone=zone))
    key = await purses.key_for("ada", budget(f"1/{period}"))
    await purses.spend(key, "1")
    assert await limit_of(purses, "ada", "resets_at") == (f"{resets_at}:00.000Z",)
    purses.set_clock(f"{resets_at}:00Z")
    purses.now_ms -= 1
    with pytest.raises(Shortfall):
        await purses.hold(key, "1")
    purses.now_ms += 1
    await purses.spend(key, "1")
    await purses.check()


async def test_no_series_of_zones_refills_a_window_sooner_than_it_would_have(purses):
    await purses.open("100")
    key = await purses.key_for("ada", budget("1/day"))
    await purses.spend(key, "1")
    for zone in ("Pacific/Kiritimati", "Asia/Tokyo", "Europe/Berlin", None, "Pacific/Auckland", "Europe/Berlin"):
        await set_zone(purses, zone)
        purses.now_ms += 2 * HOUR_MS - 1
        with pytest.raises(Shortfall):
            await purses.fresh_hold(key, "1")
    await purses.check()
    purses.set_clock("2027-03-12T12:00:00Z")
    assert await limit_of(purses, "ada", "available_usd", "resets_at") == ("1.00", "2027-03-12T23:00:00.000Z")


@pytest.mark.parametrize(
    ("zone", "is_used", "resets_at"),
    [
        ("Europe/Berlin", False, "2027-03-31T22:00"),
        ("Europe/Berlin", True, "2027-04-01T00:00"),
        ("America/New_York", True, "2027-04-01T04:00"),
    ],
)
async def test_a_month_ends_at_the_new_midnight_unless_that_would_refill_it_early(purses, zone, is_used, resets_at):
    await purses.open("100")
    key = await purses.key_for("ada", budget("5/month"))
    if is_used:
        await purses.spend(key, "1")
    assert (await set_zone(purses, zone.lower()))["timezone"] == zone
    assert await limit_of(purses, "ada", "resets_at") == (f"{resets_at}:00.000Z",)
    await purses.check()


@pytest.mark.parametrize(("name", "advice"), [("Berlin", "Europe/Berlin"), ("new york", "New_York"), ("../x", "like")])
async def test_an_unknown_zone_is_refused_with_the_likely_one(purses, name, advice):
    await purses.open()
    with pytest.raises(Invalid, match=advice):
        await set_zone(purses, name)
