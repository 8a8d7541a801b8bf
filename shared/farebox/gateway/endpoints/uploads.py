"""POST /v1/uploads: a place to put a body that is too large for a function URL."""

import msgspec

from farebox import uploads
from farebox.dynamo.protocol import Busy
from farebox.gateway.endpoints.funds import own_purses
from farebox.gateway.endpoints.reading import admit_read
from farebox.gateway.http.content import receive_content, too_large
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.gateway.shortfalls import refusal_for
from farebox.ledger.holding import Stale, count_request
from farebox.ledger.rules.clock import iso
from farebox.ledger.rules.shortfall import Shortfall
from farebox.ledger.settlement import current
from farebox.wire.body import MAX_BODY_BYTES


class _Wanted(msgspec.Struct):
    bytes: int


async def create_upload(services: Services, exchange: Exchange) -> None:
    caller = await admit_read(services, exchange)
    if not uploads.bucket():
        raise Refusal("not_found", "Uploads are turned off here. Send the body directly, or ask the operator.")
    try:
        size = msgspec.json.decode(await receive_content(exchange), type=_Wanted).bytes
    except (ValueError, RecursionError):
        size = 0
    if size < 1:
        raise Refusal(None, 'Give the exact size of the body to upload, as in {"bytes": 7000000}.', "bytes")
    if size > MAX_BODY_BYTES:
        raise too_large()
    if any(meter.left <= 0 for purse in await own_purses(services.store, caller) for meter in purse.money_meters):
        raise Refusal("budget_exceeded", "An upload needs money, and this key's budget is spent.")
    if (await current(services.store, caller.account)).credit.left <= 0:
        raise Refusal("insufficient_credit", "An upload needs credit, and the account has none. Add some first.")
    try:
        await count_request(services.store, caller, services.crowds)
    except Shortfall as shortfall:
        raise refusal_for(services, exchange, caller, shortfall, None) from None
    except Stale:
        raise Busy("the account's terms have just changed") from None
    upload = await uploads.issue(services.store, caller.key.id, size)
    expires_at = iso(upload.pop("expires_ms"))
    await exchange.respond_json({"object": "upload", "method": "PUT"} | upload | {"expires_at": expires_at})
