import json
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.programs import require
from tests.support.simulator import wait_until
from tests.support.suites import YES


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def scored_by(bench, body):
    write("score.py", f"def score(case, text):\n    {body}\n")
    bench.suite(scorers={"mine": {"type": "custom", "hook": {"python": "score.py:score"}}})


@pytest.mark.parametrize("target", ["gateway.prompts:build", "gateway/prompts.py:build"])
def test_the_applications_modules_win_over_ours(bench, target):
    write("gateway/__init__.py", "")
    write("policies/tone.py", "TONE = 'kind'")
    write("evaluation.py", "LENGTH = 'brief'")
    write("requests.py", "END = '.'")
    write(
        "gateway/prompts.py",
        "import evaluation, requests\nfrom policies.tone import TONE\nprint('starting up')\n"
        "async def build(case):\n"
        "    return f'Be {TONE} and {evaluation.LENGTH}: ' + case['input'] + requests.END\n",
    )
    bench.suite(YES[:1], request={"hook": {"python": target}})

    assert bench.live().code == 0
    assert bench.sent[0]["messages"][0]["content"] == "Be kind and brief: question 1."


def test_a_node_command_builds_the_request_and_scores(bench):
    require(shutil.which("node"), "Node")
    write(
        "hooks.mjs",
        """import { createInterface } from "node:readline";
        for await (const line of createInterface({ input: process.stdin })) {
          const q = JSON.parse(line);
          const messages = [{ role: "user", content: q.case.input + " 日本" }];
          const request = { messages, seed: 7 };
          console.log(JSON.stringify("text" in q ? q.text === q.case.expected : request));
        }""",
    )
    hook = {"command": "node hooks.mjs"}
    bench.suite(request={"hook": hook}, scorers={"mine": {"type": "custom", "hook": hook}})

    assert bench.report()["models"][0]["scorecard"]["passed"]["count"] == 4
    assert {(body["seed"], body["messages"][0]["content"][-2:]) for body in bench.sent} == {
        (7, "日本")
    }


@pytest.mark.parametrize(
    ("program", "says"),
    [
        ("raise KeyError('ticket')", "KeyError: 'ticket'"),
        (
            "print('Listening on 3000')",
            "printed 'Listening on 3000' for case c1, which is not JSON",
        ),
        ("input(); print('\"once\"')", "ended without answering for case c2"),
        ('for _ in sys.stdin: print(\'"a"\\n"b"\', flush=True)', "one line too many"),
        ("for _ in sys.stdin: print(7, flush=True)", "gave 7 for case c1. Return a request"),
    ],
)
def test_a_hook_that_misbehaves_is_named_before_any_call(bench, program, says):
    bench.suite(request={"hook": {"command": [sys.executable, "-c", f"import sys\n{program}"]}})
    ran = bench.live()
    assert (ran.code, bench.sent) == (3, [])
    assert says in ran.err


def test_a_hook_that_hangs_is_ended_with_its_children(bench):
    command = ["sh", "-c", "sleep 60 & echo $! > child; wait"]
    bench.suite(request={"hook": {"command": command, "timeout_ms": 900}})

    assert "gave no answer for case c1 within 900 ms" in bench.live().err

    def has_ended():
        try:
            return psutil.Process(int(Path("child").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)


def test_a_missing_program_is_named(bench):
    bench.suite(request={"hook": {"command": "no-such-program x"}})
    assert "no-such-program: No such file" in bench.live().err


def test_a_scorers_four_results(bench):
    results = {"c1": True, "c2": {"score": 0.5, "note": "half"}, "c3": None, "c4": {"error": "?"}}
    scored_by(bench, f"return {results}[case['id']]")

    ran = bench.live("--json")

    [model] = json.loads(ran.out)["models"]
    statuses = [result["status"] for result in model["results"]]
    assert statuses == ["passed", "missed", "not_applicable", "error"]
    mine = model["scorecard"]["scores"]["mine"]
    assert [mine[key] for key in ("count", "of", "errors", "not_applicable")] == [1.5, 3, 1, 1]
    # 1 of 3 passed, and 2 of 3 might have: neither side of the 50% floor is shown.
    assert ran.code == 4


@pytest.mark.parametrize(
    ("body", "says"), [("return None", "applies to no case"), ("return 7", "a score from 0 to 1")]
)
def test_a_scorer_that_gives_no_score_is_an_error(bench, body, says):
    scored_by(bench, body)
    ran = bench.live()
    assert ran.code == 3
    assert says in ran.err


def test_editing_a_scorers_code_voids_the_baseline(bench):
    scored_by(bench, "return text == 'yes'")
    bench.live("--save-baseline")
    scored_by(bench, "return True")
    assert "scoring changed: scorers.mine" in bench.live().err


def test_the_resolver_is_asked_once_about_what_the_snapshot_lacks(bench):
    write("known.csv", "id,title\nb1,Émma\n")
    write(
        "ids.py",
        "def find(item):\n    print(item, file=open('asked', 'a'))\n    return 'b2'\n",
    )
    bench.model(json=[{"title": "emma!"}, {"title": "Dune", "why": "Sand."}])
    bench.suite(
        [case | {"expected": "b2"} for case in YES],
        resolver={"snapshot": "known.csv", "match": "title", "hook": {"python": "ids:find"}},
        scorers={"rank": {"type": "ranking", "metric": "mrr"}},
    )

    for _ in range(2):
        assert bench.report()["models"][0]["scorecard"]["scores"]["rank"]["percent"] == 50
    assert Path("asked").read_text() == "{'title': 'Dune'}\n"


def test_a_label_that_the_snapshot_lacks_is_an_error(bench):
    write("known.csv", "id,title\nb1,Emma\n")
    bench.suite(resolver={"snapshot": "known.csv", "match": "title"}, scorers={"r": "ranking"})
    assert "cases.jsonl:1: expected is 'yes'. known.csv has no id 'yes'" in bench.live().err

    bench.suite(
        resolver={"snapshot": "known.csv", "match": ["title", "by"]}, scorers={"r": "ranking"}
    )
    assert "known.csv: no row has by" in bench.live().err


def test_the_report_says_when_nothing_resolved(bench):
    write("known.csv", "id,title\nyes,Emma\n")
    bench.suite(resolver={"snapshot": "known.csv", "match": "title"}, scorers={"r": "ranking"})

    bench.model(json=[{"name": "Emma"}])
    assert "named for r resolved to an id" in " ".join(bench.live().out.split())
    bench.model(json=[{"title": "Emma"}])
    assert "resolved" not in bench.live().out
