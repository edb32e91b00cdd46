"""The table of outcomes, row by row, in virtual time."""

import asyncio
import json

import pytest

from understudy.policies.routing import Lineup

PATHS = ["/chat/completions", "/responses", "/messages"]
BOOKS = {"json": {"books": [{"title": "Piranesi"}]}}
NO_BOOKS = {"json": {"books": []}}
REQUIRES = {"answer": {"requires": "books"}}
STALL = {"fault": "stall"}


@pytest.mark.parametrize("path", PATHS)
def test_a_slow_primary_loses_to_the_hedge_and_is_closed_at_once(gateway, stream, path):
    served = gateway({"latency_ms": 30_000}, {"latency_ms": 1000})

    got = served.ask(stream=stream, path=path)

    assert (got.status, got.served_by, got.took_ms) == (200, "b/second", 3000)
    assert got.headers["x-understudy-assigned"] == "a/first"
    assert got.attempts == ["a/first first lost", "b/second hedge ok"]
    assert served.links("a/first")[0].closed_ms == 3000


def test_a_quick_primary_starts_no_hedge(gateway, stream):
    served = gateway({"latency_ms": 1999})

    assert served.ask(stream=stream).attempts == ["a/first first ok"]
    served.sleep(60)
    assert not served.links("b/second")


def test_a_primary_that_finishes_first_still_wins(gateway, stream):
    got = gateway({"latency_ms": 2500}, {"latency_ms": 1000}).ask(stream=stream)

    assert (got.took_ms, got.attempts) == (2500, ["a/first first ok", "b/second hedge lost"])


def test_only_one_wins_a_dead_heat(gateway, stream):
    got = gateway({"latency_ms": 3000}, {"latency_ms": 1000}).ask(stream=stream)

    assert sorted(attempt.outcome for attempt in got.record.attempts) == ["lost", "ok"]


def test_a_loser_is_booked_as_billed(gateway):
    lost, won = gateway(STALL).ask().record.attempts

    assert (lost.cost_usd, lost.cost_is_estimate) == (won.cost_usd, True)
    assert won.cost_usd > 0 and not won.cost_is_estimate


@pytest.mark.parametrize(
    "timeout",
    [408, 504, 524, {"status": 504, "inside_200": True}, {"status": 502, "error_type": "timeout"}],
)
@pytest.mark.parametrize("path", PATHS)
def test_a_timeout_is_never_retried(gateway, stream, timeout, path):
    got = gateway({"error": timeout}).ask(stream=stream, path=path)

    assert (got.took_ms, got.attempts) == (0, ["a/first first timeout", "b/second fallback ok"])


def test_padding_resets_no_time_limit(gateway, stream):
    got = gateway(STALL | {"pad_ms": 100}, attempt_timeout_ms=1500).ask(stream=stream)

    assert (got.took_ms, got.attempts) == (1500, ["a/first first timeout", "b/second fallback ok"])


def test_the_deadline_ends_every_attempt_with_a_408(gateway, stream):
    got = gateway(STALL, {"fault": "silence"}, deadline_ms=9000).ask(stream=stream)

    assert (got.status, got.took_ms, got.headers["x-should-retry"]) == (408, 9000, "false")
    assert "deadline_ms" in json.loads(got.body)["error"]["message"]
    assert got.attempts == ["a/first first timeout", "b/second hedge timeout"]


@pytest.mark.parametrize(
    "fault", [429, 500, 502, 503, 529, "drop", {"error": {"status": 503, "inside_200": True}}]
)
def test_a_transient_error_gets_one_jittered_retry(gateway, stream, fault):
    served = gateway({"script": [fault, "ok", fault, fault]})

    healed, rescued = served.ask(stream=stream), served.ask(stream=stream)

    assert healed.attempts == ["a/first first error", "a/first retry ok"]
    assert rescued.attempts[1:] == ["a/first retry error", "b/second fallback ok"]
    assert 100 <= healed.took_ms <= 300


def test_retries_do_not_all_come_at_one_moment(gateway):
    served = gateway({"script": [503, "ok"] * 10})

    assert len({served.ask().took_ms for _ in range(10)}) > 3


