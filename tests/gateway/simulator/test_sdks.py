"""The official SDKs are the judges of whether the simulator speaks each format."""

import json

import anthropic
import jsonschema_rs
import openai
import openrouter
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel

from tests.support.simulator import simulate

TEXT = "né 日本 🙂 and a few more words"
ASK = [{"role": "user", "content": "Hello"}]
CALLS = [{"name": "find", "arguments": {"title": "Piranesi"}}, {"name": "shelve"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture(scope="module")
def upstream():
    models = {
        "a/text": {"text": TEXT, "reasoning": "Thinking it over.", "piece_chars": 5},
        "a/padded": {"text": TEXT, "latency_ms": 10, "pad_ms": 2},
        "a/tools": {"tool_calls": CALLS, "piece_chars": 5},
        "a/refuses": {"refusal": "No."},
        "a/limited": 429,
        "a/breaks": {"error": 529, "midway": True},
        "a/free": {},
    }
    with simulate(models, api_key="key") as running:
        yield running


@pytest.fixture(scope="module")
def oai(upstream):
    with openai.OpenAI(base_url=upstream.base_url, api_key="key", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def claude(upstream):
    root = upstream.base_url.removesuffix("/v1")
    with anthropic.Anthropic(base_url=root, auth_token="key", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def router(upstream):
    with openrouter.OpenRouter(server_url=upstream.base_url, api_key="key") as client:
        yield client


def chat(oai, model, streamed, **more):
    if not streamed:
        completion = oai.chat.completions.create(model=model, messages=ASK, **more)
        return ChatCompletion.model_validate(completion.to_dict())
    with oai.chat.completions.stream(model=model, messages=ASK, **more) as stream:
        for event in stream:
            if event.type == "chunk":
                ChatCompletionChunk.model_validate(event.chunk.to_dict())
        return stream.get_final_completion()


def respond(oai, model, streamed, **more):
    if not streamed:
        return oai.responses.create(model=model, input="Hello", **more)
    with oai.responses.stream(model=model, input="Hello", **more) as stream:
        return stream.get_final_response()


def message(claude, model, streamed, max_tokens=100, **more):
    request = {"model": model, "messages": ASK, "max_tokens": max_tokens, **more}
    if not streamed:
        return anthropic.types.Message.model_validate(claude.messages.create(**request).to_dict())
    with claude.messages.stream(**request) as stream:
        return stream.get_final_message()


both_ways = pytest.mark.parametrize("streamed", [False, True])


@both_ways
def test_openai_reads_chat(oai, streamed):
    answer = chat(oai, "a/text", streamed)
    assert answer.choices[0].message.content == TEXT
    assert answer.choices[0].message.reasoning == "Thinking it over."
    assert answer.usage.completion_tokens_details.reasoning_tokens == 5
    assert chat(oai, "a/padded", streamed).choices[0].message.content == TEXT
    assert chat(oai, "a/refuses", streamed).choices[0].message.refusal == "No."

    choice = chat(oai, "a/tools", streamed).choices[0]
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]
    assert calls == [("find", {"title": "Piranesi"}), ("shelve", {})]
    assert choice.finish_reason == "tool_calls"


@both_ways
def test_openai_reads_responses(oai, streamed):
    answer = respond(oai, "a/text", streamed)
    assert (answer.status, answer.output_text) == ("completed", TEXT)
    assert answer.output[0].encrypted_content == "signed-by:a/text"
    assert respond(oai, "a/refuses", streamed).output[0].content[0].refusal == "No."
    calls = [(c.name, c.arguments) for c in respond(oai, "a/tools", streamed).output]
    assert calls == [("find", '{"title":"Piranesi"}'), ("shelve", "{}")]


@both_ways
def test_anthropic_reads_messages(claude, streamed):
    answer = message(claude, "a/text", streamed)
    thinking, text = answer.content
    assert (thinking.signature, text.text) == ("signed-by:a/text", TEXT)
    assert answer.usage.output_tokens == 12
    assert message(claude, "a/refuses", streamed).stop_reason == "refusal"
    calls = [(c.name, c.input) for c in message(claude, "a/tools", streamed).content]
    assert calls == [("find", {"title": "Piranesi"}), ("shelve", {})]


@pytest.mark.parametrize("model", ["a/text", "a/tools", "a/refuses"])
def test_openrouter_validates_chat_and_responses(router, upstream, model):
    assert router.chat.send(model=model, messages=ASK).usage.cost == upstream.calls[-1].cost_usd
    *_, last = router.chat.send(model=model, messages=ASK, stream=True)
    assert last.usage.cost == upstream.calls[-1].cost_usd

    assert router.responses.send(model=model, input="Hi").usage.cost == upstream.calls[-1].cost_usd
    events = list(router.responses.send(model=model, input="Hi", stream=True))
    assert not [event for event in events if type(event).__name__.startswith("Unknown")]
    assert events[-1].response.usage.cost == upstream.calls[-1].cost_usd


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_openrouter_validates_the_catalog(router):
    assert router.models.list().result.data[0].pricing.prompt == "0.000001"
    endpoint = router.endpoints.list(author="a", slug="text").data.endpoints[0]
    assert endpoint.pricing.completion == "0.000004"
    assert router.api_keys.get_current_key_metadata().data.limit_remaining is None


def test_embeddings_are_equal_for_equal_inputs(oai):
    vectors = [e.embedding for e in oai.embeddings.create(model="a/free", input=list("aba")).data]
    assert vectors[0] == vectors[2] != vectors[1]


def test_the_output_limit_is_spent_on_reasoning_first(oai, claude):
    choice = chat(oai, "a/text", False, max_tokens=2).choices[0]
    assert (choice.finish_reason, choice.message.content) == ("length", None)
    response = respond(oai, "a/text", False, max_output_tokens=5)
    assert (response.status, response.output_text) == ("incomplete", "né ")
    assert message(claude, "a/text", True, max_tokens=5).stop_reason == "max_tokens"


def test_errors_raise_each_sdks_own_exception(oai, claude):
    with pytest.raises(openai.RateLimitError):
        chat(oai, "a/limited", True)
    with pytest.raises(openai.APIError, match="Provider returned error"):
        chat(oai, "a/breaks", True)
    with pytest.raises(openai.BadRequestError, match="no/such is not a valid model ID"):
        respond(oai, "no/such", False)
    with pytest.raises(openai.AuthenticationError):
        chat(oai.with_options(api_key="wrong"), "a/text", False)
    with pytest.raises(anthropic.RateLimitError, match="rate_limit_error"):
        message(claude, "a/limited", False)
    with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
        message(claude, "a/breaks", True)


class Shelf(BaseModel):
    label: str
    books: int | None
    shelves: list["Shelf"]


def test_a_model_with_nothing_to_say_fits_the_requested_schema(oai, claude):
    parsed = oai.chat.completions.parse(model="a/free", messages=ASK, response_format=Shelf)
    assert parsed.choices[0].message.parsed.shelves[0].books == 1
    assert oai.responses.parse(model="a/free", input="Hi", text_format=Shelf).output_parsed.label
    config = {"format": {"type": "json_schema", "schema": SCHEMA}}
    text = message(claude, "a/free", False, output_config=config).content[0].text
    assert jsonschema_rs.is_valid(SCHEMA, json.loads(text))


def test_a_model_with_nothing_to_say_calls_a_tool_once(oai, claude):
    tools = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in "xy"]
    choice = {"type": "function", "function": {"name": "y"}}
    first = chat(oai, "a/free", False, tools=tools, tool_choice=choice).choices[0].message
    assert first.tool_calls[0].function.name == "y"
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "Sunny"}
    second = oai.chat.completions.create(
        model="a/free", messages=[*ASK, first.to_dict(), result], tools=tools
    )
    assert second.choices[0].finish_reason == "stop"

    use = message(claude, "a/free", False, tools=[{"name": "x", "input_schema": SCHEMA}])
    assert use.content[0].input == {"city": "simulated"}
