"""A record that cannot be read is logged and skipped, and the rest of its batch is applied."""

from unittest import mock

import pytest

from farebox.telemetry import log
from farebox.workers import handlers
from tests.support.books import open_books


@pytest.fixture(scope="module")
def books():
    with open_books() as books:
        yield books


def errors_from(records):
    with mock.patch.object(log, "error") as error:
        assert handlers.settle({"Records": records}, None) == {"batchItemFailures": []}
    return [(call.args[0], call.kwargs["extra"]) for call in error.call_args_list]


def with_image(record, **changes):
    change = record["dynamodb"]
    return record | {"dynamodb": change | {"NewImage": change["NewImage"] | changes}}


@pytest.mark.parametrize(
    "flaw",
    [
        {"at": "2027-01-04T12:00:00.000"},
        {"at": "2027-01-04"},
        {"at": "2027-01-04T12:00:00+05:00"},
        {"at": "2027-02-30T12:00:00Z"},
        {"type": "generation.discounted"},
        {"entry": "nonsense#2-end"},
        {"hold_usd": "NaN"},
        {"charge_usd": "-1"},
    ],
    ids=str,
)
def test_an_unreadable_event_is_poison(books, flaw):
    charge = books.charge(books.open("acme"))
    [good] = [
        record for record in books.take_records() if record["dynamodb"]["Keys"].get("entry") == {"S": charge.entry}
    ]
    bad = with_image(good, **{name: {"S": text} for name, text in flaw.items()})
    [(message, details)] = errors_from([bad, good])
    assert (message, details["PoisonRecords"]) == ("a stream record was skipped", [1])
    assert charge.id not in books.run(lambda store: store.purse("acme")).holds


def test_an_unreadable_purse_image_logs_the_notification_that_it_drops(books):
    books.take_records()
    books.open("other")
    change = next(record for record in books.take_records() if "left_credit" in record["dynamodb"].get("OldImage", ()))
    [(message, details)] = errors_from([with_image(change, left_credit={"S": "lots"})])
    assert "notification" in message and details["place"]["pk"] == {"S": "account#other"}
