"""Conversations read the same in every format, and only what differs is marked."""

import pytest

from understudy.gateway.console.answers import lay_out
from understudy.policies.answers import ToolCall
from understudy.policies.wire import FORMATS
from understudy.policies.wire.conversation import Message, read_conversation

ASKED = {"role": "user", "content": "Where is 7?"}
CALL = {"name": "track", "arguments": '{"id":7}'}
REQUESTS = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            ASKED,
            {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": CALL}]},
            {"role": "tool", "tool_call_id": "c", "content": "In Leeds"},
        ]
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Where is 7?"}]},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "item", "call_id": "c", **CALL},
            {"type": "function_call_output", "call_id": "c", "output": "In Leeds"},
        ],
    },
    "messages": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            ASKED,
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "track", "input": {"id": 7}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c", "content": "In Leeds"}],
            },
        ],
    },
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_tool_loop_reads_the_same_in_every_format(name):
    assert read_conversation(FORMATS[name], REQUESTS[name]) == [
        Message("system", "Be brief."),
        Message("user", "Where is 7?"),
        Message("assistant", tool_calls=(ToolCall("c", **CALL),)),
        Message("tool", "In Leeds", tool="track"),
    ]


def test_odd_turns_are_shown_and_media_is_not():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    turns = [
        {"role": "user", "content": [image, {"type": "new", "text": 5}]},
        {"role": [1]},
        {"x": 1},
    ]
    texts = [it.text for it in read_conversation(FORMATS["chat"], {"messages": [*turns, 7]})]
    assert texts == ["[An image, audio or a file, not shown]\n5", '{"x":1}']


@pytest.mark.parametrize(
    ("ours", "theirs", "marked"),
    [
        ('{"a": 1, "b": [1, 2]}', '```json\n{"b":[1,2],"a":1.0}\n```', []),
        ('{"a": true, "b": [1, 2]}', '{"a": 1, "b": [1]}', ['"a": true,', "2"]),
        ('{"a": [], "b": null}', '{"a": [1]}', ['"a": [], "b": null']),
        ('{"a": 1}', "Sorry.", []),
        ("[" * 5000 + "]" * 5000, "[]", []),
    ],
    ids=["layout", "values", "missing", "prose", "deep"],
)
def test_only_values_that_differ_are_marked(ours, theirs, marked):
    [part] = lay_out([Message("assistant", ours)], [Message("assistant", theirs)])
    assert [" ".join(text.split()) for text, differs in part.pieces if differs] == marked
