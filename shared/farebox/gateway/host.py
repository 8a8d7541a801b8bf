"""What the gateway needs to know of the place where it runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from farebox.errors import Invalid
from farebox.gateway.http.cors import Cors
from farebox.ledger.rules.clock import LONGEST_REQUEST_MS

_LEAST_MEMORY_MB = 256  # With less, the largest body might never fit, as it is inflated beside its compressed form.


@dataclass(frozen=True)
class Host:
    is_lambda: bool = False
    deadline_seconds: float = LONGEST_REQUEST_MS / 1000
    provider_silence_seconds: float = 595  # Just under the SDKs' own timeout.
    heartbeat_seconds: float = 15
    caller_silence_seconds: float = 20
    memory_bytes: int = 512 << 20
    cors: Cors = field(default_factory=Cors)
    # Where the keys that sign for Bedrock are; None for the standard credentials.
    aws_environment: Mapping[str, str] | None = field(default=None, repr=False)

    def with_present_aws_keys(self) -> "Host":
        """Before the environment is pointed at a local cloud, whose dummy keys Bedrock would refuse."""
        return replace(self, aws_environment=dict(os.environ))

    @staticmethod
    def from_environment(cors_origins: Sequence[str] = (), allows_loopback_origins: bool = False) -> "Host":
        return Host(
            is_lambda="AWS_LAMBDA_FUNCTION_NAME" in os.environ or "AWS_LAMBDA_EXEC_WRAPPER" in os.environ,
            deadline_seconds=_seconds("FAREBOX_DEADLINE_SECONDS", Host.deadline_seconds),
            provider_silence_seconds=_seconds("FAREBOX_PROVIDER_SILENCE_SECONDS", Host.provider_silence_seconds),
            heartbeat_seconds=_seconds("FAREBOX_HEARTBEAT_SECONDS", Host.heartbeat_seconds),
            caller_silence_seconds=_seconds("FAREBOX_CALLER_SILENCE_SECONDS", Host.caller_silence_seconds, 300),
            memory_bytes=_memory_bytes(),
            cors=Cors.of(cors_origins or [os.environ.get("FAREBOX_CORS_ORIGINS", "")], allows_loopback_origins),
        )


def _seconds(name: str, default: float, longest: float | None = None) -> float:
    """Most settings may only shorten a wait: a request that outlived its hold would go uncovered."""
    text, longest = os.environ.get(name) or str(default), longest or default
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= longest:
        raise Invalid(f"{name} must be a number of seconds above 0 and at most {longest:g}")
    return float(text)


def _memory_bytes() -> int:
    text = os.environ.get("FAREBOX_MEMORY_BUDGET_MB") or str(Host.memory_bytes >> 20)
    if not text.isdecimal() or int(text) < _LEAST_MEMORY_MB:
        raise Invalid(f"FAREBOX_MEMORY_BUDGET_MB must be a whole number of at least {_LEAST_MEMORY_MB}")
    return int(text) << 20
