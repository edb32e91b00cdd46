"""When a stream commits, and how it ends."""

import json

import pytest

PATHS = ["/chat/completions", "/responses", "/messages"]
LONG = {"text": "word " * 40, "piece_chars": 20, "piece_ms": 100}
CLEAN_ENDINGS = (b"[DONE]", b"response.completed", b"message_stop")


def last_event(body):
    return json.loads(body.strip().rpartition(b"data: ")[2])


def test_a_stream_flows_from_its_first_output(gateway):
    got = gateway(LONG | {"latency_ms": 700}).ask(stream=True)

    assert got.first_byte_ms == got.record.attempts[0].first_output_ms == 700
    assert got.took_ms >= 1600


@pytest.mark.parametrize(
    ("mode", "served_by"),
    [("output", "b/second"), ("reasoning", "a/first"), ("complete", "b/second")],
)
@pytest.mark.parametrize("path", PATHS)
def test_reasoning_wins_only_where_the_route_commits_on_it(gateway, mode, served_by, path):
    thinker = {"reasoning": "hmm " * 100, "text": "Yes", "piece_ms": 200}

    assert gateway(thinker, stream_commit=mode).ask(stream=True, path=path).served_by == served_by


@pytest.mark.parametrize("breakage", [{"fault": "cut"}, {"fault": "drop"}, {"error": 502}])
@pytest.mark.parametrize("path", PATHS)
def test_a_stream_that_breaks_after_commit_ends_in_an_error(gateway, breakage, path):
    served = gateway(LONG | breakage | {"midway": True})

    got = served.ask(stream=True, path=path)

    assert got.attempts == ["a/first first error"]
    ending = last_event(got.body)
    assert ending.get("response", ending)["error"]["message"]
    assert not any(ending in got.body for ending in CLEAN_ENDINGS)


@pytest.mark.parametrize("path", PATHS)
def test_complete_rescues_a_cut_stream(gateway, path):
    served = gateway(LONG | {"fault": "cut"}, {"text": "Whole"}, stream_commit="complete")

    got = served.ask(stream=True, path=path)

    assert got.served_by == "b/second"
    assert b"Whole" in got.body and b"word" not in got.body


def test_comments_do_not_keep_a_stalled_stream_alive(gateway):
    served = gateway({"text": "word " * 40, "fault": "stall", "midway": True}, stream_idle_ms=5000)

    got = served.ask(stream=True)

    assert (got.took_ms, got.attempts) == (5000, ["a/first first timeout"])
    assert "stream_idle_ms" in last_event(got.body)["error"]["message"]


def test_a_trickle_meets_the_total_limit(gateway):
    served = gateway({"fault": "trickle"}, stream_idle_ms=5000, stream_max_ms=60_000)

    got = served.ask(stream=True)

    assert (got.took_ms, got.attempts) == (60_000, ["a/first first timeout"])
    assert "stream_max_ms" in last_event(got.body)["error"]["message"]


def test_the_deadline_does_not_cut_a_stream_that_has_won(gateway):
    served = gateway(LONG | {"piece_ms": 1000}, deadline_ms=3000, attempt_timeout_ms=2500)

    assert served.ask(stream=True).attempts == ["a/first first ok"]


def test_an_arms_stream_is_held_just_until_its_json_has_what_is_required(gateway):
    answer = {"note": "x" * 80, "books": ["y" * 400]}
    arm = {"json": answer, "piece_chars": 10, "piece_ms": 100}
    served = gateway({}, {}, arm, split={"c/third": 100}, answer={"requires": "books"})

    got = served.ask(stream=True)

    assert 900 <= got.first_byte_ms <= 1100 < 4000 < got.took_ms
    assert got.attempts == ["c/third first ok"]


def test_a_caller_that_leaves_in_mid_stream_closes_the_upstream(gateway):
    served = gateway(LONG)

    got = served.ask(stream=True, leave_ms=350)

    assert (got.attempts, served.links()[0].closed_ms) == (["a/first first cancelled"], 350)


def test_keep_alives_pad_the_wait_and_leave_the_answer_whole(gateway, stream):
    got = gateway({"latency_ms": 1800, "text": "Late"}, keep_alive_ms=500).ask(stream=stream)

    assert (got.status, got.first_byte_ms, got.took_ms) == (200, 500, 1800)
    if stream:
        assert got.body.startswith(b": keep-alive\n\n" * 3) and got.body.endswith(b"[DONE]\n\n")
    else:
        assert json.loads(got.body)["choices"][0]["message"]["content"] == "Late"


def test_after_a_keep_alive_an_error_goes_inside_the_200(gateway, stream):
    served = gateway({"fault": "stall"}, fallback=[], keep_alive_ms=500, deadline_ms=3000)

    got = served.ask(stream=stream)

    assert (got.status, last_event(got.body)["error"]["code"]) == (200, 408)


def test_a_quick_error_keeps_its_status_despite_keep_alives(gateway):
    assert gateway({"error": 400}, fallback=[], keep_alive_ms=500).ask().status == 400


def raw_stream(*events, pause_ms=0):
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in events) + "data: [DONE]\n\n"
    # The HTTP body ends one pause after [DONE].
    raw = {
        "body": body + ": end\n\n",
        "write_bytes": len(body),
        "content_type": "text/event-stream",
    }
    return {"raw": raw, "piece_ms": pause_ms}


@pytest.mark.parametrize(("text", "outcome"), [("", "empty"), ("Yes", "ok")])
def test_a_stream_ends_at_done_and_usage_stands_for_a_finish_reason(gateway, text, outcome):
    delta = {"choices": [{"delta": {"content": text}}]}
    usage = {"choices": [], "usage": {"completion_tokens": len(text) // 3}}

    got = gateway(raw_stream(delta, usage, pause_ms=50_000)).ask(stream=True)

    assert (got.attempts[0], got.took_ms) == (f"a/first first {outcome}", 100)


def test_a_caller_that_stops_at_the_finish_reason_had_its_answer(gateway):
    finish = {"choices": [{"delta": {"content": "Yes"}, "finish_reason": "stop"}]}
    model = raw_stream(finish, pause_ms=500)
    model["raw"]["write_bytes"] -= len("data: [DONE]\n\n")

    got = gateway(model).ask(stream=True, leave_ms=100)

    assert (got.record.outcome, got.attempts) == ("ok", ["a/first first ok"])
