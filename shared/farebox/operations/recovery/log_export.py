"""A gateway's log in the shapes that CloudWatch exports, made into lines that `repair.logged_events` reads."""

import csv
import json
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from farebox.errors import Invalid
from farebox.ledger.ending import UNRECORDED
from farebox.ledger.rules.events import Event
from farebox.operations.repair import logged_events


def events_in_log(file: TextIO) -> list[Event]:
    """Empty only for a gateway's log that has no unrecorded event: any other file is an error."""
    is_blank, is_log, is_mentioned = True, False, False

    def watched() -> Iterator[str]:
        nonlocal is_blank, is_log, is_mentioned
        for line in _lines(file):
            is_blank &= not line.strip()
            is_log |= "farebox" in line and "level" in line
            is_mentioned |= UNRECORDED in line
            yield line

    found = logged_events(watched())
    if not found and is_mentioned:
        raise Invalid(f"the file mentions {UNRECORDED}, but not as JSON: export each line's whole message")
    if is_blank:
        raise Invalid("the file is empty: the export failed, or its time range has no log line")
    if not (found or is_log):
        raise Invalid(f"the file is not a gateway's log: no line is Farebox's JSON, and none has {UNRECORDED}")
    return found


def _lines(file: TextIO) -> Iterator[str]:
    first = file.readline()
    if "\0" in first:
        raise Invalid("the file is UTF-16 or compressed, not UTF-8 text: save it as UTF-8, or unpack it")
    if first.strip() in ("[", "{"):
        yield from _indented_json(first + file.read())
        return
    for line in chain([first], file):
        if f'""{UNRECORDED}""' in line:  # CSV, from Logs Insights.
            yield json.dumps(next(csv.reader([line])))
        elif UNRECORDED in line and "\t" in line:  # The AWS CLI's text output.
            yield json.dumps(line.split("\t"))
        else:
            yield line


def _indented_json(text: str) -> Iterator[str]:
    decoder, start = json.JSONDecoder(), 0
    while start < len(text):
        if text[start].isspace():
            start += 1
            continue
        try:
            value, start = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise Invalid(f"line {error.lineno} is cut short, or is not JSON: {error.msg}") from None
        yield json.dumps(value)
