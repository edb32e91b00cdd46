"""Which behaviour a call gets, what it costs, and what a mistake in the file says."""

import re
import signal
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random

import httpx
import pytest

from tests.support.simulator import simulate, wait_until
from understudy.gateway.simulator import Scenario, running
from understudy.gateway.simulator.behaviour import LatencySpread
from understudy.policies.config.documents import load_document


@pytest.fixture(scope="module")
def client():
    with httpx.Client(timeout=20) as http:
        yield http


@pytest.fixture
def post(client):
    def send(upstream, *texts, model="a/b", **more):
        messages = [{"role": "user", "content": text} for text in texts or ["Hi"]]
        body = {"model": model, "messages": messages}
        return client.post(f"{upstream.base_url}/chat/completions", json=body, **more)

    return send


def said(response):
    if response.is_error:
        return response.status_code
    return response.json()["choices"][0]["message"]["content"]


def test_shares_are_exact_in_each_hundred_and_follow_the_seed(post):
    model = {"text": "ok", "sometimes": [{"percent": 22, "text": ""}, {"percent": 3, "error": 503}]}

    def run(seed, calls):
        with simulate({"a/b": model}, seed=seed) as upstream:
            return [said(post(upstream)) for _ in range(calls)]

    answers = run(1, 200)
    assert Counter(answers[:100]) == Counter(answers[100:]) == {"ok": 75, "": 22, 503: 3}
    assert answers[:100] != answers[100:]
    assert run(1, 30) == answers[:30] != run(2, 30)


def test_the_first_matching_rule_chooses_the_reply(post):
    rules = [
        {"when": ["dragon", "GOLD"], "text": "The Hobbit"},
        {"when": "dragon", "text": "Earthsea"},
        {"when_anywhere": "house", "text": "Piranesi"},
    ]
    with simulate({"a/b": {"json": [], "rules": rules}}) as upstream:
        assert said(post(upstream, "Gold and a Dragon")) == "The Hobbit"
        assert said(post(upstream, [{"type": "text", "text": "a dragon"}])) == "Earthsea"
        assert said(post(upstream, "a dragon", "something else")) == "[]"
        assert said(post(upstream, "a house", "something else")) == "Piranesi"


def test_a_rules_own_shares_replace_the_models(post):
    rules = [{"when": "easy", "sometimes": []}, {"when": "hard", "text": "guess"}]
    model = {"text": "sure", "rules": rules, "sometimes": [{"percent": 100, "fault": "blank"}]}
    with simulate({"a/b": model}) as upstream:
        assert [said(post(upstream, text)) for text in ("easy", "hard")] == ["sure", None]


def test_a_script_fixes_the_first_calls_and_set_model_starts_afresh(post):
    model = {"text": "usual", "error": 500, "script": [429, "ok", {"json": [1]}, "blank", {}]}
    with simulate({"a/b": model}) as upstream:
        assert [said(post(upstream)) for _ in range(6)] == [429, "usual", "[1]", None, 500, 500]
        upstream.set_model("a/b", model)
        assert said(post(upstream)) == 429


def test_latency_has_the_stated_median_and_p95():
    random = Random(1)
    draws = [LatencySpread(median=400, p95=900).draw_ms(random) for _ in range(10_000)]
    percentiles = statistics.quantiles(draws, n=100)
    assert (percentiles[49], percentiles[94]) == pytest.approx((400, 900), rel=0.03)


def test_calls_are_recorded_and_billed_at_the_models_price(post):
    override = {"min_prompt_tokens": 100, "prompt": 10, "completion": 20}
    price = {"prompt": 1, "completion": 2, "request_usd": 0.5, "overrides": [override]}
    model = {"text": "12345678", "price": price}
    with simulate({"a/b": model, "a/own": {**model, "byok": True}}) as upstream:
        short = post(upstream, headers={"X-Title": "Books"}).json()["usage"]
        long = post(upstream, "x" * 1000).json()["usage"]
        own = post(upstream, model="a/own").json()["usage"]
        wait_until(lambda: upstream.open_calls == 0)

    assert short["cost"] == pytest.approx(0.5 + (short["prompt_tokens"] + 2 * 2) / 1e6)
    assert long["cost"] == pytest.approx(0.5 + (long["prompt_tokens"] * 10 + 2 * 20) / 1e6)
    assert (own["cost"], own["is_byok"]) == (0, True)
    own_usd = own["cost_details"]["upstream_inference_cost"]
    assert upstream.billed_usd == pytest.approx(short["cost"] + long["cost"] + own_usd)
    first, _ = upstream.calls_to("a/b")
    assert (first.finished, first.headers["x-title"]) == (True, "Books")
    assert first.body["messages"][0]["content"] == "Hi"


