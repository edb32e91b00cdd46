"""Seeded rollouts through the watch's own state, with no store, counted over many runs."""

import math
from dataclasses import replace
from statistics import median

import pytest

from tests.bench.simulate_rollouts import ITS_FAULT, NOT_ITS_FAULT, REPEATED

RUNS = 11


def endings(rollout):
    return [replace(rollout, requests=200).run(seed) for seed in range(RUNS)]


@pytest.mark.parametrize("case", [case for case in ITS_FAULT if "7 s" not in case])
def test_a_fault_of_its_own_is_blamed_soon(case):
    rollout, target = ITS_FAULT[case]

    assert median(it.blamed_after for it in endings(rollout)) <= (target or 150)


@pytest.mark.parametrize(
    "case",
    [
        "Both from 24% to 45% empty",
        "Both err on 50%, with retries",
        "Both err on 70%, on and off",
        "Both 4 times slower",
    ],
)
def test_trouble_that_both_share_is_compared_and_seldom_blamed(case):
    ended = endings(NOT_ITS_FAULT[case])

    assert sum(it.was_compared for it in ended) > RUNS / 2
    assert sum(it.blamed_after < math.inf for it in ended) <= 1


@pytest.mark.parametrize("percent", [10, 100])
def test_one_repeated_request_neither_alerts_nor_rolls_back(percent):
    ended = [replace(REPEATED, percent=percent, requests=60).run(seed) for seed in range(3)]

    assert {(it.alerted, it.blamed_after) for it in ended} == {(False, math.inf)}
