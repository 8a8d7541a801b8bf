"""Why calls were refused. A refusal leaves no event, so this reads the gateway's log: a file, or CloudWatch Logs."""

import heapq
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from farebox.errors import Invalid, Unavailable
from farebox.ledger.rules.clock import DAY_MS, HOLD_LIFETIME_MS, id_ms, iso, ms_of, system_ms
from farebox.ledger.views import Json
from farebox.operations.checks import check_text
from farebox.operations.keys import check_key_id

REQUEST_PREFIX = "req_"
LOOK_BACK_DAYS = 7

_FIELDS = ("request_id", "account", "resource", "key_id", "route", "status", "code", "reason", "note", "cause")
REQUEST_ID = re.compile(rf"{REQUEST_PREFIX}([0-9a-f]{{27}})")
_SAFE_IN_PATTERN = re.compile(r"[\w.@-]+", re.ASCII)
_FIRST_WINDOW_MS = 300_000


def recent_refusals(
    account: str | None = None,
    *,
    request_id: str | None = None,
    key_id: str | None = None,
    code: str | None = None,
    since_ms: int | None = None,
    until_ms: int | None = None,
    limit: int = 20,
) -> list[Json]:
    """Newest first, by default from the week before `until_ms`. Blocks, so a server should call it in a thread."""
    given = {"account": account, "request_id": request_id, "key_id": key_id, "code": code}
    wanted = {name: value for name, value in given.items() if value is not None}
    for name, value in wanted.items():
        check_text(f"the {name.replace('_', ' ')}", value)
    if key_id is not None:
        check_key_id(key_id)
    if request_id is not None:
        since_ms, until_ms = _lifetime_ms(request_id)
    until_ms = system_ms() + 60_000 if until_ms is None else until_ms  # The gateway's clock may be ahead.
    since_ms = until_ms - LOOK_BACK_DAYS * DAY_MS if since_ms is None else since_ms
    lines = _newest(wanted | {"message": "refused"}, since_ms, until_ms, limit)
    return [{name: line.get(name) for name in ("at", *_FIELDS)} for line in lines]


def admitted_as(request_id: str) -> tuple[str, str] | None:
    """The account and generation id of a request that was admitted and has ended."""
    lines = _newest({"request_id": request_id, "message": "generation"}, *_lifetime_ms(request_id), limit=1)
    return (lines[0]["account"], lines[0]["generation_id"]) if lines else None


def _lifetime_ms(request_id: str) -> tuple[int, int]:
    found = REQUEST_ID.fullmatch(request_id)
    if not found:
        raise Invalid(f"a request id is {REQUEST_PREFIX} and 27 hex digits, as in the x-request-id header")
    return id_ms(found[1]) - 60_000, id_ms(found[1]) + HOLD_LIFETIME_MS


def _newest(wanted: dict[str, str], since_ms: int, until_ms: int, limit: int) -> list[Json]:
    if file := os.environ.get("FAREBOX_LOG_FILE"):
        windows: Iterable[Iterable[str]] = [_file_lines(Path(file))]
    elif group := os.environ.get("FAREBOX_LOG_GROUP"):
        windows = _cloudwatch_windows(group, wanted, max(0, since_ms), until_ms)
    else:
        raise Invalid("say where the gateway's log is: --local, --stack NAME, FAREBOX_LOG_GROUP or FAREBOX_LOG_FILE")
    found: list[Json] = []
    for texts in windows:
        lines = _matching(texts, wanted, since_ms, until_ms)
        found += heapq.nlargest(limit - len(found), lines, key=lambda line: (line["at"], line["position"]))
        if len(found) >= limit:
            break
    return found


def _matching(texts: Iterable[str], wanted: dict[str, str], since_ms: int, until_ms: int) -> Iterator[Json]:
    for position, text in enumerate(texts):
        if wanted["message"] in text:
            with suppress(ValueError, KeyError, TypeError):  # Other programs write to the log, and not in JSON.
                line = json.loads(text[text.index("{") :])
                at_ms = ms_of(line["timestamp"])
                if since_ms <= at_ms < until_ms and all(line.get(name) == value for name, value in wanted.items()):
                    yield line | {"at": iso(at_ms), "position": position}


def _file_lines(path: Path) -> Iterator[str]:
    """The rotated file, then the live one. That is opened first, so that a rotation in between loses nothing."""
    with ExitStack() as stack:
        files = []
        for name in (path, path.with_name(f"{path.name}.1")):
            try:
                files.append(stack.enter_context(name.open(encoding="utf-8", errors="replace")))
            except OSError as error:
                if name == path:
                    raise Unavailable(f"cannot read the log {path}: {error.strerror}") from None
        if len(files) == 2 and not os.path.sameopenfile(files[0].fileno(), files[1].fileno()):
            yield from files[1]
        yield from files[0]


def _cloudwatch_windows(group: str, wanted: dict[str, str], since_ms: int, until_ms: int) -> Iterator[Iterable[str]]:
    """CloudWatch answers oldest first, so ask for ever longer windows, going back."""
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    # A value that the pattern language could misread is matched here instead.
    terms = [f'$.{name} = "{value}"' for name, value in wanted.items() if _SAFE_IN_PATTERN.fullmatch(value)]

    def texts(start_ms: int, end_ms: int) -> Iterator[str]:
        try:
            logs = boto3.client("logs", region_name=os.environ.get("AWS_REGION"))
            for page in logs.get_paginator("filter_log_events").paginate(
                logGroupName=group, startTime=start_ms, endTime=end_ms - 1, filterPattern=f"{{ {' && '.join(terms)} }}"
            ):
                yield from (event["message"] for event in page["events"])
        except (BotoCoreError, ClientError) as error:
            raise Unavailable(f"cannot read the log group {group}: {error}") from None

    length_ms = _FIRST_WINDOW_MS
    while until_ms > since_ms:
        yield texts(max(since_ms, until_ms - length_ms), until_ms)
        until_ms -= length_ms
        length_ms *= 8
