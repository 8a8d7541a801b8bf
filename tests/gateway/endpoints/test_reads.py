"""Credits, usage and receipts: who sees what, what each costs, and how often it may be asked."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from farebox.gateway.endpoints import generations, reading
from farebox.ledger.refunds import refund_charge
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.terms import Limit
from farebox.ledger.usage import rows
from farebox.operations import credit
from farebox.operations.terms import Amendment, amend
from tests.gateway.endpoints.test_usage_rows import daily, open_two_years_ago, put
from tests.support.requests import error_of

CREDITS = "/v1/credits"
FREE_CALLS = [
    ("GET", CREDITS),
    ("GET", "/v1/usage"),
    ("GET", "/v1/models"),
    ("GET", "/v1/models/fake/small"),
    ("GET", "/v1/generations"),
    ("GET", "/v1/generations/gen_1"),
    ("POST", "/v1/generations/gen_1/cancel"),
    ("POST", "/v1/uploads"),
    ("GET", "/v1/keys"),
    ("DELETE", "/v1/keys/key_1"),
]


def limit(books, resource, kind, amount, period=None):
    books.run(amend, "acme", resource, Amendment({kind: [Limit(kind, Decimal(amount), period)]}))


def statuses(gateway, key, count):
    return [gateway.call(CREDITS, key=key).status for _ in range(count)]


def pages(counted, key, query):
    found = [counted.call(f"/v1/generations?{query}", key=key).json]
    while found[-1]["has_more"]:
        found.append(counted.call(f"/v1/generations?{query}&cursor={found[-1]['next_cursor']}", key=key).json)
    return found


def ids_in(found):
    return [receipt["id"] for page in found for receipt in page["data"]]


def test_a_key_with_a_budget_learns_nothing_of_the_accounts_money(books, counted):
    key, sibling = books.open("acme", "app"), books.open("acme")
    limit(books, None, "spend_cap", 7, "day")
    books.run(amend, "acme", None, Amendment(overdraft_usd=Decimal(3)))
    budgets = [Limit("budget", Decimal(2), "day"), Limit("budget", Decimal("0.5"))]
    books.run(amend, "acme", "app", Amendment({"budget": budgets}))
    left = Decimal("0.5") - books.charge(key).charge_usd
    held = books.hold(key).usd
    funds = counted.call(CREDITS, key=key).json
    amounts = [Decimal(funds[f"{name}_usd"]) for name in ("balance", "held", "available", "overdraft")]
    assert amounts == [left, held, left - held, 0]
    assert {funds["scope"], *(each["scope"] for each in funds["limits"])} == {"resource"}

    books.charge(sibling)
    books.hold(sibling)
    assert counted.call(CREDITS, key=key).json == funds
    assert counted.call(CREDITS, key=sibling).json.items() >= {("scope", "account"), ("overdraft_usd", "3.00")}


def test_nor_does_a_teams_member_that_has_no_budget(counted, manager):
    key = counted.call("/v1/keys", {"resource": "ann"}, key=manager).json["key"]
    funds = counted.call(CREDITS, key=key).json
    assert (funds["scope"], funds["balance_usd"], funds["available_usd"], funds["limits"]) == (
        "resource",
        None,
        None,
        [],
    )


def test_a_spent_budget_gets_no_upload(books, counted, monkeypatch):
    monkeypatch.setenv("FAREBOX_UPLOAD_BUCKET", "uploads")
    key = books.open("acme", "app")
    limit(books, "app", "budget", 0)
    assert error_of(counted.call("/v1/uploads", {"bytes": 9}, key=key)) == (402, "budget_exceeded", None)


def test_credits_and_usage_take_a_few_calls_at_500_holds_on_an_old_account(books, counted):
    key = open_two_years_ago(books)
    put(books, rows.items_of(daily(730)))
    for _ in range(500):
        books.hold(key)
    books.deliver()
    counted.call(CREDITS, key=key)
    assert counted.call(CREDITS, key=key).json["held_usd"] == "5.00"
    assert books.calls.total() <= 4
    assert len(counted.call("/v1/usage", key=key).json["rows"]) == 730
    assert books.calls.total() <= 12


def test_credits_show_what_expires_when_but_not_to_a_key_with_a_budget(books, counted):
    key, rationed, ends_ms = books.open("acme"), books.open("acme", "app"), books.store.now_ms() + 3_600_000
    limit(books, "app", "budget", 1)
    books.run(credit.grant, "acme", 2 * 10**9, "trial", expires_ms=ends_ms)
    assert counted.call(CREDITS, key=key).json["expiring"] == [{"amount_usd": "2.00", "expires_at": iso(ends_ms)}]
    assert counted.call(CREDITS, key=rationed).json["expiring"] == []


def test_reads_have_a_limit_by_default_across_gateways_and_a_refusal_then_costs_no_call(books, new_gateway):
    key, neighbour, one, other = books.open("acme"), books.open("acme"), new_gateway(), new_gateway()
    assert statuses(one, key, 150) + statuses(other, key, 150) == [200] * reading.READS_PER_MINUTE
    assert statuses(one, key, 1) == [429]
    for method, path in FREE_CALLS:
        refused = one.call(path, key=key, method=method)
        assert error_of(refused) == (429, "rate_limit_exceeded", None) and not books.calls
    assert books.hold(key) and statuses(one, neighbour, 1) == [200]
    books.offset_ms += int(refused.headers["retry-after"]) * 1000
    assert statuses(one, key, 1) == [200]


@pytest.mark.parametrize(("method", "path"), FREE_CALLS)
def test_each_free_call_is_one_count(books, counted, manager, method, path):
    counted.call(path, key=manager, method=method)
    assert books.calls["UpdateItem"] == 1


@pytest.mark.parametrize(("rate", "reads"), [(1, 4), (6, 6), (12, 12)])
def test_the_operators_rate_sets_the_limit_and_polling_uses_none_of_it(books, counted, monkeypatch, rate, reads):
    monkeypatch.setattr(reading, "LEAST_READS_PER_MINUTE", 4)
    monkeypatch.setattr(reading, "READS_PER_MINUTE", 8)
    key = books.open("acme", "app")
    limit(books, "app", "requests", rate, "minute")
    assert statuses(counted, key, reads + 1) == [200] * reads + [429]
    assert all(books.hold(key) for _ in range(rate))


def test_a_customer_gets_no_more_reads_by_a_high_rate_or_by_more_keys(counted, manager, monkeypatch):
    body = {"rate_limits": [{"limit": 10**6, "period": "minute"}]}
    first, second = (counted.call("/v1/keys", body, key=manager).json["key"] for _ in range(2))
    for name, value in (("LEAST_READS", 1), ("READS", 3), ("MAKERS_READS", 5)):
        monkeypatch.setattr(reading, f"{name}_PER_MINUTE", value)
    assert statuses(counted, first, 6) == [200] * 3 + [429] * 3
    assert statuses(counted, second, 3) == [200, 200, 429]


def test_a_long_report_counts_for_more_and_has_an_end(books, counted, monkeypatch):
    key = open_two_years_ago(books)
    put(books, rows.items_of(daily(50)))
    monkeypatch.setattr(reading, "ITEMS_PER_READ", 10)
    assert counted.call("/v1/usage", key=key).status == 200 and books.calls["UpdateItem"] == 6
    monkeypatch.setattr(reading, "MAX_ITEMS", 40)
    assert "fewer months" in counted.call("/v1/usage", key=key).json["error"]["message"]


def test_a_managing_key_sees_all_resources_at_retail_and_other_keys_their_own(books, counted, manager):
    key = books.open("acme", "app")
    own, other = books.charge(key, tags={"user": "ann"}), books.charge(manager, provider="wholesaler")
    books.run(refund_charge, other, None)

    def resources(key, query=""):
        return [row["resource"] for row in counted.call(f"/v1/usage?by=resource&{query}", key=key).json["rows"]]

    assert (resources(manager), resources(manager, "resource=app"), resources(key)) == (
        ["app", "default"],
        ["app"],
        ["app"],
    )
    assert ids_in(pages(counted, key, "")) == ids_in(pages(counted, manager, "resource=app")) == [own.generation_id]
    assert counted.call(f"/v1/generations/{other.generation_id}", key=key).status == 404
    for path in ("/v1/usage", "/v1/generations"):
        assert error_of(counted.call(f"{path}?resource=default", key=key)) == (403, "permission_denied", "resource")

    receipts = [counted.call(f"/v1/generations/{each.generation_id}", key=manager).json for each in (other, own)]
    listed = counted.call("/v1/generations", key=manager)
    assert listed.json["data"] == receipts
    assert (Decimal(receipts[0]["refunded_usd"]), receipts[1]["tags"]) == (other.charge_usd, {"user": "ann"})
    shown = listed.body + counted.call("/v1/usage?by=provider,tag:user,key,team", key=manager).body
    assert not [word for word in (b"cost", b"margin", b"markup", b"wholesaler", b'"1.70"') if word in shown]


@pytest.mark.parametrize("by", ["account", "tag:", "tag:a b", "tag", ",".join(f"tag:{name}" for name in "abcdef")])
def test_usage_by_something_else_is_refused(counted, manager, by):
    assert error_of(counted.call(f"/v1/usage?by={by}", key=manager)) == (400, None, "by")


def test_generations_are_paged_newest_first_within_days(books, counted, manager):
    now, made = datetime.now(UTC), []
    for age in (3, 2, 2, 1):
        books.set_clock(now - timedelta(days=age, milliseconds=-100 * len(made)))
        made.insert(0, books.charge(manager).generation_id)
    books.set_clock(now)
    made.insert(0, books.hold(manager).generation_id)
    books.deliver()
    found = pages(counted, manager, "limit=2")
    assert (ids_in(found), len(found)) == (made, 3)
    assert [receipt["status"] for receipt in found[0]["data"]] == ["running", "settled"]
    day = (now - timedelta(days=2)).date()
    assert ids_in(pages(counted, manager, f"limit=1&since={day}&until={day}")) == made[2:4]
    assert ids_in(pages(counted, manager, "since=0001-01-01&until=9999-12-31")) == made
    assert ids_in(pages(counted, manager, "until=1960-01-01")) == []
    assert error_of(counted.call("/v1/generations?cursor=zz", key=manager)) == (400, None, "cursor")


def test_a_page_stops_among_other_resources_calls_and_its_cursor_names_none(books, counted, manager, monkeypatch):
    monkeypatch.setattr(generations, "MAX_EVENTS", 8)
    key, own = books.open("acme", "app"), []
    for _ in range(3):
        own.insert(0, books.charge(key).generation_id)
        for _ in range(7):
            books.offset_ms += 1
            books.charge(manager)
    books.deliver()
    found = pages(counted, key, "limit=2")
    assert ids_in(found) == own and found[0]["data"] == []
    assert {len(page["next_cursor"]) for page in found[:-1]} == {11}
