"""Slow is not broken: on default settings, only silence or failure moves a primary's traffic."""

import asyncio
from functools import partial

import pytest

from tests.support.workloads import Workload
from understudy.policies.routing import Variant

STALL = {"fault": "stall"}
RESCUED = ["a/first first lost", "b/second hedge ok"]


@pytest.fixture
def learning(gateway):
    return partial(gateway, hedge_after_ms="p95")


@pytest.fixture
def learned(learning):
    """The hedge starts after 1 s of silence, and may take over after 3 s."""
    return partial(learning, learned_ms={"a/first": (1000, 3000)})


def is_open(served):
    return served.serving.find_route("r", "").breaker(Variant("a", "a/first")).is_open


def crowd(served, size, every_s=0.0, **request):
    async def one(number):
        await asyncio.sleep(number * every_s)
        return await served.asking(**request)

    async def everyone():
        return await asyncio.gather(*map(one, range(size)))

    return served.run(everyone())


@pytest.mark.usefixtures("gateway")
@pytest.mark.parametrize(
    "name", ["Takes 12 s", "15% long, quicker fallback", "15% long, equal fallback"]
)
def test_from_a_cold_start_a_healthy_primary_keeps_its_route_and_stalls_are_rescued(name):
    found = Workload(name, 250, per_s=2, stalls=0.03).in_virtual_time()

    assert found.served >= 97 and found.longest_served >= 90
    assert found.extra_calls <= 10 and 80 <= found.booked <= 120
    assert found.rescued == found.stalls > 0


def test_a_primary_that_reasons_for_35_s_is_not_hedged(learning):
    served = learning({"reasoning": "hmm " * 140, "text": "Yes", "piece_ms": 1000})

    got = served.ask(stream=True)

    assert (got.attempts, got.took_ms) == (["a/first first ok"], 35_000)


def test_a_stream_that_falls_silent_while_reasoning_is_rescued(learned):
    pausing = {"reasoning": "hmm " * 8, "text": "Yes", "latency_ms": 900, "piece_ms": 60_000}

    got = learned(pausing).ask(stream=True)

    assert (got.attempts, got.took_ms) == (RESCUED, 10_900)


@pytest.mark.parametrize("takes_ms", [12_000, 200_000])
def test_a_slow_primary_serves_once_it_has_been_seen_to_finish(learning, stream, takes_ms):
    served = learning({"latency_ms": takes_ms, "pad_ms": 50_000}, {"latency_ms": 1000})
    assert served.ask(stream=stream).attempts == RESCUED

    served.sleep(takes_ms / 1000)

    assert {served.ask(stream=stream).served_by for _ in range(5)} == {"a/first"}


def test_a_model_that_always_takes_the_same_time_is_never_hedged(learning):
    served = learning({"latency_ms": 500})

    assert {len(got.attempts) for got in crowd(served, 70, every_s=1)} == {1}


def test_a_model_that_becomes_slower_gets_its_route_back(learning):
    served = learning({"latency_ms": 100})
    crowd(served, 200, every_s=0.2)
    served.simulator.set_model("a/first", {"latency_ms": 4000})

    asked = crowd(served, 30, every_s=5)

    assert {got.served_by for got in asked[6:]} == {"a/first"}


def test_a_hedges_answer_waits_for_a_primary_that_is_only_long(learned, stream):
    got = learned({"latency_ms": 2500}).ask(stream=stream)

    assert (got.took_ms, got.attempts) == (2500, ["a/first first ok", "b/second hedge lost"])


@pytest.mark.parametrize(
    ("first", "settings", "took_ms"),
    [
        (STALL, {}, 3000),
        (STALL, {"deadline_ms": 2000}, 2000),
        ({"error": 503, "latency_ms": 1500}, {}, 1500),
        ({"fault": "blank", "latency_ms": 1500}, {}, 1500),
    ],
)
def test_it_waits_no_longer_than_there_is_hope(learned, stream, first, settings, took_ms):
    got = learned(first, **settings).ask(stream=stream)

    assert (got.took_ms, got.served_by, len(got.attempts)) == (took_ms, "b/second", 2)


