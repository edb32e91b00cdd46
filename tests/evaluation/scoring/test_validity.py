import json

import pytest

from tests.support.simulator import simulate
from understudy.evaluation.scoring.validity import schema_valid, tool_calls_valid
from understudy.policies.answers import Answer, ToolCall
from understudy.policies.wire import CHAT, MESSAGES, RESPONSES

BOOK = {"type": "object", "properties": {"year": {"type": "integer"}}, "required": ["year"]}
TOOLS = {
    CHAT: {"type": "function", "function": {"name": "find", "parameters": BOOK}},
    RESPONSES: {"type": "function", "name": "find", "parameters": BOOK},
    MESSAGES: {"name": "find", "input_schema": BOOK},
}


def asking_for(schema, wire=CHAT):
    return wire.with_response_schema({}, {"name": "book", "schema": schema})


@pytest.mark.parametrize("wire", TOOLS)
def test_an_answer_is_held_to_the_schema_that_was_sent(wire):
    texts = ['{"year": 1965}', '```json\n{"year": 1965}\n```', '{"year": "1965"}', "Dune", " "]

    verdicts = [schema_valid(wire, asking_for(BOOK, wire), Answer(text)) for text in texts]

    assert verdicts == [True, True, False, False, None]
    assert schema_valid(wire, {}, Answer("Dune")) is None


@pytest.mark.parametrize("wire", TOOLS)
def test_every_call_must_name_an_offered_tool_and_fit_its_schema(wire):
    def verdict(*calls):
        answer = Answer(tool_calls=tuple(ToolCall("id", *call) for call in calls))
        return tool_calls_valid(wire, {"tools": [TOOLS[wire]]}, answer)

    good = ("find", '{"year": 1965}')
    assert verdict(good, good) is True
    assert verdict(good, ("invented", "{}")) is False
    assert verdict(("find", '{"year": 19')) is False
    assert verdict(("find", "")) is False
    assert verdict() is None


def test_a_callers_schema_cannot_make_us_fetch_a_url_or_read_a_file(tmp_path):
    file = tmp_path / "schema.json"
    file.write_text(json.dumps(BOOK))

    with simulate() as upstream:
        for place in (f"{upstream.base_url}/models", file.as_uri()):
            assert schema_valid(CHAT, asking_for({"$ref": place}), Answer("{}")) is None
        assert upstream.total_calls == 0


@pytest.mark.parametrize("schema", [{"type": "book"}, {"$ref": "#/$defs/gone"}, "text", 7])
def test_a_schema_that_cannot_be_used_blames_no_answer(schema):
    assert schema_valid(CHAT, asking_for(schema), Answer("{}")) is None


def test_a_schema_that_loops_or_backtracks_still_ends():
    assert schema_valid(CHAT, asking_for({"$ref": "#"}), Answer("{}")) is not False
    slow = {"type": "string", "pattern": r"^(a+)+\1b$"}
    assert schema_valid(CHAT, asking_for(slow), Answer(json.dumps("a" * 60))) is False
