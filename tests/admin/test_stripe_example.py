"""examples/stripe_webhook.py, against the admin API behind a function URL that checks its signature, and `dev`'s."""

import asyncio
import json
import secrets
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from itertools import permutations

import pytest
import stripe

from examples import stripe_webhook
from farebox.admin.handler import handler
from farebox.local.loopback import LoopbackServer
from farebox.operations.accounts import create_account
from farebox.operations.credit import grant
from farebox.operations.tables import open_tables
from tests.admin.stripe_objects import StripeApi, days_from_now, dispute, invoice, line, listing, refund, session
from tests.support.cli import run_cli
from tests.support.function_url import FunctionUrl, url_event
from tests.support.http import call
from tests.support.processes import Dev

SECRET = "whsec_test"
COMPLETED, SUCCEEDED = stripe_webhook.PAYMENT_EVENTS
PAID, REFUNDED, REFUND_FAILED = "invoice.paid", "refund.created", "refund.failed"
WITHDRAWN, REINSTATED = "charge.dispute.funds_withdrawn", "charge.dispute.funds_reinstated"


def notify(kind, subject, secret=SECRET, age_seconds=0):
    payload = json.dumps({"id": "evt_1", "object": "event", "type": kind, "data": {"object": subject}})
    signature = stripe.WebhookSignature.generate_signature_header(payload, secret, int(time.time()) - age_seconds)
    event = url_event("POST", "/", payload.encode(), {"stripe-signature": signature}, caller=None)
    return stripe_webhook.handler(event, None)["statusCode"]


@pytest.fixture
def admin(pump, monkeypatch):
    with closing(FunctionUrl(handler)) as url:
        monkeypatch.setenv("FAREBOX_ADMIN_URL", url.url + "/")
        monkeypatch.setenv("STRIPE_WEBHOOK_SECRET", SECRET)
        monkeypatch.setattr(stripe, "api_key", None)
        monkeypatch.setattr(stripe, "api_base", "http://127.0.0.1:0")
        yield lambda path, body=None: url.call("GET" if body is None else "POST", path, body).json


@pytest.fixture
def api(admin, monkeypatch):
    api = StripeApi()
    with closing(LoopbackServer(api.answer)) as server, closing(stripe.RequestsClient()) as client:
        monkeypatch.setenv("STRIPE_API_KEY", api.KEY)
        monkeypatch.setattr(stripe, "api_base", server.url)
        monkeypatch.setattr(stripe, "default_http_client", client)
        yield api


@pytest.fixture
def deliver(account, admin):
    """A top-up, which needs no key for Stripe's API."""

    def send(kind=COMPLETED, secret=SECRET, age_seconds=0, **changes):
        plain = {"amount_total": 1999, "total_details": None}
        return notify(kind, session(account.name, **plain | changes), secret, age_seconds)

    return send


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


def top_up_with_an_invoice_and_two_refunds(api, name):
    api.session, api.invoice = session(name), invoice(name, days_from_now(0), parent=None)
    refunds = [(REFUNDED, refund("re_1", 550)), (REFUNDED, refund("re_2", 550))]
    return [(COMPLETED, api.session), (PAID, api.invoice), *refunds]


def top_up_with_a_refund_that_fails(api, name):
    api.session = session(name)
    refunds = [(REFUNDED, refund("re_1", 2200, "pending")), (REFUND_FAILED, refund("re_1", 2200, "failed"))]
    return [(COMPLETED, api.session), *refunds]


def top_up_with_a_dispute_that_is_lost(api, name):
    api.session = session(name)
    disputes = [(WITHDRAWN, dispute("needs_response", -2200)), ("charge.dispute.closed", dispute("lost", -2200))]
    return [(COMPLETED, api.session), *disputes]


