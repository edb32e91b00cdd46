import time
from itertools import pairwise

import anyio
import pytest

from tests.support.shadow import NEW, OLD, QUICK, Lab, chat, questions, record, until
from tests.support.simulator import simulate
from understudy.evaluation.trials.counts import SampleCounts, mean_cost
from understudy.evaluation.trials.trial import count_trials
from understudy.policies.answers import Answer, Outcome
from understudy.policies.failures import read_failure

pytestmark = pytest.mark.anyio


@pytest.fixture
def lab(sqlite_store):
    with simulate() as upstream:
        yield Lab(sqlite_store, upstream)


def error(status, message):
    return {"error": {"status": status, "message": message}}


def outcomes(lab):
    return [(pair.incumbent.outcome, pair.candidate.outcome) for pair in lab.pairs()]


@pytest.mark.parametrize(
    ("behaviour", "outcome"),
    [
        (500, "error"),
        (400, "error"),
        (504, "timeout"),
        ({"fault": "drop", "midway": True}, "error"),
    ],
)
async def test_a_candidates_failure_counts_against_it_and_is_not_retried(lab, behaviour, outcome):
    lab.upstream.set_model(NEW, {"script": [behaviour]})

    await lab.score(questions(1))

    assert outcomes(lab) == [("ok", outcome)]
    assert len(lab.upstream.calls_to(NEW)) == 1


async def test_a_silent_candidate_times_out_when_the_route_would_give_up(lab):
    lab.upstream.set_model(NEW, {"fault": "silence"})
    lab.configure(attempt_timeout_ms=700)

    await lab.score(questions(1))

    assert outcomes(lab) == [("ok", "timeout")]


@pytest.mark.parametrize(("refusals", "outcome"), [(3, "ok"), (4, "error")])
async def test_a_429_counts_only_if_it_persists(lab, refusals, outcome):
    lab.upstream.set_model(NEW, {"script": [429] * refusals})

    await lab.score(questions(1))

    assert outcomes(lab) == [("ok", outcome)]
    assert [len(lab.upstream.calls_to(model)) for model in (OLD, NEW)] == [1, 4]


async def test_nothing_is_sent_before_retry_after(lab):
    lab.upstream.set_model(NEW, {"script": [{"error": {"status": 429, "retry_after_s": 1}}]})
    lab.configure(shadow={"concurrency": 1})

    await lab.score(questions(2))

    refused, *later = lab.upstream.calls_to(NEW)
    assert min(call.started_at for call in later) - refused.started_at >= 1
    assert outcomes(lab) == [("ok", "ok")] * 2


async def test_a_long_retry_after_pauses_the_route_and_blames_nobody(lab):
    lab.upstream.set_model(NEW, {"error": {"status": 429, "retry_after_s": 120}})
    lab.configure(shadow={"concurrency": 1})
    lab.keep(questions(3))

    async with lab.evaluator():
        await until(lambda: lab.scored)
        await anyio.sleep(0.2)

    assert (lab.buckets(), len(lab.upstream.calls_to(NEW))) == (SampleCounts(0, 3, {}), 1)


@pytest.mark.parametrize("behaviour", [{"error": 402}, error(403, "Key limit exceeded")])
async def test_no_credit_counts_against_nobody_and_one_sample_at_a_time_probes(lab, behaviour):
    lab.upstream.set_model("*", behaviour)
    lab.keep(questions(10))

    async with lab.evaluator():
        await until(lambda: len(lab.upstream.calls_to(NEW)) > 10)
        assert lab.buckets() == SampleCounts(0, 10, {})
        probes = [call.started_at for call in lab.upstream.calls_to(NEW)[4:]]
        assert min(b - a for a, b in pairwise(probes)) >= QUICK.first_backoff_s / 2
        lab.upstream.set_model("*", {})
        await until(lab.is_idle)

    assert outcomes(lab) == [("ok", "ok")] * 10


@pytest.mark.parametrize("refused", [[NEW], [OLD, NEW]])
async def test_requests_that_are_too_dear_for_the_balance_hold_up_no_others(lab, refused):
    for model in refused:
        lab.upstream.set_model(model, {"rules": [{"when": "Dear", "error": 402}]})
    lab.configure(shadow={"concurrency": 1})

    await lab.score([record("Dear 1"), record("Dear 2"), *questions(6)])

    assert lab.buckets() == SampleCounts(6, 0, {"no_credit": 2})
    assert len(lab.upstream.calls_to(OLD)) == 6 + 2 * 2


