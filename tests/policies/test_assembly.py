"""A stream that we put together holds what the vendors' own SDKs make of it."""

import json
from random import Random

import anthropic
import httpx2
import openai
import pytest
from openrouter.components import ChatResult

from understudy.policies.wire import CHAT, MESSAGES, RESPONSES
from understudy.policies.wire.assembly import assemble
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.reader import EventReader, decode_events, read_whole

SOURCE = {"url": "https://example.com", "title": "A", "start_index": 0, "end_index": 3}
CITATION = {"type": "url_citation", "url_citation": SOURCE}


def put_together(wire, stream):
    """Also checks that the gateway reads the same answer from both."""
    streamed, plain = Draft(), Draft()
    reader = EventReader(wire, streamed, 2**20)
    body = assemble(wire, decode_events([reader.feed(stream), reader.end()]))
    read_whole(wire, 200, body, plain)
    assert (plain.text, plain.usage, plain.failure) == (streamed.text, streamed.usage, None)
    return json.loads(body)


def client(sdk, stream):
    reply = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=stream)
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: reply))
    return sdk(base_url="http://127.0.0.1", api_key="none", http_client=http)


def framed(events):
    named = (f"event: {it['type']}\n" if "type" in it else "" for it in events)
    return "".join(
        f"{name}data: {json.dumps(it)}\n\n" for name, it in zip(named, events, strict=True)
    ).encode()


