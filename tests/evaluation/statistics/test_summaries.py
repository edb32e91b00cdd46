import pytest

from understudy.evaluation.statistics.summaries import geometric_mean, percentile, wilson_interval


def test_wilson_interval():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(0, 20) == (0, pytest.approx(0.1611, abs=1e-4))
    assert wilson_interval(20, 20) == (pytest.approx(0.8389, abs=1e-4), 1)
    assert wilson_interval(0, 0) == (0, 1)


def test_percentile_is_a_value_that_occurred():
    assert [percentile(range(20, 0, -1), percent) for percent in (0, 50, 95, 100)] == [
        1,
        10,
        19,
        20,
    ]
    assert percentile([], 50) is None


def test_geometric_mean():
    assert geometric_mean([0.5, 2, 8]) == pytest.approx(2)
    assert geometric_mean([0, 5]) == 0
    assert geometric_mean([]) is None
