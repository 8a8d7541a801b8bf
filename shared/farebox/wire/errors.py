"""Telling a provider's complaint about the operator's account from one about the caller's request."""

import re
from typing import Any

_STATUSES = (401, 402)
_CODES = frozenset(
    {"insufficient_quota", "billing_error", "billing_hard_limit_reached", "billing_not_active", "account_deactivated"}
    | {"authentication_error", "invalid_api_key"}
)
# Matched at the start, since further on a message may quote the caller.
_MESSAGES = re.compile(
    r"(your )?(account's )?credit balance is too low|you have reached your specified (workspace )?api usage limits"
    r"|you exceeded your current quota|billing hard limit|insufficient (balance|credits)|api key not valid"
    r"|incorrect api key provided|(this|your) organization has been disabled"
    r"|your team \S+ has either used all available credits",
    re.IGNORECASE,
)


def is_operators_trouble(status: int, error: Any) -> bool:
    """`error` is the body's member of that name."""
    if status in _STATUSES:
        return True
    details = error if type(error) is dict else {"message": error}
    has_code = any(str(details.get(name)) in _CODES for name in ("code", "type"))
    return has_code or _MESSAGES.match(str(details.get("message"))) is not None
