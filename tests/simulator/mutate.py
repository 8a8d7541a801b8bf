"""python -m tests.simulator.mutate [NAME ...]: break each rule in a copy of the package, and see it caught."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from .mutations import MUTATIONS

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "shared" / "farebox"

_FAILURE = re.compile(r"^Seed (\d+) failed the check '(.*?)':", re.MULTILINE)


def mutated(name):
    """The new text of each file that the mutation changes."""
    sources = {}
    for path, old, new in MUTATIONS[name]:
        source = sources.get(path) or (PACKAGE / path).read_text()
        if source.count(old) != 1:
            raise LookupError(f"{name}: {path} must have {old!r} exactly once; bring mutations.py up to date")
        sources[path] = source.replace(old, new)
        compile(sources[path], path, "exec")
    return sources


def catch(name, first_seed, requests):
    """The seed and the check that caught the mutation, or None."""
    with TemporaryDirectory() as folder:
        copy = shutil.copytree(PACKAGE, Path(folder) / "farebox")
        shutil.copy(ROOT / "template.yaml", copy / "local")
        for path, source in mutated(name).items():
            (copy / path).write_text(source)
        options = [f"--seed={first_seed}", f"--requests={requests}", "--jobs=1"]
        run = subprocess.run(
            [sys.executable, "-m", "tests.simulator", *options],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": folder},
            capture_output=True,
            text=True,
        )
    found = _FAILURE.search(run.stdout)
    # A mutant that merely crashes says nothing of the auditor.
    if run.returncode and (found is None or found[2] == "no exception escapes"):
        raise RuntimeError(f"{name} does not run:\n{run.stdout}{run.stderr}")
    return found and (int(found[1]), found[2])


def main():
    parser = argparse.ArgumentParser("python -m tests.simulator.mutate", description="Break each rule in turn.")
    parser.add_argument("names", nargs="*", metavar="NAME", help="the start of a mutation's name (default: all)")
    parser.add_argument("--requests", type=int, default=100_000, help="the most to run for one mutation")
    parser.add_argument("--seed", type=int, default=1, help="the first seed")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    names = [name for name in MUTATIONS if name.startswith(tuple(options.names) or "")]
    if not names:
        parser.error(f"there is no such mutation; they are {', '.join(MUTATIONS)}")
    survivors = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        catches = pool.map(partial(catch, first_seed=options.seed, requests=options.requests), names)
        for name, caught in zip(names, catches, strict=True):
            survivors += not caught
            print(f"{name:<38}{f'seed {caught[0]:<4}{caught[1]}' if caught else 'SURVIVED'}", flush=True)
    print(f"{len(names) - survivors} of {len(names)} mutations were caught.")
    return 1 if survivors else 0


if __name__ == "__main__":
    sys.exit(main())
