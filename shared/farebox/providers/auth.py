"""How a request proves to a provider that it is the operator's."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from farebox.wire.members import Bytes

_SHORTEST_SECRET = 8


@dataclass(slots=True)
class Request:
    url: str
    headers: list[tuple[str, str]]
    pieces: list[Bytes]


class Auth(Protocol):
    def sign(self, request: Request) -> None:
        """Add the headers that prove who is calling."""

    def redact(self, content: bytes) -> bytes:
        """Take out any secret that the provider has echoed."""


@dataclass(frozen=True)
class KeyAuth:
    header: str
    key: str = field(repr=False)

    def sign(self, request: Request) -> None:
        request.headers.append((self.header, f"Bearer {self.key}" if self.header == "authorization" else self.key))

    def redact(self, content: bytes) -> bytes:
        for spelling in self._spellings:
            content = content.replace(spelling, b"[redacted]")
        return content

    @cached_property
    def _spellings(self) -> set[bytes]:
        """As the key may stand in JSON. A short one is a placeholder, such as "ollama", which any text may hold."""
        return (
            {self.key.encode(), self.key.replace("/", "\\/").encode()} if len(self.key) >= _SHORTEST_SECRET else set()
        )
