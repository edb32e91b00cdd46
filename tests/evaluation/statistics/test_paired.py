import random

import pytest

from understudy.evaluation.statistics.paired import (
    compare_differences,
    compare_rates,
    compare_to_limit,
)
from understudy.evaluation.statistics.verdict import Count, Verdict, combine, pairs_to_verdict

GOOD, BAD = [False], [True]


def check(candidate, incumbent=None, margin=0.05):
    return compare_rates(candidate, incumbent or GOOD * len(candidate), margin, 0.95)


def flags(rng, rate, size):
    return [rng.random() < rate for _ in range(size)]


def test_no_pairs_prove_nothing():
    result = check([])
    assert (result.verdict, result.low, result.high) == (Verdict.INCONCLUSIVE, -1, 1)
    assert (result.estimate, result.pairs_needed) == (None, None)


def test_a_flawless_candidate_passes_after_as_many_pairs_as_was_estimated():
    early = check(GOOD * 20)
    assert (early.verdict, early.leaning) == (Verdict.INCONCLUSIVE, Verdict.PASS)
    pairs = 20 + early.pairs_needed
    assert check(GOOD * (pairs - 1)).verdict is Verdict.INCONCLUSIVE
    assert check(GOOD * pairs).verdict is Verdict.PASS
    assert check(GOOD * 500).decided_at == pairs
    # No valid test is quicker: a candidate on the margin gets this far 5% of the time.
    assert 0.95**pairs <= 0.05


def test_a_candidate_on_the_margin_rarely_passes_however_often_it_is_looked_at():
    rng = random.Random(1)
    runs = [check(flags(rng, 0.07, 1000), flags(rng, 0.02, 1000)) for _ in range(400)]
    assert sum(run.first_passed_at is not None for run in runs) <= 20
    assert sum(run.low > 0.05 for run in runs) <= 20


def test_a_pass_is_withheld_and_then_failed_when_later_pairs_contradict_it():
    assert check(GOOD * 100).verdict is Verdict.PASS
    assert check(GOOD * 100 + BAD * 6).verdict is Verdict.INCONCLUSIVE
    result = check(GOOD * 100 + BAD * 30)
    assert result.verdict is Verdict.FAIL
    assert result.first_passed_at < 100 < result.decided_at


def test_a_fail_is_final():
    result = check(BAD * 10 + GOOD * 5000)
    assert (result.verdict, result.first_passed_at) == (Verdict.FAIL, None)
    assert 0.05 <= result.low < result.high


def test_a_late_decision_falls_on_the_same_pair_whenever_it_is_computed():
    candidate = (GOOD * 21 + BAD) * 4000
    decided_at = check(candidate).decided_at
    assert decided_at > 5000
    assert check(candidate[:decided_at]).verdict is Verdict.PASS
    assert check(candidate[: decided_at - 1]).verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_agrees_with_the_verdict(seed):
    rng = random.Random(seed)
    for _ in range(100):
        candidate = [
            None if rng.random() < 0.005 else bad
            for _ in range(2)
            for bad in flags(rng, rng.choice([0, 0.05, 0.1, 0.4]), rng.randrange(1, 300))
        ]
        result = check(candidate, flags(rng, 0.05, len(candidate)))
        assert -1 <= result.low < result.high <= 1
        assert (result.high <= 0.05) == (result.verdict is Verdict.PASS)
        assert (result.low >= 0.05) == (result.verdict is Verdict.FAIL)


def test_unknown_outcomes_block_a_pass_and_never_cause_a_fail():
    result = check((GOOD * 4 + [None]) * 400)
    assert (result.verdict, result.pairs_needed) == (Verdict.INCONCLUSIVE, None)
    assert result.unknown == 400
    assert (result.candidate, result.incumbent) == (Count(0, 1600), Count(0, 2000))
    assert check(BAD * 200, [None] * 200).verdict is Verdict.INCONCLUSIVE
    assert check((GOOD * 199 + [None]) * 5).verdict is Verdict.PASS
    assert check([None, True] * 50).verdict is Verdict.FAIL


@pytest.mark.parametrize(
    ("bad", "limit", "verdict"),
    [
        ((GOOD * 49 + BAD) * 10, 0.1, Verdict.PASS),
        ((GOOD * 3 + BAD) * 50, 0.1, Verdict.FAIL),
        ((GOOD * 9 + BAD) * 50, 0.1, Verdict.INCONCLUSIVE),
        (GOOD * 500, 0, Verdict.INCONCLUSIVE),
        (GOOD * 5 + BAD, 0, Verdict.FAIL),
        (GOOD, 1, Verdict.PASS),
    ],
)
def test_a_rate_against_a_fixed_limit(bad, limit, verdict):
    assert compare_to_limit(bad, limit, 0.95).verdict is verdict


@pytest.mark.parametrize(("mean", "verdict"), [(-0.1, Verdict.PASS), (0.1, Verdict.FAIL)])
def test_real_differences(mean, verdict):
    rng = random.Random(2)
    result = compare_differences([mean + rng.uniform(-0.5, 0.5) for _ in range(1000)], 0, 0.95)
    assert result.verdict is verdict
    assert mean - 0.06 < result.low < mean < result.high < mean + 0.06


def test_input_that_would_void_the_guarantee_is_refused():
    with pytest.raises(ValueError, match="Pair 2 has the value 3"):
        compare_differences([0, 3], 0.05, 0.95)
    with pytest.raises(ValueError, match="margin is 5"):
        check(GOOD, margin=5)
    with pytest.raises(ValueError, match="both sides"):
        check(GOOD * 3, GOOD)


def test_checks_combine_into_one_verdict():
    assert combine([]) is Verdict.INCONCLUSIVE
    assert combine([Verdict.PASS, Verdict.PASS]) is Verdict.PASS
    assert combine([Verdict.PASS, Verdict.INCONCLUSIVE]) is Verdict.INCONCLUSIVE
    assert combine([Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL]) is Verdict.FAIL


def test_a_pass_waits_for_the_slowest_check_and_a_fail_for_the_quickest():
    passed, near, far = check(GOOD * 200), check(GOOD * 60), check(GOOD * 10)
    failing, stuck = check(GOOD * 8 + BAD * 2), check([None] * 10)
    assert pairs_to_verdict([passed, near, far]) == far.pairs_needed > near.pairs_needed
    assert pairs_to_verdict([far, stuck, failing]) == failing.pairs_needed > 0
    assert pairs_to_verdict([near, stuck]) is None
    assert pairs_to_verdict([near, check(BAD * 20)]) is None
    assert pairs_to_verdict([passed]) is None
