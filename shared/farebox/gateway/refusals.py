"""Every answer that is ours and not a provider's, in one envelope that both SDK families read."""

import msgspec

STATUSES = {
    "invalid_api_key": 401,
    "account_inactive": 403,
    "resource_inactive": 403,
    "permission_denied": 403,
    "conflict": 409,
    "request_too_large": 413,
    "unsupported_encoding": 415,
    "request_timeout": 408,
    "upload_not_found": 404,
    "invalid_json": 400,
    "ambiguous_field": 400,
    None: 400,
    "model_id_not_pinned": 400,
    "model_not_found": 404,
    "model_retired": 410,
    "protocol_not_supported": 400,
    "unsupported_value": 400,
    "context_length_exceeded": 400,
    "model_not_priceable": 503,
    "provider_not_configured": 503,
    "provider_key_unavailable": 503,
    "insufficient_credit": 402,
    "budget_exceeded": 402,
    "credit_held": 429,
    "spend_rate_exceeded": 429,
    "rate_limit_exceeded": 429,
    "too_many_open_requests": 429,
    "ledger_unavailable": 503,
    "gateway_busy": 503,
    "headers_too_large": 431,
    "not_found": 404,
    "method_not_allowed": 405,
    "internal_error": 500,
    # These come after admission.
    "provider_auth_failed": 502,
    "provider_unreachable": 502,
    "provider_timeout": 504,
    "upstream_response_too_large": 502,
    "stream_interrupted": 502,
    "gateway_stopped": 503,
}

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class Refusal(Exception):
    """`note` is for the operator's log alone."""

    def __init__(
        self,
        code: str | None,
        message: str,
        param: str | None = None,
        *,
        retry_after_seconds: int | None = None,
        final: bool = False,
        note: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = STATUSES[code]
        self.type = _TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
        self.param = param
        self.note = note
        self.headers: list[tuple[bytes, bytes]] = []
        if retry_after_seconds is not None:
            self.headers.append((b"retry-after", b"%d" % retry_after_seconds))
        if final:
            self.headers.append((b"x-should-retry", b"false"))

    def envelope(self, request_id: str) -> bytes:
        error = {
            "message": str(self),
            "type": self.type,
            "param": self.param,
            "code": self.code,
            "request_id": request_id,
        }
        return msgspec.json.encode({"type": "error", "request_id": request_id, "error": error})