def plan_bought_in_checkout_and_partly_refunded(api, name):
    api.session = session(name, mode="subscription", subscription="sub_1", payment_intent=None)
    api.invoice = invoice(name, days_from_now(30))
    return [(COMPLETED, api.session), (PAID, api.invoice), (REFUNDED, refund("re_1", 550))]


def plan_with_a_refund_and_a_dispute_that_is_won(api, name, days=30):
    api.invoice = invoice(name, days_from_now(days))
    disputes = [(WITHDRAWN, dispute("needs_response", -1650)), (REINSTATED, dispute("won", -1650, 1650))]
    return [(PAID, api.invoice), (REFUNDED, refund("re_1", 550)), *disputes]


def plan_whose_period_has_ended(api, name):
    paid, refunded, _, won = plan_with_a_refund_and_a_dispute_that_is_won(api, name, days=-1)
    return [paid, refunded, won]


def funds(admin, name):
    """The credit that lasts, and that which expires."""
    shown = admin(f"/accounts/{name}/balance")
    expiring = sum(Decimal(lot["amount_usd"]) for lot in shown.get("expiring", ()))
    return Decimal(shown["available_usd"]) - expiring, expiring


@pytest.fixture
def new_customer(admin):
    """With $7 of lasting credit and a $1 trial, which no event of Stripe's may touch."""

    def make():
        name = admin("/accounts", {"name": f"test-{secrets.token_hex(6)}"})["account"]
        admin(f"/accounts/{name}/grants", {"amount_usd": "7", "reference": "earlier"})
        trial = {"amount_usd": "1", "reference": "trial", "expires_at": iso(days_from_now(7))}
        admin(f"/accounts/{name}/grants", trial)
        return name

    return make


def iso(seconds):
    return datetime.fromtimestamp(seconds).astimezone().isoformat()


@pytest.mark.parametrize(
    ("story", "lasting", "expiring"),
    [
        (top_up_with_an_invoice_and_two_refunds, 10, 0),
        (top_up_with_a_refund_that_fails, 20, 0),
        (top_up_with_a_dispute_that_is_lost, 0, 0),
        (plan_bought_in_checkout_and_partly_refunded, 0, 15),
        (plan_with_a_refund_and_a_dispute_that_is_won, 0, 15),
        (plan_whose_period_has_ended, 0, 0),
    ],
)
def test_every_order_of_events_ends_the_same(admin, api, new_customer, story, lasting, expiring):
    for order in permutations(range(len(story(api, "counted")))):
        name = new_customer()
        events = story(api, name)
        assert {notify(*events[index]) for index in (*order, order[0])} == {200}, order
        assert funds(admin, name) == (7 + lasting, 1 + expiring), order
    assert run_cli("ledger", "verify", name, "--json").json["ok"]


@pytest.mark.parametrize("has_more", [False, True])
def test_a_plans_credit_ends_with_the_last_period_that_its_lines_pay_for(admin, api, account, has_more):
    ends_at = days_from_now(30)
    api.lines = [line(days_from_now(0)), line(ends_at), line(days_from_now(1))]
    lines = listing(api.lines[:1] if has_more else api.lines, has_more)
    assert notify(PAID, invoice(account.name, ends_at, lines=lines)) == 200
    (lot,) = admin(f"/accounts/{account.name}/balance")["expiring"]
    assert (lot["amount_usd"], datetime.fromisoformat(lot["expires_at"]).timestamp()) == ("20.00", ends_at)


@pytest.mark.parametrize(
    ("changes", "status", "credit"),
    [
        ({"amount_paid": 1100}, 200, 10),  # A downgrade's rebate paid the rest, and its credit was granted before.
        ({"amount_paid": 0, "total": 0, "total_excluding_tax": 0}, 200, 0),
        ({"amount_paid": 0, "total": -500, "total_excluding_tax": -500}, 200, 0),
        ({"parent": {"type": "subscription_details", "subscription_details": {"metadata": None}}}, 200, 0),
        ({"parent": {"type": "quote_details", "subscription_details": None}}, 200, 0),
        ({"currency": "eur"}, 422, 0),
    ],
)
def test_an_invoice_grants_only_what_was_paid_for_a_plan(admin, account, changes, status, credit):
    assert notify(PAID, invoice(account.name, days_from_now(30), **changes)) == status
    assert granted(account) == credit


