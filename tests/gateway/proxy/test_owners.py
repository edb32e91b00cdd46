"""An error's owner decides what follows, so one caller's mistake costs nobody else."""

import pytest

from understudy.evaluation.live.observations import observe
from understudy.gateway.telemetry import metrics

PINNED = {"provider": {"only": ["nobody"]}}
NO_PROVIDER = "There is no available model provider that meets your routing requirements"
DIRECT = {
    "variants": {"own": {"model": "c/third", "upstream": "other"}},
    "upstreams": {"other": {}},
    "fallback": ["b/second", "own"],
}


def failures(owner):
    return metrics.failures.of("r", owner).values[0]


@pytest.mark.parametrize(
    ("error", "fields"),
    [
        ({"status": 404, "message": "Not Found", "error_type": "image_not_found"}, {}),
        ({"status": 404, "message": "Received 404 status code when fetching image"}, {}),
        ({"status": 503, "message": NO_PROVIDER}, PINNED),
        ({"status": 404, "message": "No endpoints found for a/first."}, PINNED),
    ],
)
def test_a_dead_link_or_an_impossible_pin_counts_against_no_model(gateway, stream, error, fields):
    served = gateway({"script": [{"error": error}] * 6})

    for _ in range(6):
        got = served.ask(stream=stream, **fields)
        assert got.attempts == ["a/first first error", "b/second fallback ok"]
        assert observe(got.record, str).own.failed is None

    assert served.ask().attempts == ["a/first first ok"]


def test_without_a_pin_having_no_provider_is_an_outage(gateway):
    served = gateway({"error": {"status": 503, "message": NO_PROVIDER}})

    assert [len(served.ask().attempts) for _ in range(4)] == [3, 3, 2, 1]


def test_what_a_guardrail_blocks_goes_nowhere_else(gateway, stream):
    blocked = {"error": {"status": 403, "message": "Request blocked: prompt injection detected"}}

    got = gateway(blocked, **DIRECT).ask(stream=stream)

    assert (got.status, got.attempts) == (403, ["a/first first refused"])
    assert observe(got.record, str).own.empty is None


@pytest.mark.parametrize("error", [402, {"status": 403, "message": "Key limit exceeded"}])
def test_the_primary_serves_as_soon_as_the_account_is_mended(gateway, error):
    served = gateway({"script": [{"error": error}] * 6}, **DIRECT)

    for _ in range(6):
        assert served.ask().attempts == ["a/first first error", "own fallback ok"]

    assert served.ask().served_by == "a/first"


@pytest.mark.parametrize(
    ("model", "owner"),
    [
        ({"error": 400}, "caller"),
        ({"error": 402}, "account"),
        ({"error": 503}, "provider"),
        ({"text": "not JSON"}, "model"),
    ],
)
def test_a_failed_request_is_counted_by_its_owner(gateway, model, owner):
    served = gateway(model, model)
    before = failures(owner)

    served.ask(response_format={"type": "json_object"})

    assert failures(owner) == before + 1


@pytest.mark.parametrize(
    "session",
    [{"session_id": "s"}, {"prompt_cache_key": "s"}, {"headers": {"x-session-id": "s"}}],
)
def test_a_session_with_no_tools_keeps_one_model(gateway, session):
    served = gateway({}, split={"c/third": 50})

    assert len({served.ask(**session).served_by for _ in range(20)}) == 1


def test_a_long_session_keeps_its_model_by_its_cache_key(gateway):
    served, turn = gateway({}, split={"c/third": 50}), [{"role": "user", "content": "More"}]

    got = [served.ask(prompt_cache_key="s", messages=turn * count) for count in range(1, 100)]

    assert len({each.served_by for each in got}) == 1


def test_a_cache_key_that_the_whole_application_sends_leaves_the_split_as_it_is(gateway):
    served = gateway({}, split={"c/third": 30})

    got = [served.ask(prompt_cache_key="shop").served_by for _ in range(130)]

    assert got[30:].count("c/third") == 30
