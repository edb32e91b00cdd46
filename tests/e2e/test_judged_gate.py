"""A candidate whose answers are well formed and wrong, from a user's first command to the last."""

import json

from tests.support.gateway import UPSTREAM_KEY, serve
from tests.support.judges import FAIR, JUDGE, write_judge
from tests.support.simulator import simulate, wait_until

MODELS = {"lab/old": {"text": "GOOD"}, "lab/new": {"text": "BAD"}, JUDGE: FAIR["pairwise"]}
ROUTE = {
    "primary": "lab/old",
    "shadow": {"candidates": ["lab/new"], "max_usd_per_day": 5},
    "gate": {"judges": ["helpful.yaml"], "suites": ["live.yaml"]},
}
SUITE = {
    "cases": "live.jsonl",
    "scorers": {"right": {"type": "equals", "value": "GOOD"}},
    "thresholds": {"min_pass_percent": 90},
}


def test_a_judge_and_a_suite_stop_a_wrong_candidate(tmp_path, understudy, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", UPSTREAM_KEY)
    write_judge(tmp_path, "pairwise", calibrated=False)
    (tmp_path / "live.yaml").write_text(json.dumps(SUITE))

    def gate(*flags):
        return understudy("gate", "desk", "lab/new", *flags)

    with (
        simulate(MODELS) as upstream,
        serve(tmp_path, upstream, {"desk": ROUTE}, flags=()) as gateway,
    ):
        for number in range(16):
            gateway.chat("desk", f"Question {number}, from ann.lee@posteo.de").raise_for_status()
        wait_until(lambda: json.loads(gate("--json").out)["pairs"] == 16, 30)
        assert "understudy calibrate helpful.yaml" in gate().out
        assert not upstream.calls_to(JUDGE)

        assert understudy("calibrate", "helpful.yaml", "--max-cost", 1).code == 0
        ran = gate("--timeout", 30, "--markdown")
        assert ran.code == 1
        assert "| judge:helpful | fail |" in ran.out and "A is wrong." in ran.out
        spend = {"route": "desk", "variant": "judge:helpful"}
        wait_until(lambda: gateway.metric("attempts_total", **spend) > 0)

        assert understudy("check").code == 3
        cases = understudy("samples", "export", "desk", "--as-cases").out
        (tmp_path / "live.jsonl").write_text(cases)
        assert understudy("check").code == 0
        run = "eval", "live.yaml", "--route", "desk", "--model", "lab/new", "--max-cost", 1
        assert understudy(*run).code == 1
        reason = gate().out.splitlines()[1]
        assert "by judge:helpful" in reason and "suite:live" in reason
        assert understudy("promote", "desk", "lab/new").code == 1

        unseen = [*upstream.calls_to(JUDGE), *upstream.calls_to("lab/new")]
        assert len(cases.splitlines()) == 16
        assert not any(b"posteo" in call.raw_body for call in unseen)
