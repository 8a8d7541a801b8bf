"""A row of the table, and the rule for whether it grows faster than its input."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.processes import Failure

# The second step in size is ten times the first. Quadratic work makes its cost a hundred times the first's.
_STEEPEST_STEP = 20
# A first step smaller than this share of the whole figure is lost in the noise of the fixed cost.
_NOISE = 0.2
_QUICK_MS = 1000


@dataclass(frozen=True)
class Sample:
    cpu_ms: float
    peak_megabytes: float
    table_calls: float


Measure = Callable[[Any, Sequence[int]], AsyncIterator[Sample]]


@dataclass(frozen=True)
class Row:
    """`measure(bench, sizes)` yields a sample for each size. A feature with no `unit` has only one size."""

    measure: Measure
    usual: int = 1
    unit: str = ""

    @property
    def sizes(self) -> list[int]:
        return [self.usual // 10, self.usual, self.usual * 10] if self.unit else [self.usual]


def each_size(take: Callable[[Any, int], Awaitable[Sample]]) -> Measure:
    """For what starts a process each time. Noise only adds, so the better of two counts, where two are affordable."""

    async def measure(bench: Any, sizes: Sequence[int]) -> AsyncIterator[Sample]:
        for size in sizes:
            samples = [await take(bench, size)]
            if samples[0].cpu_ms < _QUICK_MS:
                samples.append(await take(bench, size))
            yield min(samples, key=lambda sample: sample.cpu_ms)

    return measure


def outgrows_input(tenth: float, usual: float, tenfold: float, least_step: float = 0) -> bool:
    """Steps are compared, not totals, since a large fixed cost would hide quadratic work."""
    return tenfold - usual > _STEEPEST_STEP * max(usual - tenth, _NOISE * usual, least_step)


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"{what} should be {wanted!r:.400}, but is {found!r:.400}")
