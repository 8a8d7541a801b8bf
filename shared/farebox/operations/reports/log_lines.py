"""Searching the gateway's log: a file, or CloudWatch Logs. It blocks, so a server should call it in a thread."""

import heapq
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from farebox.errors import Invalid, Unavailable
from farebox.ledger.rules.clock import iso, ms_of
from farebox.ledger.views import Json

ANY: Final = None  # As a wanted value, it takes every line that has the field.
CLOCK_SKEW_MS = 60_000  # The gateway's clock may be ahead, and CloudWatch dates a line when it arrives.

_SAFE_IN_PATTERN = re.compile(r"[\w.@-]+", re.ASCII)
_FIRST_WINDOW_MS = 300_000

Wanted = Mapping[str, str | int | None]


def place_of(line: Json) -> str:
    """Orders lines by time, and tells apart those of one millisecond."""
    return f"{line['at']}{line.get('request_id') or ''}"


@dataclass
class Search:
    wanted: Wanted
    since_ms: int
    until_ms: int
    before: str | None = None  # The place of the last line of the page before.
    most_calls: int | None = None  # To CloudWatch, which reads a busy log slowly.
    is_partial: bool = False  # Set if it stopped for that reason.

    def newest(self, limit: int) -> list[Json]:
        if file := os.environ.get("FAREBOX_LOG_FILE"):
            windows: Iterable[Iterable[str]] = [_file_lines(Path(file))]
        elif group := os.environ.get("FAREBOX_LOG_GROUP"):
            windows = self._cloudwatch_windows(group)
        else:
            places = "--local, --stack NAME, FAREBOX_LOG_GROUP or FAREBOX_LOG_FILE"
            raise Invalid(f"say where the gateway's log is: {places}")
        found: list[Json] = []
        for texts in windows:
            found += heapq.nlargest(limit - len(found), self._matching(texts), key=place_of)
            if len(found) >= limit or self.is_partial:
                break
        return found

    def _matching(self, texts: Iterable[str]) -> Iterator[Json]:
        names = [f'"{name}"' for name in self.wanted]
        for text in texts:
            if all(name in text for name in names):
                with suppress(ValueError, KeyError, TypeError):  # Other programs write to the log, and not in JSON.
                    line = json.loads(text[text.index("{") :])
                    at_ms = ms_of(line["timestamp"])
                    line["at"] = iso(at_ms)
                    is_in_time = self.since_ms <= at_ms < self.until_ms
                    if is_in_time and self._admits(line) and (not self.before or place_of(line) < self.before):
                        yield line

    def _admits(self, line: Json) -> bool:
        return all(value in (line[name], ANY) for name, value in self.wanted.items())

    def _pattern(self) -> str:
        """A value that the pattern language could misread is left to `_admits`."""
        terms = []
        for name, value in self.wanted.items():
            if value is ANY:
                terms.append(f'$.{name} = "*"')
            elif value is True:
                terms.append(f"$.{name} IS TRUE")
            elif isinstance(value, int):
                terms.append(f"$.{name} = {value}")
            elif _SAFE_IN_PATTERN.fullmatch(value):
                terms.append(f'$.{name} = "{value}"')
        return f"{{ {' && '.join(terms)} }}"

    def _cloudwatch_windows(self, group: str) -> Iterator[Iterable[str]]:
        """CloudWatch answers oldest first, so ask for ever longer windows, going back."""
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError

        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))  # Threads cannot share the default one.
        calls = 0

        def texts(start_ms: int, end_ms: int) -> Iterator[str]:
            nonlocal calls
            try:
                pages = session.client("logs").get_paginator("filter_log_events")
                for page in pages.paginate(
                    logGroupName=group, startTime=start_ms, endTime=end_ms - 1, filterPattern=self._pattern()
                ):
                    yield from (event["message"] for event in page["events"])
                    if (calls := calls + 1) == self.most_calls:
                        self.is_partial = True
                        return
            except (BotoCoreError, ClientError) as error:
                raise Unavailable(f"cannot read the log group {group}: {error}") from None

        since_ms, until_ms, length_ms = max(0, self.since_ms), self.until_ms + CLOCK_SKEW_MS, _FIRST_WINDOW_MS
        while until_ms > since_ms:
            yield texts(max(since_ms, until_ms - length_ms), until_ms)
            until_ms -= length_ms
            length_ms *= 8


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
