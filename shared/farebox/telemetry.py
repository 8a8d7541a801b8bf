"""Log lines and metrics. A line never holds a prompt, a response or a key."""

import os
import sys
import time
from enum import Enum
from functools import cache
from typing import Any

import msgspec
from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics.provider.cloudwatch_emf.cloudwatch import AmazonCloudWatchEMFProvider

NAMESPACE = "Farebox"


class Metric(Enum):
    """Each metric's name and unit. All have the `Stack` dimension; `Refusals` also has `Code`."""

    ADMISSIONS = ("Admissions", "Count")
    REFUSALS = ("Refusals", "Count")
    CHARGED_USD = ("ChargedUsd", "None")
    FIRST_BYTE = ("TimeToFirstByte", "Milliseconds")
    OVERRUNS = ("Overruns", "Count")
    ESTIMATES = ("Estimates", "Count")
    UNPRICED = ("Unpriced", "Count")
    PROVIDER_FAILURES = ("ProviderFailures", "Count")
    UNBILLED_CALLS = ("UnbilledCalls", "Count")
    UNRECORDED_EVENTS = ("UnrecordedEvents", "Count")
    LATE_SETTLEMENTS = ("LateSettlements", "Count")
    GATEWAY_ERRORS = ("GatewayErrors", "Count")
    SETTLEMENT_LAG = ("SettlementLag", "Milliseconds")
    POISON_RECORDS = ("PoisonRecords", "Count")
    LEDGER_CHANGES = ("LedgerChanges", "Count")
    OPEN_HOLDS = ("OpenHolds", "Count")
    EXPIRIES = ("Expiries", "Count")

    def __init__(self, metric_name: str, unit: str) -> None:
        self.metric_name = metric_name


_encode = msgspec.json.Encoder(enc_hook=str).encode

log = Logger(
    service="farebox",
    stream=sys.stderr,
    json_serializer=lambda line: _encode(line).decode(),
    json_deserializer=str,  # Otherwise each message is first tried as JSON.
    location=None,
    utc=True,
)


def measured(values: dict[Metric, float], code: str | None = None) -> dict[str, Any]:
    """Fields for a log call's `extra` that make the same line a CloudWatch embedded metric."""
    fields = _declaration(tuple(values), os.environ.get("FAREBOX_STACK") or "local", code)
    stamped = {"_aws": fields["_aws"] | {"Timestamp": time.time_ns() // 1_000_000}}
    return fields | stamped | {metric.metric_name: [value] for metric, value in values.items()}


@cache
def _declaration(names: tuple[Metric, ...], stack: str, code: str | None) -> dict[str, Any]:
    """Powertools checks and lays out each combination once, rather than on each request."""
    metrics = AmazonCloudWatchEMFProvider(namespace=NAMESPACE)
    metrics.service = ""  # Or it would be a dimension.
    metrics.add_dimension("Stack", stack)
    if code:
        metrics.add_dimension("Code", code)
    for metric in names:
        metrics.add_metric(*metric.value, 0)
    return dict(metrics.serialize_metric_set())
