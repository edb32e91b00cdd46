"""Each way to fail, as a client on the socket meets it."""

import json
from pathlib import Path

import httpx
import pytest

from tests.support.simulator import simulate, wait_until
from understudy.gateway.simulator import Scenario, running
from understudy.policies.config.documents import load_document

FAULTS = Path(__file__).parents[3] / "fixtures/scenarios/faults.yaml"
PATHS = ["/chat/completions", "/responses", "/messages"]
FINISHES = ('"finish_reason":"stop"', "response.completed", "end_turn", "[DONE]")

every_format = pytest.mark.parametrize("path", PATHS)
both_ways = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture(scope="module")
def upstream():
    with running(load_document(FAULTS, Scenario)) as simulator:
        yield simulator


@pytest.fixture(scope="module")
def client(upstream):
    with httpx.Client(base_url=upstream.base_url, timeout=20) as http:
        yield http


def ask(model, streamed=False):
    return {"model": model, "stream": streamed, "messages": [{"role": "user", "content": "Hi"}]}


def events_in(response):
    lines = response.text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


def test_empty_and_invalid_answers_finish_normally_and_are_billed(client):
    def message(model):
        body = client.post(PATHS[0], json=ask(model)).json()
        assert body["choices"][0]["finish_reason"] == "stop"
        assert body["usage"]["cost"] > 0
        return body["choices"][0]["message"]

    assert message("empty/blank")["content"] is None
    thought = message("empty/reasoning-only")
    assert thought["reasoning"] and thought["content"] is None
    assert message("empty/no-books")["content"] == '{"recommendations":[]}'


@pytest.mark.parametrize("value", [{}, {"a": {"b": 1}}, [1], 12, "words"])
def test_invalid_json_never_parses(upstream, client, value):
    upstream.set_model("a/b", {"json": value, "fault": "invalid_json"})
    text = client.post(PATHS[0], json=ask("a/b")).json()["choices"][0]["message"]["content"]
    with pytest.raises(json.JSONDecodeError):
        json.loads(text)


@both_ways
def test_an_error_status_is_json_and_free(upstream, client, streamed):
    response = client.post(PATHS[0], json=ask("error/rate-limited", streamed))
    assert (response.status_code, response.headers["retry-after"]) == (429, "1")
    assert response.json()["error"]["metadata"] == {"error_type": "rate_limit_exceeded"}
    assert upstream.calls[-1].cost_usd == 0


def test_errors_inside_a_200_take_each_formats_shape(client):
    chat, responses, messages = (client.post(p, json=ask("error/inside-200")) for p in PATHS)
    assert {chat.status_code, responses.status_code, messages.status_code} == {200}
    assert chat.json() == {"error": {"code": 502, "message": "Provider returned error"}}
    assert responses.json()["status"] == "failed"
    assert responses.json()["error_type"] == "provider_unavailable"
    assert messages.json()["error"]["type"] == "api_error"

    choice = client.post(PATHS[0], json=ask("error/midway")).json()["choices"][0]
    assert choice["error"]["code"] == 502
    assert choice["message"]["content"].startswith("This is")


@every_format
@pytest.mark.parametrize(
    ("model", "has_output", "has_error"),
    [("error/inside-200", False, True), ("error/midway", True, True), ("broken/cut", True, False)],
)
def test_a_broken_stream_never_finishes(client, path, model, has_output, has_error):
    response = client.post(path, json=ask(model, streamed=True))
    assert response.status_code == 200
    assert ("This is" in response.text) == has_output
    assert ("Provider returned error" in str(events_in(response)[-1])) == has_error
    assert not [finish for finish in FINISHES if finish in response.text]


@both_ways
def test_a_drop_comes_before_the_headers_or_midway(client, streamed, caplog):
    with pytest.raises(httpx.RemoteProtocolError, match="without sending a response"):
        client.post(PATHS[0], json=ask("broken/drop", streamed))
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
        client.post(PATHS[0], json=ask("broken/drop-midway", streamed))
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize(
    ("fault", "streamed", "repeats"),
    [
        ("stall", False, b"\n         \n"),
        ("stall", True, b": OPENROUTER PROCESSING\n\n"),
        ("trickle", False, b"."),
        ("trickle", True, b'"content":"."'),
    ],
)
def test_an_endless_reply_runs_until_the_client_leaves(upstream, client, fault, streamed, repeats):
    upstream.set_model("a/b", {"fault": fault, "pad_ms": 1})
    with client.stream("POST", PATHS[0], json=ask("a/b", streamed)) as response:
        call, received, chunks = upstream.calls[-1], b"", response.iter_bytes()
        assert response.headers["x-generation-id"] == call.generation_id
        while received.count(repeats) < 30:
            received += next(chunks)
        assert call.ended_at is None
    wait_until(lambda: call.closed_early)
    assert call.ended_at > call.started_at
    assert call.cost_usd > 0


def test_silence_sends_no_headers(upstream, client):
    request = client.build_request("POST", PATHS[0], json=ask("endless/silence"))
    request.extensions["timeout"]["read"] = 0.05
    with pytest.raises(httpx.ReadTimeout):
        client.send(request, stream=True)
    wait_until(lambda: [call.closed_early for call in upstream.calls_to("endless/silence")] == [1])


def test_it_stops_with_calls_still_stalled():
    with httpx.Client() as client:
        with simulate({"a/b": "stall"}) as upstream:
            url = upstream.base_url + PATHS[0]
            requests = [client.build_request("POST", url, json=ask("a/b")) for _ in range(3)]
            responses = [client.send(request, stream=True) for request in requests]
            assert upstream.open_calls == 3
        assert (upstream.open_calls, upstream.peak_open_calls) == (0, 3)
        with pytest.raises(httpx.TransportError):
            responses[0].read()


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("body", ["", "né 日本 🙂"])
def test_raw_bytes_arrive_as_given(upstream, client, tmp_path, body, gzip):
    (tmp_path / "reply").write_bytes(body.encode())
    raw = {"status": 418, "content_type": "text/html", "headers": {"X-A": "b"}, "gzip": gzip}
    for source in ({"body": body}, {"file": tmp_path / "reply", "write_bytes": 1}):
        upstream.set_model("a/b", {"raw": {**raw, **source}})
        response = client.post(PATHS[0], json=ask("a/b"))
        assert (response.status_code, response.text, response.headers["x-a"]) == (418, body, "b")
        assert response.headers["content-type"] == "text/html"
        assert ("content-encoding" in response.headers) == gzip


@every_format
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b'{"model": "bad/invalid-json"}',
        b'{"model": "bad/invalid-json", "messages": 3}',
        b'{"model": "bad/invalid-json", "messages": [1],'
        b' "response_format": {"type": "json_schema", "schema": {"$ref": "#"}}}',
        b'{"model": "bad/invalid-json", "messages": [1],'
        b' "tools": [{"name": "x", "parameters": {"enum": []}}]}',
    ],
)
def test_a_malformed_request_gets_400(client, path, body):
    response = client.post(path, content=body)
    assert response.status_code == 400
    assert response.json()["error"]["message"]
