"""/v1/keys: a managing key issues, lists and revokes its account's keys."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal

import msgspec

from farebox.errors import Conflict, Invalid, NotFound
from farebox.gateway.endpoints import queries
from farebox.gateway.endpoints.reading import LongRead, admit_read, throttled_as
from farebox.gateway.http.content import receive_content
from farebox.gateway.http.exchange import JSON_TYPE, Exchange
from farebox.gateway.planning.routes import offer_for
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.callers import Caller
from farebox.ledger.rules.clock import Period
from farebox.ledger.rules.terms import Limit, LimitKind
from farebox.operations import keys, own_keys
from farebox.operations.checks import check_patterns, quoted
from farebox.operations.own_keys import Forbidden, Order, Rejected, checking
from farebox.operations.parsing import parse_exact_usd, parse_instant
from farebox.pricing.offer import Offer

KEYS_PER_MINUTE = 200  # Of an account.
MAX_BODY_BYTES = 8_192

_MAX_LISTED = 25_000  # That one page reads, to find those that have not expired.


class MoneyLimit(msgspec.Struct, forbid_unknown_fields=True):
    limit_usd: str
    period: Period | None = None


class RateLimit(msgspec.Struct, forbid_unknown_fields=True):
    limit: int
    period: Period | None = None


class NewKey(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None
    resource: str | None = None
    budgets: list[MoneyLimit] | None = None
    rate_limits: list[RateLimit] | None = None
    models: list[str] | None = None
    expires_at: str | None = None


async def create_key(services: Services, exchange: Exchange) -> None:
    manager = await _admit_manager(services, exchange)
    with _as_refusals():
        order = _order_in(await receive_content(exchange))
        if order.models is not None:
            _require_within(offer_for(services.catalog, manager), tuple(order.models))
        with throttled_as("An account may issue {:,} keys"):
            await services.throttle.count(f"keys#{manager.account_name}", KEYS_PER_MINUTE)
        issued = await own_keys.issue(services.store, manager, order)
    await exchange.respond(201, msgspec.json.encode(issued), (JSON_TYPE, (b"cache-control", b"no-store")))


async def list_keys(services: Services, exchange: Exchange) -> None:
    manager = await _admit_manager(services, exchange)
    query = exchange.query
    after, limit = queries.cursor(query, r"key_[0-9a-f]{20}"), queries.page_size(query)
    if query.get("expired", "false") not in ("true", "false"):
        raise Refusal(None, "`expired` is true or false.", "expired")
    found = await keys.key_page(
        services.store,
        manager.account_name,
        after,
        limit,
        expired=query.get("expired") == "true",
        most_read=_MAX_LISTED,
        on_read=LongRead(services, exchange, manager).on_read,
    )
    await exchange.respond_json(queries.page(*found))


async def revoke_key(services: Services, exchange: Exchange, key_id: str) -> None:
    manager = await _admit_manager(services, exchange)
    with _as_refusals():
        revoked = await own_keys.revoke(services.store, manager, key_id)
    await exchange.respond_json(revoked)


async def _admit_manager(services: Services, exchange: Exchange) -> Caller:
    caller = await admit_read(services, exchange)
    if not caller.key.manage:
        raise Refusal("permission_denied", "Only a managing key may use /v1/keys. The operator can issue one.")
    return caller


@contextmanager
def _as_refusals() -> Iterator[None]:
    def sentence(error: Exception) -> str:
        return f"{str(error)[0].upper()}{str(error)[1:]}."

    try:
        yield
    except Invalid as error:
        raise Refusal(None, sentence(error)) from None
    except Rejected as error:
        raise Refusal(
            "permission_denied" if isinstance(error, Forbidden) else None, sentence(error), error.field
        ) from None
    except NotFound as error:
        raise Refusal("not_found", sentence(error)) from None
    except Conflict as error:  # The SDKs would send a 409 again.
        raise Refusal("conflict", sentence(error), final=True) from None


def _order_in(content: bytes | bytearray) -> Order:
    if len(content) > MAX_BODY_BYTES:
        raise Refusal("request_too_large", f"A key's settings are at most {MAX_BODY_BYTES:,} bytes.")
    try:
        body = msgspec.json.decode(content or b"{}", type=NewKey)
    except msgspec.ValidationError as error:
        place = re.search(r"at `\$\.(\w+)", str(error))
        message = f"{str(error)[:200]}. A key takes {', '.join(NewKey.__struct_fields__)}"
        raise Rejected(place[1] if place else None, message) from None
    except (ValueError, RecursionError):
        raise Refusal("invalid_json", "The body must be one JSON object.") from None
    limits: dict[LimitKind, list[Limit]] = {}
    if body.budgets is not None:
        with checking("budgets"):
            limits["budget"] = [Limit("budget", parse_exact_usd(each.limit_usd), each.period) for each in body.budgets]
    if body.rate_limits is not None:
        limits["requests"] = [Limit("requests", Decimal(each.limit), each.period) for each in body.rate_limits]
    with checking("expires_at"):
        expires_ms = None if body.expires_at is None else parse_instant(body.expires_at)
    return Order(body.name, body.resource, limits, body.models, expires_ms)


def _require_within(own: Offer, patterns: tuple[str, ...]) -> None:
    """The maker's patterns bind the key anyway. This says so now, and not at its first request."""
    with checking("models"):
        check_patterns(patterns)
    catalog = own.catalog
    names = [*catalog.models, *catalog.profiles, *catalog.aliases]
    asked = replace(own, key_models=patterns)
    reached = {name: members for name in names if (members := asked.members(name))}
    for name, members in reached.items():
        if not set(members) <= set(own.members(name)):
            raise Forbidden("models", "`models` would allow more than the managing key can call: see GET /v1/models")
    for pattern in patterns:
        if not any(map(replace(own, key_models=(pattern,)).members, reached)):
            raise Refusal(None, f"{quoted(pattern)} matches no model: see GET /v1/models.", "models")
