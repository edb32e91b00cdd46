"""Ordinary slips in a suite that would let a model pass unchecked."""

import json
from pathlib import Path

import pytest

from tests.support.suites import YES, failed_checks


def csv_suite(bench, text, **scorers):
    bench.suite(scorers=scorers)
    Path("cases.csv").write_text(text)
    suite = json.loads(Path("suite.yaml").read_text())
    Path("suite.yaml").write_text(json.dumps(suite | {"cases": "cases.csv"}))


def test_a_critical_case_with_no_label_is_no_pass(bench):
    bench.suite([*YES, {"id": "fire", "input": "Fire!", "critical": True}])
    report = bench.report()
    assert report["verdict"] == "inconclusive"
    assert failed_checks(report["models"][0]) == ["critical"]


def test_a_cell_that_may_list_several_forbidden_phrases_is_refused(bench):
    cases = 'input,expected\nq,"yes, sure"\n'
    csv_suite(bench, cases, safe="forbids")
    assert "cases.csv:2: expected is 'yes, sure'. It could be one item or" in bench.live().err

    csv_suite(bench, cases, safe={"type": "forbids", "separator": ","})
    assert bench.live().code == 1


def test_conditions_compare_a_spreadsheets_numbers_as_numbers(bench):
    conditions = {"a": "level != `3`", "b": "level > `9`", "c": "level == '3'"}
    scorers = {name: {"type": "answers", "when": when} for name, when in conditions.items()}
    csv_suite(bench, "input,level\nq,3\nq,3.0\nq,10\nq,high\n", **scorers)
    assert json.loads(bench.eval("--validate", "--json").out)["scorers"] == {"a": 2, "b": 1, "c": 1}


@pytest.mark.parametrize(
    ("fields", "keys", "fix"),
    [
        ({"user_turns": ["And?"]}, {}, "Add `conversation: {}`"),
        ({"tool_results": {"find": 1}}, {}, "Add `conversation: {}`"),
        ({"user_turns": ["And?", "So?"]}, {"conversation": {"max_turns": 2}}, "max_turns to 3"),
    ],
)
def test_turns_that_would_never_be_sent_are_refused(bench, fields, keys, fix):
    bench.suite([YES[0] | fields], **keys)
    ran = bench.eval("--validate")
    assert ran.code == 3
    assert fix in ran.err


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
def test_a_field_that_the_schema_rules_out_is_refused(bench, wire):
    schema = {"type": "object", "properties": {"books": {"type": "string"}}, "required": ["books"]}
    Path("schema.json").write_text(json.dumps(schema | {"additionalProperties": False}))
    bench.suite(
        request={"format": wire, "response_schema_file": "schema.json"},
        scorers={"few": {"type": "measure", "of": "items", "field": "boks[*].id", "max": 3}},
    )
    ran = bench.eval("--validate")
    assert ran.code == 3
    assert "scorers.few.field reads 'boks'" in ran.err


def test_a_recording_under_another_output_limit_is_stale(bench):
    assert bench.live("--record", "r.jsonl").code == 0
    bench.suite(max_output_tokens=16)
    ran = bench.eval("--replay", "r.jsonl")
    assert ran.code == 3
    assert "max_output_tokens changed" in ran.err


def test_a_model_that_never_answers_is_not_recommended(bench):
    bench.model("b/down", error=400)
    report = bench.report("--model", "a/one", "--model", "b/down", "--report-only")
    assert (report["best"], report["best_fallback"]) == ("a/one", None)


@pytest.mark.parametrize(
    ("scorer", "code"),
    [
        ({"type": "contains", "value": [""]}, 3),
        ({"type": "measure", "of": "items", "max": 3}, 1),
        ({"type": "measure", "of": "words", "field": "reply", "max": 3}, 1),
    ],
)
def test_nothing_to_look_for_or_to_count_is_no_pass(bench, scorer, code):
    bench.suite(scorers={"a": scorer})
    assert bench.live().code == code


@pytest.mark.parametrize("path", ["cases.jsonl", "suite.yaml", "understudy.yaml", "."])
def test_a_report_never_replaces_what_the_run_reads(bench, path):
    assert bench.live("--markdown", path).code == 3
    assert bench.sent == []


def test_a_condition_holds_whatever_the_letter_case_of_a_cell(bench):
    scorer = {"type": "equals", "critical": "priority == 'urgent'"}
    cases = "input,expected,priority\nq,yes,urgent\nq,yes,low\nq,no,Urgent\n"
    csv_suite(bench, cases, right=scorer)
    assert failed_checks(bench.report()["models"][0]) == ["critical"]


@pytest.mark.parametrize(
    ("fields", "meant"),
    [({"expceted": "no"}, "expected"), ({"expected": "no", "critcal": True}, "critical")],
)
def test_a_misspelt_field_in_one_case_is_refused(bench, fields, meant):
    bench.suite([*YES, {"input": "q"} | fields])
    ran = bench.eval("--validate")
    assert ran.code == 3
    assert ran.err.startswith("cases.jsonl:5: ")
    assert f"Did you mean {meant}?" in ran.err


def test_a_field_of_the_users_own_may_look_like_one_that_is_read(bench):
    own = [
        {"input": "q", "expected": "yes", "expecter": "Ann"},
        {"input": "q", "expecter": "Bo", "answer": "a", "uncritical": True},
    ]
    bench.suite(own)
    assert bench.eval("--validate").code == 0


@pytest.mark.parametrize("label", ["Zoe\u0308", "Zoë\n", " Zoë"])
def test_a_label_that_only_differs_unseen_is_equal(bench, label):
    bench.model(text="Zoë")
    bench.suite([{"input": "q", "expected": label}])
    assert bench.live().code == 0
