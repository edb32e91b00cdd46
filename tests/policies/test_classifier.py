import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from understudy.policies.answers import Answer, PartialCheck, Requirement, classify
from understudy.policies.wire import CHAT, FORMATS, MESSAGES, RESPONSES
from understudy.policies.wire.draft import Draft
from understudy.policies.wire.reader import EventReader, read_whole

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 20) | st.sampled_from(["", "none", 'é "]}']),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=8,
)
EXPRESSIONS = [
    *("a", "a.b", "a[0]", "a[-1]", "a[*].b", "a[].b", "a.*", "a || b", "a && b", "a | b", "!a"),
    *("length(a) > `1`", "length(a) < `2`", "a != 'none'", "a[?b == `1`]", "a < `5`", "(a || b).a"),
    *("a[*].b | [0]", "(a || b) | a", "length(a || b) > `1`"),
]


def outcome(text, requires=None, wants_json=False):
    return classify(
        Answer(text), wants_json=wants_json, requires=requires and Requirement(requires)
    )


def read(wire, body, status=200):
    draft = Draft()
    read_whole(wire, status, body if isinstance(body, bytes) else json.dumps(body).encode(), draft)
    return draft.answer()


def chat(finish="stop", **message):
    return {"choices": [{"finish_reason": finish, "message": message}]}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((each, "empty") for each in (None, "", [], {}, False)),
        *((each, "ok") for each in (0, 0.0, True, [None], "x")),
    ],
)
def test_requires_fails_on_nothing_but_not_on_zero(value, expected):
    assert outcome(json.dumps({"books": value}), "books") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('```json\n{"books": [1]}\n```', "ok"),
        (' \n```\n{"books": ["```"]}```\n', "ok"),
        ('```JSON {"books": []} ```', "empty"),
        ('{"books": [1', "invalid"),
        ('Here: {"books": [1]}', "invalid"),
        ("[" * 50_000, "invalid"),
        ("7", "empty"),
    ],
    ids=lambda each: each[:20],
)
def test_json_may_be_fenced_but_must_be_whole(text, expected):
    assert outcome(text, "books") == expected


def test_text_is_parsed_only_where_json_was_asked_for():
    assert (outcome("Sure!"), outcome("Sure!", wants_json=True)) == ("ok", "invalid")


def test_a_function_given_the_wrong_type_finds_nothing():
    assert outcome("{}", "length(books) > `0`") == "empty"


@pytest.mark.parametrize(
    ("wire", "body", "expected"),
    [
        (CHAT, chat(images=[{"image_url": {"url": "data:"}}]), "ok"),
        (CHAT, chat(content=[{"type": "text", "text": "Parts"}]), "ok"),
        (CHAT, chat("content_filter", content="Half"), "refused"),
        (CHAT, chat("error", content="Half"), "error"),
        (CHAT, chat(function_call={"name": "search"}), "ok"),
        (CHAT, {"error": {"message": "Bad runtime output", "code": 502}}, "error"),
        (RESPONSES, {"output": [{"type": "mcp_approval_request"}]}, "ok"),
        (MESSAGES, {"content": [{"type": "server_tool_use"}], "stop_reason": "pause_turn"}, "ok"),
        (CHAT, {"choices": []}, "empty"),
        (CHAT, {"error": {"message": "Upstream idle timeout exceeded", "code": 502}}, "timeout"),
        (CHAT, {"error": {"code": 403, "metadata": {"flagged_input": "..."}}}, "refused"),
        (CHAT, {"error": "broken"}, "error"),
        (CHAT, b"<html>Bad gateway</html>", "error"),
        (CHAT, b"\n   \n", "error"),
        (CHAT, {}, "error"),
        (RESPONSES, {"output": [{"type": "reasoning"}], "error": None}, "empty"),
        (RESPONSES, {"output": [], "status": "failed"}, "error"),
        (RESPONSES, {"error": {"code": "server_error"}, "error_type": "timeout"}, "timeout"),
        (RESPONSES, {"output": [{"type": "message", "content": [{"refusal": "No"}]}]}, "refused"),
        (MESSAGES, {"content": [{"type": "thinking", "thinking": "hmm"}]}, "empty"),
        (MESSAGES, {"content": [], "stop_reason": "refusal"}, "refused"),
        (
            MESSAGES,
            {"content": [{"type": "tool_use", "input": {}}], "stop_reason": "end_turn"},
            "ok",
        ),
        (MESSAGES, {"type": "error", "error": {"type": "timeout_error"}}, "timeout"),
    ],
)
def test_a_200_is_not_an_answer(wire, body, expected):
    assert classify(read(wire, body), wants_json=False, requires=None) == expected


