"""The ledger keeps its promises under every fault, on a fixed set of seeds."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.simulator.mutate import ROOT
from tests.simulator.world import simulate

SEEDS = range(1, 9)

MUST_OCCUR = {
    "fault": "crash crash_in_call freeze freeze_in_call outage cut_off failed reply_lost landed_late throttled"
    " conflict unprocessed index_lagged records_late records_repeated records_reordered records_lost",
    "boundary": "minute hour day week month",
    "provider": "answers overruns refuses fails unreachable breaks stalls hides_reasoning omits_usage",
    "cut": "deadline cancelled",
    "shrunk": "counted fitted",
    "caller": "hung_up stopped_reading",
    "operator": "grant adjust refund limit suspend resume close revoke restrict grant_expiring undo join boost rezone",
    "refusal": "invalid_api_key account_inactive resource_inactive model_not_found insufficient_credit budget_exceeded"
    " credit_held spend_rate_exceeded rate_limit_exceeded too_many_open_requests ledger_unavailable",
    "event": "generation.settled generation.settled_late hold.released hold.expired credit.expired",
    "refund": "generation.settled generation.settled_late forfeited",
    "repair": "verified recovered rebuilt usage_recounted",
}


@pytest.fixture(scope="module")
def results():
    return {seed: simulate(seed) for seed in SEEDS}


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_auditor_finds_nothing(results, seed):
    assert results[seed].check is None, results[seed].report()


def test_every_fault_and_outcome_occurs(results):
    counts = sum((result.counts for result in results.values()), Counter())
    names = [f"{group}.{name}" for group, members in MUST_OCCUR.items() for name in members.split()]
    names += ["overdrawn", "overrun", "logged_for_recovery", "records_retried", "withdrawn", "refused_by_a_crowd"]
    names.append("charged.to_a_team")
    assert [name for name in names if not counts[name]] == []
    assert counts["damage.table_wiped"] + counts["damage.account_wiped"] > 0
    assert counts["admitted"] > counts["requests"] / 3


def test_a_seed_runs_the_same_in_another_process(results):
    lines = python("-m", "tests.simulator", "--seed=1", "--requests=1", PYTHONHASHSEED="4321").stdout.splitlines()
    assert {name: int(count.replace(",", "")) for name, count in map(str.split, lines[:-1])} == +results[1].counts


def test_the_auditor_shares_no_code_with_farebox():
    assert "farebox" not in python("-c", "import sys, tests.simulator.audit.auditor; print(*sys.modules)").stdout