@pytest.mark.parametrize(
    ("retry_after_s", "settings", "is_retried"),
    [
        (1, {}, True),
        (3, {}, False),
        (1, {"hedge_after_ms": "off"}, True),
        (3, {"hedge_after_ms": "off"}, False),
        (30, {"fallback": []}, True),
        (90, {"fallback": []}, False),
        (30, {"fallback": [], "deadline_ms": 20_000}, False),
    ],
)
def test_retry_after_is_obeyed_or_the_retry_skipped(gateway, retry_after_s, settings, is_retried):
    busy = {"error": {"status": 429, "retry_after_s": retry_after_s}}

    got = gateway({"script": [busy]}, **settings).ask()

    assert ("a/first retry ok" in got.attempts) == is_retried
    assert got.took_ms >= retry_after_s * 1000 if is_retried else got.took_ms == 0


def test_the_hedge_clock_runs_through_a_retry(gateway):
    got = gateway({"script": [{"error": 503, "latency_ms": 1000}, "stall"]}).ask()

    assert got.took_ms == 2000
    assert got.attempts == ["a/first first error", "a/first retry lost", "b/second hedge ok"]


def test_a_failed_hedge_hands_on_to_the_next_variant(gateway):
    got = gateway(STALL, {"error": 400}, {}).ask()

    assert got.attempts == ["a/first first lost", "b/second hedge error", "c/third fallback ok"]


@pytest.mark.parametrize("status", [400, 403, 404, 422])
def test_other_errors_go_to_the_next_variant_without_a_retry(gateway, status):
    assert gateway({"error": status}).ask().attempts[1:] == ["b/second fallback ok"]


@pytest.mark.parametrize("status", [401, 402])
def test_an_account_error_skips_variants_on_the_same_key(gateway, status):
    elsewhere = {"variants": {"own": {"model": "c/third", "upstream": "other"}}}
    served = gateway(
        {"error": status}, fallback=["b/second", "own"], upstreams={"other": {}}, **elsewhere
    )

    assert served.ask().attempts == ["a/first first error", "own fallback ok"]


def test_with_nothing_usable_the_caller_gets_the_first_error(gateway, stream):
    got = gateway({"error": {"status": 400, "message": "Too long"}}, {"error": 503}).ask(
        stream=stream
    )

    assert (got.status, got.headers["x-should-retry"]) == (400, "false")
    assert json.loads(got.body)["error"].items() >= {"code": 400, "message": "Too long"}.items()


@pytest.mark.parametrize(("first", "final"), [(503, 408), (400, 400)])
def test_a_timeout_makes_the_final_error_a_408_unless_the_caller_erred(gateway, first, final):
    assert gateway({"error": first}, {"error": 504}).ask().status == final


@pytest.mark.parametrize(
    "blank", [{"fault": "blank"}, {"fault": "reasoning_only"}, {"text": " \n"}]
)
@pytest.mark.parametrize("on_empty", ["auto", "fallback", "return"])
def test_a_blank_answer_always_falls_back_at_once(gateway, stream, blank, on_empty):
    got = gateway(blank, answer={"on_empty": on_empty}).ask(stream=stream)

    assert (got.took_ms, got.attempts) == (0, ["a/first first empty", "b/second fallback ok"])


def test_json_that_does_not_parse_falls_back(gateway):
    got = gateway({"text": "Sure!"}, BOOKS).ask(response_format={"type": "json_object"})

    assert got.attempts == ["a/first first invalid", "b/second fallback ok"]


@pytest.mark.parametrize(
    ("on_empty", "served_by"),
    [("auto", "a/first"), ("return", "a/first"), ("fallback", "b/second")],
)
def test_the_primarys_empty_list_follows_on_empty(gateway, stream, on_empty, served_by):
    served = gateway(NO_BOOKS, BOOKS, answer={"requires": "books", "on_empty": on_empty})

    got = served.ask(stream=stream)

    assert (got.served_by, got.attempts[0]) == (served_by, "a/first first empty")


@pytest.mark.parametrize("path", PATHS)
def test_an_arms_empty_list_is_rescued_by_the_primary(gateway, stream, path):
    served = gateway(BOOKS, BOOKS, NO_BOOKS, split={"c/third": 100}, **REQUIRES)

    got = served.ask(stream=stream, path=path)

    assert got.attempts == ["c/third first empty", "a/first fallback ok"]
    assert b"c/third" not in got.body


def test_a_promoted_primary_counts_as_an_arm_while_it_is_watched(gateway):
    got = gateway(NO_BOOKS, BOOKS, primary_is_watched=True, **REQUIRES).ask()

    assert got.attempts == ["a/first first empty", "b/second fallback ok"]


def test_a_hedges_empty_list_does_not_beat_a_slow_primary(gateway, stream):
    got = gateway(BOOKS | {"latency_ms": 20_000}, NO_BOOKS, **REQUIRES).ask(stream=stream)

    assert got.attempts == ["a/first first ok", "b/second hedge empty"]


