"""A caller's limits bind every attempt, and what it had before the gateway it still has."""

import json

import pytest

from understudy.evaluation.suites.call_log import Call, request_hashes
from understudy.gateway.snapshot import Snapshot
from understudy.policies.answers import Answer
from understudy.policies.config.policy import Policy
from understudy.policies.wire.limits import with_limits

PATHS = ["/chat/completions", "/responses", "/messages"]
DOWN = {"error": 400}
PRICED = {"prices": {"b/second": {"input_usd_per_million": 1, "output_usd_per_million": 4}}}


def with_spare(gateway, upstream=None, **variant):
    spare = {"model": "b/second", "upstream": "direct" if upstream is not None else "openrouter"}
    direct = {"formats": ["chat", "responses", "messages"]} | (upstream or {})
    variants = {"spare": spare | variant}
    return gateway(DOWN, upstreams={"direct": direct}, variants=variants, fallback=["spare"])


def sent_to_spare(served, **request):
    served.ask(**request)
    return next((link.body for link in served.links()[1:]), None)


@pytest.mark.parametrize(
    ("callers", "variants", "expected"),
    [
        ({"only": ["azure"]}, None, {"only": ["azure"]}),
        ({"order": ["azure"], "allow_fallbacks": False}, {}, {"only": ["azure"]}),
        ({"only": ["azure", "a"]}, {"only": ["Azure/eu", "b"]}, {"only": ["Azure/eu"]}),
        ({"ignore": ["a"]}, {"ignore": ["b"]}, {"ignore": ["b", "a"]}),
        ({"max_price": {"prompt": 1}}, {"max_price": {"prompt": 9}}, {"max_price": {"prompt": 1}}),
        ({"only": ["azure"]}, {"only": ["openai"]}, None),
    ],
)
def test_a_variant_can_only_narrow_the_callers_providers(gateway, callers, variants, expected):
    served = with_spare(gateway, params={"provider": variants})

    sent = sent_to_spare(served, provider=callers)

    assert (sent and sent["provider"]) == expected


@pytest.mark.parametrize(
    ("limit", "upstream", "is_tried"),
    [
        ({"only": ["azure"]}, {}, False),
        ({"only": ["azure"]}, {"provider": "openai"}, False),
        ({"only": ["azure"]}, {"provider": "azure"}, True),
        ({"ignore": ["openai"]}, {}, False),
        ({"ignore": ["openai"]}, {"provider": "OpenAI"}, False),
        ({"ignore": ["openai"]}, {"provider": "ollama"}, True),
        ({"max_price": {"completion": 5}}, {}, False),
        ({"max_price": {"completion": "3"}}, PRICED, False),
        ({"max_price": {"completion": 5}}, PRICED, True),
        ({"order": ["azure"], "sort": "price"}, {}, True),
    ],
)
def test_a_further_upstream_must_be_known_to_be_allowed(gateway, limit, upstream, is_tried):
    assert bool(sent_to_spare(with_spare(gateway, upstream), provider=limit)) == is_tried


@pytest.mark.parametrize(
    ("upstream", "model", "expected"),
    [
        (None, "b/second", None),
        (None, "anthropic/claude", "us"),
        ({}, "claude", None),
        ({"provider": "anthropic"}, "claude", "us"),
    ],
)
def test_a_region_goes_only_where_it_is_understood(gateway, upstream, model, expected):
    served = with_spare(gateway, upstream, model=model, params={"inference_geo": "global"})

    sent = sent_to_spare(served, path="/messages", inference_geo="us")

    assert (sent and sent["inference_geo"]) == expected


def test_a_judge_has_the_limits_on_who_may_read_but_not_on_price():
    limits = {"only": ["azure"], "ignore": ["a"], "zdr": True}
    caller = {"provider": limits | {"max_price": {"prompt": 1}, "sort": "price"}}

    assert with_limits({"model": "judge"}, caller) == {"model": "judge", "provider": limits}


def test_a_recording_made_without_a_limit_still_answers():
    def answers(then, now):
        call = Call(None, request_hashes("u", then), Answer(), 0, 0)
        return call.answers(request_hashes("u", now), now)

    assert answers({"seed": 1}, {"seed": 1, "provider": {"only": ["a"]}, "inference_geo": "us"})
    assert not answers({"seed": 1}, {"seed": 2, "provider": {"only": ["a"]}})
    assert not answers({"provider": {"only": ["b"]}}, {"provider": {"only": ["a"]}})


