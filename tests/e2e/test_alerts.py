"""Faults on real sockets, from the first bad answer to the webhook. Each has a route of its own."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPConnection

import httpx
import pytest

from tests.support.gateway import ADMIN_TOKEN, serve
from tests.support.simulator import simulate, wait_until
from tests.support.watching import Scene
from tests.support.webhook import receive_notices
from understudy.evaluation.ledger.storage import history
from understudy.evaluation.store.database import Store
from understudy.policies.config.policy import load_policy

PAUSE_S = 0.02
ROUTES = ("provider", "hung", "patient", "broke", "shared", "fails", "repeat", "empty", "partly")
SETTINGS = {
    "alerts": {"webhook_url_env": "HOOK"},
    "answer": {"requires": "books"},
    "gate": {"slow_after_ms": 20_000},
}
AS_JSON = {"response_format": {"type": "json_object"}}
ANSWERS = {"json": {"books": ["Emma"]}}


def empty_on(percent):
    return ANSWERS | {"sometimes": [{"percent": percent, "json": {"books": []}}]}


def two_providers(**does):
    other = {"provider": "Flaky Cloud", "tag": "flaky/fp8", "percent": 50, "does": does}
    return ANSWERS | {"provider": "Steady", "other_endpoints": [other]}


class Stage:
    def __init__(self, gateway, upstream, notices):
        self.gateway, self.upstream, self.notices = gateway, upstream, notices
        self.store = Store(f"sqlite:///{gateway.folder}/understudy.db")
        self.policy = load_policy(gateway.folder / "understudy.yaml")
        self._numbers = itertools.count()

    def ask(self, route, text=None, timeout=30, **fields):
        turns = [{"role": "user", "content": text or f"Search {next(self._numbers)}"}]
        body = {"model": route, "messages": turns, **AS_JSON}
        return self.gateway.http.post("/chat/completions", json=body | fields, timeout=timeout)

    def send(self, route, most, until=lambda: False, pause_s=0, **fields):
        replies = []
        while len(replies) < most and not until():
            replies.append(self.ask(route, **fields))
            time.sleep(pause_s)
        return replies

    def raised(self, route, kind=None):
        notices = (it["understudy"] for it in list(self.notices))
        return [it for it in notices if it["route"] == route and kind in (None, it["kind"])]

    def changes(self, route, kind):
        return history(self.store, route, kinds=[kind])

    def promote(self, route, old, new):
        self.upstream.set_model(f"{route}/old", old)
        self.send(route, 60)
        self.upstream.set_model(f"{route}/new", new)
        scene = Scene.of(self.store, self.policy, route)
        scene.promote(scene.route.variant(f"{route}/new"), force=True)
        wait_until(lambda: self.ask(route).headers["x-understudy-assigned"] == f"{route}/new")


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    routes = {name: {"primary": f"{name}/old", **SETTINGS} for name in ROUTES}
    models = {"*": ANSWERS, "provider/old": two_providers()}
    with simulate(models) as upstream, receive_notices() as (url, notices):
        folder = tmp_path_factory.mktemp("alerts")
        with serve(folder, upstream, routes, flags=["--workers=1"], env={"HOOK": url}) as gateway:
            stage = Stage(gateway, upstream, notices)
            yield stage
            stage.store.close()


def a_blank_provider(stage):
    def providers(replies):
        return [it.json()["provider"] for it in replies]

    def is_avoided():
        return "provider" in stage.upstream.calls_to("provider/old")[-1].body

    stage.send("provider", 40)
    stage.upstream.set_model("provider/old", two_providers(fault="blank"))
    before = providers(stage.send("provider", 500, is_avoided, PAUSE_S))
    assert set(providers(stage.send("provider", 20))) == {"Steady"}

    wait_until(lambda: stage.raised("provider", "provider_avoided"))
    alert = stage.raised("provider", "provider_avoided")[0]
    assert (alert["model"], alert["causes"]) == ("provider/old", ["provider Flaky Cloud"])
    page = httpx.get(alert["url"], headers={"authorization": f"Bearer {ADMIN_TOKEN}"}).text
    assert "Use Flaky Cloud again" in page

    stage.upstream.set_model("provider/old", two_providers())
    assert stage.gateway.run("avoid", "provider", "flaky", "--clear").returncode == 0
    wait_until(lambda: providers([stage.ask("provider")]) == ["Flaky Cloud"])
    wait_until(lambda: not stage.raised("provider", "provider_avoided")[-1]["firing"])
    past = json.loads(stage.gateway.run("alerts", "provider", "--json").stdout)["past"]
    assert "provider_avoided" in [it["alert"]["kind"] for it in past]
    return before.count("Flaky Cloud")


def a_hung_upstream(stage):
    def give_up(_):
        with suppress(httpx.ReadTimeout):
            stage.ask("hung", timeout=5)

    stage.upstream.set_model("hung/old", {"fault": "stall"})
    with ThreadPoolExecutor(10) as callers:
        list(callers.map(give_up, range(10)))

    wait_until(lambda: stage.raised("hung", "requests_failing"))
    assert "the caller gave up waiting" in stage.raised("hung")[0]["message"]
    assert stage.gateway.metric("failures_total", route="hung", owner="provider") == 10


def a_hang_with_patient_callers(stage):
    stage.send("patient", 60)
    stage.upstream.set_model("patient/old", {"fault": "stall"})
    time.sleep(1)

    with ExitStack() as callers:
        for number in range(3):
            turns = [{"role": "user", "content": f"Hung {number}"}]
            body = json.dumps({"model": "patient", "messages": turns, **AS_JSON})
            caller = HTTPConnection(stage.gateway.url.removeprefix("http://"))
            callers.callback(caller.close)
            caller.request("POST", "/v1/chat/completions", body, dict(stage.gateway.http.headers))
        wait_until(lambda: stage.raised("patient", "requests_failing"), 60)

    assert stage.raised("patient")[0]["causes"] == ["the upstream hangs"]


def no_credit(stage):
    stage.upstream.set_model("broke/old", {"error": 402})
    stage.send("broke", 10, text="The same each time")

    wait_until(lambda: stage.raised("broke", "requests_failing"))
    assert "402: no credit" in stage.raised("broke")[0]["message"]


def a_shared_rise(stage):
    stage.promote("shared", empty_on(24), empty_on(24))
    for model in ("old", "new"):
        stage.upstream.set_model(f"shared/{model}", empty_on(45))

    stage.send("shared", 2000, lambda: stage.changes("shared", "comparison_began"))
    replies = stage.send("shared", 150, pause_s=PAUSE_S / 2)

    assert stage.changes("shared", "comparison_began")
    assert {it.headers["x-understudy-assigned"] for it in replies} == {"shared/old", "shared/new"}


def shared_failures_on_equal_providers(stage):
    stage.promote("fails", two_providers(), two_providers())
    for model in ("old", "new"):
        cut_off = {"sometimes": [{"percent": 30, "fault": "invalid_json"}]}
        stage.upstream.set_model(f"fails/{model}", two_providers() | cut_off)

    stage.send("fails", 500, lambda: stage.changes("fails", "comparison_began"), PAUSE_S)
    stage.send("fails", 40, pause_s=PAUSE_S)

    assert stage.changes("fails", "comparison_began")
    assert stage.changes("fails", "provider_avoided") == []


def a_repeated_request(stage):
    cut_off = ANSWERS | {"rules": [{"when": ["hard"], "fault": "invalid_json"}]}
    stage.promote("repeat", cut_off, cut_off)

    stage.send("repeat", 40, text="A hard one", user="ann")
    stage.send("repeat", 1)

    def has_counted_the_last():
        return (
            Scene.of(stage.store, stage.policy, "repeat").status.rollout.guard.requests.count >= 3
        )

    wait_until(has_counted_the_last, 30)
    assert stage.raised("repeat") == stage.changes("repeat", "comparison_began") == []


def an_empty_variant(stage, route="empty", percent=100):
    stage.promote(route, empty_on(2), empty_on(percent))

    replies = stage.send(route, 1000, lambda: stage.changes(route, "rolled_back"), PAUSE_S)

    assert "at the same time" in stage.changes(route, "rolled_back")[0].why
    return 1 + sum(it.headers["x-understudy-assigned"] == f"{route}/new" for it in replies)


def a_partly_empty_variant(stage):
    return an_empty_variant(stage, "partly", 30)


FAULTS = [
    a_blank_provider,
    a_hung_upstream,
    a_hang_with_patient_callers,
    no_credit,
    a_shared_rise,
    shared_failures_on_equal_providers,
    a_repeated_request,
    an_empty_variant,
    a_partly_empty_variant,
]


def test_each_fault_is_named_mended_or_left_alone(stage):
    """Side by side, since most of their time is spent waiting."""
    with ThreadPoolExecutor(len(FAULTS)) as threads:
        list(threads.map(lambda fault: fault(stage), FAULTS))