def test_the_refund_of_a_plan_that_expired_unused_is_recorded_and_takes_no_other_credit(admin, api):
    name, ends_at = f"test-{secrets.token_hex(6)}", days_from_now(-1)

    async def subscribe_last_week():
        async with open_tables() as store:
            earlier = replace(store, now_ms=lambda: days_from_now(-7) * 1000)
            await create_account(earlier, name)
            await grant(earlier, name, 20 * 10**9, "stripe:in_1", ends_at * 1000)
            await grant(earlier, name, 7 * 10**9, "top-up")

    asyncio.run(subscribe_last_week())
    api.invoice = invoice(name, ends_at)
    assert [notify(PAID, api.invoice), notify(REFUNDED, refund("re_1", 2200))] == [200, 200]
    (adjustment,) = admin(f"/accounts/{name}/events?type=credit.adjusted")["data"]
    assert (adjustment["reference"], funds(admin, name)) == ("stripe:re_1", (7, 0))


def test_refunds_that_divide_unevenly_take_no_more_than_was_granted(api, account):
    api.session = session(account.name, amount_total=2100, total_details={"amount_tax": 100})
    assert [notify(REFUNDED, refund(f"re_{number}", 700)) for number in range(3)] == [200] * 3
    assert 0 <= granted(account) < Decimal("1e-8")


def test_a_dispute_is_counted_in_the_payments_currency(api, account):
    api.session = session(account.name)
    assert notify(WITHDRAWN, dispute("needs_response", -1980, exchange_rates=[0.9])) == 200
    assert granted(account) == 0
    assert notify(REINSTATED, dispute("won", -1980, 1760, exchange_rates=[0.9, 0.8])) == 200
    assert granted(account) == 20


def test_an_inquiry_and_the_refund_of_another_product_take_nothing(api, account):
    api.session = session(account.name, metadata={})
    assert notify("charge.dispute.created", dispute("warning_needs_response")) == 200
    for payment in ("pi_1", "pi_other", None):
        assert notify(REFUNDED, refund("re_1", 500, payment_intent=payment)) == 200
    assert granted(account) == 0


def test_a_chargeback_reaches_an_account_that_has_been_closed(api, account):
    api.session = session(account.name)
    assert notify(COMPLETED, api.session) == 200
    account.run("account", "close", "--yes")
    assert (notify(WITHDRAWN, dispute("needs_response", -2200)), granted(account)) == (200, 0)


@pytest.mark.parametrize("key", ["rk_test_revoked", ""])
def test_a_refund_that_cannot_be_looked_up_is_left_for_stripe_to_retry(api, account, monkeypatch, key):
    api.session = session(account.name)
    monkeypatch.setenv("STRIPE_API_KEY", key)
    assert (notify(REFUNDED, refund("re_1", 550)), granted(account)) == (502, 0)


def test_it_works_against_dev_with_no_aws_credentials(api, tmp_path, monkeypatch):
    with Dev(tmp_path) as dev:
        url, token = (dev.started["env"][name] for name in ("FAREBOX_ADMIN_URL", "FAREBOX_ADMIN_TOKEN"))
        monkeypatch.setenv("FAREBOX_ADMIN_URL", url)
        monkeypatch.setenv("FAREBOX_ADMIN_TOKEN", token)
        with monkeypatch.context() as without_aws:
            for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
                without_aws.delenv(name)
            assert {notify(*event) for event in plan_with_a_refund_and_a_dispute_that_is_won(api, "demo")} == {200}
        assert funds(lambda path: call(url + path, key=token).json, "demo") == (10, 15)
