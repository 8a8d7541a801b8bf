"""Runs each agent's tests in namespaces of their own, where the tables, gateway and provider start afresh."""

import shutil
import subprocess
import sys

import pytest

from tests.agents.install import install
from tests.support.processes import ROOT

pytestmark = [pytest.mark.agents, pytest.mark.timeout(900)]

# The process namespace ends whatever an agent leaves running.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


@pytest.fixture(scope="module")
def installed():
    if missing := [program for program in ("node", "npm", "unshare", "ip") if not shutil.which(program)]:
        pytest.skip(f"needs Linux, with {', '.join(missing)}")
    install()


@pytest.mark.parametrize("agent", ["claude_code", "codex"])
def test_an_agent_works_with_the_documented_settings(installed, agent, tmp_path):
    options = ["--quiet", "--tb=short", "--no-skips", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    tests = [sys.executable, "-m", "pytest", *options, f"tests/agents/inside_{agent}.py"]
    status = subprocess.call([*ISOLATED, *WITH_LOOPBACK, *tests], cwd=ROOT)
    assert status == 0, "see the captured output"
