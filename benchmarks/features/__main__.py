"""The CPU, peak memory and table calls of every feature, at a usual size and at ten times that.

CPU is that of the process under test alone, and for a command it includes start-up. Each row also runs at a tenth
of its usual size, which shows its fixed cost. The exit status is 1 if a result was wrong.
"""

import argparse
import json
import logging
import shlex
import sys
import tempfile
from contextlib import closing
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.features import commands, functions, report, requests
from benchmarks.features.bench import Bench
from benchmarks.features.rows import Row, Sample
from benchmarks.features.surroundings import Surroundings
from benchmarks.processes import Failure, exit_with, run_isolated
from farebox.telemetry import log

ROWS = {**requests.ROWS, **functions.ROWS, **commands.ROWS}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    parser.add_argument("--rows", nargs="+", default=["*"], metavar="ROW", help=f"or 'verify*': {', '.join(ROWS)}")
    parser.add_argument("--json", type=Path, default=Path(".farebox/bench-features.json"), help="default: %(default)s")
    parser.add_argument("--wrap", default="", metavar="COMMAND", help="run Farebox under this, such as a profiler")
    options = parser.parse_args()
    for pattern in options.rows:
        if not any(fnmatchcase(name, pattern) for name in ROWS):
            parser.error(f"no row matches {pattern!r}; --help lists them")
    return options


async def measure(rows: dict[str, Row], wrapper: list[str]) -> tuple[dict[str, list[Sample]], list[str]]:
    samples, failures = {}, []
    with tempfile.TemporaryDirectory() as folder, closing(Surroundings()) as surroundings:
        bench = Bench(surroundings, Path(folder), wrapper)
        for name, row in rows.items():
            try:
                samples[name] = [sample async for sample in row.measure(bench, row.sizes)]
                print(f"  {name:<20}", *(f"{sample.cpu_ms:10.2f}" for sample in samples[name]), file=sys.stderr)
            except Failure as failure:
                failures.append(f"{name}: {failure}")
                print(f"  {failures[-1]}", file=sys.stderr)
    return samples, failures


def main() -> int:
    options = parse_options()
    log.setLevel(logging.ERROR)  # Loading the tables settles thousands of requests in this process.
    rows = {name: row for name, row in ROWS.items() if any(fnmatchcase(name, pattern) for pattern in options.rows)}
    samples, failures = run_isolated(lambda: measure(rows, shlex.split(options.wrap)))
    report.show(rows, samples, failures)
    figures = {name: dict(zip(rows[name].sizes, map(asdict, taken), strict=True)) for name, taken in samples.items()}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps({"figures": figures, "failures": failures}, indent=2) + "\n")
    print(f"Every sample is in {options.json}")
    return 1 if failures else 0


if __name__ == "__main__":
    exit_with(main)
