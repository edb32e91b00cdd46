"""A plain request that is streamed upstream gets the plain reply, and its stall shows early."""

import json
import re

import pytest

from tests.support.virtual import KEY
from tests.support.workloads import ASSEMBLED, Workload

PATHS = ["/chat/completions", "/responses", "/messages"]
CALLS = [{"name": "weather", "arguments": {"city": "Tromsø"}}, {"name": "clock"}]
LONG = {"text": "word " * 400, "piece_chars": 20, "piece_ms": 100, "latency_ms": 500}
ANSWERS = {
    "text": ({"text": "Line one\r\nand “two” 🙂 " * 9}, {}),
    "tool calls": ({"tool_calls": CALLS}, {}),
    "signed reasoning": (
        {"reasoning": "hmm " * 20, "text": "Let me look", "tool_calls": CALLS},
        {},
    ),
    "refusal": ({"refusal": "I cannot help with that request."}, {}),
    "cut off": ({"text": "word " * 400}, {"max_tokens": 20, "max_output_tokens": 20}),
    "blank": ({"fault": "blank"}, {}),
}


def without_times(body):
    return json.loads(re.sub(rb"[0-9]{10}", b"0", body))


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("path", PATHS)
def test_the_reply_equals_the_plain_one(gateway, path, answer):
    model, fields = ANSWERS[answer]
    # The simulator counts tokens by the body's length, and `null` is as long as `true`.
    fields = fields | {"stream": None}
    plain, streaming = (gateway(model, fallback=[], stream_upstream=it) for it in (False, True))

    expected, got = plain.ask(path=path, **fields), streaming.ask(path=path, **fields)

    assert streaming.links()[0].body["stream"] is True
    assert without_times(got.body) == without_times(expected.body)
    assert got.headers.keys() == expected.headers.keys()
    assert got.headers["content-type"] == "application/json"
    assert got.attempts == expected.attempts
    assert got.record.attempts[0].cost_usd == expected.record.attempts[0].cost_usd
    assert (got.record.streamed, got.record.attempts[0].first_output_ms) == (False, None)


@pytest.mark.parametrize(
    "fields",
    [
        {"plugins": [{"id": "response-healing"}]},
        {"preset": "mine"},
        {"n": 2},
        {"modalities": ["text", "audio"]},
        {"tools": [{"name": "write", "eager_input_streaming": True}]},
        {"background": True},
    ],
    ids=lambda fields: next(iter(fields)),
)
@pytest.mark.parametrize("is_callers", [True, False], ids=["the caller's", "the variant's"])
def test_what_would_differ_is_sent_plain(gateway, fields, is_callers):
    variants = {"own": {"model": "a/first", "params": {} if is_callers else fields}}
    served = gateway({}, stream_upstream=True, variants=variants, primary="own")

    got = served.ask(**fields if is_callers else {})

    assert got.status == 200
    assert "stream" not in served.links()[0].body


def test_a_model_that_may_not_be_streamed_is_asked_plainly(gateway):
    served = gateway({"script": [400], "text": "Yes"}, stream_upstream=True)

    got = served.ask()

    assert got.attempts == ["a/first first ok"]
    assert [link.body.get("stream") for link in served.links()] == [True, None]


def test_a_further_upstream_is_asked_for_the_usage(gateway):
    variants = {"own": {"model": "a/first", "upstream": "spare"}}
    served = gateway(
        {}, stream_upstream=True, variants=variants, primary="own", upstreams={"spare": {}}
    )

    got = served.ask()

    assert served.links()[0].body["stream_options"] == {"include_usage": True}
    assert json.loads(got.body)["usage"]["completion_tokens"] > 0


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("breakage", [{"fault": "cut"}, {"fault": "drop"}, {"error": 502}])
def test_half_an_answer_is_never_a_reply(gateway, path, breakage):
    broken = LONG | breakage | {"midway": True}

    rescued = gateway(broken, {"text": "Whole"}, stream_upstream=True).ask(path=path)
    alone = gateway(broken, fallback=[], stream_upstream=True).ask(path=path)

    assert (rescued.served_by, b"word" in rescued.body) == ("b/second", False)
    assert alone.status == 502 and json.loads(alone.body)["error"]["message"]


