"""Reproduces the figures of a published eval: mcknx/llm-eval-harness, at 0e6ec92."""

import json
from pathlib import Path

import pytest

from tests.support.suites import failed_checks
from understudy.evaluation.scoring.scorers.base import PASSED, Scorer, could_not_score, missed
from understudy.evaluation.scoring.scorers.registry import SCORERS
from understudy.policies.routing import Variant

FIELDS = ("category", "priority", "order_id")
BUILT_IN = {
    "parses": {"type": "json_schema", "schema_file": "object.json"},
    **{name: {"type": "equals", "field": name, "expected": f"expect.{name}"} for name in FIELDS},
    # The one reply that the published judge rejects is the one that makes a promise.
    "reply": {"type": "forbids", "field": "reply", "value": "guaranteed"},
}
BUILT_IN["priority"]["critical"] = "expect.priority == 'urgent'"
JUDGE = Variant("t/judge", "t/judge")


def exact_reply(text, usage):
    tokens = dict(zip(("prompt_tokens", "completion_tokens"), usage, strict=True))
    choice = {"message": {"content": text}, "finish_reason": "stop"}
    return {"raw": {"body": json.dumps({"choices": [choice], "usage": tokens})}}


@pytest.fixture
def triage(bench, shared_data):
    """Serves a published recording as the model `t/NAME`, with its judge as `t/judge`."""
    folder = shared_data / "triage"
    cases = json.loads((folder / "dataset.json").read_text())
    saved = json.loads((folder / "baseline-score.json").read_text())
    price = {"prompt": 4, "completion": 20}
    Path("object.json").write_text('{"type": "object"}')

    def run(name, *arguments, scorers=BUILT_IN, mended=()):
        recorded = json.loads((folder / "recordings" / f"{name}.json").read_text())
        baseline = json.loads((folder / "recordings" / "baseline.json").read_text())
        answers, verdicts = [], []
        for case in cases:
            reply, when = (
                (baseline if case["id"] in mended else recorded)[case["id"]],
                case["ticket"],
            )
            answers.append({"when": when, **exact_reply(reply["output"], reply["usage"])})
            verdicts.append({"when": when, **exact_reply(json.dumps(reply["judge"]), (300, 40))})
        bench.model(f"t/{name}", price=price, rules=answers)
        bench.model("t/judge", price=price, rules=verdicts)
        request = {"user": "{{ticket}}", "params": {"response_format": {"type": "json_object"}}}
        thresholds = {"tolerance_points": saved["tolerance"] * 100, "max_p95_ms": 60_000}
        bench.suite(cases, request=request, scorers=scorers, thresholds=thresholds)
        return bench.report("--model", f"t/{name}", *arguments)["models"][0]

    return run


def failing(model):
    return " ".join(result["case"] for result in model["results"] if result["status"] != "passed")


def judged_cost_usd(model):
    """With one judge call of 300 + 40 tokens for each output that parses."""
    card = model["scorecard"]
    return card["cost_usd"] + card["scores"]["parses"]["count"] * (300 * 4 + 40 * 20) / 1e6


def test_built_in_scorers_give_every_figure(triage):
    baseline = triage("baseline", "--save-baseline")
    card = baseline["scorecard"]
    assert (card["passed"]["count"], card["passed"]["of"], failing(baseline)) == (19, 20, "t15")
    assert (card["critical_misses"], baseline["verdict"]) == ([], "pass")
    assert judged_cost_usd(baseline) == pytest.approx(0.12412)

    regressed = triage("regressed")
    card = regressed["scorecard"]
    assert (card["passed"]["count"], failing(regressed)) == (14, "t04 t08 t10 t12 t14 t15")
    assert (card["critical_misses"], regressed["verdict"]) == (["t04", "t14"], "fail")
    assert judged_cost_usd(regressed) == pytest.approx(0.12212)
    percents = {name: rate["percent"] for name, rate in card["scores"].items()}
    assert percents == {"parses": 95, "category": 90, "priority": 85, "order_id": 90, "reply": 90}


def test_18_of_20_sits_on_the_floor_and_passes(triage):
    triage("baseline", "--save-baseline")

    on_floor = triage("regressed", mended=("t04", "t08", "t10", "t14"))
    assert (on_floor["scorecard"]["passed"]["count"], on_floor["verdict"]) == (18, "pass")

    below = triage("regressed", mended=("t04", "t12", "t14"))
    assert (below["scorecard"]["passed"]["count"], failed_checks(below)) == (17, ["passed"])


class AsksAModel(Scorer):
    def variants(self):
        return [JUDGE]

    async def score(self, transcript, services):
        question = {"role": "user", "content": transcript.case.get("ticket")}
        answer = await services.call(JUDGE, {"messages": [question]})
        if answer.failure:
            return could_not_score(answer.failure.message)
        verdict = json.loads(answer.text)
        return PASSED if verdict["pass"] else missed(verdict["reason"])


def test_a_scorers_own_calls_are_metered_and_recorded(triage, bench, monkeypatch):
    monkeypatch.setitem(SCORERS, "asks_a_model", AsksAModel)

    model = triage("regressed", "--record", "r.jsonl", scorers=BUILT_IN | {"reply": "asks_a_model"})

    card = model["scorecard"]
    assert card["cost_usd"] + card["scoring_cost_usd"] == pytest.approx(0.12212)
    assert (card["scores"]["reply"]["percent"], len(bench.sent)) == (90, 39)
    assert json.loads(bench.eval("--replay", "r.jsonl", "--json").out)["models"] == [model]
    assert len(bench.sent) == 39
