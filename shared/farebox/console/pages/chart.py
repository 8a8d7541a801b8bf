"""Spend by day as stacked bars. Positions are percentages, so the SVG fits any width and its text keeps its size."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

from farebox.console.rendering import percent
from farebox.operations import Json
from farebox.operations.reports.usage import Usage

_NAMED_MODELS = 4
_OTHERS = "Other models"
_MAX_GRID_STEPS = 4
_MAX_DAY_LABELS = 5
_BAR_SHARE = Decimal("0.72")


@dataclass(frozen=True)
class Segment:
    series: int
    charge_usd: Decimal
    y: Decimal
    height: Decimal


@dataclass(frozen=True)
class Bar:
    day: date
    charge_usd: Decimal
    centre: Decimal
    is_labelled: bool
    segments: list[Segment]


@dataclass(frozen=True)
class Chart:
    series: list[str]
    grid: list[tuple[Decimal, Decimal]]  # Dollars, and the height of their line.
    bars: list[Bar]
    bar_width: Decimal


def spend_chart(usage: Usage, since: date, until: date) -> Chart | None:
    """None if nothing was charged."""
    charged = [row for row in by_charge(usage.by("model")["rows"]) if Decimal(row["charge_usd"])]
    if not charged:
        return None
    models = [row["model"] for row in charged]
    series = models if len(models) <= _NAMED_MODELS + 1 else [*models[:_NAMED_MODELS], _OTHERS]
    stacks: dict[str, list[Decimal]] = defaultdict(lambda: [Decimal(0)] * len(series))
    for row in usage.by("day", "model")["rows"]:
        stacks[row["day"]][series.index(row["model"]) if row["model"] in series else -1] += Decimal(row["charge_usd"])

    marks = _axis_marks(max(sum(stack, Decimal(0)) for stack in stacks.values()))
    days = (until - since).days + 1
    label_every = -(-days // _MAX_DAY_LABELS)
    bars = []
    for index in range(days):
        day, reached, segments = since + timedelta(index), Decimal(0), []
        for number, charge in enumerate(stacks.get(str(day), ())):
            if charge:
                reached += charge
                segments.append(Segment(number, charge, 100 - percent(reached, marks[-1]), percent(charge, marks[-1])))
        is_labelled = index % label_every == label_every // 2
        bars.append(Bar(day, reached, percent(2 * index + 1, 2 * days), is_labelled, segments))
    grid = [(mark, 100 - percent(mark, marks[-1])) for mark in marks]
    return Chart(series, grid, bars, percent(_BAR_SHARE, max(days, 10)))


def by_charge(rows: list[Json]) -> list[Json]:
    return sorted(rows, key=lambda row: Decimal(row["charge_usd"]), reverse=True)


def _axis_marks(highest: Decimal) -> list[Decimal]:
    """Round amounts, from zero to the first that is not below `highest`."""
    steps = (Decimal(digits).scaleb(highest.adjusted() - 1) for digits in (5, 10, 20, 25))
    step = next(step for step in steps if step * _MAX_GRID_STEPS >= highest)
    return [step * count for count in range(_MAX_GRID_STEPS + 1) if step * (count - 1) < highest]