def test_a_tool_call_is_exempt_from_requires(gateway, stream):
    got = gateway({"tool_calls": [{"name": "search"}]}, **REQUIRES).ask(stream=stream)

    assert got.attempts == ["a/first first ok"]


def test_with_only_empty_answers_the_caller_gets_the_assigned_one(gateway, stream):
    got = gateway({"fault": "blank"}, {"fault": "blank"}).ask(stream=stream)

    assert (got.status, got.served_by, got.record.outcome) == (200, "a/first", "empty")


def test_a_rescue_is_waited_for_no_longer_than_three_times_t(gateway, stream):
    got = gateway({"fault": "blank", "latency_ms": 500}, STALL).ask(stream=stream)

    assert (got.status, got.served_by, got.took_ms) == (200, "a/first", 6500)
    assert got.attempts[1] == "b/second fallback lost"


def test_a_refusal_is_passed_on(gateway, stream):
    got = gateway({"refusal": "No."}).ask(stream=stream)

    assert (got.status, got.attempts) == (200, ["a/first first refused"])
    assert b"No." in got.body


def test_a_content_policy_error_is_passed_on(gateway):
    got = gateway({"error": {"status": 403, "error_type": "content_policy_violation"}}).ask()

    assert (got.status, got.attempts) == (403, ["a/first first refused"])


@pytest.mark.parametrize(("first", "served_by"), [({}, "a/first"), ({"error": 400}, "b/second")])
def test_a_hedges_refusal_waits_for_the_first_attempt(gateway, stream, first, served_by):
    got = gateway(first | {"latency_ms": 15_000}, {"refusal": "No."}, {}).ask(stream=stream)

    assert (got.served_by, got.took_ms, len(got.attempts)) == (served_by, 15_000, 2)


def test_a_caller_that_leaves_closes_everything_and_starts_no_hedge(gateway, stream):
    served = gateway({"latency_ms": 20_000})

    got = served.ask(stream=stream, leave_ms=200)
    served.sleep(60)

    assert (got.record.outcome, got.attempts) == ("cancelled", ["a/first first cancelled"])
    assert [link.closed_ms for link in served.links()] == [200]


def test_a_caller_can_decline_fallbacks(gateway):
    got = gateway({"error": 400}).ask(headers={"x-understudy-fallback": "no"})

    assert (got.status, got.attempts) == (400, ["a/first first error"])


def test_no_variant_backs_itself(gateway):
    served = gateway({"latency_ms": 5000}, variants={"same": "a/first"}, fallback=["same"])

    assert served.ask().attempts == ["a/first first ok"]


def test_a_quick_primarys_learned_time_does_not_cut_a_slower_rescue(gateway):
    served = gateway(
        {"fault": "blank"}, {"latency_ms": 5000}, hedge_after_ms="p95", learned_ms={"a/first": 50}
    )

    assert served.ask().attempts == ["a/first first empty", "b/second fallback ok"]


def test_a_hedges_blank_answer_does_not_cut_the_first_variants_retry(gateway):
    got = gateway({"script": [503, {"latency_ms": 20_000}]}, {"fault": "blank"}).ask()

    assert (got.served_by, got.record.outcome) == ("a/first", "ok")


def test_a_final_error_keeps_the_upstreams_headers_and_details(gateway):
    body = {"error": {"code": 429, "message": "Slow"}, "error_type": "rate_limit", "user_id": "u"}
    headers = {"retry-after": "200", "x-ratelimit-remaining": "0"}
    raw = {"status": 429, "body": json.dumps(body), "headers": headers}

    got = gateway({"raw": raw}, fallback=[]).ask(path="/responses")

    assert (got.status, got.took_ms, got.served_by) == (429, 0, None)
    assert got.headers.items() >= headers.items()
    assert json.loads(got.body) == {"error": body["error"], "error_type": "rate_limit"}


def test_an_arm_that_is_rolled_back_in_mid_request_is_still_rescued(gateway, stream):
    served = gateway(
        BOOKS, BOOKS, NO_BOOKS | {"latency_ms": 1000}, split={"c/third": 100}, **REQUIRES
    )
    route = served.serving.find_route("r", "")

    async def roll_back_meanwhile():
        without_it = Lineup(route.lineup.primary)
        asyncio.get_running_loop().call_later(0.5, route.update, route.settings, without_it, {})
        return await served.asking(stream=stream)

    assert served.run(roll_back_meanwhile()).attempts == [
        "c/third first empty",
        "a/first fallback ok",
    ]
