"""The end events that the gateway could only log, read from where its log is kept."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress

from farebox.errors import Invalid
from farebox.ledger.ending import UNRECORDED
from farebox.ledger.rules.events import Event
from farebox.operations.aws import aws_client, trying_to
from farebox.operations.repair import logged_events


def events_in_cloudwatch(since_ms: int = 0) -> list[Event]:
    group = os.environ.get("FAREBOX_LOG_GROUP")
    if not group:
        raise Invalid("give a FILE, or say where the gateway's log is in CloudWatch: --stack NAME or FAREBOX_LOG_GROUP")
    return logged_events(filter(_is_event_line, _messages(group, since_ms)))


def _messages(group: str, since_ms: int) -> Iterator[str]:
    with trying_to(f"read the log group {group}"):
        search = aws_client("logs", read_seconds=60, attempts=8).get_paginator("filter_log_events")
        for page in search.paginate(logGroupName=group, startTime=since_ms, filterPattern=UNRECORDED):
            yield from (event["message"] for event in page["events"])


def _is_event_line(message: str) -> bool:
    """Other lines may quote a caller, who must not be able to write an event, or to block the rest."""
    with suppress(ValueError):
        return UNRECORDED in json.loads(message[message.index("{") :])
    return False