def cut(text, chance):
    ends = sorted(chance.sample(range(len(text) + 1), 3))
    return [text[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish_reason}
    return {
        "id": "g",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [choice],
    }


def message_of(*chunks):
    return put_together(CHAT, framed([*chunks, chunk("stop")]))["choices"][0]["message"]


def assert_as_openai_has_it(stream):
    ours = put_together(CHAT, stream)
    with client(openai.OpenAI, stream).chat.completions.stream(model="m", messages=[]) as events:
        theirs = events.get_final_completion()
    choice, message = ours["choices"][0], theirs.choices[0].message
    assert (ours["id"], ours["model"]) == (theirs.id, theirs.model)
    assert ours.get("usage") == (theirs.usage and theirs.usage.to_dict())
    assert choice["finish_reason"] == theirs.choices[0].finish_reason
    for key in ("content", "refusal", "reasoning", "annotations"):
        given = message.to_dict().get(key) or None
        assert choice["message"].get(key) == given, key
    assert [(it["id"], it["function"]) for it in choice["message"].get("tool_calls", ())] == [
        (it.id, {"name": it.function.name, "arguments": it.function.arguments})
        for it in message.tool_calls or ()
    ]
    return ours


def test_recorded_chat_streams(shared_data):
    folder = shared_data / "recorded"
    plain = json.loads((folder / "chat_text_padded.json").read_text())["choices"][0]
    paths = [path for path in folder.glob("chat_stream_*.sse") if "error" not in path.name]
    assert len(paths) >= 6
    for path in paths:
        ours = assert_as_openai_has_it(path.read_bytes())

        ChatResult.model_validate(ours)
        assert ours["choices"][0].keys() == plain.keys()
        assert ours["choices"][0]["message"].keys() >= plain["message"].keys()


def test_recorded_reasoning_is_one_block_with_its_signature(shared_data):
    stream = (shared_data / "recorded" / "chat_stream_reasoning_then_text.sse").read_bytes()

    message = put_together(CHAT, stream)["choices"][0]["message"]

    [block] = message["reasoning_details"]
    assert block["text"] == message["reasoning"]
    assert len(block["signature"]) > 100 and f'"{block["signature"]}"'.encode() in stream


def test_recorded_responses_streams(shared_data):
    paths = list((shared_data / "recorded").glob("responses_stream_*.sse"))
    assert len(paths) >= 2
    for stream in (path.read_bytes() for path in paths):
        *_, last = client(openai.OpenAI, stream).responses.create(model="m", stream=True)

        assert put_together(RESPONSES, stream) == last.response.to_dict(warnings=False)


def test_a_last_event_with_no_output_takes_the_finished_items():
    items = [{"type": "reasoning", "encrypted_content": "abc"}, {"type": "message", "content": []}]
    done = [
        {"type": "response.output_item.done", "output_index": i, "item": items[i]} for i in (1, 0)
    ]
    last = {"type": "response.completed", "response": {"status": "completed", "output": []}}

    assert put_together(RESPONSES, framed([*done, last]))["output"] == items


@pytest.mark.parametrize("seed", range(10))
def test_chat_cut_anywhere(seed):
    chance = Random(seed)
    chunks = [chunk(annotations=[CITATION])]
    chunks += [chunk(content=piece) for piece in cut("One\r\ntwo 🙂 three", chance)]
    calls = [
        [
            {
                "index": i,
                "id": f"c{i}",
                "type": "function",
                "function": {"name": f"f{i}", "arguments": ""},
            }
        ]
        + [{"index": i, "function": {"arguments": it}} for it in cut(f'{{"n": {i}}}', chance)]
        for i in range(3)
    ]
    chunks += [chunk(tool_calls=[pieces.pop(0)]) for pieces in calls]
    while calls := [pieces for pieces in calls if pieces]:
        chunks.append(chunk(tool_calls=[chance.choice(calls).pop(0)]))

    assert_as_openai_has_it(framed([*chunks, chunk("tool_calls")]))


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "one index"])
def test_calls_that_share_an_index_stay_apart_and_keep_their_signatures(index):
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    calls = [{"id": name, "function": {"name": name, "arguments": ""}} for name in "ab"]

    message = message_of(*(chunk(tool_calls=[call | index | signed]) for call in calls))

    assert message["tool_calls"] == [
        {"index": i, "id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
        | signed
        for i, name in enumerate("ab")
    ]


def test_content_in_parts_is_joined():
    def thought(text):
        return [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]

    contents = ["", thought("Let me"), thought(" see"), "It is", " four"]

    message = message_of(*(chunk(content=it) for it in contents))

    assert message["content"] == [*thought("Let me see"), {"type": "text", "text": "It is four"}]


def test_an_emoji_that_is_cut_in_two_is_whole_again():
    stream = framed([chunk(content="a\ud83d"), chunk("stop", content="\ude00b")])

    body = assemble(CHAT, decode_events([stream]))

    assert json.loads(body)["choices"][0]["message"]["content"] == "a😀b"


def test_a_signature_ends_a_block_of_reasoning():
    text, sealed = (
        {"type": "reasoning.text", "index": 0},
        {"type": "reasoning.encrypted", "index": 0},
    )
    pieces = [text | {"text": "a"}, text | {"text": "b"}, text | {"signature": "1"}]
    pieces += [
        text | {"text": "c"},
        text | {"signature": "2"},
        *(sealed | {"data": it} for it in "xy"),
    ]

    message = message_of(*(chunk(reasoning_details=[piece]) for piece in pieces))

    assert message["reasoning_details"] == [
        text | {"text": "ab", "signature": "1"},
        text | {"text": "c", "signature": "2"},
        *pieces[-2:],
    ]


@pytest.mark.parametrize("seed", range(10))
def test_messages_cut_anywhere(seed):
    chance = Random(seed)

    def deltas(kind, key, text):
        return [{"type": kind, key: piece} for piece in cut(text, chance)]

    cited = {"type": "web_search_result_location", "url": "https://example.com", "cited_text": "x"}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": [{"url": "u"}]}
    blocks = [
        (
            {"type": "thinking", "thinking": "", "signature": ""},
            [
                *deltas("thinking_delta", "thinking", "Let me see"),
                {"type": "signature_delta", "signature": "abc"},
            ],
        ),
        ({"type": "redacted_thinking", "data": "xyz"}, []),
        (
            {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
            deltas("input_json_delta", "partial_json", '{"query": "tides"}'),
        ),
        (found, []),
        (
            {"type": "text", "text": ""},
            [{"type": "citations_delta", "citation": cited}] * 2
            + deltas("text_delta", "text", "High 🌊 tide"),
        ),
        (
            {"type": "tool_use", "id": "t", "name": "clock", "input": {}},
            [{"type": "input_json_delta", "partial_json": ""}],
        ),
    ]
    opening = {"id": "g", "type": "message", "role": "assistant", "model": "m", "content": []}
    opening |= {"stop_reason": None, "usage": {"input_tokens": 9, "output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, (block, pieces) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": it} for it in pieces]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "tool_use", "stop_sequence": None}
    usage = {"input_tokens": None, "output_tokens": 40}
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    claude = client(anthropic.Anthropic, framed(events))

    with claude.messages.stream(model="m", messages=[], max_tokens=9) as stream:
        theirs = stream.get_final_message().to_dict(exclude_none=True, warnings=False)

    assert put_together(MESSAGES, framed(events)) == theirs | {"stop_sequence": None}


def test_a_bare_comment_after_an_events_data_is_no_part_of_it():
    stream = framed([chunk("stop", content="Yes")]).removesuffix(b"\n") + b":\n\n"

    assert put_together(CHAT, stream)["choices"][0]["message"]["content"] == "Yes"
