"""What the gateway needs to know of the place where it runs."""

import os
from dataclasses import dataclass

from farebox.errors import Invalid
from farebox.ledger.rules.clock import LONGEST_REQUEST_MS


@dataclass(frozen=True)
class Host:
    is_lambda: bool = False
    deadline_seconds: float = LONGEST_REQUEST_MS / 1000
    provider_silence_seconds: float = 595  # Just under the SDKs' own timeout.
    heartbeat_seconds: float = 15

    @staticmethod
    def from_environment() -> "Host":
        return Host(
            is_lambda="AWS_LAMBDA_FUNCTION_NAME" in os.environ or "AWS_LAMBDA_EXEC_WRAPPER" in os.environ,
            deadline_seconds=_seconds("FAREBOX_DEADLINE_SECONDS", Host.deadline_seconds),
            provider_silence_seconds=_seconds("FAREBOX_PROVIDER_SILENCE_SECONDS", Host.provider_silence_seconds),
            heartbeat_seconds=_seconds("FAREBOX_HEARTBEAT_SECONDS", Host.heartbeat_seconds),
        )


def _seconds(name: str, longest: float) -> float:
    """A setting may only shorten a wait: a request that outlived its hold would go uncovered."""
    text = os.environ.get(name) or str(longest)
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= longest:
        raise Invalid(f"{name} must be a number of seconds above 0 and at most {longest:g}")
    return float(text)
