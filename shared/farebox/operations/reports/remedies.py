"""For each code that a caller can get: what it means to the operator, and what mends it."""

from farebox.ledger.views import Json

_MEND_REQUEST = ("The request itself is at fault.", "The caller must change it, as the message says.")
_FALL_BACK = "A profile with a second provider's model would serve these calls."

_BY_CODE = {
    "invalid_api_key": ("The key is unknown, revoked or expired.", "Give the caller a current key."),
    "account_inactive": ("The account is suspended or closed.", "Resume it, if it should be served."),
    "resource_inactive": ("The key's resource or team is suspended or closed.", "Resume it, if it should be served."),
    "permission_denied": ("The key may not do this.", "Give the caller a key that may, if it should."),
    "insufficient_credit": (
        "The account's credit is less than the call's hold.",
        "Grant credit, or fit output to the money left.",
    ),
    "budget_exceeded": (
        "What is left of a budget is less than the call's hold.",
        "Raise or boost the budget, or fit output to the money left.",
    ),
    "spend_rate_exceeded": (
        "What is left of a spend cap is less than the call's hold.",
        "Raise the cap, or fit output to the money left.",
    ),
    "credit_held": (
        "Running calls hold the money that this one needs.",
        "It passes when they end. More credit or budget lets more run at once.",
    ),
    "rate_limit_exceeded": ("A rate limit is used up.", "Raise it, or let the caller wait for it to reset."),
    "too_many_open_requests": ("Too many calls were running at once.", "Raise the limit on open holds."),
    "model_not_found": (
        "The catalog lacks the model, or an allowlist leaves it out.",
        "Add it where it is missing, or have the caller choose another.",
    ),
    "model_retired": ("The catalog has retired the model.", "Have the caller choose another, or add an alias."),
    "model_not_priceable": ("The catalog lacks a price or ceiling that this call needs.", "Add it to the catalog."),
    "provider_not_configured": ("The provider has no key.", "Set one with `farebox secret set`."),
    "provider_key_unavailable": ("The provider's key could not be read.", "Run `farebox doctor`."),
    "ledger_unavailable": ("The gateway could not use its tables.", "Run `farebox doctor`."),
    "gateway_busy": ("The gateway had no room for another request.", "Give it more memory, or run more gateways."),
    "gateway_stopped": ("The gateway shut down during the call.", "The caller can send it again."),
    "internal_error": ("The gateway met a fault of its own.", "Its log has a `failed` line with this request id."),
    "provider_auth_failed": (
        "The provider refused the gateway's key, or its account has no credit.",
        "Check the key and the bill at the provider.",
    ),
    "provider_unreachable": (
        "The connection to the provider failed.",
        f"Check its `base_url` in the catalog, and its status page. {_FALL_BACK}",
    ),
    "provider_timeout": (
        "The provider did not answer in time.",
        "Check its status page, and have the caller stream long replies. An estimated charge can be refunded.",
    ),
    "provider_error": ("The provider failed.", f"Check its status page. {_FALL_BACK}"),
    "stream_interrupted": (
        "The stream broke off before its end.",
        "Check the provider's status page. An estimated charge can be refunded.",
    ),
    "upstream_response_too_large": ("The provider's reply was too large.", "Have the caller ask for less, or stream."),
    **dict.fromkeys(
        (
            *("invalid_request", "invalid_json", "ambiguous_field", "unsupported_value", "unsupported_encoding"),
            *("request_too_large", "headers_too_large", "request_timeout", "context_length_exceeded", "conflict"),
            *("model_id_not_pinned", "protocol_not_supported", "upload_not_found", "not_found", "method_not_allowed"),
        ),
        _MEND_REQUEST,
    ),
}
_BAD_KEY = ("The provider does not accept the gateway's key.", "Put a valid one in with `farebox secret set`.")
_NO_CREDIT = ("Your own account at the provider is out of credit.", "Pay or top up at the provider.")
_REJECTED = (
    "The provider rejected the request as written.",
    "The caller must change it, as the reply says.",
)
_BY_PROVIDER_STATUS = {
    ("provider_auth_failed", 401): _BAD_KEY,
    ("provider_auth_failed", 402): _NO_CREDIT,
    ("provider_auth_failed", 429): _NO_CREDIT,
    ("provider_error", 400): _REJECTED,
    ("provider_error", 413): _REJECTED,
    ("provider_error", 422): _REJECTED,
    ("provider_error", 403): ("The provider forbade this request.", "Check what the gateway's key may use there."),
    ("provider_error", 404): (
        "The provider does not know the model, or something else that the request names.",
        "Check `upstream_model` and `base_url` in the catalog.",
    ),
    ("provider_error", 429): (
        "The provider is limiting the rate of the gateway's calls.",
        f"Ask it for a higher limit. {_FALL_BACK}",
    ),
}

CODES = sorted(_BY_CODE)


def diagnosis(code: str, provider_status: int | None = None) -> Json:
    """Both are None for a code of another release."""
    advice = _BY_PROVIDER_STATUS.get((code, provider_status or 0)) or _BY_CODE.get(code)
    why, fix = advice or (None, None)
    return {"why": why, "fix": fix}


def code_of(outcome: str) -> tuple[str, int | None]:
    """The code and the provider's status that an attempt's outcome stands for."""
    status = outcome.removeprefix("status_")
    return ("provider_error", int(status)) if status.isdecimal() else (outcome, None)
