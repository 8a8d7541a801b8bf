"""Where `farebox dev` sends the log: whole to a file, and in short to the person who is watching."""

import json
import logging
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

from farebox.gateway.http.exchange import Message, Receive, Send
from farebox.telemetry import Metric
from farebox.terminal import visible

Fields = dict[str, Any]
AsgiApp = Callable[[Message, Receive, Send], Awaitable[None]]

_LOG_FILE_BYTES = 8 * 1024 * 1024
_LONGEST_PATH = 200
_NOT_FOR_PEOPLE = {*vars(logging.makeLogRecord({})), "message", "service", "_aws", "Stack", "Code", "trace"} | {
    metric.metric_name for metric in Metric
}

_logger = logging.getLogger("farebox")
_request_fields: ContextVar[Fields] = ContextVar("request_fields")


@contextmanager
def logging_to(path: Path, *, is_readable: bool) -> Iterator[None]:
    """The file gets every JSON line. So does standard error, unless it is to be readable."""
    (json_lines,) = _logger.handlers
    with closing(RotatingFileHandler(path, maxBytes=_LOG_FILE_BYTES, backupCount=1, encoding="utf-8")) as file:
        file.setFormatter(json_lines.formatter)
        _logger.handlers = [file, _Readable() if is_readable else json_lines]
        try:
            yield
        finally:
            _logger.handlers = [json_lines]


def with_request_lines(app: AsgiApp) -> AsgiApp:
    """Print a line as each request ends, from its status and what the gateway logged about it."""

    async def serve(scope: Message, receive: Receive, send: Send) -> None:
        fields: Fields = {}
        _request_fields.set(fields)

        async def send_noting_status(message: Message) -> None:
            if message["type"] == "http.response.start":
                fields["status"] = message["status"]
            await send(message)

        try:
            await app(scope, receive, send_noting_status)
        finally:
            target = f"{scope['method']} {scope['path'][:_LONGEST_PATH]}".strip() or "(unread)"
            _print_line(fields.get("status", "---"), target, *_facts(fields))

    return serve


def _facts(fields: Fields) -> Iterator[str]:
    if "status" not in fields:
        yield "the caller left"
    if "account" in fields:
        yield fields["account"]
    if model := fields.get("model") or fields.get("route"):
        yield model
    if "reason" in fields:
        yield f"{fields['code']}: {fields['reason']}"
    if "outcome" in fields:
        yield fields["outcome"]
        if usage := fields.get("usage"):
            yield ", ".join(f"{count:,} {item}" for item, count in usage.items())
        yield f"${fields['charge_usd']}"
    yield from (f"({fields[name]})" for name in ("note", "cause") if fields.get(name))


class _Readable(logging.Handler):
    """Prints warnings and errors. Other lines go into their request's line, or else to the file alone."""

    def emit(self, record: logging.LogRecord) -> None:
        fields = {name: value for name, value in vars(record).items() if name not in _NOT_FOR_PEOPLE}
        if record.levelno < logging.WARNING:
            _request_fields.get({}).update(fields)
            return
        details = (f"{name}={json.dumps(value, default=str)}" for name, value in fields.items() if value is not None)
        _print_line(record.levelname, record.getMessage(), *details)
        trace = traceback.format_exception(*record.exc_info) if record.exc_info else vars(record).get("trace", ())
        for line in "".join(trace).splitlines():
            sys.stderr.write(f"  {visible(line)}\n")


def _print_line(*parts: object) -> None:
    sys.stderr.write("  ".join(map(visible, (time.strftime("%H:%M:%S"), *parts))) + "\n")
