"""What counts as an answer, as a caller sees it in each format."""

import json

import pytest

PATHS = ["/chat/completions", "/responses", "/messages"]
RESCUED = ["a/first first empty", "b/second fallback ok"]
SORRY = {"empty_if": ["(?i)^I'm sorry, but"]}
AFTER_A_TOOL = {
    "/chat/completions": {"messages": [{"role": "tool", "tool_call_id": "1", "content": "Sent"}]},
    "/responses": {"input": [{"type": "function_call_output", "call_id": "1", "output": "Sent"}]},
    "/messages": {"messages": [{"role": "user", "content": [{"type": "tool_result"}]}]},
}


@pytest.mark.parametrize("path", PATHS)
def test_a_thought_alone_is_rescued(gateway, stream, path):
    thought = {"text": "\n<think>Let me see.</think>\n", "piece_chars": 3, "piece_ms": 1}

    got = gateway(thought).ask(stream=stream, path=path)

    assert got.attempts == RESCUED and b"a/first" not in got.body


@pytest.mark.parametrize(("commit", "first_byte_ms"), [("output", 400), ("reasoning", 100)])
def test_a_thought_in_the_text_is_held_as_reasoning_is(gateway, commit, first_byte_ms):
    model = {"text": "<think>Let me see it.</think>" + "Yes. " * 20, "piece_chars": 7}

    got = gateway(model | {"piece_ms": 100}, stream_commit=commit).ask(stream=True)

    assert got.attempts == ["a/first first ok"]
    assert abs(got.first_byte_ms - first_byte_ms) <= 100


def test_arguments_that_stop_short_are_rescued(gateway):
    call = {"id": "1", "function": {"name": "note", "arguments": '{"text": "Shop opens a'}}
    body = {"choices": [{"finish_reason": "tool_calls", "message": {"tool_calls": [call]}}]}

    got = gateway({"raw": {"body": json.dumps(body)}}).ask()

    assert got.attempts == ["a/first first invalid", "b/second fallback ok"]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("on_empty", "attempts"), [("return", 1), ("auto", 2)])
def test_silence_after_a_tool_result_can_be_returned(gateway, stream, path, on_empty, attempts):
    served = gateway({"fault": "blank"}, answer={"on_empty": on_empty})

    got = served.ask(stream=stream, path=path, **AFTER_A_TOOL[path])

    assert (got.status, got.attempts) == (200, RESCUED[:attempts])


@pytest.mark.parametrize("path", PATHS)
def test_an_arms_apology_is_rescued_and_the_primarys_returned(gateway, stream, path):
    apology = {"text": "I’m sorry, but " + "no. " * 100, "piece_ms": 1}
    arm = gateway({}, {}, apology, split={"c/third": 100}, answer=SORRY)

    rescued = arm.ask(stream=stream, path=path)
    returned = gateway(apology, answer=SORRY).ask(stream=stream, path=path)

    assert rescued.attempts == ["c/third first empty", "a/first fallback ok"]
    assert b"sorry" not in rescued.body
    assert (returned.attempts, b"sorry" in returned.body) == (RESCUED[:1], True)


def test_a_stream_is_held_for_empty_if_only_through_its_opening(gateway):
    model = {"text": "word " * 400, "piece_chars": 20, "piece_ms": 100}

    got = gateway(model, answer=SORRY | {"on_empty": "fallback"}).ask(stream=True)

    assert got.attempts == ["a/first first ok"]
    assert 900 <= got.first_byte_ms <= 1200 < got.took_ms
