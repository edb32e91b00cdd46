"""`understudy calibrate`, and what it earns a judge."""

import json
import math
import shutil
from pathlib import Path

import pytest

from tests.support.judges import EXAMPLES, FAIR, JUDGE, says, write_judge
from tests.support.suites import FIXTURES
from understudy.evaluation.scoring.judges.calibration import distrust, load_examples
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.gateway.simulator import Scenario
from understudy.policies.config.documents import load_document


@pytest.fixture
def calibrate(bench, understudy, tmp_path):
    bench.model(JUDGE, **FAIR["score"])
    write_judge(tmp_path, calibrated=False)
    return lambda *flags: understudy("calibrate", "helpful.yaml", "--max-cost", 1, *flags)


def doubt():
    return distrust(load_judge(Path("helpful.yaml")))


@pytest.mark.parametrize("kind", FAIR)
def test_a_judge_that_matches_the_labels_is_trusted(calibrate, bench, tmp_path, kind):
    write_judge(tmp_path, kind, calibrated=False)
    bench.model(JUDGE, **FAIR[kind])
    assert "`understudy calibrate helpful.yaml --max-cost 1`" in doubt()

    ran = calibrate()

    assert (ran.code, doubt()) == (0, None)
    assert ("no middle cases" in ran.out) == (kind != "pass_fail")


def test_scores_disagreements_and_flags(calibrate, bench, tmp_path):
    suspect = {"id": "suspect", "input": "ask", "answer": "BAD", "label": 0.5, "why": "Half right"}
    write_judge(tmp_path, examples=[*EXAMPLES, suspect], calibrated=False)
    bench.model("lab/kind", **says("Lovely\x1b[2J", score=0.9))
    both = "--model", JUDGE, "--model", "lab/kind"

    ran = calibrate(*both, "--json")

    report = json.loads(ran.out)
    fair, kind = report["models"]
    assert fair["score"] == pytest.approx(math.exp(-4 * 0.5**2) ** (1 / 11))
    assert kind["score"] == pytest.approx(math.exp(-4 * (5 * 0.01 + 5 * 0.81 + 0.16) / 11))
    assert (ran.code, fair["verdict"], kind["verdict"]) == (1, "pass", "fail")
    assert [sum(e["disagrees"] for e in each["examples"]) for each in (fair, kind)] == [1, 6]
    assert (report["rejected_by_all"], report["lacks_middle_cases"]) == (["suspect"], False)
    assert report["spent_usd"] == pytest.approx(bench.upstream.billed_usd)
    shown = " ".join(calibrate(*both).out.split())
    assert "label 0.5. Half right lab/judge 0. Wrong. lab/kind 0.9. Lovely\\x1b[2J" in shown

    write_judge(tmp_path, examples=[*EXAMPLES, suspect], calibrated=False, model="lab/kind")
    assert "it scores 0.212, and needs 0.8" in doubt()


