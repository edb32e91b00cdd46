import json

import pytest

from tests.support import logs
from understudy.evaluation.suites.suite import load_suite
from understudy.policies.errors import ConfigError

SCORERS = {"same": {"type": "equals", "expected": "observed.text"}}
ASK = {"role": "user", "content": "Which?"}


def cases(folder, rows, **keys):
    logs.write_jsonl(folder / "cases.jsonl", rows)
    settings = {"cases": "cases.jsonl", "scorers": {"right": "equals"}, **keys}
    (folder / "suite.yaml").write_text(json.dumps(settings))
    return load_suite(folder / "suite.yaml").cases


def test_a_suite_sends_each_logged_request_as_it_was_and_can_score_against_its_answer(bench):
    shapes = [shape for shape in logs.SHAPES if shape is not logs.pair]
    rows = [row for n, shape in enumerate(shapes) for row in shape(n)]
    bench.suite([*rows, logs.langfuse(99)[0] | {"type": "SPAN"}], scorers=SCORERS)
    bench.model(text=logs.ANSWER["content"])

    ran = bench.live()

    assert ran.code == 0, ran.out + ran.err
    sent = sorted(bench.sent, key=lambda body: body["messages"][1]["content"])
    assert [body["messages"] for body in sent] == [logs.messages(n) for n in range(len(shapes))]
    assert all((body["temperature"], body["tools"]) == (0.5, logs.TOOLS) for body in sent)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASK, logs.ANSWER], "input": "And then?"},
        {"messages": [ASK], "tools": ["look_up"]},
        {"messages": [ASK], "model": "Corolla", "user": "Ada"},
        {"input": "Which oil?", "model": "Corolla", "temperature": 90, "year": 2019},
        {"request": {"messages": [ASK, logs.ANSWER]}},
    ],
)
def test_a_case_that_only_resembles_a_log_stays_as_it_is(tmp_path, row):
    [case] = cases(tmp_path, [row | {"expected": "yes"}])

    assert case.fields == row | {"expected": "yes"}


def test_a_logged_row_with_no_prompt_is_an_error_that_says_why(tmp_path):
    with pytest.raises(
        ConfigError, match=r"cases\.jsonl:1: holds no request\. Export it with --inc"
    ):
        cases(tmp_path, [logs.helicone(1)[0] | {"request_body": None}], scorers=SCORERS)
