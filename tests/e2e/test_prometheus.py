"""A real Prometheus, with the shipped rules, scrapes a real gateway on which a model goes blank."""

import json
import math
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from ruamel.yaml import YAML

from tests.support.gateway import serve
from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.simulator import simulate, wait_until

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus/rules.yml"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/understudy.json").read_text())
# What Grafana would put in.
VARIABLES = {
    "job": "understudy",
    "route": ".+",
    "window": "1h",
    "__range": "1d",
    "__interval": "15m",
}
ROUTES = {
    "books": {
        "primary": "a/first",
        "fallback": ["b/second"],
        "alerts": {"normal_empty_percent": 2},
    },
    "trial": {
        "primary": "b/second",
        "split": {"d/held": 10},
        "shadow": {"candidates": ["c/third"], "max_usd_per_day": 5},
    },
}


@contextmanager
def run_prometheus(folder, target):
    program = require(shutil.which("prometheus"), "Prometheus")
    config = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "500ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [
            {"job_name": "understudy", "static_configs": [{"targets": [target]}]},
        ],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/series",
        f"--web.listen-address={address}",
    ]
    with (
        (folder / "prometheus.log").open("wb") as log,
        subprocess.Popen([program, *flags], stderr=log) as process,
        httpx.Client(base_url=f"http://{address}/api/v1") as client,
    ):
        try:
            yield client
        finally:
            process.kill()


def query(prometheus, expression):
    reply = prometheus.post("/query", data={"query": expression})
    assert reply.status_code != 400, reply.text
    found = reply.raise_for_status().json()["data"]["result"]
    return [each for each in found if not math.isnan(float(each["value"][1]))]


def is_scraping(prometheus):
    with suppress(httpx.HTTPError):
        return query(prometheus, "up == 1")


def wait_for_data(prometheus, expressions, ask_again=lambda: None):
    missing = list(expressions)

    def have_data():
        ask_again()
        missing[:] = [each for each in missing if not query(prometheus, each)]
        return not missing

    with suppress(AssertionError):
        wait_until(have_data, 30)
    assert not missing, "\n".join(["No data from:", *missing])


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    with (
        simulate() as upstream,
        serve(folder, upstream, ROUTES, flags=()) as gateway,
        run_prometheus(folder, gateway.admin_url.removeprefix("http://")) as prometheus,
    ):
        forced = gateway.run("promote", "trial", "c/third", "--force", "--reason=a test")
        assert forced.returncode == 0, forced.stderr
        wait_until(lambda: is_scraping(prometheus), 30)
        yield upstream, gateway, prometheus


def test_a_spike_that_the_fallback_hides_fires_the_alert(scraped):
    upstream, gateway, prometheus = scraped
    for number in range(20):
        gateway.chat("books", f"Question {number}")
    wait_for_data(prometheus, ['understudy_requests_total{outcome="ok"} == 20'])
    assert not query(prometheus, 'ALERTS{alertstate="firing"}')

    upstream.set_model("a/first", {"fault": "blank"})
    replies = [gateway.chat("books", f"Later question {number}") for number in range(20)]

    assert {reply.headers["x-understudy-served-by"] for reply in replies} == {"b/second"}
    alerts = [
        'ALERTS{alertstate="firing", alertname="UnderstudyEmptySpike", variant="a/first"}',
        'ALERTS{alertstate="firing", alertname="UnderstudyRescuesHideFailure", route="books"}',
    ]
    wait_for_data(prometheus, alerts)
    summaries = [
        a["annotations"]["summary"] for a in prometheus.get("/alerts").json()["data"]["alerts"]
    ]
    assert "Empty answers from a/first on books have left their normal." in summaries


def keep_asking(gateway):
    numbers = iter(range(10**6))
    return lambda: gateway.chat("trial", f"Question {next(numbers)}", stream=True)


def test_every_query_of_the_dashboard_gives_data(scraped):
    _, gateway, prometheus = scraped
    written = [each["expr"] for panel in DASHBOARD["panels"] for each in panel.get("targets", ())]
    for variable in DASHBOARD["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
            written.append(f"count by ({found[2]}) ({found[1]})")
    queries = [re.sub(r"\$(\w+)", lambda name: VARIABLES[name[1]], each) for each in written]

    assert len(queries) > 30
    wait_for_data(prometheus, queries, keep_asking(gateway))


def test_every_series_that_a_rule_names_is_exposed_before_anything_goes_wrong(scraped):
    """A counter that first appears above zero shows no increase, so its alert would be missed."""
    _, gateway, prometheus = scraped
    rules = [rule for group in YAML().load(RULES)["groups"] for rule in group["rules"]]
    selectors = {
        f'{name}{{{label}="{value}"}}' if label else name
        for rule in rules
        for name, label, values in re.findall(
            r'(understudy_\w+)(?:\{(\w+)=~?"(.*?)"\})?', rule["expr"]
        )
        for value in values.split("|")
    }

    assert len(selectors) > 25
    wait_for_data(prometheus, sorted(selectors), keep_asking(gateway))
    groups = prometheus.get("/rules").json()["data"]["groups"]
    assert not [rule for group in groups for rule in group["rules"] if rule["health"] == "err"]
