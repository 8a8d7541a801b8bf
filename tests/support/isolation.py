"""Running tests in namespaces of their own, which have no network but loopback."""

import subprocess
import sys

from tests.support.processes import ROOT, environment

# The process namespace ends whatever the tests leave running.
_ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
_WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


def run_isolated(folder, *arguments, env=None):
    """pytest with these arguments, which must pass with no skip. Its temporary files go in `folder`."""
    options = ["--quiet", "--tb=short", "--no-skips", "-p", "no:cacheprovider", f"--basetemp={folder}/tests"]
    command = [*_ISOLATED, *_WITH_LOOPBACK, sys.executable, "-m", "pytest", *options, *arguments]
    status = subprocess.call(command, cwd=ROOT, env=environment({"TMPDIR": folder} | (env or {})))
    assert status == 0, "see the captured output"
