"""Keys, limits and paths: what is turned away before any upstream hears of it."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.gateway import CLIENT_KEY, UPSTREAM_KEY, serve
from tests.support.simulator import simulate, wait_until

HELLO = [{"role": "user", "content": "Hello"}]
LIMITS = {"request_mb": 0.1, "response_mb": 0.2, "event_mb": 0.05, "in_flight": 3}


@pytest.fixture(scope="module")
def gateway(shared_upstream, tmp_path_factory):
    routes = {"pair": {"primary": "a/first", "fallback": ["b/second"], "match": ["old/model"]}}
    with serve(
        tmp_path_factory.mktemp("limits"), shared_upstream, routes, limits=LIMITS
    ) as gateway:
        yield gateway


def raw_get(gateway, target, **headers):
    """httpx would tidy the path before sending it."""
    connection = http.client.HTTPConnection("127.0.0.1", httpx.URL(gateway.url).port)
    connection.request("GET", target, headers={"authorization": f"Bearer {CLIENT_KEY}", **headers})
    with connection.getresponse() as response:
        response.read()
    connection.close()
    return response.status


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer wrong", CLIENT_KEY, "Bearer ,"])
@pytest.mark.parametrize("path", ["/api/v1/chat/completions", "/v1/embeddings", "/feedback"])
def test_there_is_no_way_in_without_a_key(gateway, upstream, authorization, path):
    headers = {"authorization": authorization, "x-api-key": ""}

    reply = gateway.http.post(gateway.url + path, headers=headers, json={"model": "pair"})

    assert (reply.status_code, reply.json()["error"]["code"]) == (401, 401)
    assert not upstream.since()


@pytest.mark.parametrize("key", [CLIENT_KEY, "another-key", UPSTREAM_KEY])
def test_each_client_key_and_the_openrouter_key_is_accepted(gateway, upstream, key):
    assert gateway.chat("pair", headers={"authorization": f"bearer {key}"}).status_code == 200


@pytest.mark.parametrize(
    "choice",
    [
        {"model": "pair"},
        {"model": "old/model"},
        {"model": "old/model@preset/books"},
        {"model": None, "models": ["old/model", "b/second"]},
        {"model": "b/second", "headers": {"x-understudy-route": "pair"}},
    ],
)
def test_a_route_is_chosen_by_name_match_or_header(gateway, upstream, choice):
    assert gateway.chat(**choice).headers["x-understudy-served-by"] == "a/first"
    assert "models" not in upstream.since()[0].body


@pytest.mark.parametrize(
    "call",
    [
        *("DELETE /files/x", "PUT /vault/secrets/x", "GET /key", "GET /generation/content"),
        *("POST /presets/p/chat/completions", "POST /batches", "DELETE /models/a/b"),
    ],
)
def test_only_the_openrouter_key_reaches_the_account(gateway, call):
    def status(**headers):
        return gateway.http.request(*call.split(), headers=headers).status_code

    assert status() == 403 != status(authorization=f"Bearer {UPSTREAM_KEY}")


@pytest.mark.parametrize("path", ["/models", "/models/a/first/endpoints"])
def test_a_client_key_reaches_the_catalog(gateway, upstream, path):
    assert gateway.http.get(path).status_code == 200


def test_a_header_that_names_no_route_is_an_error(gateway):
    reply = gateway.chat("b/second", headers={"x-understudy-route": "pairs"})

    assert (reply.status_code, "Did you mean pair?" in reply.text) == (400, True)


def test_any_other_model_passes_through_byte_for_byte(gateway, upstream):
    body = b'{ "model":"b/second", "models":["a/first"], "n":1.50, "messages":[{"role":"user"}] }'

    reply = gateway.http.post("/chat/completions?beta=true", content=body)

    assert reply.status_code == 200 and "x-understudy-assigned" not in reply.headers
    assert (upstream.since()[0].raw_body, upstream.since()[0].query) == (body, "beta=true")


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (b'{"model": "pair"', 400, "cannot be read"),
        (b"[]", 400, "JSON object"),
        (b'{"model": "pair", "x": "\xff"}', 400, "cannot be read"),
        (b'{"model":"pair","x":' + b"[" * 200 + b"]" * 200 + b"}", 400, "limits.json_depth"),
        (b"[" * 100_000, 400, "nested too deeply"),
        (b" " * 200_000, 413, "limits.request_mb"),
        ([b" " * 60_000] * 3, 413, "limits.request_mb"),
    ],
    ids=["cut", "list", "bytes", "deep", "bottomless", "large", "large and chunked"],
)
def test_a_bad_body_is_refused_in_the_endpoints_own_shape(
    gateway, upstream, content, status, cause
):
    chat = gateway.http.post("/chat/completions", content=content)
    messages = gateway.http.post("/messages", content=content)

    assert chat.status_code == messages.status_code == chat.json()["error"]["code"] == status
    assert messages.json()["type"] == "error" and cause in messages.json()["error"]["message"]
    assert not upstream.since()


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": 7},
        {"messages": [None, {"content": {"a": 1}, "reasoning_details": 3}]},
        {"provider": [], "tools": "x", "user": {"id": 1}, "session_id": 5},
        {"response_format": "json", "stream": "yes", "metadata": 1, "text": 2, "preset": []},
    ],
)
@pytest.mark.parametrize("path", ["/chat/completions", "/responses", "/messages"])
def test_a_misshapen_request_is_left_for_the_upstream_to_judge(gateway, upstream, fields, path):
    gateway.http.post(path, json={"model": "pair", "messages": HELLO, "input": "Hi", **fields})

    assert upstream.since()


def test_requests_past_the_limit_get_a_quick_503(gateway, upstream):
    upstream.set_model("a/first", {"latency_ms": 1500})

    with ThreadPoolExecutor(3) as threads:
        admitted = threads.map(gateway.chat, ["pair"] * 3)
        wait_until(lambda: len(upstream.since()) == 3)
        refused = gateway.chat("pair")

        assert (refused.status_code, refused.headers["x-should-retry"]) == (503, "true")
        assert gateway.http.get(f"{gateway.url}/healthz").status_code == 200
        assert [reply.status_code for reply in admitted] == [200] * 3


@pytest.mark.parametrize(
    ("first", "stream"),
    [
        ({"text": "x" * 300_000}, False),
        ({"text": "x" * 60_000, "piece_chars": 60_000}, True),
        ({"reasoning": "x" * 300_000, "piece_chars": 10_000}, True),
    ],
    ids=["body", "event", "held stream"],
)
def test_an_oversized_reply_is_dropped_for_the_fallback(gateway, upstream, first, stream):
    upstream.set_model("a/first", first)

    assert gateway.chat("pair", stream=stream).headers["x-understudy-served-by"] == "b/second"
    assert len(upstream.since("a/first")) == 1


@pytest.mark.parametrize(
    "target",
    [
        *(
            "/v1/../admin",
            "/v1/models/../../x",
            "/v1/%2e%2e/x",
            "/v1/%252e%252e/x",
            "/v1/a%2f..%2fb",
        ),
        *("/v1//127.0.0.1/x", "/v1/a\\b", "/v1/a%0d%0ab", "/v1@127.0.0.1/x", "/", "/api/v2/models"),
    ],
)
def test_no_path_leaves_the_upstreams_base_url(gateway, upstream, target):
    assert raw_get(gateway, target) == 404
    assert not upstream.since()


def test_no_header_or_redirect_sends_a_request_elsewhere(gateway, upstream):
    with simulate() as elsewhere:
        host = httpx.URL(elsewhere.base_url).netloc.decode()
        steering = {"host": host, "x-forwarded-host": host, "forwarded": f"host={host}"}
        moved = {"body": "", "status": 307, "headers": {"location": elsewhere.base_url}}
        upstream.set_model("a/first", {"raw": moved})

        assert raw_get(gateway, "/v1/models", **steering) == 200
        assert raw_get(gateway, f"http://{host}/v1/models") == 200
        assert gateway.chat("pair").headers["x-understudy-served-by"] == "b/second"
        assert elsewhere.total_calls == 0


@pytest.mark.parametrize(
    "body", [{}, {"name": "x", "value": "yes"}, {"name": "<b>", "value": True}, {"value": True}]
)
def test_bad_feedback_is_told_what_to_send(gateway, body):
    reply = gateway.http.post(
        f"{gateway.url}/feedback", content=json.dumps({"request_id": "0" * 32} | body)
    )

    assert (reply.status_code, "x-understudy-request-id" in reply.text) == (400, True)
