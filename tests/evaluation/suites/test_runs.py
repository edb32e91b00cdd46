"""Verdicts, the cap, tapes and baselines, through the command."""

import json
from pathlib import Path

import pytest

from tests.support.suites import YES, failed_checks
from understudy.policies.config.services import OPENROUTER_DEFAULTS

MANY = [{"id": f"c{n}", "input": f"question {n}.", "expected": "yes"} for n in range(20)]


def wrong_on(*numbers, **behaviour):
    rules = [{"when": f"question {n}", **(behaviour or {"text": "no"})} for n in numbers]
    return {"text": "yes", "rules": rules}


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_a_suite_needs_no_policy(bench, monkeypatch):
    Path("understudy.db").unlink()
    Path("understudy.yaml").unlink()
    monkeypatch.setitem(OPENROUTER_DEFAULTS, "base_url", bench.upstream.base_url)

    assert bench.live().code == 0
    assert not Path("understudy.db").exists()

    monkeypatch.delenv("OPENROUTER_API_KEY")
    assert "OPENROUTER_API_KEY is not set" in bench.live().err


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("--model a/one", "Add --max-cost"),
        ("--max-cost 1", "No model is named"),
        ("--model a/one --max-cost nan", "--max-cost is nan"),
        ("--model a/one --max-cost 1 --trials 0", "--trials is 0"),
        ("--model a/one --model a/typo --max-cost 1", "no price for a/typo"),
        ("--model mini --max-cost 1", "neither a variant"),
        ("--route books --max-cost 1", "route 'books'"),
        ("--model a/one --max-cost 1 --case c9", "has no case 'c9'"),
        ("--model a/one --max-cost 1 --record cases.jsonl", "is not a recording"),
        ("--model a/one --max-cost 1 --case c1 --save-baseline", "needs every case"),
        ("--model a/one --max-cost 1 --policy gone.yaml", "gone.yaml: no such file"),
        ("--replay cases.jsonl", "is not an 'understudy recording'"),
    ],
)
def test_bad_usage_is_refused_before_any_call(bench, arguments, says):
    ran = bench.eval(*arguments.split())
    assert (ran.code, bench.sent) == (3, [])
    assert says in ran.err


def test_a_schema_that_strict_mode_rejects_costs_nothing(bench):
    Path("schema.json").write_text('{"type": "object", "properties": {"a": {"type": "array"}}}')
    bench.suite(request={"response_schema_file": "schema.json"})

    for ran in (bench.live(), bench.eval("--validate")):
        assert (ran.code, bench.sent) == (3, [])
        assert "#: required leaves out a" in ran.err
        assert "#/properties/a: an array needs" in ran.err


def test_validate_spends_nothing_and_counts_labels(bench):
    bench.suite([*YES, {"input": "no label yet"}])
    ran = bench.eval("--validate", "--json")
    assert json.loads(ran.out)["scorers"] == {"right": 4}
    assert (ran.code, bench.upstream.total_calls) == (0, 0)


@pytest.mark.parametrize(
    ("scorer", "says"),
    [
        ({"type": "equals", "expected": "lable"}, "scorers.right applies to no case"),
        ({"type": "equals", "critical": "urgnet"}, "critical is true of no case"),
        ({"type": "equals", "critical": "a = b"}, "scorers.right.critical is 'a = b'. It is not"),
        ({"type": "equal"}, "suite.yaml:1: scorers.right.type is 'equal'. Did you mean equals?"),
        ({"type": "equals", "feild": "a"}, "scorers.right.feild is not a known key"),
        ({"type": "range"}, "cases.jsonl:1: expected is 'yes'. Give a number"),
        ({"type": "measure", "of": "words"}, "none that can pass or miss"),
    ],
)
def test_a_scorer_that_could_check_nothing_is_an_error(bench, scorer, says):
    bench.suite(scorers={"right": scorer})
    ran = bench.eval("--validate")
    assert ran.code == 3
    assert says in ran.err


def test_scores_with_nothing_to_hold_them_to_are_no_pass(bench):
    bench.suite(thresholds={})
    bench.model(text="no")
    ran = bench.live()
    assert ran.code == 4
    assert "INCONCLUSIVE on scores: nothing to hold them to. Use --save-baseline" in ran.out
    assert bench.live("--report-only").code == 0
    assert bench.report("--report-only")["verdict"] is None


def test_a_failed_call_is_a_miss_and_a_case_with_no_label_leaves_the_count(bench):
    bench.suite([*YES, {"input": "no label"}])
    bench.model(**wrong_on(1, error=400))

    [model] = bench.report()["models"]

    right = model["scorecard"]["scores"]["right"]
    assert (right["count"], right["of"], right["not_applicable"]) == (3, 4, 1)
    assert failed_checks(model) == ["failed_calls"]


def test_silence_does_not_pass_a_scorer_that_only_forbids(bench):
    bench.suite(scorers={"polite": {"type": "forbids", "value": "idiot"}})
    bench.model(fault="blank")
    assert bench.report()["models"][0]["scorecard"]["scores"]["polite"]["count"] == 0