@pytest.mark.parametrize(
    ("failures", "buckets"), [(2, SampleCounts(1, 0, {})), (5, SampleCounts(0, 0, {"outage": 1}))]
)
async def test_an_outage_of_both_sides_is_no_evidence(lab, failures, buckets):
    for model in (OLD, NEW):
        lab.upstream.set_model(model, {"script": [503] * failures})

    await lab.score(questions(1))

    assert lab.buckets() == buckets
    assert set(outcomes(lab)) <= {("ok", "ok")}


async def test_a_400_for_the_signed_reasoning_that_we_dropped_counts_against_nobody(lab):
    lab.upstream.set_model(NEW, error(400, "Function call is missing a thought_signature"))
    bodies = [chat(f"Question {number}", "Hm", "Go on") for number in range(6)]
    for body in bodies:
        body["messages"][1]["reasoning_details"] = [{"type": "reasoning.encrypted", "data": "x"}]

    await lab.score(map(record, bodies))

    assert (lab.buckets(), lab.trial().stop) == (SampleCounts(0, 0, {"signed_reasoning": 6}), None)


async def test_callers_own_mistakes_stop_no_trial(lab):
    lab.upstream.set_model("*", {"error": 400})
    rejected = Answer(failure=read_failure({}, 400))

    await lab.score(record(f"Bad {n}", answer=rejected, outcome=Outcome.ERROR) for n in range(6))

    assert (lab.buckets(), lab.trial().stop) == (SampleCounts(0, 0, {"bad_request": 6}), None)


@pytest.mark.parametrize(
    ("model", "behaviour", "cause", "fix"),
    [
        (NEW, error(400, "Unsupported parameter: temperature"), "temperature", "params"),
        (NEW, error(400, "Invalid schema for response_format"), "schema", "response_schema_file"),
        (OLD, error(404, "No endpoints match your data policy"), OLD, "shadow.data_collection"),
        (NEW, {"error": 401}, "key for lab/new", "Check that key"),
        (NEW, {"price": "unknown"}, "no price for lab/new", "upstreams.openrouter.prices"),
        (NEW, {"price": {"prompt": 1, "completion": 1e6}}, "day's cap", "max_output_tokens"),
    ],
)
async def test_the_same_obstacle_again_and_again_stops_the_trial(lab, model, behaviour, cause, fix):
    lab.upstream.set_model(model, behaviour)

    await lab.score(questions(60))

    assert cause in lab.trial().stop.cause
    assert fix in lab.trial().stop.fix
    assert lab.buckets().waiting >= 40
    assert mean_cost(lab.store, lab.trial()) is None
    assert all(incumbent == "ok" for incumbent, _ in outcomes(lab))


async def test_a_stopped_trial_begins_again_when_the_policy_changes(lab):
    lab.upstream.set_model(NEW, error(404, "No endpoints match your data policy"))
    lab.keep(questions(8))

    async with lab.evaluator():
        await until(lambda: lab.is_idle() and lab.trial().stop)
        await anyio.sleep(0.1)
        assert count_trials(lab.store, "books") == 1
        lab.upstream.set_model(NEW, {})
        changed_at = time.time()
        lab.configure(shadow={"data_collection": "allow"})
        await until(lambda: lab.trial().started_at > changed_at and lab.is_idle())

    assert outcomes(lab) == [("ok", "ok")] * 8
    assert "provider" not in lab.upstream.calls[-1].body


async def test_a_key_that_is_not_set_stops_the_trial_by_name(lab):
    prices = {"small": {"input_usd_per_million": 1, "output_usd_per_million": 1}}
    local = {"base_url": lab.upstream.base_url, "api_key_env": "UNDERSTUDY_UNSET", "prices": prices}
    variants = {"new": {"model": "small", "upstream": "local"}}
    lab.configure(upstreams={"local": local}, variants=variants, shadow={"candidates": "new"})

    await lab.score(questions(5), "new")

    assert "UNDERSTUDY_UNSET is not set" in lab.trial("new").stop.cause
    assert lab.pairs("new") == []
