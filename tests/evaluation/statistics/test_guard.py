import random

import msgspec
import pytest

from understudy.evaluation.statistics.cusum import GuardDetector


def requests_to_trip(guard, rate, requests, incumbent_rate=None, seed=0):
    rng = random.Random(seed)
    for number in range(1, requests + 1):
        if incumbent_rate is not None:
            for _ in range(9):
                guard.observe_incumbent(rng.random() < incumbent_rate)
        if guard.observe_candidate(rng.random() < rate):
            return number
    return None


def after_300(bad):
    return GuardDetector(margin=0.05, incumbent_bad=bad, incumbent_of=300)


@pytest.mark.parametrize(("history_bad", "within"), [(0, 4), (6, 5), (72, 10)])
def test_a_long_good_run_does_not_delay_the_trip(history_bad, within):
    guard = after_300(history_bad)
    assert requests_to_trip(guard, 0, 2000) is None
    requests = requests_to_trip(guard, 1, within)
    assert (guard.suspect_bad, guard.suspect_of) == (requests, requests)
    assert guard.observe_candidate(False)


def test_it_trips_with_no_history():
    assert requests_to_trip(GuardDetector(margin=0.05), 1, 12, incumbent_rate=0.24)
    assert requests_to_trip(GuardDetector(margin=0.05), 1, 16)


def test_nothing_need_be_assumed_about_feedback():
    assert requests_to_trip(GuardDetector(margin=0.05, assumed_rate=1), 1, 500) is None


def test_the_margin_divides_tolerated_from_tripped():
    assert requests_to_trip(after_300(6), 0.05, 2150) is None
    assert requests_to_trip(after_300(6), 0.15, 2150)


def test_an_equal_variant_is_rarely_tripped():
    trips = [requests_to_trip(after_300(72), 0.24, 2150, seed=seed) for seed in range(60)]
    assert sum(map(bool, trips)) <= 3


def test_traffic_that_turns_harder_for_both_is_not_blamed_on_the_new_variant():
    def trips(incumbent_rate):
        guards = [
            GuardDetector(margin=0.05, incumbent_bad=200, incumbent_of=10_000) for _ in range(40)
        ]
        return sum(
            bool(requests_to_trip(guard, 0.4, 100, incumbent_rate, seed))
            for seed, guard in enumerate(guards)
        )

    assert trips(incumbent_rate=0.4) <= 4
    assert trips(incumbent_rate=0.02) == 40


def test_state_survives_json():
    guard = after_300(6)
    requests_to_trip(guard, 0.3, 20, incumbent_rate=0.1)
    assert msgspec.json.decode(msgspec.json.encode(guard), type=GuardDetector) == guard
