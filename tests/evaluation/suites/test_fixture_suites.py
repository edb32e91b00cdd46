"""The suites in fixtures/, live on the simulator and replayed, and the workflow that ships."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.suites import FIXTURES, failed_checks
from understudy.gateway.simulator import Scenario, running
from understudy.policies.config.documents import load_document

WORKFLOW = YAML(typ="safe").load(FIXTURES.parents[1] / "deploy" / "github" / "model-gate.yml")
REGRESSIONS = {
    "books": ("thrift/quiet", ["empty"]),
    "triage": ("thrift/hasty", ["critical"]),
    "maintenance": ("thrift/careless", ["passed", "score:invents_no_number"]),
}


@pytest.fixture
def copied(tmp_path):
    shutil.copytree(FIXTURES, tmp_path / "fixtures" / "suites")
    return tmp_path / "fixtures" / "suites"


def point_at(upstream, folder, policy):
    text = (folder / "understudy.yaml").read_text()
    policy.write_text(text.replace("http://127.0.0.1:8081/api/v1", upstream.base_url))


@pytest.mark.parametrize("name", REGRESSIONS)
def test_the_simulator_and_the_recordings_agree(understudy, copied, monkeypatch, name):
    folder, (worse, checks) = copied / name, REGRESSIONS[name]
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-or-v1-TESTONLY")

    def run(*arguments):
        ran = understudy("eval", folder / "suite.yaml", "--json", *arguments)
        return ran.code, json.loads(ran.out)["models"]

    def scores(model):
        return [result["scores"] for result in model["results"]]

    code, [good] = run("--replay", folder / "recordings" / "baseline.jsonl")
    assert code == 0
    code, [bad] = run("--replay", folder / "recordings" / "regressed.jsonl")
    assert (code, failed_checks(bad)) == (1, checks)

    with running(load_document(folder / "scenario.yaml", Scenario)) as upstream:
        point_at(upstream, folder, Path("understudy.yaml"))
        _, live = run("--model", "acme/steady", "--model", worse, "--max-cost", 1)
    assert [scores(model) for model in live] == [scores(good), scores(bad)]

    if name == "books":
        assert bad["scorecard"]["scores"]["first"] == good["scorecard"]["scores"]["first"]
        assert (bad["scorecard"]["empty"]["count"], bad["scorecard"]["empty"]["of"]) == (2, 14)


def commands(job):
    steps = WORKFLOW["jobs"][job]["steps"]
    return [step["run"] for step in steps if "run" in step and step.get("id") != "install"]


def run_step(command, folder, **variables):
    runner = {"RUNNER_TEMP": str(folder), "GITHUB_STEP_SUMMARY": str(folder / "summary.md")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | WORKFLOW["env"] | runner | {"PATH": path} | variables
    return subprocess.run(["bash", "-e", "-c", command], cwd=folder, env=env).returncode


def test_the_workflows_own_commands(copied, tmp_path):
    passes, proves = commands("replay")
    assert (run_step(passes, tmp_path), run_step(proves, tmp_path)) == (0, 0)
    assert "**PASS" in (tmp_path / "summary.md").read_text()
    assert (tmp_path / "junit.xml").exists()

    for proves_nothing in (WORKFLOW["env"]["RECORDING"], "gone.jsonl"):
        assert run_step(proves, tmp_path, REGRESSED_RECORDING=proves_nothing) == 1


def test_the_workflows_live_command(copied, tmp_path):
    folder, [command] = copied / "books", commands("live")
    # A loaded machine is slower than the baseline's.
    with (folder / "suite.yaml").open("a") as suite:
        suite.write("thresholds: {max_p95_ms: 60000}\n")
    with running(load_document(folder / "scenario.yaml", Scenario)) as upstream:
        point_at(upstream, folder, tmp_path / "understudy.yaml")
        assert run_step(command, tmp_path, OPENROUTER_API_KEY="sk-or-v1-TESTONLY") == 0
