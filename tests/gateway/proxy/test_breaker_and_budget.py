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


@pytest.mark.parametrize("retry_after_s", [None, 5])
def test_when_every_variant_is_throttled_open_breakers_get_no_retry(gateway, retry_after_s):
    busy = {"error": {"status": 429, "retry_after_s": retry_after_s}}
    served = gateway(busy, busy, busy, hedge_after_ms="p95")

    asked = [served.ask() for _ in range(20)]

    assert max(got.took_ms for got in asked) < 5500
    assert {(len(got.attempts), got.took_ms, got.status) for got in asked[5:]} == {(3, 0, 429)}


def test_retries_that_fail_have_a_budget(gateway):
    served = gateway({"error": 503}, breaker={"failures": 1000})

    retried = sum(len(served.ask().attempts) == 3 for _ in range(100))

    assert 28 <= retried <= 30


def test_retries_that_answer_cost_no_budget(gateway):
    served = gateway({"script": [503, "ok"] * 30}, fallback=[])

    assert {served.ask().status for _ in range(30)} == {200}
