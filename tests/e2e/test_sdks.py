"""The vendors' own clients, with nothing changed but the base URL."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import openai
import openrouter
import pydantic
import pytest

from tests.support.gateway import CLIENT_KEY, UPSTREAM_KEY, serve
from tests.support.programs import require
from tests.support.simulator import simulate, wait_until

HELLO = [{"role": "user", "content": "Hello"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
CALLS_WEATHER = {"tool_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}
NODE_CLIENT = Path(__file__).parent / "node"


class Books(pydantic.BaseModel):
    titles: list[str]


@pytest.fixture
def client(gateway):
    # The OpenRouter key itself, as an application that has just moved would send.
    return openai.OpenAI(base_url=gateway.base_url, api_key=UPSTREAM_KEY)


@pytest.fixture
def claude(gateway):
    return anthropic.Anthropic(base_url=f"{gateway.url}/api", api_key=CLIENT_KEY)


def test_openai_gets_plain_and_streamed_chat(client, upstream):
    upstream.set_model("a/first", {"text": "A whole sentence, in several pieces."})

    plain = client.chat.completions.create(model="old/model", messages=HELLO)
    chunks = list(client.chat.completions.create(model="pair", messages=HELLO, stream=True))

    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert plain.choices[0].message.content == streamed == "A whole sentence, in several pieces."
    assert chunks[-1].usage.completion_tokens == plain.usage.completion_tokens > 0


def test_each_sdk_takes_a_stream_put_together_and_the_stalled_one_is_closed(
    client, claude, gateway, upstream
):
    upstream.set_model("a/first", {"text": "word " * 40, "fault": "stall", "midway": True})
    upstream.set_model("b/second", CALLS_WEATHER | {"reasoning": "Let me look that up."})
    own = openrouter.OpenRouter(api_key=CLIENT_KEY, server_url=gateway.base_url)

    chats = [
        send(model="assembled", messages=HELLO).choices[0].message
        for send in (client.chat.completions.create, own.chat.send)
    ]
    response = client.responses.create(model="assembled", input="Hello")
    message = claude.messages.create(model="assembled", messages=HELLO, max_tokens=100)

    arguments = [it.tool_calls[0].function.arguments for it in chats] + [
        response.output[1].arguments
    ]
    assert [*map(json.loads, arguments), message.content[1].input] == [{"city": "Oslo"}] * 4
    assert message.content[0].signature and chats[1].reasoning_details[0].signature
    wait_until(lambda: upstream.open_calls == 0)


def test_openai_gets_tool_calls(client, upstream):
    upstream.set_model("a/first", CALLS_WEATHER)
    tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]

    plain = client.chat.completions.create(model="pair", messages=HELLO, tools=tools)
    with client.chat.completions.stream(model="pair", messages=HELLO, tools=tools) as stream:
        streamed = stream.get_final_completion()

    for completion in (plain, streamed):
        called = completion.choices[0].message.tool_calls[0].function
        assert (called.name, json.loads(called.arguments)) == ("weather", {"city": "Oslo"})


def test_openai_gets_a_structured_answer_even_from_the_fallback(client, upstream):
    upstream.set_model("a/first", {"fault": "invalid_json"})
    upstream.set_model("b/second", {"json": {"titles": ["Emma"]}})

    completion = client.chat.completions.parse(model="pair", messages=HELLO, response_format=Books)

    assert completion.choices[0].message.parsed == Books(titles=["Emma"])


def test_openai_gets_responses(client, upstream):
    upstream.set_model("a/first", {"fault": "blank"})
    upstream.set_model("b/second", {"text": "Rescued"})

    with client.responses.stream(model="pair", input="Hello") as stream:
        assert stream.get_final_response().output_text == "Rescued"
    assert client.responses.create(model="pair", input="Hello").output_text == "Rescued"


def test_openai_reaches_other_endpoints(client, upstream):
    assert "a/first" in [model.id for model in client.models.list()]
    assert client.embeddings.create(model="a/first", input="x", encoding_format="float").data


def test_anthropic_gets_messages(claude, upstream):
    upstream.set_model("a/first", {"fault": "reasoning_only"})
    upstream.set_model("b/second", CALLS_WEATHER)
    request = {"model": "pair", "messages": HELLO, "max_tokens": 500}

    with claude.messages.stream(**request) as stream:
        assert stream.get_final_message().content[0].input == {"city": "Oslo"}
    assert claude.messages.create(**request).content[0].name == "weather"
    assert "x-api-key" not in upstream.since()[0].headers


def test_anthropic_is_spared_the_trailer_that_it_cannot_parse(gateway, claude, upstream):
    request = {"messages": HELLO, "max_tokens": 500, "stream": True}
    whole = gateway.http.post("/messages", json={"model": "a/first", **request}).text
    named = whole.replace("data: [DONE]", "event: data\ndata: [DONE]")
    upstream.set_model("a/first", {"raw": {"body": named, "content_type": "text/event-stream"}})

    assert named != whole
    assert list(claude.messages.create(model="alone", **request))[-1].type == "message_stop"


def test_every_sdk_raises_on_a_stream_that_breaks(client, claude, upstream):
    upstream.set_model("a/first", {"text": "word " * 40, "fault": "cut", "piece_ms": 30})

    with pytest.raises(openai.APIError, match="ended before"):
        list(client.chat.completions.create(model="alone", messages=HELLO, stream=True))
    with pytest.raises(openai.APIError, match="ended before"):
        list(client.responses.create(model="alone", input="Hello", stream=True))
    with pytest.raises(anthropic.APIError, match="ended before"):
        list(claude.messages.create(model="alone", messages=HELLO, max_tokens=500, stream=True))


def test_an_sdks_retries_do_not_multiply_ours(client, upstream):
    upstream.set_model("a/first", {"error": 503})

    with pytest.raises(openai.InternalServerError):
        client.chat.completions.create(model="alone", messages=HELLO)

    # The SDK's three, since the route has no fallback, and one retry of ours.
    assert len(upstream.since()) == 4


def ask_openai(gateway, route, stream):
    client = openai.OpenAI(base_url=gateway.base_url, api_key=CLIENT_KEY)
    reply = client.chat.completions.create(model=route, messages=HELLO, stream=stream)
    return str(list(reply) if stream else reply)


def ask_anthropic(gateway, route, stream):
    client = anthropic.Anthropic(base_url=f"{gateway.url}/api", api_key=CLIENT_KEY)
    reply = client.messages.create(model=route, messages=HELLO, max_tokens=500, stream=stream)
    return str(list(reply) if stream else reply)


def ask_openrouter(gateway, route, stream):
    client = openrouter.OpenRouter(server_url=gateway.base_url, api_key=CLIENT_KEY)
    reply = client.chat.send(model=route, messages=HELLO, stream=stream)
    return str(list(reply) if stream else reply)


def ask_node(gateway, route, stream):
    command = ["node", "ask.mjs", gateway.base_url, CLIENT_KEY, route, json.dumps(stream)]
    done = subprocess.run(command, cwd=NODE_CLIENT, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "clients", [(ask_openai, ask_anthropic, ask_openrouter), (ask_node,)], ids=["python", "node"]
)
def test_a_slow_answer_and_a_timeout_each_reach_the_primary_once(tmp_path, clients):
    if ask_node in clients:
        require(shutil.which("node") and (NODE_CLIENT / "node_modules").is_dir(), "Node's openai")
    models = {"a/slow": {"latency_ms": 8000, "text": "At last"}, "a/stalled": {"fault": "stall"}}
    routes = {
        "slow": {"primary": "a/slow"},
        "late": {"primary": "a/stalled", "deadline_ms": 6000},
        "soon": {"primary": "a/stalled", "deadline_ms": 500},
    }
    asks = [(ask, route, stream) for ask in clients for route in routes for stream in (False, True)]

    def outcome(job):
        try:
            return job[0](gateway, *job[1:])
        except Exception as error:
            return f"{error} {getattr(error, 'body', '')}"

    with (
        simulate(models) as upstream,
        serve(tmp_path, upstream, routes) as gateway,
        ThreadPoolExecutor(len(asks)) as threads,
    ):
        outcomes = list(threads.map(outcome, asks))

        for (_, route, _), said in zip(asks, outcomes, strict=True):
            assert ("At last" if route == "slow" else "deadline_ms") in said
        assert len(upstream.calls_to("a/slow")) == len(asks) / 3
        assert len(upstream.calls) == len(asks)
        statuses = [line["status"] for line in gateway.logs("request") if line["route"] == "late"]
        assert statuses.count(200) == (2 if ask_openrouter in clients else 0)


def test_a_stream_that_the_sdk_hangs_up_on_at_done_is_booked_as_answered(gateway, client, upstream):
    whole = gateway.chat("a/first", stream=True).text
    raw = {
        "body": f"{whole}: end\n\n",
        "write_bytes": len(whole),
        "content_type": "text/event-stream",
    }
    upstream.set_model("a/first", {"raw": raw, "latency_ms": 80, "piece_ms": 30})
    before = gateway.metric("requests_total", route="limited", outcome="ok")

    for _ in range(3):
        list(client.chat.completions.create(model="limited", messages=HELLO, stream=True))

    wait_until(
        lambda: gateway.metric("requests_total", route="limited", outcome="ok") == before + 3
    )
