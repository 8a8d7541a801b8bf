"""Which pages may call the gateway from a browser. Keys travel in headers, so cookies are never allowed."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from farebox.errors import Invalid

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?")
_LOOPBACK_ORIGIN = re.compile(rb"https?://(?:(?:[a-z0-9-]+\.)*localhost|127(?:\.[0-9]{1,3}){3}|\[::1\])(?::[0-9]+)?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True)
class Cors:
    origins: frozenset[bytes] = frozenset()
    allows_loopback: bool = False

    @staticmethod
    def of(texts: Iterable[str], allows_loopback: bool = False) -> "Cors":
        """Each text is an origin, or several with commas between."""
        origins = (origin for text in texts for origin in text.replace(",", " ").split())
        return Cors(frozenset(map(_as_browsers_write, origins)), allows_loopback)

    def allowed_origin(self, headers: Mapping[bytes, bytes]) -> bytes | None:
        origin = headers.get(b"origin")
        if origin is None or origin in self.origins or b"*" in self.origins:
            return origin
        return origin if self.allows_loopback and _LOOPBACK_ORIGIN.fullmatch(origin) else None


def preflight_headers(headers: Mapping[bytes, bytes]) -> list[tuple[bytes, bytes]]:
    """Any header is allowed: each SDK adds its own, and a wildcard would not cover `Authorization`."""
    return [
        (b"access-control-allow-methods", b"GET, POST, DELETE"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"")),
        (b"access-control-max-age", b"7200"),
    ]


def sharing_headers(origin: bytes, headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """What lets the page read a response that has these headers."""
    return [
        (b"access-control-allow-origin", origin),
        (b"access-control-expose-headers", b", ".join(name for name, _ in headers)),
        (b"vary", b"Origin"),
    ]


def _as_browsers_write(text: str) -> bytes:
    origin = text.lower().removesuffix("/")
    if origin != "*" and not _ORIGIN.fullmatch(origin):
        raise Invalid(
            f"{text!r} is not a CORS origin: write it like https://app.example.com, with no path, or * for any"
        )
    return origin.removesuffix(_DEFAULT_PORTS.get(origin.partition(":")[0], "")).encode()