@pytest.mark.parametrize("hedge_after_ms", [1000, "p95"])
@pytest.mark.parametrize("thinks", [False, True], ids=["writes", "thinks first"])
def test_only_silence_is_hedged_and_the_loser_is_closed(gateway, hedge_after_ms, thinks):
    model = LONG | {"text": "word " * 80} | ({"reasoning": "hmm " * 50} if thinks else {})
    rules = [
        {"when": "<early>", "fault": "stall"},
        {"when": "<late>", "fault": "stall", "midway": True},
    ]
    served = gateway(model | {"rules": rules}, stream_upstream=True, hedge_after_ms=hedge_after_ms)

    healthy = [served.ask() for _ in range(60)]
    early, late = (
        served.ask(messages=[{"role": "user", "content": when}]) for when in ("<early>", "<late>")
    )

    assert {tuple(got.attempts) for got in healthy} == {("a/first first ok",)}
    assert (early.served_by, late.served_by) == ("b/second", "b/second")
    assert early.took_ms <= 1100 < healthy[0].took_ms
    assert late.took_ms <= healthy[0].took_ms + 1000


@pytest.mark.parametrize(
    ("rare", "fields", "lost_at_most"),
    [
        (
            {"text": "Wait", "tool_calls": CALLS[:1], "piece_chars": 99, "piece_ms": 6000},
            {"tools": [{}]},
            0,
        ),
        ({"text": "word" * 3000, "piece_chars": 6000, "piece_ms": 30_000}, {}, 1),
        ({"text": "word" * 300, "piece_chars": 1200, "latency_ms": 6000}, {}, 1),
        ({"text": "word" * 300, "piece_chars": 1200, "latency_ms": 6000}, {"stream": True}, 1),
    ],
    ids=["a tool call after a sentence", "a burst midway", "one burst", "one burst, to a stream"],
)
def test_a_rare_answer_that_is_written_in_silence_keeps_its_model(
    gateway, rare, fields, lost_at_most
):
    usual = LONG | {"text": "Yes", "pad_ms": 20_000, "rules": [rare | {"when": "<rare>"}]}
    served, lost = gateway(usual, stream_upstream=True, hedge_after_ms="p95"), 0
    for _ in range(60):
        served.ask(**fields)

    for _ in range(4):
        got = served.ask(messages=[{"role": "user", "content": "<rare>"}], **fields)
        lost += got.served_by != "a/first"
        served.sleep(60)
        for _ in range(20):
            served.ask(**fields)

    assert lost <= lost_at_most


def test_a_stream_that_is_cut_before_its_usage_is_no_plain_reply(gateway):
    finish = 'data: {"choices": [{"delta": {"content": "Yes"}, "finish_reason": "stop"}]}\n\n'
    served = gateway({"raw": {"body": finish}}, stream_upstream=True)

    assert "usage" in json.loads(served.ask().body)


@pytest.mark.parametrize(("provider", "share"), [("OpenAI", 0.5), ("Google", 1)])
def test_a_closed_stream_is_booked_as_its_provider_bills(gateway, provider, share):
    model = LONG | {"provider": provider, "price": {"prompt": 0, "completion": 1}}
    stalls = {"when": "<stall>", "fault": "stall", "midway": True}
    served = gateway(model | {"rules": [stalls]}, LONG, stream_upstream=True)
    whole_usd = served.ask().record.attempts[0].cost_usd

    closed = served.ask(messages=[{"role": "user", "content": "<stall>"}]).record.attempts[0]

    assert (closed.outcome, closed.cost_usd) == ("lost", pytest.approx(share * whole_usd, rel=0.2))


def test_stalls_in_real_chat_are_rescued_early(monkeypatch):
    monkeypatch.setenv("UNDERSTUDY_CLIENT_KEYS", KEY)

    figures = Workload(ASSEMBLED, 300, 1, stalls=0.05).in_virtual_time()

    assert figures.rescued == figures.stalls > 0
    assert figures.served >= 97 and figures.extra_calls <= 10
    # The longest tenth of healthy answers take over 9 s.
    assert figures.stall_median_s < 7
