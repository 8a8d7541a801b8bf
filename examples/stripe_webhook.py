"""Keep Farebox credit in step with Stripe: top-ups, subscriptions, refunds and disputes.

A Lambda handler for a public function URL; docs/reselling.md says how to set it up. It stores nothing. Each event
posts all that it proves has happened, the purchase first, under Stripe's ids as references. Farebox uses a reference
once, so events may come in any order and any number of times.
"""

import base64
import json
import logging
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import boto3
import stripe
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

Json = dict[str, Any]

# A bank debit completes unpaid, and the second event comes when the money does.
PAYMENT_EVENTS = ("checkout.session.completed", "checkout.session.async_payment_succeeded")

aws = boto3.Session()
log = logging.getLogger(__name__)


@dataclass
class Refused(Exception):
    status: int
    body: str


@dataclass(frozen=True)
class Purchase:
    id: str
    account: str | None
    currency: str
    paid_cents: int
    credit_share: Fraction  # The part of each cent that is not tax or shipping.
    expires_at: datetime | None = None

    def credit_usd(self, cents: int) -> str:
        nanos = int(cents * self.credit_share * 10**7)  # Down, so that refunds never add up to more than the grant.
        return f"{Decimal(nanos).scaleb(-9):f}"


def handler(event: Json, context: object) -> Json:
    body = event.get("body") or ""
    try:
        payload = base64.b64decode(body) if event.get("isBase64Encoded") else body
        signature = event.get("headers", {}).get("stripe-signature")
        # This also refuses a signature that is over five minutes old.
        stripe.Webhook.construct_event(payload, signature, os.environ["STRIPE_WEBHOOK_SECRET"])
    except (ValueError, stripe.SignatureVerificationError):
        return reply(400, "bad signature")

    # Any answer but 2xx makes Stripe try again, and shows in its dashboard.
    notice = json.loads(payload)
    kind, subject = notice["type"], notice["data"]["object"]
    stripe.api_key = os.environ.get("STRIPE_API_KEY")  # Only for looking up what a payment bought.
    try:
        reversals = reversals_in(kind, subject)
        purchase = bought_with(subject["payment_intent"]) if reversals else bought_in(kind, subject)
        if purchase is None or purchase.credit_share <= 0:
            return reply(200, "not a paid purchase of credit")
        if purchase.currency != "usd" or not purchase.account:
            log.error("%s is paid, but is not in USD or names no account", purchase.id)
            return reply(422, "credit needs a payment in USD and a client_reference_id")
        post(purchase, reversals)
    except (Refused, OSError, stripe.StripeError) as error:
        log.error("%s of %s was not recorded: %r", kind, subject["id"], error)
        return reply(502, "not recorded; see the function's log")
    return reply(200, "recorded")


def bought_in(kind: str, subject: Json) -> Purchase | None:
    return top_up(subject) if kind in PAYMENT_EVENTS else plan(subject) if kind == "invoice.paid" else None


def top_up(session: Json) -> Purchase | None:
    """A subscription's first payment is a session too, and is left to its invoice."""
    is_top_up = (session.get("metadata") or {}).get("farebox") == "credit" and not session.get("subscription")
    if not is_top_up or session["payment_status"] != "paid" or not session["amount_total"]:
        return None
    total, extras = session["amount_total"], session.get("total_details") or {}
    net = total - (extras.get("amount_tax") or 0) - (extras.get("amount_shipping") or 0)
    return Purchase(session["id"], session["client_reference_id"], session["currency"], total, Fraction(net, total))


def plan(invoice: Json) -> Purchase | None:
    """A top-up can have an invoice too, and is left to its session."""
    subscription = (invoice["parent"] or {}).get("subscription_details") or {}
    account = (subscription.get("metadata") or {}).get("farebox_account")
    if not account or invoice["amount_paid"] <= 0 or invoice["total"] <= 0:
        return None
    # The invoice's own period is the one before. Its lines have the one that it pays for.
    lines = invoice["lines"]["data"]
    if invoice["lines"]["has_more"]:
        lines = stripe.Invoice.list_lines(invoice["id"], limit=100).auto_paging_iter()
    ends_at = datetime.fromtimestamp(max(line["period"]["end"] for line in lines), UTC)
    share = Fraction(invoice["total_excluding_tax"] - invoice["amount_shipping"], invoice["total"])
    return Purchase(invoice["id"], account, invoice["currency"], invoice["amount_paid"], share, ends_at)


def bought_with(payment_intent: str | None) -> Purchase | None:
    """A refund or a dispute names only its payment, so ask Stripe what that paid for."""
    if payment_intent is None:
        return None
    sessions = stripe.checkout.Session.list(payment_intent=payment_intent)
    if sessions.data:
        return top_up(sessions.data[0].to_dict())
    payments = stripe.InvoicePayment.list(
        payment={"type": "payment_intent", "payment_intent": payment_intent}, expand=["data.invoice"]
    )
    return plan(payments.data[0].to_dict()["invoice"]) if payments.data else None


def reversals_in(kind: str, subject: Json) -> list[tuple[str, int, str]]:
    """Each time so far that money left or came back: an id, the cents and a reason."""
    if kind.startswith("refund."):
        moves = [(subject["id"], -subject["amount"], "Refunded")]
        if subject["status"] in ("failed", "canceled"):
            moves.append((f"{subject['id']}:undone", subject["amount"], "The refund was not made"))
        return moves
    if kind.startswith("charge.dispute."):  # An inquiry moves no money, and so has no transactions.
        return [
            (move["id"], round(move["amount"] / (move["exchange_rate"] or 1)), "Disputed")
            for move in sorted(subject["balance_transactions"], key=lambda move: move["created"])
            if move["amount"]
        ]
    return []


def post(purchase: Purchase, reversals: list[tuple[str, int, str]]) -> None:
    path, reference = f"/accounts/{quote(purchase.account or '', safe='')}", f"stripe:{purchase.id}"
    grant = {"amount_usd": purchase.credit_usd(purchase.paid_cents), "reference": reference}
    expiry = purchase.expires_at
    try:
        call_admin(f"{path}/grants", grant | ({"expires_at": expiry.isoformat()} if expiry else {}))
    except Refused as error:
        # A grant that was made in time can be repeated for ever. This one never was, so there is nothing to take back.
        if error.status == 400 and expiry and expiry <= datetime.now(UTC):
            log.warning("%s came after its period had ended, and grants nothing", purchase.id)
            return
        raise
    for stripe_id, cents, reason in reversals:
        adjustment = {"amount_usd": purchase.credit_usd(cents), "reference": f"stripe:{stripe_id}", "reason": reason}
        call_admin(f"{path}/adjustments", adjustment | {"grant": reference})


def call_admin(path: str, body: Json) -> None:
    url, content = os.environ["FAREBOX_ADMIN_URL"].rstrip("/") + path, json.dumps(body).encode()
    request = AWSRequest("POST", url, {"Content-Type": "application/json"}, content)
    if token := os.environ.get("FAREBOX_ADMIN_TOKEN"):  # `farebox dev` takes this in place of a signature.
        request.headers["Authorization"] = f"Bearer {token}"
    else:
        credentials = aws.get_credentials()
        assert credentials, "Lambda always provides them"
        SigV4Auth(credentials, "lambda", os.environ["AWS_REGION"]).add_auth(request)
    try:
        urlopen(Request(url, content, dict(request.headers.items())), timeout=10).close()
    except HTTPError as error:
        with error:
            raise Refused(error.code, error.read().decode()) from None


def reply(status: int, outcome: str) -> Json:
    return {"statusCode": status, "body": outcome}