@pytest.mark.parametrize(
    ("path", "own"),
    [
        *((path, {"models": ["a/first", "c/third"]}) for path in PATHS),
        ("/messages", {"fallbacks": [{"model": "c/third"}]}),
    ],
)
@pytest.mark.parametrize("fallback", [[], ["b/second"]])
def test_the_callers_own_fallback_comes_after_the_routes(gateway, stream, path, own, fallback):
    served = gateway(DOWN, DOWN, {}, fallback=fallback, match=["a/first"])

    got = served.ask(stream=stream, path=path, model="a/first", **own)

    assert [link.body["model"] for link in served.links()] == ["a/first", *fallback, "c/third"]
    assert (got.served_by, got.attempts[0]) == ("c/third", "a/first first error")


def test_callers_cannot_make_labels_without_end(gateway):
    served = gateway(DOWN, fallback=[])

    for number in range(6):
        served.ask(models=[f"x/{number}-{each}" for each in range(8)])

    attempts = [attempt for record in served.records for attempt in record.attempts]
    assert len({each.model for each in attempts}) == 1 + 48
    assert len({(each.variant, each.fingerprint) for each in attempts}) == 1 + 32 + 1


@pytest.mark.parametrize("given", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize(
    ("upstream", "model", "expected"),
    [
        ({}, "gpt-5.4-mini", "max_completion_tokens"),
        ({"provider": "azure"}, "prod", "max_completion_tokens"),
        ({"extra_fields": "max_completion_tokens"}, "prod", "max_completion_tokens"),
        ({}, "gpt-oss:20b", "max_tokens"),
    ],
)
def test_the_output_limit_goes_by_the_name_that_is_taken(gateway, given, upstream, model, expected):
    sent = sent_to_spare(with_spare(gateway, upstream, model=model), **{given: 50})

    assert {key: sent[key] for key in sent if key.startswith("max_")} == {expected: 50}


@pytest.mark.parametrize("text", ["", "Half an"], ids=["before commit", "after"])
def test_a_failed_response_is_passed_on_as_it_is(gateway, text):
    error = {"code": "context_length_exceeded", "message": "Too long"}
    events = [
        {"type": "response.output_text.delta", "delta": text},
        {"type": "response.failed", "response": {"status": "failed", "error": error}},
    ]
    pieces = [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events]
    raw = {"body": "".join(pieces), "content_type": "text/event-stream", "write_bytes": 20}

    got = gateway({"raw": raw, "piece_ms": 1}, fallback=[]).ask(path="/responses", stream=True)

    assert (got.status, got.body.decode()) == (200, raw["body"])
    assert got.attempts == ["a/first first error"]


@pytest.mark.parametrize("path", PATHS)
def test_the_upstreams_code_survives(gateway, stream, path):
    error = {"code": "content_policy_violation", "message": "No", "param": "input"}
    raw = {"status": 400, "body": json.dumps({"error": error})}

    got = gateway({"raw": raw}).ask(stream=stream, path=path)

    assert got.status == 400 and json.loads(got.body)["error"].items() >= error.items()


def test_openrouters_sdks_get_the_number_that_they_insist_on(gateway):
    raw = {"status": 400, "body": json.dumps({"error": {"code": "too_long", "message": "No"}})}

    got = gateway({"raw": raw}, fallback=[]).ask(headers={"user-agent": "speakeasy-sdk/python"})

    error = json.loads(got.body)["error"]
    assert (error["code"], error["metadata"]) == (400, {"provider_code": "too_long"})


def test_a_route_can_be_named_with_a_slash(gateway):
    served = gateway({})

    got = served.ask(model="understudy/r", provider={"order": ["a"]})
    mistyped = served.ask(model="understudy/rr")

    assert (got.served_by, mistyped.status) == ("a/first", 404)
    assert [link.body["provider"] for link in served.links()] == [{"order": ["a"]}]


@pytest.mark.parametrize("path", ["/chat/completions", "/embeddings"])
def test_a_policy_of_local_servers_sends_nothing_to_openrouter(gateway, path):
    served = gateway({})
    route = {"primary": "own", "variants": {"own": {"model": "a/first", "upstream": "local"}}}
    upstreams = {"local": {"base_url": "http://127.0.0.1/v1"}}
    snapshot = Snapshot(Policy(routes={"r": route}, upstreams=upstreams), "", {}, {})
    served.serving.apply(snapshot)

    assert (served.ask(path=path, model="a/frist").status, served.links()) == (404, [])


def test_a_tool_loop_that_opens_with_no_text_stays_on_one_model(gateway):
    served = gateway({}, split={"b/second": 50})
    opening = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]

    turns = [served.ask(messages=opening, tools=[{"type": "function"}]) for _ in range(30)]

    assert len({got.served_by for got in turns}) == 1
