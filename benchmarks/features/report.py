"""The table."""

from rich import box
from rich.table import Table

from benchmarks.features.rows import Row, Sample, outgrows_input
from benchmarks.report import number, print_results


def show(rows: dict[str, Row], samples: dict[str, list[Sample]], failures: list[str]) -> None:
    table = Table("Row", "Usual size", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in ("CPU ms", "at 10x", "Growth", "Peak MB", "at 10x", "Calls", "at 10x"):
        table.add_column(heading, justify="right")
    table.add_column("Outgrows input")
    for name, taken in samples.items():
        if len(taken) == 1:
            (only,) = taken
            cpu, peak, calls = map(number, (only.cpu_ms, only.peak_megabytes, only.table_calls))
            table.add_row(name, "", cpu, "", "", peak, "", calls)
            continue
        cpu_ms = [sample.cpu_ms for sample in taken]
        peaks = [sample.peak_megabytes for sample in taken]
        counts = [sample.table_calls for sample in taken]
        steep = {"CPU": outgrows_input(*cpu_ms), "memory": outgrows_input(*peaks), "calls": outgrows_input(*counts, 1)}
        table.add_row(
            name,
            f"{rows[name].usual:,} {rows[name].unit}",
            *map(number, (*cpu_ms[1:], cpu_ms[2] / cpu_ms[1], *peaks[1:], *counts[1:])),
            "[red]" + ", ".join(figure for figure, is_steep in steep.items() if is_steep),
        )
    print_results(table, failures)