def test_a_stream_that_trickles_up_to_the_deadline_is_rescued_there(learned):
    served = learned(
        {"fault": "trickle", "piece_ms": 500}, stream_commit="complete", deadline_ms=8000
    )

    got = served.ask(stream=True)

    assert (got.attempts, got.took_ms, served.links()[1].opened_ms) == (RESCUED, 8000, 6000)


def test_a_slow_fallback_that_keeps_reasoning_is_not_given_up_on(learning):
    thinker = {"reasoning": "hmm " * 200, "text": "Yes", "piece_ms": 1000}

    assert learning({"fault": "blank"}, thinker).ask(stream=True).served_by == "b/second"


def test_cache_hits_teach_nothing(learning):
    body = '{"choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}]}'
    served = learning({"raw": {"body": body, "headers": {"X-OpenRouter-Cache-Status": "HIT"}}})

    assert served.ask().attempts == ["a/first first ok"]
    assert not served.timings


def test_long_jobs_that_lose_in_a_row_open_no_breaker(learned):
    served = learned({"latency_ms": 8000})

    assert [got.attempts for got in crowd(served, 8, every_s=0.5)] == [RESCUED] * 8
    assert not is_open(served)


def test_a_bursts_stalls_open_no_breaker_while_the_rest_are_answered(learned):
    served = learned({"latency_ms": 500, "sometimes": [STALL | {"percent": 10}]})

    crowd(served, 100)
    served.sleep(600)
    served.simulator.set_model("a/first", STALL)
    served.ask()

    assert not is_open(served)


@pytest.mark.parametrize("fault", ["stall", "silence"])
def test_when_every_attempt_stalls_the_breaker_opens_and_a_probe_closes_it(learning, stream, fault):
    served = learning({"fault": fault, "pad_ms": 60_000})

    asked = crowd(served, 50, every_s=1, stream=stream)

    assert {got.served_by for got in asked} == {"b/second"}
    assert is_open(served) and len(served.links("a/first")) < 45
    served.simulator.set_model("a/first", {})
    served.sleep(15)
    assert served.ask(stream=stream).served_by == "a/first" and not is_open(served)


@pytest.mark.parametrize("takes_ms", [2000, 5000], ids=["hedges lose", "hedges win"])
def test_the_ration_counts_every_hedge_of_a_healthy_attempt(learned, takes_ms):
    served = learned({"latency_ms": takes_ms})

    hedged = sum(len(got.attempts) == 2 for got in crowd(served, 100, every_s=1))
    served.simulator.set_model("a/first", STALL)

    assert 18 <= hedged <= 20
    assert {got.served_by for got in crowd(served, 3)} == {"b/second"}


def test_hedges_of_stalls_cost_no_ration(learned):
    served = learned(STALL | {"pad_ms": 60_000}, breaker={"failures": 1000})

    assert {got.took_ms for got in crowd(served, 30, every_s=5)} == {3000}


def test_few_losers_run_on_and_none_past_the_deadline(learned):
    served = learned(STALL | {"pad_ms": 60_000}, breaker={"failures": 1000})

    crowd(served, 60)
    served.sleep(1)
    assert served.simulator.open_calls == 32
    served.sleep(570)
    assert served.simulator.open_calls == 0


def test_a_stream_that_loses_to_a_guess_is_closed_at_its_first_sign_of_work(learning):
    served = learning(
        {"script": ["ok", {"latency_ms": 15_000, "reasoning": "hmm " * 400}], "piece_ms": 100}
    )
    began_ms = served.ask(stream=True).took_ms

    served.ask(stream=True)
    served.sleep(60)

    assert served.links("a/first")[1].closed_ms == began_ms + 15_000


def test_a_loser_is_booked_at_its_own_prices_for_the_winners_tokens(learned):
    long = {"text": "word" * 2000, "piece_chars": 8000}
    first = {"price": {"prompt": 10, "completion": 40}, "script": ["ok", long | STALL]}
    served = learned(first, long)
    served.ask()

    lost, won = served.ask().record.attempts

    assert lost.cost_is_estimate and lost.cost_usd == pytest.approx(10 * won.cost_usd)
