"""Python 3.14, the SAM CLI and Lambda's runtime client, installed under ~/.cache/farebox on first use."""

import json
import os
import tempfile
import time
from functools import cache
from pathlib import Path

from functions.bundle import PYTHON_VERSION
from tests.support.installs import conda_programs, python_programs
from tests.support.processes import ROOT, run


@cache
def lambda_python():
    return conda_programs("python", PYTHON_VERSION) / "python3"


@cache
def programs(group, pins=ROOT / "requirements"):
    """The bin folder of an environment on Lambda's Python that has PINS/GROUP.txt and nothing else."""
    return python_programs(group, pins / f"{group}.txt", lambda_python())


def sam(*arguments, cwd=ROOT):
    return _run_sam("sam", *arguments, cwd=cwd)


def inside_sam(*arguments, cwd=ROOT):
    """Run inside_sam.py, which needs the SAM CLI's own modules."""
    return _run_sam("python", "-P", Path(__file__).with_name("inside_sam.py"), *arguments, cwd=cwd)


def _run_sam(program, *arguments, cwd):
    with tempfile.TemporaryDirectory() as settings:
        # Or SAM would go and look for a newer release of itself.
        Path(settings, "metadata.json").write_text(json.dumps({"lastVersionCheck": time.time()}))
        env = {"PATH": f"{os.environ['PATH']}:{lambda_python().parent}", "__SAM_CLI_APP_DIR": settings}
        return run(programs("sam") / program, *arguments, env=env, cwd=cwd)
