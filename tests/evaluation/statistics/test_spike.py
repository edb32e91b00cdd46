import random

import msgspec
import pytest

from understudy.evaluation.statistics.repeats import RepeatKeys
from understudy.evaluation.statistics.spike import SpikeChange, SpikeDetector

FIRED, CLEARED = SpikeChange.FIRED, SpikeChange.CLEARED


class Traffic:
    def __init__(self, per_day=650, normal_rate=None):
        self.detector, self.rng = SpikeDetector(), random.Random(0)
        self.now, self.gap_s, self.normal_rate = 1.8e9, 86_400 / per_day, normal_rate

    def send(self, rate, requests, **hashes):
        changes = []
        for _ in range(requests):
            self.now += self.gap_s
            empty = self.rng.random() < rate
            changes.append(
                self.detector.observe(empty, self.now, self.normal_rate, RepeatKeys(**hashes))
            )
        return [change for change in changes if change]


@pytest.mark.parametrize("per_day", [650, 100_000_000])
@pytest.mark.parametrize(("normal", "fault"), [(0, 1), (0.02, 0.8), (0.24, 1)])
def test_it_fires_holds_through_a_lasting_fault_and_clears(per_day, normal, fault):
    traffic = Traffic(per_day)
    assert traffic.send(normal, 20_000) == []
    assert traffic.send(fault, 15) == [FIRED]
    assert traffic.send(fault, 20_000) == []
    assert traffic.send(normal, 300) == [CLEARED]
    assert traffic.send(fault, 15) == [FIRED]


@pytest.mark.parametrize(("normal", "fault"), [(0.02, 0.22), (0.24, 0.55)])
def test_a_mild_lasting_fault_does_not_become_normal(normal, fault):
    traffic = Traffic()
    traffic.send(normal, 300)
    assert traffic.send(fault, 300) == [FIRED]
    learned_rate = traffic.detector.learned_rate
    assert traffic.send(normal, 150) == [CLEARED]
    assert traffic.send(fault, 5000)[-1] is FIRED
    assert traffic.detector.learned_rate == learned_rate


def test_a_slow_creep_does_not_become_normal():
    traffic = Traffic()
    for step in range(100):
        traffic.send(0.02 + step * 0.002, 500)
    assert traffic.detector.firing
    assert traffic.detector.learned_rate < 0.04


def test_a_variant_that_is_empty_from_its_first_request_fires():
    assert Traffic().send(1, 20) == [FIRED]


def test_a_fault_that_was_learned_at_the_start_is_unlearned():
    traffic = Traffic()
    traffic.send(0.4, 2500)
    traffic.send(0.02, 5000)
    assert traffic.send(0.4, 60) == [FIRED]


def test_a_configured_normal_replaces_the_learned_one():
    assert Traffic(normal_rate=0.02).send(0.3, 100) == [FIRED]
    assert Traffic(normal_rate=0.8).send(0.8, 2000) == []
    assert Traffic(normal_rate=0).send(0.001, 20_000) == []


def test_heavy_traffic_needs_more_evidence():
    quiet, heavy = Traffic(650, 0.24), Traffic(100_000_000, 0.24)
    for traffic in quiet, heavy:
        traffic.send(0, 100_000)
    assert (quiet.send(1, 9), heavy.send(1, 9)) == ([FIRED], [])
    assert heavy.send(1, 5) == [FIRED]


@pytest.mark.parametrize("hashes", [{"request": "same"}, {"user": "same"}])
def test_repeats_count_once(hashes):
    traffic = Traffic(normal_rate=0.02)
    for _ in range(50):
        assert traffic.send(1, 10, **hashes) + traffic.send(0, 1) == []


@pytest.mark.parametrize("users", [2, 20])
def test_a_fault_that_users_share_is_nobodys_own(users):
    traffic = Traffic(normal_rate=0.02)
    changes = [it for n in range(200) for it in traffic.send(0.3, 1, user=str(n % users))]
    assert changes == [FIRED]


def test_the_users_that_an_earlier_release_remembered_still_count_once():
    traffic = Traffic(normal_rate=0.02)
    traffic.detector = msgspec.convert({"empty_users": {"u1": None}}, SpikeDetector)
    traffic.send(1, 9, user="u1")
    assert traffic.detector.suspect.of == 0


def test_repeated_requests_do_not_clear_a_fault_that_goes_on():
    traffic = Traffic(normal_rate=0.02)
    changes = [traffic.send(n % 20 < 10, 1, request=str(n % 20)) for n in range(2000)]
    assert [change for change in changes if change] == [[FIRED]]


def test_state_stays_small_and_survives_json():
    kept, stored = Traffic(), Traffic()
    for n in range(3000):
        rate, hashes = (0.1, 0.9)[n // 500 % 2], {"request": f"{n:016x}", "user": f"{n:016x}"}
        assert kept.send(rate, 1, **hashes) == stored.send(rate, 1, **hashes)
        state = msgspec.json.encode(stored.detector)
        stored.detector = msgspec.json.decode(state, type=SpikeDetector)
    assert stored.detector == kept.detector
    assert len(state) < 14_000
