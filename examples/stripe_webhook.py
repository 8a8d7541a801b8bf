"""Grant Farebox credit when a Stripe Checkout payment succeeds.

A Lambda handler for a public function URL. It needs the `stripe` package, a role with the stack's AdminCallerPolicy,
and STRIPE_WEBHOOK_SECRET and FAREBOX_ADMIN_URL in its environment. Create each Checkout session on your server, with
the Farebox account as its `client_reference_id` and {"farebox": "credit"} in its metadata.
"""

import base64
import json
import logging
import os
from decimal import Decimal
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

import boto3
import stripe
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

# A bank debit completes unpaid, and the second event comes when the money does.
PAYMENT_EVENTS = ("checkout.session.completed", "checkout.session.async_payment_succeeded")

log = logging.getLogger(__name__)


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    body = event.get("body") or ""
    try:
        payload = base64.b64decode(body) if event.get("isBase64Encoded") else body
        signature = event.get("headers", {}).get("stripe-signature")
        # This also refuses a signature that is over five minutes old.
        stripe.Webhook.construct_event(payload, signature, os.environ["STRIPE_WEBHOOK_SECRET"])
    except (ValueError, stripe.SignatureVerificationError):
        return reply(400, "bad signature")

    notice = json.loads(payload)
    if notice["type"] not in PAYMENT_EVENTS:
        return reply(200, "not a payment")
    session = notice["data"]["object"]
    if (session.get("metadata") or {}).get("farebox") != "credit" or session["payment_status"] != "paid":
        return reply(200, "not a paid purchase of credit")

    # From here on someone has paid. Any answer but 2xx makes Stripe try again, and shows in its dashboard.
    if session["currency"] != "usd" or not session.get("client_reference_id"):
        log.error("session %s is paid, but is not in USD or names no account", session["id"])
        return reply(422, "credit needs a payment in USD and a client_reference_id")
    extras = session.get("total_details") or {}
    cents = session["amount_total"] - (extras.get("amount_tax") or 0) - (extras.get("amount_shipping") or 0)
    # Every event of one payment has the same session, and Farebox uses a reference once.
    grant = {"amount_usd": str(Decimal(cents).scaleb(-2)), "reference": f"stripe:{session['id']}"}
    try:
        result = call_admin(f"/accounts/{quote(session['client_reference_id'], safe='')}/grants", grant)
    except OSError as error:
        log.error("session %s is paid, but was not granted: %s", session["id"], error)
        return reply(502, "the grant failed")
    return reply(200, "granted" if result["applied"] else "already granted")


def call_admin(path: str, body: dict[str, Any]) -> Any:
    url, content = os.environ["FAREBOX_ADMIN_URL"].rstrip("/") + path, json.dumps(body).encode()
    request = AWSRequest("POST", url, {"Content-Type": "application/json"}, content)
    credentials = boto3.Session().get_credentials()
    assert credentials, "Lambda always provides them"
    SigV4Auth(credentials, "lambda", os.environ["AWS_REGION"]).add_auth(request)
    try:
        with urlopen(Request(url, content, dict(request.headers.items())), timeout=10) as response:
            return json.load(response)
    except HTTPError as error:
        with error:
            raise OSError(f"{error.code} {error.read().decode()}") from None


def reply(status: int, outcome: str) -> dict[str, Any]:
    return {"statusCode": status, "body": outcome}
