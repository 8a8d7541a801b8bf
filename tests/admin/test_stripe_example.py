"""examples/stripe_webhook.py, against the admin API behind a function URL that checks its signature."""

import json
import time
from contextlib import closing
from decimal import Decimal

import pytest
import stripe

from examples import stripe_webhook
from farebox.admin.handler import handler
from tests.support.cli import run_cli
from tests.support.function_url import FunctionUrl, url_event

SECRET = "whsec_test"
COMPLETED, SUCCEEDED = stripe_webhook.PAYMENT_EVENTS


@pytest.fixture
def deliver(account, monkeypatch):
    def send(kind=COMPLETED, secret=SECRET, age_seconds=0, **changes):
        session = {"id": "cs_1", "client_reference_id": account.name, "metadata": {"farebox": "credit"}}
        session |= {"payment_status": "paid", "currency": "usd", "amount_total": 1999} | changes
        payload = json.dumps({"id": "evt_1", "object": "event", "type": kind, "data": {"object": session}})
        signature = stripe.WebhookSignature.generate_signature_header(payload, secret, int(time.time()) - age_seconds)
        event = url_event("POST", "/", payload.encode(), {"stripe-signature": signature}, caller=None)
        return stripe_webhook.handler(event, None)["statusCode"]

    with closing(FunctionUrl(handler)) as admin:
        monkeypatch.setenv("FAREBOX_ADMIN_URL", admin.url + "/")
        monkeypatch.setenv("STRIPE_WEBHOOK_SECRET", SECRET)
        yield send


def granted(account):
    return account.balance()["balance_usd"] - 10


def test_duplicates_and_both_events_of_one_payment_grant_once(deliver, account):
    assert [deliver(), deliver(), deliver(SUCCEEDED)] == [200] * 3
    assert granted(account) == Decimal("19.99")
    assert deliver(id="cs_2", total_details={"amount_tax": 199}) == 200
    assert granted(account) == Decimal("37.99")


def test_a_delayed_payment_is_granted_when_it_succeeds(deliver, account):
    assert (deliver(payment_status="unpaid"), granted(account)) == (200, 0)
    assert (deliver(SUCCEEDED), granted(account)) == (200, Decimal("19.99"))


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"secret": "whsec_other"}, 400),
        ({"age_seconds": 600}, 400),
        ({"kind": "checkout.session.async_payment_failed"}, 200),
        ({"payment_status": "no_payment_required"}, 200),
        ({"metadata": {}}, 200),
        ({"currency": "jpy"}, 422),
        ({"client_reference_id": None}, 422),
    ],
)
def test_nothing_else_is_granted(deliver, account, changes, status):
    assert (deliver(**changes), granted(account)) == (status, 0)


def test_a_grant_that_fails_is_left_for_stripe_to_retry(deliver, account):
    name = f"{account.name}/100% é"
    assert deliver(client_reference_id=name) == 502
    run_cli("account", "create", name)
    assert deliver(client_reference_id=name) == 200
    assert run_cli("balance", name, "--json").json["balance_usd"] == "19.99"
