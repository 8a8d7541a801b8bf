"""The mutations keep up with the source, and the simulator notices one."""

import pytest

from tests.simulator.mutate import catch, mutated
from tests.simulator.mutations import MUTATIONS


@pytest.mark.parametrize("name", MUTATIONS)
def test_every_mutation_still_fits_the_source(name):
    assert mutated(name)


def test_a_broken_rule_is_caught_and_its_seed_is_printed():
    assert catch("settlement-capped-at-hold", first_seed=2, requests=1) == (2, "replay equals State")
