"""Log lines and metrics. A line never holds a prompt, a response or a key."""

import os
import sys
from enum import Enum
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


_encode = msgspec.json.Encoder(enc_hook=str).encode

log = Logger(service="farebox", stream=sys.stderr, json_serializer=lambda line: _encode(line).decode(), utc=True)


def measured(values: dict[Metric, float], code: str | None = None) -> dict[str, Any]:
    """Fields for a log call's `extra` that make the same line a CloudWatch embedded metric."""
    metrics = AmazonCloudWatchEMFProvider(namespace=NAMESPACE)
    metrics.service = ""  # Or it would be a dimension.
    metrics.add_dimension("Stack", os.environ.get("FAREBOX_STACK") or "local")
    if code:
        metrics.add_dimension("Code", code)
    for metric, value in values.items():
        metrics.add_metric(*metric.value, value)
    return dict(metrics.serialize_metric_set())
