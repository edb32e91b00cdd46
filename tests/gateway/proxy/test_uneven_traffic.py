"""Rare, impatient and half-broken traffic, on default settings."""

import asyncio
import json
from functools import partial

import pytest

from understudy.gateway.telemetry import metrics
from understudy.gateway.telemetry.series import Totals

STALL = {"fault": "stall", "pad_ms": 5000}
QUICK = {"latency_ms": 500}


@pytest.fixture
def default(gateway):
    return partial(gateway, hedge_after_ms="p95")


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


def send(served, requests, every_s=1.0, **shared):
    async def one(number, request):
        await asyncio.sleep(number * every_s)
        return await served.asking(**shared | request)

    async def everyone():
        return await asyncio.gather(*(one(*each) for each in enumerate(requests)))

    return served.run(everyone())


def events(*deltas, tokens=None, gap_ms=0, then=""):
    """A chat stream, one event at a time. With `tokens`, it ends."""
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    if tokens:
        usage = {"prompt_tokens": 5, "completion_tokens": tokens, "cost": 0.001}
        chunks.append({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
    lines = [f"data: {json.dumps(chunk)}" for chunk in chunks] + ([then] * 200 if then else [])
    body = "".join(line.ljust(198) + "\n\n" for line in lines)
    raw = {"body": body, "content_type": "text/event-stream", "write_bytes": 200}
    return {"raw": raw, "piece_ms": gap_ms}


@pytest.mark.parametrize(
    "rare",
    [
        saying("Hard. " + "word " * 20_000),
        saying("Hard.") | {"reasoning": {"effort": "high", "exclude": True}},
        saying("Hard.") | {"plugins": [{"id": "file-parser"}]},
        saying("Hard.") | {"service_tier": "flex"},
    ],
    ids=["a long prompt", "more effort", "a plugin", "a slow tier"],
)
def test_a_rare_kind_of_request_keeps_the_primary_and_slows_no_rescue(default, stream, rare):
    rules = [{"when": "Hard", "latency_ms": 6000}, STALL | {"when": "Stall"}]
    served = default(QUICK | {"rules": rules})
    requests = [rare if number > 60 and number % 25 == 0 else {} for number in range(200)]

    *asked, stalled = send(served, [*requests, saying("Stall")], stream=stream)

    assert {got.served_by for got in asked} == {"a/first"}
    assert stalled.served_by == "b/second" and stalled.took_ms < 1000


@pytest.mark.parametrize(("tokens", "server"), [(3000, "a/first"), (3, "b/second")])
def test_a_late_stream_is_waited_for_once_its_usage_shows_hidden_reasoning(default, tokens, server):
    late = events({"content": "Yes"}, tokens=tokens) | {"when": "Hard", "latency_ms": 20_000}
    served = default(QUICK | {"rules": [late]})
    requests = [saying("Hard") if number > 60 and number % 30 == 0 else {} for number in range(200)]

    asked = send(served, requests, stream=True)

    assert {asked[number].served_by for number in (120, 150, 180)} == {server}


def test_pauses_in_reasoning_are_no_stall(default):
    bursts = {"when": "Hard", "reasoning": "hmm " * 16, "text": "Yes", "piece_ms": 5000}
    served = default(QUICK | {"rules": [bursts]})

    *_, got = send(served, [{}] * 60 + [saying("Hard")], stream=True)

    assert got.attempts == ["a/first first ok"]


@pytest.mark.parametrize(
    "stalled",
    [
        events({"reasoning": "Hm"}, gap_ms=2000, then=": PROCESSING"),
        events(*[{"role": "assistant", "content": ""}] * 200, gap_ms=2000),
    ],
    ids=["comments after one thought", "empty deltas"],
)
def test_what_only_keeps_a_stream_open_is_rescued_and_opens_the_breaker(default, stalled):
    served = default(stalled)

    asked = send(served, [{}] * 60, every_s=2, stream=True)

    assert {got.served_by for got in asked} == {"b/second"}
    assert max(got.took_ms for got in asked) < 13_000 and len(served.links("a/first")) < 30


def test_callers_that_give_up_before_any_hedge_still_open_the_breaker(default, stream):
    served = default(QUICK)
    send(served, [{}] * 20, stream=stream)
    served.simulator.set_model("a/first", STALL)

    asked = send(served, [{}] * 60, every_s=2, leave_ms=8000, stream=stream)

    assert {got.served_by for got in asked[20:]} == {"b/second"}


def test_callers_that_leave_streams_which_hang_midway_open_the_breaker(default):
    served = default(STALL | {"midway": True})

    asked = send(served, [{}] * 12, every_s=3, leave_ms=15_000, stream=True)

    assert asked[-1].served_by == "b/second"


def test_callers_that_change_their_minds_open_no_breaker(default):
    served = default({"latency_ms": 2000})
    served.ask()

    send(served, [{}] * 30, every_s=5, leave_ms=1500)

    assert len(served.links("a/first")) == 31 and served.ask().served_by == "a/first"


def test_one_long_answer_does_not_triple_the_wait_in_an_outage(default):
    served = default(QUICK | {"script": [{"latency_ms": 45_000}]}, {"latency_ms": 50_000})
    served.ask()
    send(served, [{}] * 20)
    served.simulator.set_model("a/first", STALL)
    served.simulator.set_model("b/second", QUICK)

    assert max(got.took_ms for got in send(served, [{}] * 10)) < 60_000


@pytest.mark.parametrize("header", ["x-stainless-read-timeout", "x-stainless-timeout"])
def test_a_dead_upstream_is_rescued_within_the_timeout_that_the_sdk_states(default, stream, header):
    got = default({"fault": "silence"}, QUICK).ask(headers={header: "8.0"}, stream=stream)

    assert (got.served_by, got.took_ms) == ("b/second", 7200)


@pytest.mark.parametrize("stated", ["NOT_GIVEN", "0", "nan", "-1", "inf"])
def test_a_timeout_that_is_no_time_is_ignored(default, stream, stated):
    got = default(STALL).ask(headers={"x-stainless-timeout": stated}, stream=stream)

    assert (got.served_by, got.took_ms) == ("b/second", 10_000)


@pytest.mark.parametrize(
    "slow",
    [{"reasoning": "hmm " * 140, "text": "Yes", "piece_ms": 1000}, {"latency_ms": 35_000}],
    ids=["reasoning", "silent"],
)
def test_an_answer_that_outlasts_a_read_timeout_is_padded_as_the_upstream_pads_it(
    default, stream, slow
):
    served = default(slow, fallback=[])

    got = served.ask(headers={"x-stainless-read-timeout": "20"}, stream=stream)

    assert (got.first_byte_ms, got.attempts) == (18_000, ["a/first first ok"])


def test_a_slow_primary_keeps_callers_whose_read_timeout_is_shorter(default):
    served = default({"latency_ms": 12_000})

    asked = send(served, [{}] * 30, every_s=5, headers={"x-stainless-read-timeout": "10"})

    assert {got.first_byte_ms for got in asked} == {9000}
    assert {got.record.served_by for got in asked[3:]} == {"a/first"}


def test_the_timeout_of_a_client_that_states_none_is_seen(default):
    served = default({"latency_ms": 8000})

    asked = send(served, [{}] * 3, every_s=10, leave_ms=5000)
    other = served.ask(headers={"user-agent": "another"})

    assert [got.first_byte_ms for got in (*asked, other)] == [None, None, 4500, 8000]


def test_padding_ends_when_the_wait_has_become_an_outage(default):
    got = default(STALL, STALL).ask(headers={"x-stainless-read-timeout": "5"}, leave_ms=100_000)

    assert got.body == b"\n" * 8


@pytest.mark.parametrize(
    "slow",
    [
        {"reasoning": "hmm " * 160, "text": "Yes", "piece_ms": 9900},
        {"text": "word" * 8, "piece_ms": 120_000, "pad_ms": 20_000},
    ],
    ids=["400 s of reasoning", "a pause of two minutes"],
)
def test_the_default_limits_leave_a_slow_stream_whole(default, slow):
    assert default(slow).ask(stream=True).attempts == ["a/first first ok"]


@pytest.mark.parametrize(("hedge", "took_ms"), [("p95", 30_000), (2000, 6000)])
def test_a_stall_is_rescued_by_a_fallback_whose_breaker_is_open(gateway, hedge, took_ms):
    settings = {"hedge_after_ms": hedge, "breaker": {"failures": 2, "cooldown_ms": 600_000}}
    served = gateway({"script": [400, 400, STALL]}, {"script": [504, 504]}, **settings)
    send(served, [{}] * 2)
    got = served.ask()

    assert (got.served_by, got.took_ms) == ("b/second", took_ms)


def test_a_callers_mistake_is_not_hidden_by_a_stalled_fallback(default, stream):
    got = default({"error": 400}, STALL).ask(stream=stream)

    assert (got.status, got.took_ms) == (400, 30_000)


def test_after_two_stalls_the_callers_own_fallback_is_tried(default, stream):
    got = default(STALL, STALL, {}, fallback=["b/second"]).ask(
        models=["r", "c/third"], stream=stream
    )

    assert (got.served_by, got.took_ms) == ("c/third", 40_000)


@pytest.mark.parametrize(
    ("error", "asked"),
    [
        (429, {"provider": {"only": ["small"]}}),
        (503, {"provider": {"order": ["small"], "allow_fallbacks": False}}),
        (429, {"provider": {"zdr": True}}),
        (429, {"service_tier": "flex"}),
        ({"status": 404, "message": "Item with id 'rs_1' not found."}, {}),
        ({"status": 404, "message": 'Preset "nope" not found'}, {}),
    ],
)
def test_one_callers_errors_open_no_breaker_for_the_rest(default, error, asked):
    served = default({"rules": [{"when": "Mine", "error": error}]})

    send(served, [saying("Mine") | asked] * 6)

    assert served.ask().attempts == ["a/first first ok"]


def test_an_application_that_always_pins_still_has_a_breaker(default):
    served = default({"error": 503})

    send(served, [{"provider": {"only": ["azure"]}}] * 10)

    route = served.serving.find_route("r", "")
    assert len(served.links("a/first")) < 10 and route.is_passed_over(route.lineup.primary)


def test_a_probes_first_words_close_the_breaker(default):
    served = default({"error": 503})
    send(served, [{}] * 5, stream=True)
    served.simulator.set_model("a/first", {"text": "word" * 240, "piece_ms": 1000})
    served.sleep(15)

    assert {got.served_by for got in send(served, [{}] * 10, stream=True)} == {"a/first"}


def test_streams_that_always_break_midway_keep_it_open(default):
    served = default({"error": 502, "midway": True, "text": "word" * 80, "piece_ms": 1000})
    send(served, [{}] * 5, stream=True)
    served.sleep(15)

    _, *others = send(served, [{}] * 5, stream=True)

    assert {got.served_by for got in others} == {"b/second"}


def test_one_caller_that_abandons_long_jobs_takes_nobody_else_off_the_primary(default):
    served = default({"latency_ms": 2000, "rules": [{"when": "Long", "latency_ms": 20_000}]})
    send(served, [{}] * 3)

    for number in range(8):
        served.ask(leave_ms=2500 + 200 * number, **saying("Long"))
        served.sleep(2)

    assert {served.ask().served_by for _ in range(6)} == {"a/first"}


def test_a_pinned_callers_error_is_its_own_models_whichever_was_asked_first(default):
    served = default({"error": 429}, {"error": {"status": 404, "message": "No allowed providers"}})

    asked = send(served, [{"provider": {"only": ["small"]}}] * 8)

    assert {got.status for got in asked} == {429}


@pytest.mark.parametrize(
    "error", [400, {"status": 403, "error_type": "content_policy_violation"}], ids=str
)
def test_the_callers_own_fallback_gets_the_chance_that_it_had(default, error):
    served = default({"error": error}, {"latency_ms": 32_000}, fallback=[])

    assert served.ask(models=["r", "b/second"]).served_by == "b/second"


def test_with_no_other_variant_the_sdk_keeps_its_own_retries(default):
    alone, helped = default({"error": 429}, fallback=[]), default({"error": 429}, {"error": 429})

    assert [it.ask().headers["x-should-retry"] for it in (alone, helped)] == ["true", "false"]


def test_what_the_accounts_data_policy_rules_out_goes_to_no_other_upstream(default):
    ruled_out = {
        "error": {"status": 404, "message": "No endpoints found matching your data policy"}
    }
    spare = {"spare": {"model": "b/second", "upstream": "direct"}}
    served = default(ruled_out, upstreams={"direct": {}}, variants=spare, fallback=["spare"])

    assert (served.ask().status, served.links("b/second")) == (404, [])


def test_a_loser_that_writes_ten_times_as_much_is_booked_so(default):
    late = {"when": "Late", "latency_ms": 20_000}
    wordy = {"text": "word" * 2000, "piece_chars": 8000, "latency_ms": 500, "rules": [late]}
    served = default(wordy, {"text": "word" * 200})

    asked = send(served, [{}] * 70 + ([saying("Late")] + [{}] * 40) * 2)

    lost, usual = asked[-41].record.attempts[0], asked[0].record.attempts[0]
    assert lost.outcome == "lost" and lost.cost_usd == pytest.approx(usual.cost_usd, rel=0.05)


def test_an_abandoned_call_is_booked_by_the_size_of_its_prompt(default):
    served, long = default(QUICK), saying("word " * 40_000)
    served.ask()

    left, whole = served.ask(leave_ms=100, **long), served.ask(**long)

    booked, billed = (got.record.attempts[0].cost_usd for got in (left, whole))
    assert booked == pytest.approx(billed, rel=0.2)


def test_in_a_total_stall_every_caller_is_kept_until_its_rescue(default):
    served = default(STALL, QUICK)

    asked = send(served, [{}] * 40, headers={"x-stainless-read-timeout": "10"})

    assert {got.record.served_by for got in asked} == {"b/second"}
    assert all(got.took_ms <= 10_000 + 9000 * got.body.count(b"\n") for got in asked)


@pytest.mark.parametrize(
    ("path", "opening"),
    [
        ("/messages", {"type": "content_block_start", "content_block": {"type": "thinking"}}),
        ("/responses", {"type": "response.output_item.added", "item": {"type": "reasoning"}}),
    ],
)
def test_a_thought_whose_text_is_left_out_is_reasoning_too(default, path, opening):
    body = f"data: {json.dumps(opening)}".ljust(198) + "\n\n" + ": waiting\n\n" * 100
    raw = {"body": body, "content_type": "text/event-stream", "write_bytes": 200}
    served = default({"raw": raw, "piece_ms": 5000}, learned_ms={"a/first": 500})

    assert served.ask(path=path, stream=True).took_ms == 10_000


@pytest.mark.parametrize(
    ("model", "overdue"),
    [(STALL, 3), ({"reasoning": "hmm " * 400, "text": "Yes", "piece_ms": 1000}, 0)],
    ids=["hung", "reasoning"],
)
def test_a_hang_shows_long_before_its_requests_end(default, model, overdue):
    served = default(model, model)

    async def look(after_s):
        await asyncio.sleep(after_s)
        served.serving.set_gauges()
        return Totals().count(metrics.overdue)["r"]

    async def everyone():
        asking = [served.asking(stream=True, leave_ms=60_000) for _ in range(3)]
        return await asyncio.gather(look(20), look(40), look(70), *asking)

    assert served.run(everyone())[:3] == [0, overdue, 0]
