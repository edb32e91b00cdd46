import math

import pytest
from msgspec.structs import replace

from understudy.policies.config.services import FlagAssignment
from understudy.policies.routing import Arm, Avoidance

TWO = {
    "provider": "Good",
    "other_endpoints": [{"provider": "Bad", "tag": "bad/fp8", "percent": 50}],
}


def avoiding(served, *slugs, until=math.inf):
    route = served.serving.find_route("r", "")
    lineup = replace(route.lineup, avoided=(Avoidance("a/first", "Bad", slugs, until, ""),))
    route.update(route.settings, lineup, {})
    return served


def providers_sent(served):
    return [link.body.get("provider") for link in served.links()]


@pytest.mark.parametrize(
    ("asked", "sent"),
    [
        ({}, {"ignore": ["bad/fp8"]}),
        ({"provider": {"ignore": ["x"], "zdr": True}}, {"ignore": ["x", "bad/fp8"], "zdr": True}),
        ({"provider": {"only": ["bad"]}}, {"only": ["bad"]}),
        ({"provider": {"order": ["bad"]}}, {"order": ["bad"]}),
        ({"preset": "mine"}, None),
    ],
)
def test_an_avoided_provider_is_ignored_unless_the_caller_chose(gateway, asked, sent):
    served = avoiding(gateway(TWO, fallback=[]), "bad/fp8")

    got = served.ask(**asked)

    assert providers_sent(served) == [sent]
    assert got.record.attempts[0].is_pinned == ("ignore" not in (sent or {}))


def test_a_request_that_no_other_provider_takes_still_gets_the_avoided_one(gateway):
    served = avoiding(gateway(TWO, fallback=[]), "bad/fp8")

    got = served.ask(provider={"ignore": ["good"]})

    assert (got.status, got.attempts) == (200, ["a/first first ok"])
    assert providers_sent(served) == [{"ignore": ["good", "bad/fp8"]}, {"ignore": ["good"]}]


def test_a_retry_goes_without_the_avoidance(gateway):
    limited = {"provider": "Limited", "tag": "limited", "percent": 100, "does": {"error": 429}}
    served = avoiding(
        gateway({"provider": "Bad", "other_endpoints": [limited]}, fallback=[]), "bad"
    )

    served.ask()

    assert providers_sent(served) == [{"ignore": ["bad"]}, None]


def test_a_fresh_trace_id_makes_no_new_request(gateway):
    served = gateway({}, fallback=[])

    first, again, other = (
        served.ask(trace={"trace_id": trace}, seed=seed).record.body_checksum
        for trace, seed in (("t1", 1), ("t2", 1), ("t3", 2))
    )

    assert first == again != other


@pytest.mark.parametrize("grows", [True, False])
def test_a_conversation_is_a_session_and_fixed_examples_are_not(gateway, grows):
    served = gateway({}, fallback=[])
    pair = [{"role": "user", "content": "Hard"}, {"role": "assistant", "content": "?"}]

    for number in range(1, 33):
        turns = [*pair * (number if grows else 1), {"role": "user", "content": f"Try {number}"}]
        session = served.ask(messages=turns).record.session

    assert bool(session) == grows
    assert "Hard" not in (session or "")


@pytest.mark.parametrize(("report", "unnoticed"), [("Write a report.", 0), ("Help.", 3)])
def test_a_hang_shows_on_a_route_where_some_answers_are_slow(gateway, report, unnoticed):
    served = gateway({}, fallback=[])

    def ask(prompt, **fields):
        turns = [{"role": "system", "content": prompt}, {"role": "user", "content": "Hi"}]
        return served.ask(messages=turns, **fields).record

    for prompt, latency_ms in [(report, 8000)] * 2 + [("Help.", 300)] * 10:
        served.simulator.set_model("a/first", {"latency_ms": latency_ms})
        ask(prompt)
    served.simulator.set_model("a/first", {"fault": "stall"})

    gave_up = [ask("Help.", leave_ms=5000).gave_up for _ in range(5)]

    assert gave_up == [False] * unnoticed + [True] * (5 - unnoticed)


def test_other_models_and_an_avoidance_that_is_over_are_left_alone(gateway):
    served = avoiding(gateway({"fault": "blank"}, TWO), "bad/fp8")
    served.ask()

    avoiding(served, "bad/fp8", until=1).ask()

    assert providers_sent(served) == [{"ignore": ["bad/fp8"]}, None, None, None]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "reason"), [("/chat/completions", "stop"), ("/messages", "end_turn")]
)
def test_an_attempt_records_who_answered_and_how_it_ended(gateway, path, reason, stream):
    served = gateway({"provider": "Good", "reported_as": "a/1"}, fallback=[])

    (attempt,) = served.ask(path=path, stream=stream, max_tokens=99).record.attempts

    assert (attempt.provider, attempt.answering_model) == ("Good", "a/1")
    assert attempt.generation_id == served.simulator.calls[0].generation_id
    assert attempt.finish_reason == reason


def test_a_call_site_outlives_dates_names_and_edits_to_its_prompt(gateway):
    served = gateway({}, fallback=[])

    def kind(prompt, **fields):
        turns = [{"role": "system", "content": prompt}, {"role": "user", "content": "Hi"}]
        return served.ask(messages=turns, **fields).record.kind

    first = kind("Find books for Ada. Today is 2027-01-02.")
    edited = kind("Find books for Bo. Be brief." * 200)
    assert kind("Find books for Ada. Today is 2028-11-30.") == first
    assert (edited.site, edited.size) == (first.site, "4 to 32 kB")
    assert edited.prompt != first.prompt
    assert kind("Summarize this.").site != first.site
    assert kind("Find books for Ada.", tools=[{"function": {"name": "look"}}]).site != first.site


@pytest.mark.parametrize(
    ("usual_ms", "then", "leave_ms", "gave_up"),
    [
        (None, {}, 5000, True),
        (None, {}, 2000, False),
        (200, {}, 1500, True),
        (200, {}, 600, False),
        (9000, {}, 5000, False),
        (200, {"midway": True}, 5000, True),
        (200, {"fault": "trickle", "piece_ms": 100}, 5000, False),
    ],
)
def test_only_an_unusually_long_silence_is_giving_up(gateway, usual_ms, then, leave_ms, gave_up):
    served = gateway({"latency_ms": usual_ms or 0}, fallback=[])
    for _ in range(10 if usual_ms else 0):
        served.ask(stream=True)
    served.simulator.set_model("a/first", {"fault": "stall", "text": "word " * 20, **then})

    record = served.ask(stream=True, leave_ms=leave_ms).record

    assert (record.outcome, record.gave_up) == ("cancelled", gave_up)


@pytest.mark.parametrize("is_compared", [False, True])
def test_a_flag_leaves_the_primary_requests_to_be_compared_on(gateway, is_compared):
    served = gateway({})
    route = served.serving.find_route("r", "")
    arm = Arm(route.settings.variant("b/second"), 0, is_compared)
    flag = FlagAssignment(posthog_flag="all", variants={"true": "b/second"})
    settings = route.settings.model_copy(update={"assign": flag})
    route.update(settings, replace(route.lineup, arms=(arm,)), {})
    served.serving.flags.variant_name = lambda *_: "b/second"

    assigned = {served.ask(user=f"u{number}").record.assigned for number in range(12)}

    assert assigned == {"b/second", *["a/first"] * is_compared}
