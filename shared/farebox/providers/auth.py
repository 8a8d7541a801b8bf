"""How a request proves to a provider that it is the operator's."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Protocol

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials

from farebox.wire.members import Bytes
from farebox.wire.protocols import CHAT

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
    chat_header: str | None = None

    def sign(self, request: Request) -> None:
        header = self.chat_header if self.chat_header and CHAT.path in request.url else self.header
        request.headers.append((header, f"Bearer {self.key}" if header == "authorization" else self.key))

    def redact(self, content: bytes) -> bytes:
        return _redacted(content, self._spellings)

    @cached_property
    def _spellings(self) -> set[bytes]:
        return _spellings_of(self.key)


@dataclass(frozen=True)
class AwsAuth:
    """Signature Version 4, for Bedrock."""

    service: str
    region: str
    credentials: ReadOnlyCredentials = field(repr=False)

    def sign(self, request: Request) -> None:
        digest = sha256()
        for piece in request.pieces:
            digest.update(piece)
        # Given the hash, botocore needs no joined copy of the body. The caller's headers stay out of the signature.
        signed = AWSRequest("POST", request.url, {"X-Amz-Content-SHA256": digest.hexdigest()})
        SigV4Auth(self.credentials, self.service, self.region).add_auth(signed)
        request.headers += signed.headers.items()

    def redact(self, content: bytes) -> bytes:
        """AWS's complaint about a signature quotes the headers that were signed."""
        return _redacted(content, self._spellings)

    @cached_property
    def _spellings(self) -> set[bytes]:
        return _spellings_of(self.credentials.token) | _spellings_of(self.credentials.access_key)


def _spellings_of(secret: str | None) -> set[bytes]:
    """As it may stand in JSON. A short one is a placeholder, such as "ollama", which any text may hold."""
    return (
        {secret.encode(), secret.replace("/", "\\/").encode()} if secret and len(secret) >= _SHORTEST_SECRET else set()
    )


def _redacted(content: bytes, spellings: set[bytes]) -> bytes:
    for spelling in spellings:
        content = content.replace(spelling, b"[redacted]")
    return content
