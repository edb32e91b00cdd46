from understudy.policies.rescue import Timings


def test_it_is_ten_seconds_until_fifty_answers_are_seen():
    assert Timings([100] * 49 + [None] * 10).hedge_after_ms(95) == 10_000
    assert Timings([100] * 50).hedge_after_ms(95) == 100


def test_it_is_the_percentile_of_all_first_attempts():
    assert Timings(range(1001, 1101)).hedge_after_ms(90) == 1090
    assert Timings([*range(1001, 1098), None, None, None]).hedge_after_ms(95) == 1095


def test_stalls_cannot_push_it_past_three_times_the_median():
    assert Timings([1000] * 90 + [None] * 10).hedge_after_ms(95) == 3000
    assert Timings([1000] * 90 + [200_000] * 10).hedge_after_ms(95) == 3000


def test_a_long_outage_does_not_make_it_forget():
    timings = Timings([1000] * 1000)

    for _ in range(5000):
        timings.add(None)

    assert timings.hedge_after_ms(95) == 3000


def test_it_follows_a_model_that_has_become_faster():
    timings = Timings([1000] * 500 + [None] * 500)

    for _ in range(1000):
        timings.add(200)

    assert timings.hedge_after_ms(95) == 200


def test_it_learns_afresh_when_a_model_has_become_slower_than_its_hedge():
    timings = Timings([50] * 500 + [None] * 5)

    timings.add(400)
    assert timings.hedge_after_ms(95) == 10_000

    for _ in range(49):
        timings.add(400)
    assert timings.hedge_after_ms(95) == 400


def test_lost_races_do_not_stop_a_slow_model_from_being_learned():
    timings = Timings()

    for ready_ms in ([None] * 5 + [11_500]) * 50:
        timings.add(ready_ms)

    assert timings.hedge_after_ms(95) == 34_500