def test_a_passing_fault_is_retried_and_a_timeout_is_not(bench):
    bench.suite(YES[:1])
    bench.model(text="yes", script=[503])
    assert (bench.live().code, len(bench.sent)) == (0, 2)

    bench.suite(YES[:1], timeout_ms=50)
    bench.model(fault="stall")
    assert bench.report()["models"][0]["results"][0]["outcome"] == "timeout"
    assert len(bench.sent) <= 3


def test_a_refused_key_is_no_fault_of_the_model(bench):
    bench.model(error={"status": 401, "message": "Bad key sk-or-v1-TESTONLY"})
    ran = bench.live()
    assert ran.code == 3
    assert "Check the key" in ran.err
    assert "TESTONLY" not in ran.err


def test_the_cap_stops_a_run_which_is_then_no_score_and_resumes(bench):
    bench.suite(MANY)
    bench.model(text="yes", price={"prompt": 0, "completion": 0, "request_usd": 0.01})

    ran = bench.eval(
        *("--model", "a/one", "--max-cost", 0.1, "--json", "--save-baseline", "--record", "r.jsonl")
    )

    report = json.loads(ran.out)
    assert (ran.code, report["models"], report["verdict"]) == (2, [], None)
    assert 0 < bench.upstream.billed_usd <= 0.1
    assert report["stopped"]["skipped_cases"] == 20 - len(bench.sent)
    assert not Path("suite.baseline.json").exists()
    assert not Path("r.jsonl").exists()

    with Path(report["run_file"]).open("a") as killed_while_writing:
        killed_while_writing.write('\n{"slot":["c19","a/o')
    resumed = bench.report("--resume", report["run_file"])
    assert (resumed["verdict"], resumed["run_id"]) == ("pass", report["run_id"])
    assert len(bench.sent) == 20
    assert resumed["models"][0]["scorecard"]["cost_usd"] == pytest.approx(0.2)
    assert bench.eval("--rescore", report["run_file"]).code == 0


def test_a_saved_run_is_rescored_for_nothing(bench):
    run_file = bench.report()["run_file"]
    edit("cases.jsonl", '"yes"', '"no"')
    assert (bench.eval("--rescore", run_file).code, len(bench.sent)) == (1, 4)

    edit("cases.jsonl", "question 2", "another question")
    assert bench.eval("--rescore", run_file, "--max-cost", 1).code == 3
    assert len(bench.sent) == 4


def test_a_replay_needs_no_key_and_refuses_a_different_request(bench, monkeypatch):
    live = bench.report("--record", "r.jsonl", "--trials", 2)
    monkeypatch.delenv("OPENROUTER_API_KEY")

    replayed = json.loads(bench.eval("--replay", "r.jsonl", "--json").out)
    assert replayed["models"] == live["models"]
    assert (replayed["spent_usd"], len(bench.sent)) == (0, 8)
    assert "question" not in Path("r.jsonl").read_text()

    bench.suite(request={"params": {"temperature": 0}})
    ran = bench.eval("--replay", "r.jsonl")
    assert ran.code == 3
    assert "a different request. In case c1 for a/one, temperature changed" in ran.err

    bench.suite([*YES, {"id": "new", "input": "more"}])
    assert "no reply to case new" in bench.eval("--replay", "r.jsonl").err
    assert bench.live("--resume", "r.jsonl").code == 3


def test_a_replay_sees_an_edit_to_a_variants_prompt(bench):
    Path("prompt.txt").write_text("Be brief.")
    mini = {"model": "a/one", "system_prompt_file": "prompt.txt"}
    bench.policy(routes={"r": {"primary": "mini", "variants": {"mini": mini}}})
    bench.live("--model", "mini", "--record", "r.jsonl")
    assert bench.sent[0]["messages"][0]["content"] == "Be brief."

    Path("prompt.txt").write_text("Be thorough.")
    assert "messages changed" in bench.eval("--replay", "r.jsonl").err


def test_files_from_a_newer_release_are_refused(bench):
    run_file = bench.report("--record", "r.jsonl", "--save-baseline")["run_file"]
    for file, arguments in (
        ("r.jsonl", ["--replay", "r.jsonl"]),
        (run_file, ["--rescore", run_file]),
        ("suite.baseline.json", ["--validate"]),
    ):
        text = Path(file).read_text().replace('"version": 1', '"version":1')
        Path(file).write_text(text.replace('"version":1', '"version":2'))
        ran = bench.eval(*arguments)
        assert ran.code == 3
        assert f"{file}: was written by a newer release" in ran.err


@pytest.mark.parametrize(
    ("behaviour", "checks"),
    [
        (wrong_on("1."), []),
        (wrong_on("1.", "2."), ["passed", "score:right"]),
        (wrong_on("0."), ["critical"]),
        (wrong_on("1.", error=400), ["failed_calls"]),
    ],
)
def test_what_fails_against_a_baseline(bench, behaviour, checks):
    cases = [MANY[0] | {"critical": True}, *MANY[1:]]
    bench.suite(cases, thresholds={"max_p95_ms": 60_000})
    assert bench.live("--save-baseline").code == 0
    bench.model(**behaviour)

    ran = bench.live("--json")

    assert failed_checks(json.loads(ran.out)["models"][0]) == checks
    assert ran.code == bool(checks)


