"""Programs that tests and benchmarks need beyond Python, installed under ~/.cache/farebox on first use."""

import fcntl
import hashlib
import shutil
import sys
from pathlib import Path

from tests.support.processes import run

CACHE = Path.home() / ".cache/farebox"
UV = Path(sys.executable).with_name("uv")


def installed(name, pins, install):
    """A folder that `install(folder)` has filled, once for each text of `pins`, however many processes ask at once."""
    folder = CACHE / f"{name}-{hashlib.sha256(pins.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            print(f"Installing {name} in {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)  # What an interrupted install left.
            folder.mkdir()
            install(folder)
            (folder / "installed").touch()
    return folder


def conda_programs(name, version):
    """The bin folder of an environment that has this package of conda-forge."""

    def install(folder):
        channel = ("--override-channels", "--channel", "conda-forge")
        run("micromamba", "create", "--quiet", "--yes", "--prefix", folder / "env", *channel, f"{name}={version}")

    return installed(name, version, install) / "env/bin"


def python_programs(name, requirements, python=sys.executable):
    """The bin folder of an environment that has a file of hashed requirements, compiled, and nothing else."""

    def install(folder):
        run(UV, "venv", "--allow-existing", "--python", python, folder)
        run(UV, "pip", "sync", "--python", folder, "--require-hashes", "--compile-bytecode", requirements)

    return installed(name, requirements.read_text(), install) / "bin"
