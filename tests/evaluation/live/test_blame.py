"""Seeded rollouts through the watch's own state, with no store, counted over many runs."""

import math
from dataclasses import replace

import pytest

from tests.bench.simulate_rollouts import GOOD, ROWS, own, shared

RUNS = 20


def counts(rollout):
    return [replace(rollout, requests=600).requests_to_blame(seed) for seed in range(RUNS)]


@pytest.mark.parametrize(
    "rollout",
    [
        own(GOOD, (0.3, 0.01), tick_s=10),
        own(GOOD, (0.02, 0.3), percent=50, tick_s=10),
        own(GOOD, (0.02, 0.3), retried=True, tick_s=10),
    ],
)
def test_a_fault_of_its_own_is_always_blamed(rollout):
    assert max(counts(rollout)) < math.inf


def test_it_is_blamed_though_the_incumbent_fails_many_rescues_and_is_still_the_better():
    rollout = replace(ROWS["It alone is 60% empty, against 24%"], tick_s=10)

    assert counts(rollout).count(math.inf) <= 2


@pytest.mark.parametrize("case", ["Always empty, against 2%", "Always empty, against 24%"])
def test_a_variant_that_is_always_empty_is_blamed_within_20(case):
    assert max(counts(ROWS[case])) <= 20


@pytest.mark.parametrize(
    ("rollout", "most"),
    [
        (ROWS["Both 24% empty, as usual"], 1),
        (ROWS["The same, 7 s, one burst of 1,000"], 0),
        (shared(GOOD, (0.5, 0.01), same_requests=True), 0),
        (shared(GOOD, (0.02, 0.9)), 0),
        (shared(GOOD, (0.02, 0.3), percent=50), 1),
        (ROWS["Both time out on 30%"], 1),
        (ROWS["Both err on 30%, with retries"], 2),
        (ROWS["Both go from 24% to 60% empty"], 2),
    ],
)
def test_trouble_that_both_share_is_seldom_blamed(rollout, most):
    assert RUNS - counts(rollout).count(math.inf) <= most