def test_only_the_latest_calls_are_kept(post):
    with running(keep_calls=2) as upstream:
        for model in ("a/1", "a/2", "a/3"):
            post(upstream, model=model)
        assert [call.model for call in upstream.calls] == ["a/2", "a/3"]
        assert upstream.total_calls == 3


def test_the_catalog_lists_prices_per_token(client):
    override = {"min_prompt_tokens": 9, "prompt": 100, "completion": 0}
    dear = {"provider": "Dear", "price": {"prompt": 3, "completion": 15, "overrides": [override]}}
    models = {
        "a/b:free": {"price": {"prompt": 0.075, "completion": 0}, "other_endpoints": [dear]},
        "openrouter/auto": {"price": "unknown"},
    }
    with simulate(models, api_key="key") as upstream:
        listed = client.get(f"{upstream.base_url}/models").json()["data"]
        found = client.get(f"{upstream.base_url}/models/a/b:free/endpoints").json()["data"]
        assert client.get(f"{upstream.base_url}/models/no/such/endpoints").status_code == 404
    assert [model["pricing"] for model in listed] == [
        {"prompt": "0.000000075", "completion": "0"},
        {"prompt": "-1", "completion": "-1"},
    ]
    assert found["endpoints"][1]["pricing"]["overrides"] == [
        {"min_prompt_tokens": 9, "prompt": "0.0001", "completion": "0"}
    ]


def test_the_scenario_in_the_docs_does_what_they_say(post, tmp_path):
    page = (Path(__file__).parents[3] / "docs/simulator.md").read_text()
    (tmp_path / "s.yaml").write_text(re.search(r"```yaml\n(seed.*?)```", page, re.DOTALL)[1])
    with running(load_document(tmp_path / "s.yaml", Scenario)) as upstream:
        key = {"authorization": "Bearer sk-or-v1-simulated"}
        assert said(post(upstream, model="any/other")) == 401
        assert "simulated" in said(post(upstream, model="any/other", headers=key))


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("latancy_ms: 5", "Did you mean latency_ms?"),
        ("latency_ms: {median: 9, p95: 1}", "p95 needs a median"),
        ("latency_ms: true", "latency_ms is True"),
        ("fault: stal", "'stall'"),
        ("error: 200", "greater than or equal to 400"),
        ("{text: a, json: 1}", "json is given together with text"),
        ("{fault: blank, midway: true}", "midway needs an error"),
        ("sometimes: [{percent: 60}, {percent: 60%}]", "adds up to 120 percent"),
        ("rules: [{text: a}]", "has no condition"),
        ("raw: {file: gone.json}", "gone.json: No such file"),
    ],
)
def test_a_mistake_names_its_line_and_exits_3(understudy, tmp_path, line, complaint):
    (tmp_path / "s.yaml").write_text(f"models:\n  a/b:\n    {line}\n")
    # Were the file accepted, this port would be refused rather than served for ever.
    ran = understudy("simulate", "s.yaml", "--port", 70000)
    assert ran.code == 3
    assert re.match(r"s\.yaml:[23]: models\.a/b", ran.err)
    assert complaint in ran.err


def test_a_port_in_use_exits_3(understudy):
    with simulate() as upstream:
        ran = understudy("simulate", "--port", httpx.URL(upstream.base_url).port)
    assert ran.code == 3
    assert "Choose another --host or --port" in ran.err


def test_the_command_answers_any_model_until_it_is_stopped(client):
    command = [sys.executable, "-m", "understudy.gateway", "simulate", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            answer = client.post(f"{url}/responses", json={"model": "x/y", "input": "Hi"})
        finally:
            process.send_signal(signal.SIGTERM)
    assert "simulated answer from x/y" in answer.text
    assert process.returncode == 0
