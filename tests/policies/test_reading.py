"""Replies that real servers send, and that a plain reading of the formats gets wrong."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from understudy.policies.answers import Answer, Requirement, classify, readable
from understudy.policies.wire import CHAT, MESSAGES, RESPONSES
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.reader import EventReader, read_whole

BOM = b"\xef\xbb\xbf"
CUT = '{"text": "Shop opens a'


def read(wire, reply, before=b""):
    """A list is a stream, which arrives a byte at a time."""
    draft = Draft()
    if isinstance(reply, dict):
        return draft, read_whole(wire, 200, before + json.dumps(reply).encode(), draft)
    reader, passed = EventReader(wire, draft, 2**20), b""
    for byte in before + "".join(f"data: {json.dumps(each)}\n\n" for each in reply).encode():
        passed += b"" if draft.failure else reader.feed(bytes([byte]))
    return draft, passed + (b"" if draft.failure else reader.end())


def chat(finish="stop", native=None, **message):
    choice = {"finish_reason": finish, "native_finish_reason": native}
    return {"choices": [choice | {"message": message, "delta": message}]}


def call(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def item(stage, index=None, **fields):
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": fields}


def block(index, kind, partial_json):
    start = {"type": "content_block_start", "index": index, "content_block": {"type": kind}}
    delta = {"type": "content_block_delta", "index": index, "delta": {"partial_json": partial_json}}
    return [start, delta]


def stop(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}


DONE = {"type": "response.completed", "response": {"status": "completed"}}
AUDIO = chat(None, audio={"data": "AAAA"})


@pytest.mark.parametrize(
    ("wire", "reply", "expected"),
    [
        (CHAT, chat(content="<think>Let me see."), "empty"),
        (CHAT, chat(content="Let me see.\n</think>\n"), "empty"),
        (CHAT, chat(content="\u200b"), "empty"),
        (CHAT, chat(content="<think>Hm.</think>Yes"), "ok"),
        (CHAT, chat(content="Write <think>a thought</think>"), "ok"),
        (CHAT, chat(content="<"), "ok"),
        (CHAT, [chat(tool_calls=[call(CUT, "a")])], "invalid"),
        (CHAT, chat("length", tool_calls=[call("", "a")]), "invalid"),
        (CHAT, chat(tool_calls=[call("", "a")]), "ok"),
        (CHAT, chat(tool_calls=[call({"x": 1}, "a")]), "ok"),
        (CHAT, chat(tool_calls=[{"custom": {"name": "sql", "input": "SELECT"}}]), "ok"),
        (CHAT, chat(native="MALFORMED_FUNCTION_CALL"), "invalid"),
        (CHAT, chat(native="network_error", content="Half a"), "error"),
        (CHAT, [chat(None, content="Half a"), chat(native="network_error")], "error"),
        (CHAT, chat("insufficient_system_resource", content="Half a"), "error"),
        (CHAT, chat(native="SAFETY", content="Half a"), "refused"),
        (CHAT, [AUDIO, chat(None, audio={"expires_at": 1})], "ok"),
        (CHAT, [chat(None, audio={"id": "a", "expires_at": 1}), AUDIO], "error"),
        (RESPONSES, {"output": [{"type": "function_call", "arguments": CUT}]}, "invalid"),
        (RESPONSES, [item("done", type="function_call", arguments=CUT), DONE], "invalid"),
        (RESPONSES, {"output": [{"type": "custom_tool_call", "input": "SELECT"}]}, "ok"),
        (RESPONSES, {"output": [{"type": "compaction"}]}, "ok"),
        (RESPONSES, {"output": [], "status": "cancelled"}, "error"),
        (MESSAGES, [*block(0, "tool_use", CUT), stop("max_tokens")], "invalid"),
        (MESSAGES, {"content": [{"type": "tool_use"}], "stop_reason": "max_tokens"}, "invalid"),
        (MESSAGES, [*block(0, "tool_use", "{}"), *block(1, "mcp_tool_use", "{"), stop("x")], "ok"),
        (MESSAGES, {"content": [], "stop_reason": "schema_enforcement_failed"}, "invalid"),
        (MESSAGES, {"content": [{"type": "compaction"}], "stop_reason": "compaction"}, "ok"),
        (MESSAGES, [*block(0, "compaction", ""), stop("compaction")], "ok"),
    ],
)
def test_the_outcome_is_what_a_user_would_call_it(wire, reply, expected):
    assert classify(read(wire, reply)[0].answer(), wants_json=False, requires=None) == expected


@pytest.mark.parametrize(
    "pieces",
    [
        [call('{"x":', "a", id="1"), call("1}"), call("{}", "b", id="2")],
        [call('{"x":1}', "a", id="1", index=0), call("{}", "b", id="2", index=0)],
        [call('{"x":', "a", id="1"), call("{}", "b", id="2"), call("1}", id="1")],
        [call('{"x":', "a", id="1"), call("1}", "a", id="1"), call("{}", "b", id="2")],
        [call('{"x":', "a", id="1", index=0), call("1}", id="9", index=0), call("{}", "b")],
        [call('{"x":1}', "a"), call("{}", "b")],
    ],
)
def test_parallel_calls_are_told_apart(pieces):
    draft, _ = read(CHAT, [*(chat(None, tool_calls=[piece]) for piece in pieces), chat()])

    calls = [(each.name, each.arguments) for each in draft.answer().tool_calls]
    assert calls == [("a", '{"x":1}'), ("b", "{}")]


def test_a_finished_item_settles_its_arguments():
    first, second = ({"type": "function_call", "call_id": each, "name": each} for each in "ab")
    delta = {"type": "response.function_call_arguments.delta", "delta": "{}"}
    events = [item("added", **first, arguments="{}"), delta, item("done", **first, arguments="{}")]
    events += [item("added", **second), item("done", **second, arguments="[]"), DONE]

    calls = read(RESPONSES, events)[0].answer().tool_calls
    assert [(each.name, each.arguments) for each in calls] == [("a", "{}"), ("b", "[]")]


@pytest.mark.parametrize("reply", [chat(content="Hi"), [chat(content="Hi")]])
def test_a_byte_order_mark_hides_nothing_and_is_not_passed_on(reply):
    draft, passed = read(CHAT, reply, BOM)

    assert (draft.answer(), passed) == (Answer("Hi"), read(CHAT, reply)[1])


def test_reasoning_is_seen_under_its_other_name():
    assert read(CHAT, [chat(reasoning_content="Hm")])[0].has_reasoning


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(["<think>", "<th", "ink>", "</th", "</think>", " ", "a"])))
def test_a_text_in_pieces_is_readable_when_the_whole_is(pieces):
    draft = Draft()
    for piece in ["<think>", *pieces, "</think>", "\n", "Yes"]:
        draft.add_text(piece)

    assert draft.has_text and readable(draft.text.decode())


@pytest.mark.parametrize(
    "expression",
    ["length(books)", "books | length(@)", "length(books) || question", "note", "books[0]"],
)
def test_a_length_of_zero_or_a_blank_string_is_nothing(expression):
    def outcome(**document):
        answer = Answer(json.dumps(document))
        return classify(answer, wants_json=False, requires=Requirement(expression))

    assert (outcome(books=[], note=" "), outcome(books=[1], note="a")) == ("empty", "ok")


@pytest.mark.parametrize(
    ("answer", "wants_json", "expected"),
    [
        (Answer("<think>No.</think>\n Sorry.\n"), False, "empty"),
        (Answer("<think>Sorry.</think>Here it is."), False, "ok"),
        (Answer("Sorry.", has_media=True), False, "ok"),
        (Answer("Sorry."), True, "invalid"),
    ],
)
def test_empty_if_reads_what_a_user_would(answer, wants_json, expected):
    requires = Requirement(None, [r"^Sorry\.$"])

    assert classify(answer, wants_json=wants_json, requires=requires) == expected


PIECES = st.sampled_from(
    ["a", " word", "", ":", ",", "assistant", "m", '"', "\\", "é", "\n", "a/b"]
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(PIECES, st.sampled_from(["", "", "", "x"]), st.booleans())), st.booleans()
)
def test_events_that_look_alike_are_read_as_each_would_be_alone(pieces, is_escaped):
    draft, texts = Draft(), []
    reader = EventReader(CHAT, draft, 2**20)
    for text, refusal, is_split in pieces:
        delta = {"role": "assistant", "content": text} | ({"refusal": refusal} if refusal else {})
        data = json.dumps(
            {"model": "m", "choices": [{"delta": delta}]}, separators=",:", ensure_ascii=is_escaped
        )
        event, seen = f"data: {data}\n\n".encode(), reader.events_seen
        texts.append(text)

        assert b"".join(map(reader.feed, [event[:9], event[9:]] if is_split else [event])) == event
        assert reader.events_seen - seen == bool(text or refusal)

    assert draft.answer().text == "".join(texts)
    assert draft.answer().refusal == "".join(refusal for _, refusal, _ in pieces)


def test_an_event_that_only_looks_like_the_last_fails_the_stream():
    draft = Draft()
    reader = EventReader(CHAT, draft, 2**20)
    event = b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n'

    passed = reader.feed(event % b"One") + reader.feed(event % b'Two"Three')

    assert passed == event % b"One" and draft.failure
