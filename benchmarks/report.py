"""The targets, and the results as a table and as JSON."""

import operator
import os
import platform
from dataclasses import dataclass
from fractions import Fraction
from statistics import median
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.measures import Run


@dataclass(frozen=True)
class Target:
    """At most `limit`, which is a share of the peer's figure if there is a peer."""

    limit: Fraction | int
    peer: str | None = None
    under: bool = False

    def judge(self, medians: dict[str, float]) -> dict[str, Any]:
        wording = f"{'<' if self.under else '≤'} {self.limit}" + (f" of {self.peer}" if self.peer else "")
        if "farebox" not in medians or (self.peer and self.peer not in medians):
            return {"target": wording, "value": None, "met": None}
        value = medians["farebox"] / (medians[self.peer] if self.peer else 1)
        return {
            "target": wording,
            "value": value,
            "met": (operator.lt if self.under else operator.le)(value, self.limit),
        }


FIGURES: dict[str, tuple[str, list[Target]]] = {
    "small": ("CPU ms, 1 KB, 16 at once", [Target(Fraction(1, 10), "litellm"), Target(1, "portkey")]),
    "agent": ("CPU ms, 200 KB agent", [Target(Fraction(1, 2), "portkey")]),
    "large-agent": ("CPU ms, 5 MB agent", [Target(Fraction(1, 3), "portkey")]),
    "image": ("CPU ms, 5 MB image", [Target(Fraction(1, 3), "portkey")]),
    "stream": ("CPU ms, 400 paced chunks", [Target(Fraction(1, 2), "portkey")]),
    "start": ("Seconds to first reply", [Target(Fraction(1, 15), "litellm")]),
    "memory": ("Peak MB, 6 MB request", [Target(160, under=True)]),
    "trips": ("Round trips before provider", [Target(1)]),
    "trips-budget": ("  with a resource budget", [Target(2)]),
    "units": ("Write units a request", [Target(4)]),
    "rollups": ("  besides: rollups", []),
    "index": ("  besides: index", []),
    "units-budget": ("Write units, resource budget", [Target(6)]),
    "rollups-budget": ("  besides: rollups", []),
    "index-budget": ("  besides: index", []),
    "open-streams": ("Peak MB, 1,000 open streams", [Target(300, under=True)]),
    "stream-errors": ("  streams that failed", [Target(0)]),
    "opening": ("  seconds to open them all", []),
}


def results(run: Run) -> dict[str, Any]:
    figures = {}
    for name, (title, targets) in FIGURES.items():
        if samples := run.samples.get(name):
            medians = {gateway: median(values) for gateway, values in samples.items()}
            verdicts = [target.judge(medians) for target in targets]
            figures[name] = {"title": title.strip(), "medians": medians, "samples": samples, "targets": verdicts}
    return {
        "machine": {"platform": platform.platform(), "cores": os.cpu_count(), "python": platform.python_version()},
        "load_average": os.getloadavg()[0],
        "method": {"rounds": run.rounds, "seconds": run.seconds, "seed": run.seed},
        "gateways": [gateway.name for gateway in run.gateways],
        "figures": figures,
        "ledger": run.details,
        "failures": run.failures,
    }


def show(outcome: dict[str, Any]) -> None:
    table = Table("Measure", box=box.SIMPLE_HEAD, pad_edge=False)
    for gateway in outcome["gateways"]:
        table.add_column(gateway, justify="right")
    table.add_column("Target")
    table.add_column("Result")
    for name, figure in outcome["figures"].items():
        table.add_row(
            FIGURES[name][0],
            *(number(figure["medians"].get(gateway)) for gateway in outcome["gateways"]),
            "\n".join(verdict["target"] for verdict in figure["targets"]),
            "\n".join(map(_verdict, figure["targets"])),
        )
    print_results(table, outcome["failures"])


def print_results(table: Table, failures: list[str]) -> None:
    console = Console()
    console.width = max(console.width, 120)
    console.print(table)
    for failure in failures:
        console.print(f"FAILED {failure}", markup=False)


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _verdict(verdict: dict[str, Any]) -> str:
    if verdict["met"] is None:
        return "not measured"
    return f"{'[green]met' if verdict['met'] else '[red]MISSED'}[/] ({number(verdict['value'])})"
