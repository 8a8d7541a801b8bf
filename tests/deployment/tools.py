"""Python 3.14, the SAM CLI and Lambda's runtime client, installed under ~/.cache/farebox on first use."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

from functions.bundle import PYTHON_VERSION
from tests.support.processes import ROOT, environment

CACHE = Path.home() / ".cache/farebox"
UV = Path(sys.executable).with_name("uv")


def run(*command, env=None, cwd=ROOT):
    done = subprocess.run(list(map(str, command)), env=environment(env), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@cache
def lambda_python():
    folder = CACHE / f"python{PYTHON_VERSION}"
    if not (folder / "bin/python3").exists():
        run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", f"python={PYTHON_VERSION}")
    return folder / "bin/python3"


@cache
def programs(group):
    """The bin folder of an environment that has requirements/GROUP.txt and nothing else."""
    requirements = ROOT / f"requirements/{group}.txt"
    folder = CACHE / f"{group}-{hashlib.sha256(requirements.read_bytes()).hexdigest()[:12]}"
    if not (folder / "installed").exists():
        run(UV, "venv", "--clear", "--python", lambda_python(), folder)
        run(UV, "pip", "install", "--python", folder, "--require-hashes", "--requirements", requirements)
        (folder / "installed").touch()
    return folder / "bin"


def sam(*arguments):
    return _run_sam("sam", *arguments, cwd=ROOT)


def inside_sam(*arguments, cwd=ROOT):
    """Run inside_sam.py, which needs the SAM CLI's own modules."""
    return _run_sam("python", "-P", Path(__file__).with_name("inside_sam.py"), *arguments, cwd=cwd)


def _run_sam(program, *arguments, cwd):
    with tempfile.TemporaryDirectory() as settings:
        # Or SAM would go and look for a newer release of itself.
        Path(settings, "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
        env = {"PATH": f"{os.environ['PATH']}:{lambda_python().parent}", "__SAM_CLI_APP_DIR": settings}
        return run(programs("sam") / program, *arguments, env=env, cwd=cwd)
