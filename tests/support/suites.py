"""A suite in `tmp_path` with simulated models behind it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.simulator import simulate

FIXTURES = Path(__file__).parents[2] / "fixtures" / "suites"
YES = [{"id": f"c{n}", "input": f"question {n}", "expected": "yes"} for n in range(1, 5)]


class Bench:
    def __init__(self, understudy, upstream):
        self._understudy = understudy
        self.upstream = upstream
        self.policy()

    def policy(self, **keys):
        upstreams = {"openrouter": {"base_url": self.upstream.base_url}}
        Path("understudy.yaml").write_text(
            json.dumps({"upstreams": upstreams, "routes": {}, **keys})
        )

    def suite(self, cases=YES, **keys):
        Path("cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
        defaults = {"scorers": {"right": "equals"}, "thresholds": {"min_pass_percent": 50}}
        Path("suite.yaml").write_text(json.dumps({"cases": "cases.jsonl", **defaults, **keys}))

    def model(self, name="a/one", **behaviour):
        self.upstream.set_model(name, behaviour)

    def eval(self, *arguments):
        return self._understudy("eval", "suite.yaml", *arguments)

    def live(self, *arguments):
        chosen = {"--model", "--route", "--resume"} & set(arguments)
        return self.eval("--max-cost", 5, *(() if chosen else ("--model", "a/one")), *arguments)

    def report(self, *arguments):
        ran = self.live("--json", *arguments)
        assert ran.out, ran.err
        return json.loads(ran.out)

    @property
    def sent(self):
        return [call.body for call in self.upstream.calls if call.method == "POST"]


def failed_checks(model):
    return [check["name"] for check in model["checks"] if check["verdict"] != "pass"]


@pytest.fixture
def bench(understudy, monkeypatch, tmp_path, empty_sqlite):
    """`a/one` answers "yes", which is right for every case of the default suite."""
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-or-v1-TESTONLY")
    # Migrating a new store and loading certificates would be most of a test's time.
    if not (tmp_path / "understudy.db").exists():
        shutil.copy(empty_sqlite, tmp_path)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    with simulate({"a/one": {"text": "yes"}}) as upstream:
        made = Bench(understudy, upstream)
        made.suite()
        yield made
