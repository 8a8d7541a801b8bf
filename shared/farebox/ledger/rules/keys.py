"""API keys. Only a hash is stored; the id is derived from the secret and reveals nothing of it or of the hash."""

import hashlib
import secrets

import msgspec
from msgspec.structs import replace

from farebox.ledger.rules.clock import ms_of

SECRET_PREFIX = "fb_"


class Key(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    sha256: str
    resource: str
    created_at: str
    name: str | None = None
    models: tuple[str, ...] | None = None  # Patterns; None allows every model.
    expires_at: str | None = None
    revoked: bool = False
    manage: bool = False  # It may issue and revoke its account's keys, and read all of the account's usage.
    made_by: str | None = None  # The id of the managing key that issued it.
    maker: "Key | None" = None  # That key as it stands now. It is never stored: see `under`.

    def under(self, maker: "Key | None") -> "Key":
        """A key can do no more than its maker can today, so one whose maker cannot be found is revoked."""
        return replace(self, maker=maker) if maker else replace(self, revoked=True)

    def status(self, now_ms: int) -> str:
        if self.revoked:
            return "revoked"
        if self.expires_at and ms_of(self.expires_at) <= now_ms:
            return "expired"
        return self.maker.status(now_ms) if self.maker else "active"


def new_secret() -> str:
    return SECRET_PREFIX + secrets.token_hex(24)


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def id_of(secret_hash: str) -> str:
    return "key_" + hashlib.sha256(secret_hash.encode()).hexdigest()[:20]