def test_a_slower_model_fails_on_p95(bench):
    bench.live("--save-baseline", "--record", "r.jsonl")
    edit("r.jsonl", '"latency_ms":', '"latency_ms":9000')
    report = json.loads(bench.eval("--replay", "r.jsonl", "--json").out)
    assert failed_checks(report["models"][0]) == ["p95"]


@pytest.mark.parametrize(
    ("change", "arguments", "says"),
    [
        ({"cases": YES[1:]}, [], "cases removed: c1"),
        ({"cases": [*YES[:3], YES[3] | {"expected": "no"}]}, [], "cases changed: c4"),
        ({"scorers": {"right": "contains"}}, [], "scoring changed: scorers.right"),
        ({"answer": {"requires": "a"}}, [], "scoring added: answer.requires"),
        ({"baseline": "gone.json"}, [], "no such baseline"),
        ({}, ["--case", "c1"], "1 of the suite's 4 cases cannot be compared"),
    ],
)
def test_a_baseline_refuses_any_other_set(bench, change, arguments, says):
    bench.live("--save-baseline")
    bench.suite(**change)

    ran = bench.live(*arguments)

    assert (ran.code, len(bench.sent)) == (3, 4)
    assert says in ran.err
    assert bench.live(*arguments, "--report-only").code == 0


def test_a_baseline_outlives_a_new_prompt_order_and_thresholds(bench):
    bench.live("--save-baseline")
    scorers = {"right": {"type": "equals", "min_percent": 90, "normalize": False}}
    bench.suite(YES[::-1], request={"system": "New."}, scorers=scorers, thresholds={})
    assert bench.eval("--validate").code == 0


def test_a_run_with_failed_calls_is_no_baseline(bench):
    bench.model(**wrong_on(1, error=400))
    assert bench.live("--save-baseline", "--report-only").code == 4
    assert not Path("suite.baseline.json").exists()


def test_a_bake_off_names_the_best_and_what_to_suspect(bench):
    bench.suite([case | {"tags": "odd" if n % 2 else "even"} for n, case in enumerate(YES, 1)])
    bench.model("a/one", **wrong_on(1))
    bench.model("a/two", **wrong_on(1), price={"prompt": 9, "completion": 9})
    unsure = {"when": "question 2", "sometimes": [{"percent": 50, "text": "no"}]}
    bench.model("b/three", text="yes", rules=[*wrong_on(1)["rules"], unsure])
    bench.model("c/four", text="no")
    fallback = ["a/one", "b/three", "c/four"]
    bench.policy(routes={"r": {"primary": "a/two", "fallback": fallback}})

    report = bench.report("--route", "r", "--trials", 10, "--concurrency", 1)

    models = {model["name"]: model for model in report["models"]}
    assert list(models) == ["a/two", *fallback]
    assert (report["best"], report["best_fallback"]) == ("a/one", "b/three")
    assert report["missed_by_all"] == ["c1"]
    assert [model["unstable"] for model in models.values()] == [[], [], ["c2"], []]
    assert models["a/one"]["by_tag"]["odd"]["passed"]["percent"] == 50
    # Ten trials of four cases are four observations: Wilson's interval for 3 of 4.
    assert models["a/one"]["scorecard"]["passed"]["interval"] == [30.06, 95.44]


@pytest.mark.parametrize("answer", [{"requires": "books"}, {"empty_if": r"\[\]"}])
def test_a_route_lends_its_rule_for_empty(bench, answer):
    bench.suite(scorers={"answers": "answers"})
    bench.model(json={"books": []})
    bench.policy(routes={"r": {"primary": "a/one", "answer": answer}})
    assert bench.live().code == 0
    assert "empty" in failed_checks(bench.report("--route", "r")["models"][0])


def test_an_answer_cut_by_the_suites_own_limit_is_pointed_out(bench):
    bench.suite(max_output_tokens=16)
    bench.model(text="yes " * 100)
    assert "max_output_tokens cut 4 of a/one's answers" in bench.live().out


def test_a_case_from_a_sample_keeps_its_headers_and_its_presets_privacy(bench):
    beta = {"anthropic-beta": "context-1m-2025-08-07"}
    request = {"preset": "unread", "messages": [{"role": "user", "content": "Hi"}]}
    sampled = {"request": request, "request_headers": beta, "observed": {"outcome": "ok"}}
    bench.suite([{"id": "live", "expected": "yes", **sampled}])

    bench.live()

    [call] = bench.upstream.calls_to("a/one")
    assert call.body["provider"] == {"zdr": True, "data_collection": "deny"}
    assert (beta | {"x-openrouter-cache": "false"}).items() <= call.headers.items()


def test_a_number_in_quotes_is_sent_as_a_number(bench):
    bench.suite(request={"params": {"temperature": "0.2"}})
    bench.model(text="yes")

    bench.report()

    assert bench.upstream.calls_to("a/one")[0].body["temperature"] == 0.2
