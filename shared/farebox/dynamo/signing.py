"""Signing DynamoDB calls with botocore's signer, without redoing the part that stays the same for a second."""

import hmac
import time
from hashlib import sha256

from botocore.auth import EMPTY_SHA256_HASH, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


class _Auth(SigV4Auth):
    """For one day, region and service, so the key that botocore derives in four steps is derived once."""

    _key = b""

    def _sign(self, key: bytes, msg: str, hex: bool = False) -> str | bytes:
        self._key = key  # The last step is given the derived key.
        return super()._sign(key, msg, hex)  # type: ignore[misc,no-any-return]

    def signature(self, string_to_sign: str, request: AWSRequest) -> str:
        if not self._key:
            return str(super().signature(string_to_sign, request))
        return hmac.digest(self._key, string_to_sign.encode(), "sha256").hex()


class _Template:
    """A signed call with an empty body. Another body changes only the hash that ends each text to be signed."""

    def __init__(self, credentials: Credentials, region: str, endpoint: str, operation: str) -> None:
        headers = {"Content-Type": "application/x-amz-json-1.0", "X-Amz-Target": f"DynamoDB_20120810.{operation}"}
        self._request = AWSRequest("POST", endpoint, headers)
        self._auth = _Auth(credentials.get_frozen_credentials(), "dynamodb", region)
        self._auth.add_auth(self._request)
        self._headers = dict(self._request.headers.items())
        self._authorization = self._headers["Authorization"].rpartition("=")[0] + "="
        del self._request.headers["Authorization"]
        self._canonical = self._auth.canonical_request(self._request).removesuffix(EMPTY_SHA256_HASH)
        self._scope = self._auth.string_to_sign(self._request, "").removesuffix(EMPTY_SHA256_HASH)

    def headers(self, body: bytes) -> dict[str, str]:
        text = self._scope + sha256((self._canonical + sha256(body).hexdigest()).encode()).hexdigest()
        return self._headers | {"Authorization": self._authorization + self._auth.signature(text, self._request)}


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
