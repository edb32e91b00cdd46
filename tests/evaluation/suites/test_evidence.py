"""What the gate and the console read from the store, and what live samples become."""

import json
from pathlib import Path

import pytest

from tests.support.suites import YES
from understudy.evaluation.samples.sample import Exchange
from understudy.evaluation.suites import saved_runs
from understudy.evaluation.suites.sample_cases import case_from_sample
from understudy.evaluation.suites.saved_runs import find_evidence, list_runs, load_report
from understudy.policies.answers import Answer, Outcome
from understudy.policies.routing import Variant


def verdict(store, model="a/one"):
    return find_evidence(store, Path("suite.yaml"), Variant(model, model).fingerprint).verdict


def test_the_latest_live_run_decides_and_is_kept_whole(bench, store, store_url, monkeypatch):
    monkeypatch.setenv("UNDERSTUDY_STORE", store_url)
    monkeypatch.setattr(saved_runs, "RUNS_KEPT_PER_SUITE", 2)
    assert verdict(store) == "inconclusive"
    passed = bench.report()
    assert (verdict(store), verdict(store, "a/other")) == ("pass", "inconclusive")

    bench.model(text="no\0")
    failed = bench.report()
    bench.live("--resume", passed["run_file"])

    assert verdict(store) == "fail"
    assert [run.verdict for run in list_runs(store)] == ["fail", "pass"]
    assert load_report(store, failed["run_id"]).models[0].results[0].answer == "no\0"

    bench.live("--report-only")
    assert load_report(store, passed["run_id"]) is None
    assert list_runs(store, "another") == []


def test_only_a_complete_live_run_with_a_verdict_is_evidence(bench, sqlite_store):
    run_file = bench.report("--report-only", "--record", "r.jsonl")["run_file"]
    assert bench.eval("--replay", "r.jsonl").code == 0
    assert bench.eval("--rescore", run_file).code == 0
    assert bench.live("--case", "c1").code == 0
    assert bench.eval("--model", "a/one", "--max-cost", 0).code == 2

    assert len(list_runs(sqlite_store)) == 5
    assert verdict(sqlite_store) == "inconclusive"


@pytest.mark.parametrize(
    ("change", "then"),
    [
        ({"cases": YES[:3]}, "inconclusive"),
        ({"scorers": {"right": "contains"}}, "inconclusive"),
        ({"request": {"system": "New."}}, "inconclusive"),
        ({"max_output_tokens": 16}, "inconclusive"),
        ({"timeout_ms": 5}, "inconclusive"),
        ({"thresholds": {}}, "inconclusive"),
        ({"thresholds": {"min_pass_percent": 80}}, "fail"),
        ({"thresholds": {"min_pass_percent": 70}}, "pass"),
    ],
)
def test_evidence_is_held_to_the_suite_as_it_stands(bench, sqlite_store, change, then):
    bench.model(text="yes", rules=[{"when": "question 1", "text": "no"}])
    assert bench.live().code == 0
    bench.suite(**change)
    assert verdict(sqlite_store) == then


def test_an_edit_to_the_prompt_behind_a_hook_voids_the_evidence(bench, sqlite_store):
    Path("hook.py").write_text("from prompts import build")
    Path("prompts.py").write_text("def build(case): return case['input']")
    bench.suite(request={"hook": {"python": "hook:build", "sources": "prompts.py"}})
    bench.live()
    assert verdict(sqlite_store) == "pass"

    Path("prompts.py").write_text("def build(case): return 'Be rude.'")
    assert verdict(sqlite_store) == "inconclusive"


def test_a_store_that_is_away_changes_no_verdict(bench, monkeypatch):
    Path("broken.db").write_text("not a database" * 100)
    monkeypatch.setenv("UNDERSTUDY_STORE", "sqlite:///broken.db")
    ran = bench.live()
    assert ran.code == 0
    assert "The gate and the console will not see this run" in ran.err


@pytest.mark.parametrize(
    ("wire", "turns"),
    [
        ("chat", {"messages": [{"role": "user", "content": "A book {{x}}"}]}),
        ("messages", {"messages": [{"role": "user", "content": "A book {{x}}"}], "max_tokens": 99}),
        ("responses", {"input": "A book {{x}}"}),
    ],
)
def test_a_sample_becomes_a_case_that_runs_once_labelled(bench, wire, turns):
    request = {"model": "books", "stream": True, "provider": {"zdr": True}, **turns}
    case = case_from_sample("r1", Exchange(wire, request, Answer("")), Outcome.EMPTY)
    assert (case["input"], case["tags"]) == ("A book {{x}}", ["live", "empty"])

    bench.suite([*YES, case], request={"user": "{{input}}"})
    assert json.loads(bench.eval("--validate", "--json").out)["scorers"] == {"right": 4}

    bench.suite([case | {"expected": "yes"}], request={"params": {"provider": {"zdr": False}}})
    assert bench.live().code == 0
    [sent] = bench.sent
    assert sent.items() >= turns.items()
    assert sent["provider"] == {"zdr": True, "data_collection": "deny"}
    assert (sent["model"], "stream" in sent) == ("a/one", False)
