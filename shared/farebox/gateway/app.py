"""The gateway as an ASGI app."""

import traceback
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

from farebox.dynamo.protocol import TableError
from farebox.errors import Unavailable
from farebox.gateway.catalogs.live import LiveCatalog
from farebox.gateway.catalogs.own import OwnCatalog
from farebox.gateway.dispatch import dispatch
from farebox.gateway.host import Host
from farebox.gateway.http.content import CallerLeft
from farebox.gateway.http.cors import preflight_headers
from farebox.gateway.http.exchange import Exchange, Message, Receive, Send
from farebox.gateway.http.memory import Share
from farebox.gateway.refusals import Refusal
from farebox.gateway.services import Services
from farebox.ledger.connect import open_store
from farebox.providers.client import open_upstream
from farebox.telemetry import Metric, log, measured


async def handle(services: Services, scope: Message, receive: Receive, send: Send, has_prices: bool = True) -> None:
    """Serve one HTTP request."""
    exchange = Exchange(scope, receive, send, services.host, Share(services.memory), "req_" + services.store.new_id())
    try:
        if exchange.extension and exchange.extension.refusal:
            await _refuse(exchange, exchange.extension.refusal)
        elif scope["method"] == "OPTIONS" and b"access-control-request-method" in exchange.headers:
            await _answer_preflight(exchange)
        elif not has_prices:
            raise Unavailable("it is not known whether a catalog has been published")
        else:
            await dispatch(services, exchange)
    except CallerLeft:
        pass
    except Refusal as error:
        await _refuse(exchange, error)
    except (TableError, Unavailable) as error:
        message = "The ledger cannot be reached, and nothing is served without it. Try again shortly."
        await _refuse(exchange, Refusal("ledger_unavailable", message, note=str(error)))
    except Exception as error:
        # The exception's own text is left out, since it may quote a prompt.
        details = {"error": type(error).__name__, "trace": traceback.format_tb(error.__traceback__)}
        log.error("failed", extra=exchange.log_fields | details | measured({Metric.GATEWAY_ERRORS: 1}))
        message = "Something went wrong on our side. Tell the operator the request id."
        await _refuse(exchange, Refusal("internal_error", message))
    finally:
        exchange.memory.close()


async def _answer_preflight(exchange: Exchange) -> None:
    if not exchange.allowed_origin:
        message = "Pages of this origin may not call the gateway. Its operator can allow them with --cors-origin."
        raise Refusal("method_not_allowed", message)
    await exchange.respond(200, b"", preflight_headers(exchange.headers))


async def _refuse(exchange: Exchange, refusal: Refusal) -> None:
    if not exchange.has_started:
        code = refusal.code or "invalid_request"
        fields = {"status": refusal.status, "code": code, "reason": str(refusal), "note": refusal.note}
        log.info("refused", extra=exchange.log_fields | fields | measured({Metric.REFUSALS: 1}, code))
        await exchange.refuse(refusal)


class App:
    """`connect` opens what the environment names, on the event loop that will serve."""

    def __init__(self, catalog: OwnCatalog, host: Host) -> None:
        self._own_catalog = catalog
        self._host = host
        self._connections = AsyncExitStack()
        self._services: Services | None = None

    async def connect(self) -> None:
        store = await self._connections.enter_async_context(open_store())
        # While Lambda freezes us, a connection can die unseen, and a request that is lost on it cannot be sent again.
        providers = open_upstream(self._host.provider_silence_seconds, reuses_connections=not self._host.is_lambda)
        upstream = await self._connections.enter_async_context(providers)
        self._live = LiveCatalog(self._own_catalog, store)
        self._connections.push_async_callback(self._live.stop)
        await self._live.start()
        self._services = Services(self._live.current(), store, upstream, self._host)

    def cut_generations(self) -> None:
        assert self._services, "connect first"
        self._services.running.cut_all()

    async def disconnect(self) -> None:
        self._services = None
        await self._connections.aclose()

    def __call__(self, scope: Message, receive: Receive, send: Send) -> Coroutine[Any, Any, None]:
        if not self._live.is_known and scope["path"] != "/health":
            return self._handle_once_prices_are_known(scope, receive, send)
        return handle(self._current_services(), scope, receive, send)

    async def _handle_once_prices_are_known(self, scope: Message, receive: Receive, send: Send) -> None:
        """The Ledger did not answer as the gateway started, so there is no last good catalog to serve."""
        await self._live.wait_until_known()
        await handle(self._current_services(), scope, receive, send, self._live.is_known)

    def _current_services(self) -> Services:
        assert self._services, "connect first"
        if (catalog := self._live.current()) is not self._services.catalog:
            self._services = self._services.with_catalog(catalog)
        return self._services