@pytest.mark.parametrize(
    ("status", "error", "cause"),
    [
        (402, {}, "account"),
        (402, {"metadata": {"limit_source": "openrouter_in_flight_budget"}}, "transient"),
        (401, {"metadata": {"provider_name": "Azure"}}, "model_gone"),
        (400, {"message": "timeout must be a number"}, "request"),
        (404, {"message": "No endpoints found that support tool use"}, "request"),
        (404, {"message": "No endpoints found for google/gemini-image."}, "model_gone"),
        (404, {"message": "Not here", "code": "model_not_found"}, "model_gone"),
        (404, {"metadata": {"error_type": "image_not_found"}}, "unobtainable"),
        (404, {"message": "Received 404 status code when fetching image from URL"}, "unobtainable"),
        (200, {"metadata": {"error_type": "image_download_failed"}}, "unobtainable"),
        (502, {"metadata": {"error_type": "context_length_exceeded"}}, "request"),
        (503, {"availability": {"retryable": False}}, "request"),
        (404, {"availability": {"retryable": True}}, "transient"),
        (403, {"message": "Request blocked by content filter: budget"}, "blocked"),
        (403, {"message": "Key limit exceeded"}, "account"),
        (429, {"type": "insufficient_quota"}, "account"),
        (200, {"code": "429"}, "transient"),
        (200, {"type": "invalid_request_error"}, "request"),
    ],
)
def test_errors_are_sorted_by_cause(status, error, cause):
    assert read(CHAT, {"error": error or {"message": "No"}}, status).failure.cause == cause


KEYS = st.sampled_from(
    [
        "choices",
        "message",
        "delta",
        "content",
        "text",
        "refusal",
        "tool_calls",
        "function",
        "arguments",
        "error",
        "code",
        "type",
        "usage",
        "cost",
        "output",
        "item",
        "response",
        "content_block",
        "index",
        "finish_reason",
        "metadata",
    ]
)
WORDS = st.sampled_from(
    [
        "error",
        "text",
        "message",
        "tool_use",
        "content_block_delta",
        "content_block_start",
        "message_delta",
        "response.completed",
        "response.output_text.delta",
        "response.output_item.added",
    ]
)
ANY_SHAPE = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(ANY_SHAPE)
def test_no_shape_of_reply_raises(reply):
    for wire in FORMATS.values():
        draft = Draft()
        reader = EventReader(wire, draft, 2**20)
        passed = reader.feed(f"data: {json.dumps(reply)}\n\n".encode())

        assert not (passed and draft.failure)
        assert read(wire, reply, 500).failure.status == 500
        classify(read(wire, reply), wants_json=True, requires=None)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from("ab"), JSON_VALUES, min_size=1), st.booleans())
def test_a_partial_text_never_satisfies_what_the_whole_will_not(document, is_reversed):
    text = json.dumps(
        dict(sorted(document.items(), reverse=is_reversed)), ensure_ascii=False
    ).encode()
    for expression in EXPRESSIONS:
        requires = Requirement(expression)
        check = PartialCheck(requires)
        if any(check.holds(bytearray(text[:length])) for length in range(len(text) + 1)):
            assert requires.holds(document), expression


@pytest.mark.parametrize(
    ("expression", "prefix"),
    [
        ("books", '```json\n{"books": [{'),
        ("answer", '{"answer": "T'),
        ("books[0].title", '{"books": [{"title": "E'),
        ("length(books) >= `2`", '{"books": ["a", "'),
        ("books || question", '{"books": [], "question": "W'),
    ],
)
def test_a_partial_text_satisfies_as_soon_as_it_can(expression, prefix):
    def holds(text):
        return PartialCheck(Requirement(expression)).holds(bytearray(text.encode()))

    assert holds(prefix) and not holds(prefix[:-1])


def test_the_work_on_a_partial_text_is_linear_in_its_length():
    class Counting(Requirement):
        parsed_bytes = 0

        def holds(self, document):
            self.parsed_bytes += len(document.get("note", ""))
            return False

    requires = Counting("books")
    check, text = PartialCheck(requires), bytearray(b'{"note": "')
    for _ in range(100_000):
        text += b"word "
        check.holds(text)

    assert len(text) < requires.parsed_bytes < 35 * len(text)


def test_commentary_is_no_part_of_a_final_answer():
    output = [
        {"type": "message", "phase": phase, "content": [{"text": text}]}
        for phase, text in (("commentary", "Let me look."), ("final_answer", "{}"))
    ]

    assert read(RESPONSES, {"output": output}).text == "{}"
