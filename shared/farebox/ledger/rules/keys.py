"""API keys. Only a hash is stored; the id is derived from the secret and reveals nothing of it or of the hash."""

import hashlib
import secrets
from fnmatch import fnmatchcase

import msgspec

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

    def status(self, now_ms: int) -> str:
        if self.revoked:
            return "revoked"
        return "expired" if self.expires_at and ms_of(self.expires_at) <= now_ms else "active"

    def allows(self, model_id: str) -> bool:
        return self.models is None or any(fnmatchcase(model_id, pattern) for pattern in self.models)


def new_secret() -> str:
    return SECRET_PREFIX + secrets.token_hex(24)


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def id_of(secret_hash: str) -> str:
    return "key_" + hashlib.sha256(secret_hash.encode()).hexdigest()[:20]
