import pytest

from understudy.policies.hedge import NEW_WORKLOAD, Timings


def hedge_ms(recent, percentile=95):
    limits = Timings(recent).limits(percentile)
    return limits.get("", limits[NEW_WORKLOAD]).hedge_after_ms


def yield_ms(recent):
    return Timings(recent).limits(95)[""].yield_after_ms


def test_it_is_at_least_ten_seconds_until_fifty_answers_are_seen():
    assert hedge_ms([None] * 10) == hedge_ms([100] * 49 + [None] * 10) == 10_000
    assert hedge_ms([100] * 50) == 102


def test_one_slow_answer_is_enough_to_wait_for_the_next():
    assert hedge_ms([None] * 5 + [12_000]) == 36_000


def test_it_is_the_percentile_of_all_attempts():
    assert hedge_ms(range(1100, 1000, -1), 90) == 1090
    assert hedge_ms([*range(1097, 1000, -1), None, None, None]) == 1095


def test_a_hedge_takes_over_only_from_what_is_later_than_nearly_every_answer():
    assert yield_ms(range(2000, 1000, -1)) == pytest.approx(1995 * 1.02)


def test_long_answers_are_not_cut_off_at_a_multiple_of_the_median():
    assert hedge_ms([2500] * 15 + [100] * 85) == 2502


def test_stalls_cannot_push_it_past_the_answers():
    assert hedge_ms([1000] * 60 + [None] * 40) == 1002


def test_a_rare_late_answer_is_a_stall_unless_its_length_explains_it():
    usual = [(1000, 50, "")] * 97

    assert yield_ms([(30_000, 50, "")] * 3 + usual) < 1100
    assert yield_ms([(30_000, 1500, "")] * 3 + usual) > 30_000


def test_a_long_outage_does_not_make_it_forget():
    timings = Timings([1000] * 1000)

    for _ in range(2000):
        timings.add(None)

    assert timings.limits(95)[""].hedge_after_ms == 1002


def test_it_follows_a_model_that_has_become_faster():
    assert hedge_ms([1000] * 500 + [None] * 500 + [200] * 1000) == 202


def test_a_slow_spell_is_forgotten_before_it_leaves_the_window():
    assert yield_ms([1000] * 500 + [100_000] * 300 + [1000] * 200) < 1100


def test_a_few_answers_show_that_a_model_has_become_slower():
    assert hedge_ms([50] * 1000 + [400] * 6) == 402
