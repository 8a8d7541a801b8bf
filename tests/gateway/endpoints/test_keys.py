"""/v1/keys: what a managing key can do, and all that it cannot."""

from decimal import Decimal

import pytest

from farebox.gateway.endpoints import keys as endpoint
from farebox.ledger.rules import layout
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.events import to_item
from farebox.ledger.rules.keys import Key
from farebox.ledger.rules.shortfall import Shortfall
from farebox.ledger.rules.terms import Limit
from farebox.operations import accounts, keys, repair
from farebox.operations.terms import Amendment, amend
from tests.support.requests import error_of

KEYS = "/v1/keys"
HOUR_MS = 3_600_000
A_DOLLAR = [{"limit_usd": "1"}]
FIVE_A_DAY = Amendment({"budget": [Limit("budget", Decimal(5), "day")]})


def resources(books, account="acme"):
    return {each["resource"]: each for each in books.run(accounts.list_resources, account)}


def model_ids(counted, key):
    return {model["id"] for model in counted.call("/v1/models", key=key).json["data"]}


def listed(counted, key, query=""):
    return {each["id"]: each["status"] for each in counted.call(f"{KEYS}?{query}", key=key).json["data"]}


def test_a_capped_key_is_one_call_and_disturbs_no_cached_caller(books, counted, manager):
    epoch, expires_at = books.run(lambda store: store.purse("acme")).epoch, iso(books.store.now_ms() + HOUR_MS)
    limits = {"budgets": [{"limit_usd": "0.25", "period": "day"}], "rate_limits": [{"limit": 9, "period": "minute"}]}
    made = counted.call(KEYS, limits | {"name": "tab", "models": ["fake/small"], "expires_at": expires_at}, key=manager)
    assert (made.status, made.headers["cache-control"]) == (201, "no-store")
    assert (made.json["resource"], made.json["manage"]) == (made.json["id"], False)
    funds = counted.call("/v1/credits", key=made.json["key"]).json
    assert (funds["balance_usd"], funds["expires_at"]) == ("0.25", expires_at)
    assert [limit["available"] for limit in funds["limits"] if limit["kind"] == "requests"] == [9]
    assert books.run(lambda store: store.purse("acme")).epoch == epoch
    assert not books.run(repair.verify)[0].differences
    books.run(repair.rebuild_state, wait=False)
    assert counted.call(KEYS, key=manager).status == 200
    assert counted.call(KEYS, key=made.json["key"]).status == 403


def test_a_key_with_no_settings_is_of_the_managing_keys_resource(counted, new_manager):
    assert counted.call(KEYS, b"", key=new_manager(resource="app")["key"]).json["resource"] == "app"


def test_other_keys_get_403(books, counted, manager):
    made = counted.call(KEYS, {}, key=manager).json
    for key in (books.open("acme"), made["key"]):
        for response in (
            counted.call(KEYS, key=key),
            counted.call(KEYS, {}, key=key),
            counted.call(f"{KEYS}/{made['id']}", key=key, method="DELETE"),
        ):
            assert error_of(response) == (403, "permission_denied", None)


@pytest.mark.parametrize(
    "body",
    [
        {"manage": True},
        {"made_by": None},
        {"account": "other"},
        {"parent": None},
        {"overdraft_usd": "100"},
        {"name": ""},
        {"name": "a\nb"},
        {"resource": ""},
        {"models": []},
        {"models": ["opnai/*"]},
        {"models": ["fake/small", "!fake/triple"]},
        {"expires_at": "2001-01-01T00:00:00Z"},
        {"expires_at": "2400-01-01T00:00:00"},
        {"budgets": [{"limit_usd": 1}]},
        {"budgets": [{"limit_usd": "-1"}]},
        {"budgets": [{"limit_usd": "NaN"}]},
        {"budgets": [{"limit_usd": "1", "since_ms": 10**14}]},
        {"budgets": A_DOLLAR * 2},
        {"rate_limits": [{"limit": 0}]},
        {"rate_limits": [{"limit": 10**17, "period": "minute"}]},
        {"rate_limits": [{"limit": 1, "period": "year"}]},
    ],
    ids=str,
)
def test_bad_settings_get_400_and_leave_nothing(books, counted, manager, body):
    (field,) = body
    param = field if field in endpoint.NewKey.__struct_fields__ else None
    assert error_of(counted.call(KEYS, {"resource": "new"} | body, key=manager)) == (400, None, param)
    assert (list(resources(books)), len(listed(counted, manager))) == (["default"], 2)


def test_bodies_that_are_no_settings(counted, manager):
    statuses = [counted.call(KEYS, body, key=manager).status for body in (b"{", b"[]", b'{"name":"\xff"}', b" " * 9000)]
    assert statuses == [400, 400, 400, 413]


