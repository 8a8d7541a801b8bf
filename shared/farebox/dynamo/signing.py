"""Signing DynamoDB calls with botocore's signer, without redoing the part that stays the same for a second."""

import hmac
import time
from hashlib import sha256

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

_EMPTY_HASH = sha256().hexdigest()


class _Template:
    """A signed call with an empty body. Another body changes only the hash that ends each text to be signed."""

    def __init__(self, credentials: Credentials, region: str, endpoint: str, operation: str) -> None:
        headers = {"Content-Type": "application/x-amz-json-1.0", "X-Amz-Target": f"DynamoDB_20120810.{operation}"}
        request = AWSRequest("POST", endpoint, headers)
        frozen = credentials.get_frozen_credentials()
        auth = SigV4Auth(frozen, "dynamodb", region)
        auth.add_auth(request)
        self._headers = dict(request.headers.items())
        self._authorization = self._headers["Authorization"].rpartition("=")[0] + "="
        del request.headers["Authorization"]
        self._canonical = auth.canonical_request(request).removesuffix(_EMPTY_HASH)
        self._scope = auth.string_to_sign(request, "").removesuffix(_EMPTY_HASH)
        self._key = _signing_key(f"AWS4{frozen.secret_key}", auth.credential_scope(request))

    def headers(self, body: bytes) -> dict[str, str]:
        text = self._scope + sha256((self._canonical + sha256(body).hexdigest()).encode()).hexdigest()
        signature = hmac.digest(self._key, text.encode(), "sha256").hex()
        return self._headers | {"Authorization": self._authorization + signature}


def _signing_key(secret: str, credential_scope: str) -> bytes:
    """As Signature Version 4 derives it, from the day, the region, the service and a fixed word."""
    key = secret.encode()
    for part in credential_scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key


class Signer:
    def __init__(self, credentials: Credentials, region: str, endpoint: str) -> None:
        self._settings = credentials, region, endpoint
        self._second = 0
        self._templates: dict[str, _Template] = {}

    def headers(self, operation: str, body: bytes) -> dict[str, str]:
        if (second := int(time.time())) != self._second:
            self._second, self._templates = second, {}
        if operation not in self._templates:
            self._templates[operation] = _Template(*self._settings, operation)
        return self._templates[operation].headers(body)
