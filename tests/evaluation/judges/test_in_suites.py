"""Judges as scorers, and suites as a condition of promotion."""

import json
import time
from pathlib import Path

import pytest

from tests.support.judges import FAIR, JUDGE, write_judge
from tests.support.suites import YES, failed_checks
from tests.support.trials import OLD, add_trial
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.ledger.moves import reconcile
from understudy.evaluation.ledger.storage import history
from understudy.policies.config.policy import load_policy

CASES = [case | {"reference": "GOOD"} for case in YES]
JUDGED = {"helpful": {"type": "judge", "file": "helpful.yaml"}}


@pytest.fixture
def judged(bench, tmp_path):
    write_judge(tmp_path)
    bench.suite(CASES, scorers=JUDGED, thresholds={"min_pass_percent": 100})
    bench.model(text="GOOD")
    bench.model(JUDGE, **FAIR["score"])
    return bench


@pytest.mark.parametrize(("kind", "calls"), [("score", 3), ("pass_fail", 3), ("pairwise", 6)])
def test_a_judge_scores_what_was_answered_and_gives_its_reasons(judged, tmp_path, kind, calls):
    write_judge(tmp_path, kind)
    judged.model(JUDGE, **FAIR[kind])
    rules = [{"when": "question 1", "text": "BAD"}, {"when": "question 2", "fault": "blank"}]
    judged.model(text="GOOD", rules=rules)

    [model] = judged.report("--record", "r.jsonl")["models"]

    scores = [result["scores"]["helpful"] for result in model["results"]]
    assert [score["status"] for score in scores] == ["missed", "missed", "passed", "passed"]
    assert "wrong" in scores[0]["note"].lower() and "It is fine." in scores[2]["note"]
    assert json.loads(judged.eval("--replay", "r.jsonl", "--json").out)["models"] == [model]
    asked = [call.raw_body for call in judged.upstream.calls_to(JUDGE) if call.method == "POST"]
    assert len(asked) == calls
    assert not any(b"a/one" in body for body in asked)


@pytest.mark.parametrize("reply", [{"json": {"reason": "unclear"}}, {"text": '{"sc' + "o" * 500}])
def test_missing_verdicts_make_a_run_inconclusive(judged, reply):
    judged.model(JUDGE, **FAIR["score"] | {"rules": [{"when": "question 1", **reply}]})
    [model] = judged.report()["models"]
    assert (model["verdict"], model["scorecard"]["unscored"]["count"]) == ("inconclusive", 1)


def test_a_judge_that_is_not_calibrated_neither_passes_nor_fails_a_run(judged, tmp_path):
    assert judged.live("--save-baseline").code == 0
    write_judge(tmp_path, calibrated=False, rubric="Be brief.")
    assert "scorers.helpful" in judged.live().err
    Path("suite.baseline.json").unlink()
    assert "understudy calibrate" in judged.eval("--validate").err

    for text in ("GOOD", "BAD"):
        judged.model(text=text)
        [model] = judged.report()["models"]
        assert (model["verdict"], failed_checks(model)) == ("inconclusive", ["judge:helpful"])
    judged.model(fault="blank")
    assert judged.live().code == 1


@pytest.fixture
def gate(judged, sqlite_store, understudy):
    shadow = {"candidates": ["a/one"], "max_usd_per_day": 1}
    route = {"primary": OLD, "shadow": shadow, "gate": {"quality": "off", "suites": "suite.yaml"}}
    judged.policy(routes={"books": route})
    add_trial(sqlite_store, load_policy(Path("understudy.yaml")), name="a/one", at=time.time())

    def ask():
        ran = understudy("gate", "books", "a/one", "--json", "--wait")
        report = json.loads(ran.out)
        return ran.code, " ".join(report["notes"] + report["not_measured"])

    return ask


def test_a_suite_is_a_condition_of_promotion(judged, gate, understudy):
    code, said = gate()
    assert (code, "Correctness: a wrong answer" in said) == (4, True)
    assert "`understudy eval suite.yaml --route books --model a/one --max-cost 1`" in said
    assert understudy("promote", "books", "a/one").code == 4

    judged.live()
    code, said = gate()
    assert (code, "Correctness: a wrong answer" in said) == (0, False)
    assert "beyond the cases of suite:suite" in said

    judged.model(text="BAD")
    judged.live()
    code, said = gate()
    assert (code, "failed on passed: 0/4" in said) == (1, True)
    assert understudy("promote", "books", "a/one", "--accept=suite:suite", "--reason=r").code == 0


def test_a_suites_pass_needs_its_judge_to_be_calibrated_today(judged, gate, tmp_path):
    judged.live()
    Path("helpful.calibrated.json").unlink()
    code, said = gate()
    assert (code, "Correctness: a wrong answer" in said) == (4, True)
    assert "understudy calibrate helpful.yaml" in said
    write_judge(tmp_path)
    assert gate()[0] == 0


def test_a_suite_alone_is_no_pass(judged, gate, sqlite_store):
    judged.live()
    policy, waived = load_policy(Path("understudy.yaml")), ("empty", "failure", "latency")
    report = assess(sqlite_store, policy, "books", "a/one", now=time.time(), accept=waived)
    assert (report.verdict, "forced" in report.summary) == ("inconclusive", True)


def test_check_reads_the_gates_files_from_beside_the_policy(
    judged, understudy, tmp_path, monkeypatch
):
    def check(**gate):
        monkeypatch.chdir(tmp_path)
        judged.policy(routes={"books": {"primary": OLD, "gate": gate}})
        monkeypatch.chdir(tmp_path.parent)
        ran = understudy("check", "--policy", tmp_path / "understudy.yaml")
        return ran.code, ran.out + ran.err

    both = {"judges": ["helpful.yaml"], "suites": ["suite.yaml"]}
    assert check(**both) == (0, f"{tmp_path}/understudy.yaml is valid. Routes: books.\n")
    for key in both:
        code, said = check(**{key: "gone.yaml"})
        assert (code, "gone.yaml: No such file" in said) == (3, True)
    code, said = check(judges=["helpful.yaml", "other/helpful.yaml"])
    assert (code, "second check named helpful" in said) == (3, True)

    write_judge(tmp_path, calibrated=False, rubric="Be brief.")
    code, said = check(**both)
    assert (code, said.count("understudy calibrate")) == (0, 2)


def test_the_ledger_records_the_gates_files_as_written(judged, sqlite_store, tmp_path):
    def change(path):
        reconcile(sqlite_store, load_policy(path), who="test", now=time.time())
        return [each.why for each in history(sqlite_store, "books") if each.kind == "gate_changed"]

    judged.policy(routes={"books": {"primary": OLD, "gate": {"judges": "helpful.yaml"}}})
    assert change(Path("understudy.yaml")) == change(tmp_path / "understudy.yaml") == []
    judged.policy(routes={"books": {"primary": OLD}})
    assert change(Path("understudy.yaml")) == ["gate.judges from helpful.yaml to none"]
