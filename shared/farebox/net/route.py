"""How a connection to a server is made: directly or through the environment's proxy, and with TLS or without."""

import asyncio
import ipaddress
import socket
import ssl
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohappyeyeballs

from farebox.net.connection import Connection, ConnectionBroke

_PORTS = {"http": 80, "https": 443}
_NEXT_ADDRESS_SECONDS = 0.25
_LOOKUP_SECONDS = 10
_ADDRESS_SECONDS = 10


class NotConnected(Exception):
    """Nothing was sent."""


class Route:
    """The way to one origin, such as `https://api.openai.com`. The environment is read once, when this is made."""

    def __init__(self, origin: str) -> None:
        self._server = urlsplit(origin)
        self._proxy = _proxy_for(self._server)
        self._tls = _tls_context() if self._server.scheme == "https" else None
        self._lookup = asyncio.Lock()
        self._known_addresses: Sequence[aiohappyeyeballs.AddrInfoType] = ()
        self._addresses_expire_at = 0.0
        # A proxy reads plain requests, so they name their server. Others go through a tunnel, and it sees nothing.
        is_relayed = self._proxy and not self._tls
        self.target_prefix = origin.encode() if is_relayed else b""
        host = self._server.netloc.lower().removesuffix(f":{_PORTS.get(self._server.scheme)}")  # As AWS signs it.
        self.headers = [(b"Host", host.encode()), *(self._proxy_headers() if is_relayed else ())]

    async def connect(self, connect_seconds: float, silence_seconds: float) -> Connection:
        connection = Connection(silence_seconds)
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                addresses = await self._addresses()
            async with asyncio.timeout(connect_seconds):
                await self._open(connection, addresses)
        except BaseException as error:
            connection.abort()
            if isinstance(error, OSError | ValueError | ConnectionBroke):
                raise NotConnected(f"{type(error).__name__}: {error}".removesuffix(": ")) from None
            raise
        return connection

    async def _addresses(self) -> Sequence[aiohappyeyeballs.AddrInfoType]:
        """A burst of new connections shares one look-up."""
        loop, first = asyncio.get_running_loop(), self._proxy or self._server
        if first.scheme not in _PORTS:
            raise NotConnected("the URL of a server or a proxy must begin with http:// or https://")
        async with self._lookup:
            if loop.time() >= self._addresses_expire_at:
                self._known_addresses = await loop.getaddrinfo(first.hostname, _port(first), type=socket.SOCK_STREAM)
                self._addresses_expire_at = loop.time() + _ADDRESS_SECONDS
        return self._known_addresses

    async def _open(self, connection: Connection, addresses: Sequence[aiohappyeyeballs.AddrInfoType]) -> None:
        connected = await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
        await asyncio.get_running_loop().create_connection(lambda: connection, sock=connected)
        if self._proxy and self._proxy.scheme == "https":
            await connection.start_tls(_tls_context(), self._proxy.hostname)
        if self._proxy and self._tls:
            await self._open_tunnel(connection)
        if self._tls:
            await connection.start_tls(self._tls, self._server.hostname)

    async def _open_tunnel(self, connection: Connection) -> None:
        authority = (self._server.netloc + ("" if self._server.port else ":443")).encode()
        response = await connection.send(b"CONNECT", authority, [(b"Host", authority), *self._proxy_headers()], ())
        if not 200 <= response.status < 300:
            raise NotConnected(f"the proxy refused a tunnel, with status {response.status}")

    def _proxy_headers(self) -> list[tuple[bytes, bytes]]:
        if not (self._proxy and self._proxy.username):
            return []
        credentials = unquote(f"{self._proxy.username}:{self._proxy.password or ''}")
        return [(b"Proxy-Authorization", b"Basic " + b64encode(credentials.encode()))]


def _port(url: SplitResult) -> int:
    try:
        return url.port or _PORTS[url.scheme]
    except ValueError:  # Its text may quote part of a proxy's password.
        raise NotConnected("the port of the server or its proxy is not a number") from None


def _proxy_for(server: SplitResult) -> SplitResult | None:
    proxies = getproxies_environment()
    proxy = proxies.get(server.scheme)
    if not proxy or proxy_bypass_environment(server.netloc, proxies):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(server.hostname or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


@cache
def _tls_context() -> ssl.SSLContext:
    """It trusts the system's certificates, or those that SSL_CERT_FILE and SSL_CERT_DIR name."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
