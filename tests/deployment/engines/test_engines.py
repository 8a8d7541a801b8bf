"""Installs what is needed while there is a network, then runs the tests where there is none."""

import pytest

from tests.deployment.engines import ministack
from tests.deployment.engines.release import built_release
from tests.support.isolation import run_isolated

pytestmark = [pytest.mark.sam, pytest.mark.timeout(900)]


def test_the_stack_is_deployed_upgraded_and_deleted_on_ministack(built, tmp_path):
    ministack.installed()
    built_release()
    run_isolated(tmp_path, "tests/deployment/engines/inside_stack.py", env={"BUILT_STACK": built})


def test_the_ledgers_tests_pass_on_ministacks_tables(tmp_path):
    ministack.installed()
    plugin = ["-p", "tests.deployment.engines.other_tables", "--tables=ministack"]
    run_isolated(tmp_path, *plugin, "-m", "not soak", "tests/ledger")
