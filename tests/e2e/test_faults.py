"""Faults that users of other gateways have met, on real sockets."""

import asyncio
import json
import random
import socket
import time

import httpx
import psutil
import pytest

from tests.support.gateway import CLIENT_KEY, UPSTREAM_KEY
from tests.support.simulator import wait_until

EVENTS = "text/event-stream"


def body_with(message, finish="stop"):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}
    return json.dumps({"choices": [choice], "usage": {"completion_tokens": 0}}, ensure_ascii=False)


def events(*deltas, then=""):
    chunks = [{"choices": [{"index": 0, **delta}]} for delta in deltas]
    return "".join(f"data: {json.dumps(each, ensure_ascii=False)}\n\n" for each in chunks) + then


def served_by(reply):
    return reply.headers["x-understudy-served-by"]


def send_raw(gateway, body):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(gateway.url).port))
    payload = json.dumps({"messages": [{"role": "user", "content": "Hi"}], **body}).encode()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {CLIENT_KEY}"
    connection.sendall(f"{head}\r\ncontent-length: {len(payload)}\r\n\r\n".encode() + payload)
    return connection


@pytest.mark.parametrize("finish", ["stop", "length"])
@pytest.mark.parametrize(
    "message",
    [{"content": None}, {"content": ""}, {"content": " \n"}, {"content": "", "reasoning": "hmm"}],
)
def test_an_empty_200_is_counted_and_falls_back(gateway, upstream, message, finish):
    upstream.set_model("a/first", {"raw": {"body": body_with(message, finish)}})
    before = gateway.metric("attempts_total", variant="a/first", outcome="empty")

    assert served_by(gateway.chat("pair")) == "b/second"
    assert gateway.metric("attempts_total", variant="a/first", outcome="empty") == before + 1


def test_a_tool_call_with_no_content_is_an_answer(gateway, upstream):
    upstream.set_model("a/first", {"tool_calls": [{"name": "search"}]})

    assert served_by(gateway.chat("pair")) == "a/first"


def test_an_error_after_a_role_only_delta_falls_back(gateway, upstream):
    stream = events({"delta": {"role": "assistant"}}, then='data: {"error":{"code":429}}\n\n')
    upstream.set_model("a/first", {"raw": {"body": stream, "content_type": EVENTS}})

    reply = gateway.chat("pair", stream=True)

    assert served_by(reply) == "b/second"
    assert not any("error" in json.loads(line[6:]) for line in data_lines(reply))
    assert reply.text.endswith("data: [DONE]\n\n")


def data_lines(reply):
    return [line for line in reply.text.splitlines() if line.startswith("data: {")]


@pytest.mark.parametrize("ending", ["", "data: [DONE]\n\n", 'data: {"choi'])
def test_a_dead_stream_ends_in_an_error_and_is_counted(gateway, upstream, ending):
    stream = events({"delta": {"content": "One"}}, {"delta": {"content": " two"}}, then=ending)
    raw = {"body": stream, "content_type": EVENTS, "write_bytes": 60}
    upstream.set_model("a/first", {"raw": raw, "piece_ms": 30})
    before = gateway.metric("requests_total", route="alone", outcome="error")

    reply = gateway.chat("alone", stream=True)

    assert json.loads(data_lines(reply)[-1][6:])["error"]["code"] == 502
    assert "[DONE]" not in reply.text
    assert gateway.metric("requests_total", route="alone", outcome="error") == before + 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("slow", [{"fault": "silence"}, {"latency_ms": 5000, "pad_ms": 100}])
def test_a_silent_or_padding_primary_is_hedged_closed_and_not_retried(
    gateway, upstream, slow, stream
):
    upstream.set_model("a/first", slow)
    upstream.set_model("b/second", {"latency_ms": 100})

    assert served_by(gateway.chat("hedged", stream=stream)) == "b/second"

    (primary,) = upstream.since("a/first")
    wait_until(lambda: primary.closed_early, 3)


def test_padding_is_parsed_and_passed_on(gateway, upstream):
    upstream.set_model("a/first", {"latency_ms": 350, "pad_ms": 100, "text": "Here"})

    reply = gateway.chat("pair")

    assert reply.text.startswith("\n")
    assert reply.json()["choices"][0]["message"]["content"] == "Here"


def test_padding_resets_no_deadline_and_the_timeout_is_not_retried(gateway, upstream):
    upstream.set_model("a/first", {"fault": "stall", "pad_ms": 50})

    assert gateway.chat("hurried").status_code == 408
    assert len(upstream.since()) == 1


def test_a_trickle_meets_the_total_limit(gateway, upstream):
    upstream.set_model("a/first", {"fault": "trickle", "piece_ms": 50})

    assert "stream_max_ms" in data_lines(gateway.chat("limited", stream=True))[-1]


@pytest.mark.parametrize("stream", [False, True])
def test_characters_split_between_writes_arrive_whole(gateway, upstream, stream):
    text = "né 日本 🙂"
    finished = {"delta": {"content": text}, "finish_reason": "stop"}
    raw = (
        {"body": events(finished), "content_type": EVENTS}
        if stream
        else {"body": body_with({"content": text})}
    )
    upstream.set_model("a/first", {"raw": raw | {"write_bytes": 1}, "piece_ms": 1})

    assert gateway.chat("alone", stream=stream).content == raw["body"].encode()


@pytest.mark.parametrize("model", ["hedged", "a/first"], ids=["routed", "passed through"])
def test_a_caller_that_leaves_closes_the_upstream_and_starts_no_hedge(gateway, upstream, model):
    upstream.set_model("a/first", {"latency_ms": 20_000})

    with send_raw(gateway, {"model": model}):
        wait_until(upstream.since)

    wait_until(lambda: upstream.since()[0].closed_early, 3)
    time.sleep(0.4)
    assert not upstream.since("b/second")


