"""Runs each `inside_*` file in namespaces of their own, where the tables, gateway and provider start afresh."""

import shutil

import pytest

from tests.agents.install import program_folders
from tests.support.isolation import run_isolated

pytestmark = [pytest.mark.agents, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def installed():
    if missing := [program for program in ("node", "npm", "unshare", "ip") if not shutil.which(program)]:
        pytest.skip(f"needs Linux, with {', '.join(missing)}")
    program_folders()  # while there is a network


@pytest.mark.parametrize("subject", ["claude_code", "codex", "defaults", "fit_output"])
def test_clients_work_with_the_documented_settings(installed, subject, tmp_path):
    run_isolated(tmp_path, f"tests/agents/inside_{subject}.py")
