"""The gateway under uvicorn: what `farebox serve`, `farebox dev` and the streaming Lambda run."""

import gc
import socket

import uvicorn

from farebox.catalog import Catalog
from farebox.gateway.app import App
from farebox.listening import listen

# Longer than Lambda Web Adapter and load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75
_BACKLOG = 2048
_GC_THRESHOLD = 20_000


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._app.connect()
        await super().startup(sockets)
        # What is loaded by now lives for good, and a request's objects are freed by their reference counts.
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)  # Waits for running requests, and so for their end events.
        await self._app.disconnect()

    @property
    def _app(self) -> App:
        assert isinstance(self.config.app, App)
        return self.config.app


def build_server(catalog: Catalog, host: str, port: int) -> uvicorn.Server:
    config = uvicorn.Config(
        App(catalog),
        host=host,
        port=port,
        interface="asgi3",
        lifespan="off",
        ws="none",
        access_log=False,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        backlog=_BACKLOG,
    )
    return _Server(config)


def serve(catalog: Catalog, host: str, port: int) -> None:
    with listen(port, _BACKLOG, host) as listener:
        build_server(catalog, host, port).run(sockets=[listener])