def test_cancellations_at_random_moments_leak_no_connection(gateway, upstream):
    slow = {"latency_ms": {"median": 300, "p95": 600}, "text": "word " * 50, "piece_ms": 400}
    upstream.set_model("a/first", slow)
    upstream.set_model("b/second", slow)
    chance = random.Random(1)

    async def leave(_):
        body = {"model": "hedged", "messages": [{"role": "user", "content": "Hi"}]}
        await asyncio.sleep(chance.random())
        with send_raw(gateway, body | {"stream": chance.random() < 0.5}) as connection:
            await asyncio.sleep(chance.random() * 0.8)
            if chance.random() < 0.3:
                connection.shutdown(socket.SHUT_WR)

    async def crowd():
        await asyncio.gather(*map(leave, range(500)))

    asyncio.run(crowd())

    worker, port = psutil.Process(gateway.pids("worker")[0]), httpx.URL(upstream.base_url).port
    wait_until(lambda: upstream.open_calls == 0)
    # A few idle connections from earlier answers may wait in the pool.
    wait_until(lambda: sum(c.raddr[1:] == (port,) for c in worker.net_connections()) <= 3)
    upstream.set_model("a/first", {})
    assert gateway.chat("hedged").status_code == 200


def test_unknown_fields_and_attribution_reach_the_primary_and_the_hedge(gateway, upstream):
    upstream.set_model("a/first", {"fault": "stall"})
    headers = {"HTTP-Referer": "https://app.example", "X-Title": "App", "x-understudy-user": "u1"}

    gateway.chat("hedged", provider={"zdr": True}, future_knob=7, headers=headers | {"cookie": "c"})

    assert [call.model for call in upstream.since()] == ["a/first", "b/second"]
    for call in upstream.since():
        assert (call.body["provider"], call.body["future_knob"]) == ({"zdr": True}, 7)
        assert (call.headers["http-referer"], call.headers["x-title"]) == (
            "https://app.example",
            "App",
        )
        assert call.headers["authorization"] == f"Bearer {UPSTREAM_KEY}"
        assert not {"x-understudy-user", "cookie"} & set(call.headers)


@pytest.mark.parametrize("model", ["alone", "a/first"], ids=["routed", "passed through"])
def test_a_gzipped_reply_loses_its_stale_headers(gateway, upstream, model):
    body = body_with({"content": "word " * 500})
    upstream.set_model("a/first", {"raw": {"body": body, "gzip": True}})

    reply = gateway.chat(model)

    assert reply.text == body
    assert "content-encoding" not in reply.headers
    assert reply.headers.get("content-length") in (None, str(len(body)))


def test_only_another_labs_signed_reasoning_is_removed_on_a_rescue(gateway, upstream):
    upstream.set_model("a/first", {"error": 400})
    signed = {"type": "reasoning.text", "text": "hmm", "signature": "by-a", "format": "unknown"}
    summary = {"type": "reasoning.summary", "summary": "Thought about it"}
    turn = {"role": "assistant", "content": "Hello", "reasoning_details": [signed, summary]}

    gateway.chat("pair", messages=[turn, {"role": "user", "content": "More"}])

    sent = [call.body["messages"][0]["reasoning_details"] for call in upstream.since()]
    assert sent == [[signed, summary], [summary]]


def test_junk_models_and_paths_make_no_new_series(gateway, upstream):
    def junk(number):
        gateway.chat(f"junk/model-{number}")
        gateway.http.get(f"/junk-{number}")
        gateway.http.get(f"{gateway.url}/junk-{number}")

    def series():
        return {(each.name, *each.labels.values()) for each in gateway.scrape()}

    junk(0)
    before = series()
    for number in range(334):
        junk(number)

    assert series() == before


@pytest.mark.parametrize("model", ["alone", "a/first"], ids=["routed", "passed through"])
def test_a_key_that_an_error_echoes_reaches_no_caller_or_log(gateway, upstream, model):
    upstream.set_model("a/first", {"error": {"status": 400, "message": f"Bad {UPSTREAM_KEY}"}})

    reply = gateway.chat(model, "a private question")

    assert reply.json()["error"]["message"] == "Bad [key]"
    request_id = reply.headers["x-understudy-request-id"]
    wait_until(lambda: [line["id"] for line in gateway.logs("request")].count(request_id) == 1)
    log = gateway.log_path.read_text()
    assert not any(each in log for each in ("TESTONLY", CLIENT_KEY, "private question"))


@pytest.mark.parametrize("model", ["alone", "a/first"], ids=["routed", "passed through"])
def test_a_reader_that_stops_slows_its_upstream_and_fills_no_memory(gateway, upstream, model):
    upstream.set_model("a/first", {"text": "x" * 60_000_000, "piece_chars": 20_000})
    worker = psutil.Process(gateway.pids("worker")[0])
    before = worker.memory_info().rss

    with send_raw(gateway, {"model": model, "stream": True}) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
        time.sleep(1.5)
        assert not upstream.since()[0].finished
        assert worker.memory_info().rss - before < 20 * 2**20

    wait_until(lambda: upstream.since()[0].closed_early)


def test_half_an_emoji_does_not_fail_a_request(gateway, upstream):
    body = (
        rb'{"model":"alone","messages":[{"role":"user","content":"\ud83d \\ud83d \ud83d\ude42"}]}'
    )

    assert gateway.http.post("/chat/completions", content=body).status_code == 200
    assert upstream.since()[0].body["messages"][0]["content"] == "\ufffd \\ud83d 🙂"