def test_models_are_inherited_and_never_widened(counted, new_manager):
    manager = new_manager(models=["fake/small", "fake/r*", "profile/auto"])["key"]
    assert model_ids(counted, counted.call(KEYS, {}, key=manager).json["key"]) == model_ids(counted, manager)
    assert model_ids(counted, counted.call(KEYS, {"models": ["fake/ri*"]}, key=manager).json["key"]) == {"fake/rich"}
    # Alone, a profile's name allows all of its members.
    for wider in ("*", "fake/*", "fake/triple", "fake/[st]*", "profile/auto", "best"):
        assert error_of(counted.call(KEYS, {"models": [wider]}, key=manager)) == (403, "permission_denied", "models")


def test_no_key_outlives_its_maker(books, counted, new_manager):
    ends_ms = books.store.now_ms() + HOUR_MS
    manager = new_manager(expires_ms=ends_ms)["key"]
    assert counted.call(KEYS, {"expires_at": None}, key=manager).json["expires_at"] == iso(ends_ms)
    later = counted.call(KEYS, {"expires_at": iso(ends_ms + 1)}, key=manager)
    assert error_of(later) == (403, "permission_denied", "expires_at")


@pytest.mark.parametrize(
    "limits", [{"budgets": []}, {"budgets": [{"limit_usd": "6", "period": "day"}]}, {"budgets": A_DOLLAR}], ids=str
)
def test_a_resource_that_exists_is_never_changed(books, counted, manager, limits):
    before = books.run(accounts.create_resource, "acme", "app", FIVE_A_DAY)
    assert error_of(counted.call(KEYS, {"resource": "app"} | limits, key=manager)) == (409, "conflict", None)
    for agreeable in ({}, {"budgets": [{"limit_usd": "5.00", "period": "day"}]}):
        assert counted.call(KEYS, {"resource": "app"} | agreeable, key=manager).status == 201
    assert resources(books)["app"] == before


@pytest.mark.parametrize("status", ["suspended", "closed"])
def test_a_resource_that_is_stopped_stays_stopped(books, counted, manager, status):
    books.open("acme", "app")
    books.run(amend, "acme", "app", Amendment(status=status))
    assert error_of(counted.call(KEYS, {"resource": "app"}, key=manager)) == (403, "permission_denied", "resource")
    assert resources(books)["app"]["status"] == status


@pytest.mark.parametrize("limits", [FIVE_A_DAY, Amendment(max_open_holds=2), Amendment(models=("fake/small",))])
def test_a_limited_managing_key_cannot_issue_or_revoke_keys_outside_its_limits(books, counted, new_manager, limits):
    manager = new_manager(resource="app")["key"]
    books.run(amend, "acme", "app", limits)
    assert error_of(counted.call(KEYS, {"resource": "default"}, key=manager)) == (403, "permission_denied", "resource")
    inside = counted.call(KEYS, {"resource": "member"}, key=manager).json
    assert resources(books)["member"]["parent"] == "app"
    revoked = [counted.call(f"{KEYS}/{key['id']}", key=manager, method="DELETE") for key in (inside, new_manager())]
    assert [each.status for each in revoked] == [200, 403]


def test_what_the_operator_does_to_a_managing_key_reaches_the_keys_that_it_made(books, counted, new_manager):
    maker = new_manager()
    made = counted.call(KEYS, {}, key=maker["key"]).json
    assert "fake/triple" in model_ids(counted, made["key"])
    books.run(keys.update_key, maker["id"], models=["fake/rich"])
    assert model_ids(counted, made["key"]) == {"fake/rich"}
    books.run(keys.revoke_key, maker["id"])
    assert counted.call("/v1/credits", key=made["key"]).status == 401
    assert books.run(keys.show_key, made["id"])["status"] == "revoked"
    assert listed(counted, new_manager()["key"])[made["id"]] == "revoked"


def test_what_the_operator_sets_on_its_resource_later_binds_the_resources_that_it_made(books, counted, manager):
    made = counted.call(KEYS, {"budgets": [{"limit_usd": "1000"}], "models": ["fake/*"]}, key=manager).json["key"]
    books.run(amend, "acme", "default", Amendment({"budget": [Limit("budget", Decimal("0.015"))]}, models=("*/rich",)))
    assert model_ids(counted, made) == {"fake/rich"}
    books.hold(made)
    funds = counted.call("/v1/credits", key=made).json
    assert (funds["scope"], funds["available_usd"]) == ("team", "0.005")
    assert [limit["scope"] for limit in funds["limits"]] == ["resource", "team"]
    with pytest.raises(Shortfall):
        books.hold(counted.call(KEYS, {"resource": "another"}, key=manager).json["key"])
    books.run(amend, "acme", "default", Amendment(status="suspended"))
    assert counted.call("/v1/credits", key=made).status == 403


def test_a_managing_key_in_a_team_keeps_to_its_own_resource(books, counted, new_manager):
    manager = new_manager(resource="ann")["key"]
    books.open("acme", "team")
    books.run(amend, "acme", "ann", Amendment(parent="team"))
    assert [counted.call(KEYS, {"resource": name}, key=manager).status for name in ("ann", "team", "new")] == [
        201,
        403,
        403,
    ]


