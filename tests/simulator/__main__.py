"""python -m tests.simulator [--requests N] [--seed FIRST] [--jobs N]"""

import argparse
import os
import sys
import time
from collections import Counter
from contextlib import ExitStack
from multiprocessing import Pool

from .world import REQUESTS_PER_SEED, collect_less, simulate


def main():
    parser = argparse.ArgumentParser("python -m tests.simulator", description="Run the ledger under faults.")
    parser.add_argument("--requests", type=positive, default=10_000, help=f"each seed runs {REQUESTS_PER_SEED:,}")
    parser.add_argument("--seed", type=int, default=1, help="the first seed; the rest follow it")
    parser.add_argument("--jobs", type=positive, default=os.cpu_count(), help="processes (default: one a core)")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at the first failure")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed - (-options.requests // REQUESTS_PER_SEED))
    jobs = min(options.jobs, len(seeds))
    counts, failures, started = Counter(), 0, time.monotonic()
    with ExitStack() as stack:
        collect_less()
        each = map if jobs == 1 else stack.enter_context(Pool(jobs, collect_less)).imap
        for done, result in enumerate(each(simulate, seeds), 1):
            counts += result.counts
            if result.check:
                failures += 1
                print(result.report(), flush=True)
                if not options.keep_going:
                    return 1
            if done % max(10, len(seeds) // 50) == 0:
                print(f"{done:,} of {len(seeds):,} seeds, {time.monotonic() - started:.0f} s", file=sys.stderr)
    seconds = time.monotonic() - started
    for name in sorted(counts):
        print(f"{name:<36}{counts[name]:>12,}")
    print(
        f"Seeds {seeds[0]} to {seeds[-1]}: {counts['requests']:,} requests, {failures} failures,"
        f" {seconds:.0f} s ({counts['requests'] / seconds:,.0f} a second, {jobs} at once)."
    )
    return 1 if failures else 0


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
