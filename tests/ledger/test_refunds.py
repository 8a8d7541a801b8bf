"""A charge is given back once, to the credit and to each limit that still counts it."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from farebox.dynamo.protocol import to_wire
from farebox.ledger.callers import Callers
from farebox.ledger.ending import expire, record_end
from farebox.ledger.holding import place_hold
from farebox.ledger.rules.events import to_item
from farebox.ledger.rules.keys import hash_of
from farebox.operations import credit
from tests.support.books import HOLD_NANOS, open_books
from tests.support.catalog import STANDARD_CHARGE_USD
from tests.support.cli import run_cli
from tests.support.requests import CHAT, chat, receipt_of

CHARGE_USD = "0.000200037"
LAST_MONTH = datetime.now(UTC).replace(day=1, hour=12) - timedelta(days=5)


@pytest.fixture
def books():
    with open_books() as books:
        yield books


def run(line):
    return run_cli(*line.split(), "--json").json


def budgeted_key(books):
    key = books.open("acme", "app")
    run("account update acme --spend-cap 5/month")
    run("resource update acme app --budget 2/month --budget 3")
    return key


def figures():
    """The balance, and what each limit has counted."""
    account, resource = run("balance acme"), run("resource show acme app")
    spent = {(limit["kind"], limit["period"]): limit["spent_usd"] for limit in account["limits"] + resource["limits"]}
    return account["balance_usd"], spent


def assert_the_books_agree(books):
    books.deliver()
    before = figures()
    events = run_cli("ledger", "show", "acme", "--json").json_lines
    total = sum(Decimal(event.get("amount_usd", 0)) - Decimal(event.get("charge_usd", 0)) for event in events)
    assert Decimal(before[0]) == total
    assert run("ledger verify")["ok"]
    run("ledger rebuild --no-wait")
    assert (figures(), run("ledger verify")["ok"]) == (before, True)


@pytest.mark.parametrize("charge_is", ["applied", "still in the stream", "late"])
def test_a_refund_undoes_its_charge_once_even_after_a_rebuild(books, charge_is):
    key = budgeted_key(books)
    books.charge(key, 500)
    before, hold = figures(), books.hold(key)
    if charge_is == "late":
        books.run(expire, "acme", hold.placed.id, HOLD_NANOS)
    books.end(hold)
    if charge_is == "applied":
        books.deliver()

    first = run(f"credit refund {hold.generation_id}")
    assert (first["applied"], first["amount_usd"], first["balance_usd"]) == (True, CHARGE_USD, before[0])
    assert figures() == before
    assert_the_books_agree(books)
    assert "already recorded" in run_cli("credit", "refund", hold.generation_id.removeprefix("gen_")).stdout
    assert figures() == before


def test_of_eight_refunds_at_once_one_is_made(books):
    charge = books.charge(budgeted_key(books))

    async def race(store):
        return await asyncio.gather(*(credit.refund(store, charge.generation_id, "acme") for _ in range(8)))

    assert [result["applied"] for result in books.run(race)].count(True) == 1
    assert figures()[0] == "10.00"
    assert_the_books_agree(books)


def test_a_later_window_and_a_later_limit_get_nothing_and_a_closed_month_stays_as_it_was(books):
    books.set_clock(LAST_MONTH)
    key = budgeted_key(books)
    old = books.charge(key)
    books.set_clock()
    books.charge(key)
    books.deliver()
    run("account update acme --spend-cap 5/month --spend-cap 9")
    closed_month = run("statement acme last-month")

    run(f"credit refund {old.generation_id} --reason sorry")
    spent = dict.fromkeys([("spend_cap", "month"), ("budget", "month"), ("budget", None)], CHARGE_USD)
    assert figures() == ("9.999799963", spent | {("spend_cap", None): "0.00"})
    assert run("statement acme last-month") == closed_month
    month = run("statement acme")
    assert (month["adjustments_usd"], month["refunds_usd"], month["charges_usd"]) == (CHARGE_USD,) * 3
    assert (month["opening_balance_usd"], month["closing_balance_usd"], month["replayed"]) == (
        *["9.999799963"] * 2,
        False,
    )
    [movement] = month["movements"]
    assert (movement["type"], movement["reference"], movement["reason"]) == (
        "credit.refunded",
        old.generation_id,
        "sorry",
    )
    assert "of which refunds" in run_cli("statement", "acme").stdout
    for options in ("--since today --type credit", "--last 1", f"--generation {old.generation_id} --last 1"):
        assert run(f"ledger show acme {options}")["type"] == "credit.refunded"
    assert_the_books_agree(books)


def test_a_window_that_rolls_while_the_refund_is_on_its_way_gets_nothing(books):
    books.set_clock(LAST_MONTH)
    key = budgeted_key(books)
    old = books.charge(key)
    books.deliver()
    books.set_clock()

    async def hold_first(operation, request):
        if operation == "TransactWriteItems":
            books.before_call = None
            caller = await Callers(books.store).fresh(hash_of(key))
            await place_hold(books.store, caller, 1, model="m/one", protocol="chat", request_id="req_test")

    books.before_call = hold_first
    assert books.run(credit.refund, old.generation_id, "acme")["applied"]
    balance, spent = figures()
    assert (balance, set(spent.values())) == ("10.00", {"0.00"})


def test_a_closed_account_is_refunded(books):
    charge = books.charge(books.open("acme"))
    run("account close acme")
    assert run(f"credit refund {charge.generation_id} --account acme")["balance_usd"] == "10.00"


def test_what_was_not_charged_is_not_refunded(books):
    key, _ = books.open("acme"), books.open("other")
    running, released, expired, charged = books.hold(key), books.hold(key), books.hold(key), books.charge(key)
    books.run(record_end, released.released(books.store.now_ms(), reason="500"))
    books.run(expire, "acme", expired.placed.id, HOLD_NANOS)
    books.deliver()
    for arguments, cause in [
        ([running.generation_id], "still running"),
        ([released.generation_id], "nothing to refund"),
        ([expired.generation_id], "nothing to refund"),
        (["gen_0"], "no generation"),
        ([charged.generation_id, "--account", "other"], "no generation"),
        ([charged.generation_id, "--reason", ""], "the reason"),
    ]:
        result = run_cli("credit", "refund", *arguments)
        assert (result.status, cause in result.stderr) == (1, True), result
    assert not run_cli("ledger", "show", "acme", "--type", "refunded", "--json").json_lines


def test_verify_finds_a_refund_that_is_not_its_charge(books):
    charge = books.charge(books.open("acme"))
    run(f"credit refund {charge.generation_id}")
    item = to_item(books.run(credit.movements, "acme")[-1]) | {"amount_usd": Decimal(5)}
    books.run(lambda store: store.call("PutItem", {"TableName": store.ledger, "Item": to_wire(item)}))
    assert "is refunded $5.00, which is not its charge" in run_cli("ledger", "verify").stdout


def test_the_caller_sees_the_refund_and_can_spend_it(gateway, account):
    response = gateway.call(CHAT, chat(), key=account.key)
    before = receipt_of(gateway, account, response)
    run(f"credit refund {before['id']} --reason private --account {account.name}")
    after = receipt_of(gateway, account, response)
    [refund] = account.events("credit.refunded")
    assert after == before | {"refunded_usd": before["charge_usd"], "refunded_at": refund["at"]}
    assert gateway.call("/v1/credits", key=account.key).json["available_usd"] == "10.00"
    assert account.charges() == [STANDARD_CHARGE_USD]
