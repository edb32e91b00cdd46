from understudy.evaluation.statistics.paired import TIMED_OUT, compare_latency
from understudy.evaluation.statistics.verdict import Count, Verdict


def check(candidate, incumbent, streamed=None, slow_after_ms=None):
    streamed = streamed or [False] * len(candidate)
    return compare_latency(candidate, incumbent, streamed, 0.05, 0.95, slow_after_ms)


def test_the_first_pairs_only_set_the_limit():
    assert check([9000] * 19, [1000] * 19).plain_limit_ms is None
    result = check([9000] * 20 + [1750, 1751], [1000] * 22)
    assert (result.plain_limit_ms, result.offenders) == (1750, [21])
    assert result.comparison.candidate == Count(1, 2)


def test_a_pair_is_never_judged_by_a_limit_that_has_seen_it():
    result = check([3000] * 60, [1000] * 20 + [4000] * 40)
    assert result.plain_limit_ms == 6250
    assert result.comparison.candidate == result.comparison.incumbent == Count(20, 40)


def test_streams_have_a_limit_of_their_own():
    result = check([1000, 5000] * 50, [100, 5000] * 50, [True, False] * 50)
    assert (result.stream_limit_ms, result.plain_limit_ms) == (400, 7750)
    assert result.offenders == list(range(40, 100, 2))
    assert result.comparison.verdict is Verdict.FAIL
    assert result.comparison.decided_at > 40


def test_a_fixed_limit_scores_every_pair():
    result = check([600] * 10, [100] * 10, slow_after_ms=500)
    assert result.comparison.candidate == Count(10, 10)


def test_a_timeout_is_slow_and_does_not_raise_the_limit():
    assert check([TIMED_OUT] * 40, [1000] * 40).comparison.verdict is Verdict.FAIL
    assert check([1000] * 60, [1000, TIMED_OUT] * 30).plain_limit_ms == 1750


def test_quick_errors_are_not_quick_answers():
    result = check([None] * 500, [1000] * 500).comparison
    assert (result.verdict, result.pairs) == (Verdict.INCONCLUSIVE, 0)


def test_the_estimate_allows_for_pairs_that_are_left_out():
    whole = check([1000] * 40, [1000] * 40).comparison
    half = check([1000] * 20 + [1000, None] * 20, [1000] * 60).comparison
    assert half.pairs_needed == 2 * whole.pairs_needed
