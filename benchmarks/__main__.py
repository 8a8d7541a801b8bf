"""Farebox, with billing, logs and metrics on, beside LiteLLM, Portkey and a bare Python proxy.

Figures are medians of interleaved rounds, and CPU is that of the gateway's process tree alone. Compare only
figures from one run. The exit status is 1 if a reply or a charge was wrong, and 0 if a target was merely missed.
"""

import argparse
import json
import shlex
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks import install, report
from benchmarks.gateways import Bare, LiteLLM, Portkey
from benchmarks.measures import CPU_LOADS, Run
from benchmarks.processes import Process, exit_with, run_isolated
from benchmarks.stack import Farebox
from tests.support.processes import free_port

GATEWAYS = {"farebox": Farebox, "litellm": LiteLLM, "portkey": Portkey, "bare": Bare}
ROWS = [*CPU_LOADS, "start", "memory", "trips", "units", "open-streams"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=", ".join(ROWS))
    parser.add_argument(
        "--gateways", nargs="+", choices=GATEWAYS, default=[*GATEWAYS], metavar="NAME", help=", ".join(GATEWAYS)
    )
    parser.add_argument("--quick", action="store_true", help="one round of one second; Portkey is not yet fully warm")
    parser.add_argument("--rounds", type=int, help="default: 5")
    parser.add_argument("--seconds", type=float, help="of load in a round, and twice that to warm up; default: 3")
    parser.add_argument("--seed", type=int, default=1, help="of the generated requests")
    parser.add_argument("--json", type=Path, default=Path(".farebox/bench.json"), help="default: %(default)s")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep every process's log here")
    parser.add_argument("--wrap", default="", metavar="COMMAND", help="run Farebox under this, such as a profiler")
    options = parser.parse_args()
    if any(value is not None and value <= 0 for value in (options.rounds, options.seconds)):
        parser.error("--rounds and --seconds must be above zero")
    options.rounds = options.rounds or (1 if options.quick else 5)
    options.seconds = options.seconds or (1 if options.quick else 3)
    return options


async def measure(options: argparse.Namespace) -> Run:
    def chosen(*rows: str) -> list[str]:
        return [row for row in rows if row in options.rows]

    async with AsyncExitStack() as cleanup:
        folder = options.logs.resolve() if options.logs else Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        port = free_port()
        provider = Process([sys.executable, "-m", "benchmarks.provider", port], folder / "provider.log")
        await cleanup.enter_context(provider).listening(port)
        url = f"http://127.0.0.1:{port}/v1"
        gateways = {name: kind(name, folder, url) for name, kind in GATEWAYS.items() if name in options.gateways}
        run = Run([*gateways.values()], options.rounds, options.seconds, options.seed)
        farebox = gateways.get("farebox")
        if isinstance(farebox, Farebox):
            farebox.wrapper = tuple(shlex.split(options.wrap))
            await farebox.prepare(cleanup)
        if rows := chosen(*CPU_LOADS):
            await run.cpu(rows)
        if rows := chosen("start", "memory"):
            await run.fresh_processes(rows)
        if isinstance(farebox, Farebox):
            if rows := chosen("trips", "units"):
                with run.attempt(" and ".join(rows)):
                    await run.ledger(farebox, rows)
            if chosen("open-streams"):
                with run.attempt("open-streams"):
                    await run.open_streams(farebox)
            with run.attempt("billing"):
                await farebox.check_books()
        return run


def main() -> int:
    options = parse_options()
    for name, installer in (("litellm", install.litellm), ("portkey", install.portkey)):
        if name in options.gateways:
            installer()
    outcome = report.results(run_isolated(lambda: measure(options)))
    report.show(outcome)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(outcome, indent=2) + "\n")
    print(f"Every sample is in {options.json}")
    return 1 if outcome["failures"] else 0


if __name__ == "__main__":
    exit_with(main)