def test_a_member_of_a_suspended_team_gets_no_key(books, counted, manager):
    books.open("acme", "team")
    books.run(accounts.create_resource, "acme", "ann", Amendment(parent="team"))
    books.run(amend, "acme", "team", Amendment(status="suspended"))
    assert counted.call(KEYS, {"resource": "ann"}, key=manager).status == 403


def test_two_calls_may_make_one_resource_at_once(books, counted, manager):
    made = counted.call_at_once(4, KEYS, {"resource": "ann", "budgets": A_DOLLAR}, key=manager)
    assert [each.status for each in made] == [201] * 4
    assert list(resources(books)) == ["ann", "default"]


def test_a_revoked_key_stops_at_once_on_every_gateway(counted, new_gateway, manager):
    made, other = counted.call(KEYS, {}, key=manager).json, new_gateway()
    assert other.call("/v1/credits", key=made["key"]).status == 200
    for _ in range(2):
        assert counted.call(f"{KEYS}/{made['id']}", key=manager, method="DELETE").json["status"] == "revoked"
    assert other.call("/v1/credits", key=made["key"]).status == 401


def test_a_managing_key_sees_and_changes_nothing_of_another_account(books, counted, manager, new_manager):
    theirs = new_manager("acme#2", "app")
    charge = books.charge(theirs["key"], tags={"user": "theirs"})
    running = books.hold(theirs["key"])
    books.deliver()

    def error(target, **options):
        response = counted.call(target, key=manager, **options)
        return response.status, response.json["error"]["message"]

    nobodys = "key_" + "0" * 20
    assert error(f"{KEYS}/{theirs['id']}", method="DELETE") == error(f"{KEYS}/{nobodys}", method="DELETE")
    assert error(f"/v1/generations/{charge.generation_id}")[0] == 404
    assert error(f"/v1/generations/{running.generation_id}/cancel", method="POST")[0] == 404
    for query in ("", "account=acme%232", "resource=app"):
        assert theirs["id"] not in listed(counted, manager, query)
        assert counted.call(f"/v1/generations?{query}", key=manager).json["data"] == []
        assert counted.call(f"/v1/usage?by=tag:user&{query}", key=manager).json["rows"] == []
    assert counted.call(KEYS, {"resource": "app", "budgets": A_DOLLAR}, key=manager).json["account"] == "acme"
    assert resources(books, "acme#2")["app"]["limits"] == []
    assert counted.call("/v1/credits", key=theirs["key"]).status == 200


def test_issuing_is_limited_for_the_account_across_gateways(books, new_gateway, new_manager, monkeypatch):
    monkeypatch.setattr(endpoint, "KEYS_PER_MINUTE", 4)
    managers = [new_manager()["key"] for _ in range(2)]
    made = [new_gateway().call(KEYS, {}, key=managers[turn % 2]) for turn in range(6)]
    assert [each.status for each in made] == [201] * 4 + [429] * 2
    assert new_gateway().call(KEYS, {}, key=new_manager("other")["key"]).status == 201
    books.offset_ms += int(made[-1].headers["retry-after"]) * 1000
    assert new_gateway().call(KEYS, {}, key=managers[0]).status == 201


def test_lists_are_paged_show_no_secret_and_leave_out_expired_keys_unless_asked(books, counted, manager):
    brief = counted.call(KEYS, {"expires_at": iso(books.store.now_ms() + HOUR_MS)}, key=manager).json
    for _ in range(3):
        counted.call(KEYS, {}, key=manager)
    books.offset_ms += HOUR_MS
    assert listed(counted, manager, "expired=true")[brief["id"]] == "expired"
    ids, query = [], "limit=2"
    while query:
        response = counted.call(f"{KEYS}?{query}", key=manager)
        assert b"fb_" not in response.body and b"sha256" not in response.body
        ids += [each["id"] for each in response.json["data"]]
        query = response.json["has_more"] and f"limit=2&cursor={response.json['next_cursor']}"
    assert ids == list(listed(counted, manager)) and len(ids) == 5 and brief["id"] not in ids
    for query in ("limit=0", "limit=501", "limit=x", "cursor=purse", "expired=maybe"):
        assert error_of(counted.call(f"{KEYS}?{query}", key=manager)) == (400, None, query.partition("=")[0])


def test_a_list_takes_a_few_calls_among_ten_thousand_expired_keys(books, counted, manager):
    def listing(number):
        key = Key(f"key_{number * 7919**5 % 16**20:020x}", "0" * 64, "default", iso(1), expires_at=iso(2))
        return {"pk": layout.partition("acme"), "sk": layout.KEY_PREFIX + key.id, "key": to_item(key)}

    books.run(lambda store: store.write_state(map(listing, range(10_000))))
    assert list(listed(counted, manager).values()) == ["active"] * 2
    assert books.calls["Query"] <= 5 and books.items_read == 2
    assert len(listed(counted, manager, "expired=true")) == 100
    assert books.items_read == 101
