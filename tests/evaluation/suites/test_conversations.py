import json
from pathlib import Path

import pytest

PARAMETERS = {"type": "object"}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "look", "parameters": PARAMETERS}},
    "responses": {"type": "function", "name": "look", "parameters": PARAMETERS},
    "messages": {"name": "look", "input_schema": PARAMETERS},
}
LOOK = [{"name": "look", "arguments": {"at": "sky"}}]
COUNTS = {
    "says": {"type": "contains", "value": "blue"},
    "turns": {"type": "measure", "of": "turns"},
    "calls": {"type": "measure", "of": "tool_calls"},
}


def with_tools(bench, case, conversation, wire="chat"):
    Path("tools.json").write_text(json.dumps([TOOLS[wire]]))
    request = {"format": wire, "tools_file": "tools.json"}
    bench.suite(
        [{"input": "Hi", **case}], request=request, conversation=conversation, scorers=COUNTS
    )


@pytest.mark.parametrize("wire", TOOLS)
def test_a_tool_loop_sends_back_results_and_signed_reasoning(bench, wire):
    script = [
        {"name": "look", "arguments": {"at": "sea"}, "result": "green"},
        {"name": "look", "arguments": {"at": "Sky"}, "result": "azure"},
    ]
    with_tools(bench, {"tool_results": script, "user_turns": ["Thanks"]}, {}, wire)
    bench.model(
        tool_calls=LOOK, reasoning="Hmm.", rules=[{"when_anywhere": "azure", "text": "It is blue."}]
    )

    [model] = bench.report("--record", "r.jsonl")["models"]

    assert model["verdict"] == "pass"
    assert model["scorecard"]["measurements"] == {"turns": 2, "calls": 1}
    assert "signed-by:a/one" in json.dumps(bench.sent[1])
    assert bench.eval("--replay", "r.jsonl").code == 0


def test_a_model_that_never_stops_calling_tools_misses(bench):
    with_tools(bench, {}, {"tool_results": {"look": "blue"}, "max_tool_rounds": 2})
    bench.model(text="blue", tool_calls=LOOK)
    [result] = bench.report()["models"][0]["results"]
    assert (result["problem"], len(bench.sent)) == ("still calling tools at max_tool_rounds", 3)


def test_a_tool_with_no_result_is_found_before_any_call(bench):
    with_tools(bench, {}, {})
    assert "cases.jsonl:1: no result is given for the tool look" in bench.live().err
    assert bench.sent == []


def test_a_simulated_user_talks_until_the_turn_cap(bench):
    conversation = {"user": "c/user", "max_turns": 3}
    request = {"params": {"provider": {"zdr": True}}}
    case = {"input": "Hi", "persona": "A painter."}
    bench.suite([case], conversation=conversation, scorers=COUNTS, request=request)
    bench.model(text="blue")
    bench.model("c/user", text="And then?")

    card = bench.report()["models"][0]["scorecard"]

    assert card["measurements"]["turns"] == 3
    assert card["cost_usd"] + card["scoring_cost_usd"] == pytest.approx(bench.upstream.billed_usd)
    asked = bench.upstream.calls_to("c/user")[0].body
    assert asked["messages"][0]["content"].endswith("A painter.")
    assert asked["messages"][-1] == {"role": "user", "content": "blue"}
    assert asked["provider"] == {"zdr": True}


def test_a_simulated_user_that_fails_blames_nobody(bench):
    case = {"input": "Hi", "persona": "A painter.", "critical": True}
    bench.suite([case], conversation={"user": "c/user"}, scorers=COUNTS)
    bench.model("c/user", error=400)
    assert bench.live().code == 4


def test_templates_and_whole_conversations(bench):
    earlier = [{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}]
    cases = [
        {"Shop Name": "{{text}}", "text": "C", "messages": earlier, "expected": "yes"},
        {"shop_name": "Two", "messages": earlier[:1], "note": "!"},
    ]
    bench.suite(cases, request={"system": "At {{shopName}}{{note?}}", "user": "Q: {{text}}"})

    bench.live("--concurrency", 1)

    said = [[turn["content"] for turn in body["messages"]] for body in bench.sent]
    assert said == [["At {{text}}", "A", "B", "Q: C"], ["At Two!", "A"]]

    bench.suite(cases, request={"user": "{{text}}", "system": "{{note}}"})
    assert "cases.jsonl:1: note is missing" in bench.live().err
