"""What each task's file of facts has to say."""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from farebox.wire.body import Body
from farebox.wire.members import opening
from farebox.wire.survey.findings import Findings
from farebox.wire.usage import Json

_MAX_COMMAS = 2_000_000  # A list is not split if that could take much memory.


class Unsupported(Exception):
    def __init__(self, field: str, cause: str) -> None:
        super().__init__(cause)
        self.field = field


@dataclass(frozen=True, slots=True)
class Work:
    """An amount of work, in each of the ways that a model may be priced."""

    units: int = 0  # Of the protocol's own unit.
    tokens: dict[str, int] = field(default_factory=dict)
    pictures: dict[str, int] = field(default_factory=dict)  # More tokens, in multiples of the image allowance.


@dataclass(frozen=True, slots=True)
class Size:
    most: Work
    likely: Work
    has_exact_units: bool = False  # The request states them, so charging them is no estimate.


@dataclass(slots=True)
class Result:
    """What a reply has delivered."""

    count: int = 0  # Of pictures, scores or transcripts.
    has_begun: bool = False  # Something has come, though it may be only part of one.
    text_bytes: int = 0
    usages: list[Json] = field(default_factory=list)


@dataclass(frozen=True)
class Task:
    fields: tuple[str, ...]  # Those that `measure` reads.
    measure: Callable[[Body, Findings], Size]
    reported: Callable[[Result], Work]  # Empty where the reply does not say.
    # The likely work, in the light of the reply.
    estimated: Callable[[Work, Result], Work] = lambda likely, result: likely
    comes_in_units: bool = False  # A stream delivers them one by one, each with its own usage.


def listed(body: Body, name: str, most: int) -> list[msgspec.Raw]:
    raw = body.raw(name)
    if opening(raw) == b"[" and body.count(name, b",") < _MAX_COMMAS:
        items = msgspec.json.decode(raw, type=list[msgspec.Raw])
        if len(items) <= most:
            return items
    raise Unsupported(name, f"it must be a list of at most {most:,} items")