@pytest.mark.parametrize(
    "change",
    [
        {"rubric": "Be brief."},
        {"model": "lab/other"},
        {"model": {"model": JUDGE, "params": {"temperature": 2}}},
        {"type": "pass_fail"},
        {"min_examples": 11},
        {"examples": [*EXAMPLES[1:], EXAMPLES[0] | {"label": 0.75}]},
        {"calibration": None},
    ],
)
def test_a_calibration_is_for_one_rubric_model_and_set(tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    write_judge(tmp_path)
    write_judge(tmp_path, examples=EXAMPLES[::-1], calibrated=False)
    assert doubt() is None
    write_judge(tmp_path, calibrated=False, **change)
    assert "understudy calibrate" in doubt()


def test_a_set_that_any_judge_would_pass_calibrates_none(calibrate, bench, tmp_path):
    alike = [each | {"answer": "GOOD", "label": 1} for each in EXAMPLES]
    write_judge(tmp_path, examples=alike, calibrated=False)
    assert calibrate().code == 4
    assert "both good and bad answers" in doubt()


def test_a_judge_that_favours_a_position_fails(calibrate, bench, tmp_path):
    write_judge(tmp_path, "pairwise", calibrated=False)
    bench.model(JUDGE, **says(prefer="A"))
    assert calibrate().code == 1


def test_a_later_fail_withdraws_trust_but_an_outage_or_the_cap_does_not(
    calibrate, bench, understudy
):
    calibrate()
    bench.model(JUDGE, json={"reason": "unclear"})
    ran = calibrate()
    assert (ran.code, "no verdict on 10 of 10" in ran.out, doubt()) == (4, True, None)

    bench.model(JUDGE, **says(score=1))
    before_usd = bench.upstream.billed_usd
    ran = understudy("calibrate", "helpful.yaml", "--max-cost", 0.003)
    assert (ran.code, "examples were skipped" in ran.out, doubt()) == (2, True, None)
    assert 0 < bench.upstream.billed_usd - before_usd <= 0.003

    assert (calibrate().code, bool(doubt())) == (1, True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rubric": " "}, "helpful.yaml:1: rubric is missing"),
        ({"version": 2}, "Upgrade Understudy"),
        ({"model": "lab/unknown"}, "no price for lab/unknown"),
        ({"model": {"model": JUDGE, "upstream": "local"}}, "model.upstream is 'local'"),
        ({"calibration": None}, "names no labelled examples"),
        ({"examples": [EXAMPLES[0] | {"label": 4}]}, "examples.jsonl:1: label is 4"),
        ({"examples": [EXAMPLES[0] | {"answer": ""}]}, "examples.jsonl:1: answer is missing"),
        ({"examples": [EXAMPLES[0] | {"input": None}]}, "examples.jsonl:1: input is null"),
        ({"type": "pairwise", "examples": [EXAMPLES[0] | {"reference": ""}]}, "reference is"),
    ],
)
def test_a_mistake_is_found_before_anything_is_paid_for(calibrate, bench, tmp_path, keys, message):
    write_judge(tmp_path, calibrated=False, **keys)
    ran = calibrate()
    assert (ran.code, bench.sent) == (3, [])
    assert message in ran.err


def test_it_needs_a_cap_and_overwrites_nothing_but_its_own_record(calibrate, bench, understudy):
    assert "--max-cost" in understudy("calibrate", "helpful.yaml").err
    Path("helpful.calibrated.json").write_text("mine")
    assert (calibrate().code, bench.sent) == (3, [])
    assert Path("helpful.calibrated.json").read_text() == "mine"


def test_labels_are_read_as_spreadsheets_save_them(tmp_path):
    rows = ["Labelled answers", "Input;Answer;Label", "q;a | b;0,75", "q;a;PASS", "q;a;25%", ";;"]
    (tmp_path / "set.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    judge = load_judge(write_judge(tmp_path, "Pass/Fail", calibrated=False, calibration="set.csv"))
    examples = load_examples(judge)
    assert [example.label for example in examples] == [0.75, 1, 0.25]
    assert examples[0].subject.answer[0].text == "a | b"


def test_the_maintenance_judges_record_is_what_the_simulator_gives(bench, understudy, tmp_path):
    folder = shutil.copytree(FIXTURES / "maintenance", tmp_path / "maintenance")
    committed = json.loads((folder / "judge.calibrated.json").read_text())["judges"]
    for name, model in load_document(folder / "scenario.yaml", Scenario).models.items():
        bench.upstream.set_model(name, model)
    both = "--model", "cast/judge", "--model", "thrift/flatterer"

    ran = understudy("calibrate", folder / "judge.yaml", "--max-cost", 1, "--json", *both)

    good, poor = json.loads(ran.out)["models"]
    assert (good["verdict"], poor["verdict"]) == ("pass", "fail")
    assert committed[good["fingerprint"]]["score"] == pytest.approx(good["score"])
