"""The benchmark's inputs and verdicts. Its timings are not tests."""

import json
from fractions import Fraction

import pytest

from benchmarks import bodies
from benchmarks.features.rows import outgrows_input
from benchmarks.load import Prompt
from benchmarks.provider import USAGE
from benchmarks.report import Target


@pytest.mark.parametrize(("make", "size"), [(bodies.chat, 1000), (bodies.agent, 200_000), (bodies.image, 200_000)])
def test_a_body_has_the_size_asked_and_depends_only_on_its_seed(make, size):
    assert len(make(size, 1)) == pytest.approx(size, rel=0.01)
    assert make(size, 1) == make(size, 1) != make(size, 2)


def test_a_reply_to_a_damaged_prompt_is_wrong():
    body = bodies.agent(200_000, 1)
    assert not body.isascii()

    def reply_to(sent):
        return json.dumps({"choices": [{"message": {"content": Prompt(sent).answer}}], "usage": USAGE}).encode()

    assert Prompt(body).is_answered_by(reply_to(json.dumps(json.loads(body), indent=1).encode()))
    assert not Prompt(body).is_answered_by(reply_to(body.replace(b"\\t", b" ", 1)))
    assert not Prompt(body).is_answered_by(b"Bad Gateway")


def test_a_target_is_met_only_on_figures_from_both_sides():
    half = Target(Fraction(1, 2), "portkey")
    assert half.judge({"farebox": 2, "portkey": 4})["met"] is True
    assert half.judge({"farebox": 2.1, "portkey": 4})["met"] is False
    assert half.judge({"farebox": 2})["met"] is None
    assert Target(160, under=True).judge({"farebox": 160})["met"] is False


@pytest.mark.parametrize("fixed_cost", [0, 500])
def test_quadratic_work_is_flagged_and_linear_work_is_not(fixed_cost):
    assert outgrows_input(*(fixed_cost + size**2 for size in (1, 10, 100)))
    assert not outgrows_input(*(fixed_cost + size * 100 for size in (1, 10, 100)))
    assert not outgrows_input(fixed_cost, fixed_cost, fixed_cost)
