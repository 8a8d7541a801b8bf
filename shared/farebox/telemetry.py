"""Log lines and metrics. A line never holds a prompt, a response or a key."""

import logging
import os
import sys
import time
from datetime import UTC, datetime
from enum import Enum
from functools import cache
from typing import Any

import msgspec
from aws_lambda_powertools import Logger
from aws_lambda_powertools.logging.formatter import RESERVED_LOG_ATTRS, LambdaPowertoolsFormatter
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
    CUT_CALLS = ("CutCalls", "Count")
    ZERO_USAGE = ("ZeroUsage", "Count")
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

    __hash__ = object.__hash__  # Enum's own is written in Python, and each request hashes several.

    def __init__(self, metric_name: str, unit: str) -> None:
        self.metric_name = metric_name


_encode = msgspec.json.Encoder(enc_hook=str).encode
_RECORD_FIELDS = frozenset(RESERVED_LOG_ATTRS)


class _Formatter(LambdaPowertoolsFormatter):
    """A message and its fields. The general formatter also looks for much that we never log, on every request."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        line = {"level": record.levelname, "message": record.getMessage(), "timestamp": moment}
        line |= {
            name: value for name, value in vars(record).items() if name not in _RECORD_FIELDS and value is not None
        }
        return _encode(line).decode()


log = Logger(service="farebox", stream=sys.stderr, logger_formatter=_Formatter())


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
