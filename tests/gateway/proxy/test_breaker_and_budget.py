import asyncio

import pytest

from understudy.policies.routing import Variant

STALL = {"fault": "stall"}
GONE = {"error": {"status": 404, "message": "No endpoints found for a/first."}}
UNKNOWN = {"error": {"status": 400, "message": "a/first is not a valid model ID"}}
NO_FIT = {"error": {"status": 404, "message": "No endpoints found matching your data policy"}}


@pytest.mark.parametrize("failing", [STALL, {"error": 504}, GONE, UNKNOWN])
def test_five_failures_or_lost_races_open_the_breaker(gateway, failing):
    served = gateway(failing)

    asked = [served.ask() for _ in range(7)]

    assert len(served.links("a/first")) == 5
    assert (asked[-1].took_ms, asked[-1].attempts) == (0, ["b/second fallback ok"])


@pytest.mark.parametrize(
    "harmless", [{"fault": "blank"}, {"error": 400}, NO_FIT, {"refusal": "No"}]
)
def test_empty_answers_and_callers_mistakes_never_open_it(gateway, harmless):
    served = gateway(harmless)

    for _ in range(10):
        served.ask()

    assert len(served.links("a/first")) == 10


def test_callers_that_leave_never_open_it(gateway):
    served = gateway({"latency_ms": 1000})

    for _ in range(10):
        served.ask(leave_ms=100)

    assert served.ask().served_by == "a/first"


def test_one_probe_goes_out_after_the_cooldown_and_closes_it(gateway):
    served = gateway({"script": [504] * 5, "latency_ms": 500})
    for _ in range(5):
        served.ask()
    served.sleep(15)

    async def crowd():
        return await asyncio.gather(*(served.asking() for _ in range(4)))

    assert [got.served_by for got in served.run(crowd())].count("a/first") == 1
    assert [got.served_by for got in served.run(crowd())] == ["a/first"] * 4


def test_a_failed_probe_keeps_it_open(gateway):
    served = gateway({"error": 504})
    for _ in range(5):
        served.ask()
    served.sleep(15)

    assert [len(served.ask().attempts) for _ in range(3)] == [2, 1, 1]


def test_the_last_variant_standing_is_always_tried(gateway):
    served = gateway({"error": 504}, {"script": [504] * 6})
    for _ in range(6):
        assert served.ask().status == 408

    assert served.ask().served_by == "b/second"


def test_a_losing_hedge_does_not_open_the_fallbacks_breaker(gateway):
    served = gateway({"latency_ms": 2500}, {"latency_ms": 1000})

    assert all(len(served.ask().attempts) == 2 for _ in range(8))


def test_once_losing_hedges_spend_the_budget_the_hedge_starts_at_three_times_t(gateway):
    served = gateway({"latency_ms": 2500}, {"latency_ms": 1000})

    hedged = [len(served.ask().attempts) == 2 for _ in range(200)]
    while len(served.ask().attempts) == 1:
        pass
    served.simulator.set_model("a/first", STALL)
    rescued = served.ask()

    assert all(hedged[:10]) and 28 <= sum(hedged) <= 30
    assert (rescued.served_by, rescued.took_ms) == ("b/second", 7000)


def test_hedges_that_win_cost_no_budget(gateway):
    served = gateway(STALL, breaker={"failures": 1000})

    assert {served.ask().took_ms for _ in range(40)} == {2000}


def test_an_unlearned_hedge_starts_at_ten_seconds(gateway):
    assert gateway(STALL, hedge_after_ms="p95").ask().took_ms == 10_000


def test_a_rescue_that_is_given_up_on_does_not_open_its_breaker(gateway):
    served = gateway({"fault": "blank"}, {"script": ["stall"] * 6})
    for _ in range(6):
        served.ask()

    assert not served.serving.find_route("r", "").breaker(Variant("b", "b/second")).is_open


def test_a_primary_that_is_only_slower_than_a_learned_hedge_can_close_its_breaker(gateway):
    served = gateway({"latency_ms": 11_500}, {"latency_ms": 600}, hedge_after_ms="p95")
    assert {served.ask().served_by for _ in range(5)} == {"b/second"}
    served.sleep(15)

    assert served.ask().attempts == ["a/first first ok"]


def test_few_probes_of_a_stalled_primary_wait_longer(gateway):
    served = gateway(STALL, hedge_after_ms="p95", learned_ms={"a/first": 1000})
    took_s = []
    for _ in range(5 + 9):
        took_s.append(served.ask().took_ms // 1000)
        served.sleep(15)

    assert took_s[5:] == [3, 3, 1, 3, 1, 1, 1, 3, 1]
