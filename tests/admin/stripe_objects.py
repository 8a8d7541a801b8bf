"""Stripe's objects, with only the fields that matter here, and the part of its API that finds them."""

import time
import typing

import stripe
from aiohttp import web

DAY = 86_400


def session(account, **changes):
    """A top-up of $20, with $2 of tax."""
    fields = {"id": "cs_1", "client_reference_id": account, "metadata": {"farebox": "credit"}, "mode": "payment"}
    fields |= {"payment_status": "paid", "currency": "usd", "amount_total": 2200, "payment_intent": "pi_1"}
    fields |= {"subscription": None, "total_details": {"amount_tax": 200, "amount_shipping": 0}}
    return checked(stripe.checkout.Session, fields | changes)


def invoice(account, ends_at, **changes):
    """A subscription's $20 for the month before `ends_at`, with $2 of tax."""
    starts_at = ends_at - 30 * DAY
    details = {"subscription": "sub_1", "metadata": {"farebox_account": account}}
    fields = {"id": "in_1", "status": "paid", "currency": "usd", "period_end": starts_at}
    fields |= {"amount_paid": 2200, "total": 2200, "total_excluding_tax": 2000, "amount_shipping": 0}
    fields |= {"parent": {"type": "subscription_details", "subscription_details": details}}
    return checked(stripe.Invoice, fields | {"lines": listing([line(starts_at), line(ends_at)])} | changes)


def line(ends_at):
    return checked(stripe.InvoiceLineItem, {"id": f"il_{ends_at}", "period": {"start": 0, "end": ends_at}})


def refund(id, cents, status="succeeded", **changes):
    return checked(stripe.Refund, {"id": id, "amount": cents, "status": status, "payment_intent": "pi_1"} | changes)


def dispute(status, *amounts, exchange_rates=(None, None)):
    """`amounts` have left the merchant's balance or come back, in that order. Stripe lists the newest first."""
    moves = [
        {"id": f"txn_{index}", "amount": amount, "created": index, "exchange_rate": exchange_rates[index]}
        for index, amount in enumerate(amounts)
    ]
    transactions = [checked(stripe.BalanceTransaction, move) for move in reversed(moves)]
    fields = {"id": "dp_1", "status": status, "payment_intent": "pi_1", "balance_transactions": transactions}
    return checked(stripe.Dispute, fields)


def listing(items, has_more=False):
    return {"object": "list", "data": items, "has_more": has_more}


def days_from_now(days):
    return int(time.time()) + days * DAY


def checked(kind, fields):
    _check_fields(kind, fields)
    return fields | {"object": kind.OBJECT_NAME}


def _check_fields(kind, fields):
    """Against the types that the `stripe` package generates from Stripe's own specification."""
    for name, value in fields.items():
        declared = kind.__annotations__[name]
        options = typing.get_args(declared) if typing.get_origin(declared) is typing.Union else (declared,)
        assert value is not None or type(None) in options, f"{kind.__name__}.{name} is never null"
        for option in options:
            if value and isinstance(option, type) and issubclass(option, stripe.StripeObject):
                _check_fields(option, value)


class StripeApi:
    """The one session and the one invoice, if any, that `pi_1` paid for."""

    KEY = "rk_test_1"

    def __init__(self):
        self.session = self.invoice = None
        self.lines = []

    async def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {self.KEY}":
            return web.json_response({"error": {"message": "Invalid API Key provided"}}, status=401)
        query = request.query
        if request.path == "/v1/checkout/sessions":
            is_found = self.session and self.session["payment_intent"] == query["payment_intent"]
            found = [self.session] if is_found else []
        elif request.path == "/v1/invoice_payments":
            assert (query["payment[type]"], query["expand[0]"]) == ("payment_intent", "data.invoice")
            is_found = self.invoice and query["payment[payment_intent]"] == "pi_1"
            found = [checked(stripe.InvoicePayment, {"id": "inpay_1", "invoice": self.invoice})] if is_found else []
        else:
            assert request.path == "/v1/invoices/in_1/lines"
            found = self.lines
        return web.json_response(listing(found))
