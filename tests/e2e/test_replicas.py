"""Two gateways and two evaluators, each with its own folder, on one PostgreSQL."""

import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import httpx
import pytest
import sqlalchemy as sa

from tests.support.gateway import ADMIN_TOKEN, environment, metric, serve, write_policy
from tests.support.ports import free_port
from tests.support.postgres import Postgres, find_postgres
from tests.support.programs import require
from tests.support.simulator import simulate, wait_until
from understudy.evaluation.ledger.storage import history
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import SCORED, pairs, trials

CHECKS = ("empty", "failure", "slow")


def route(candidate, margin_points):
    return {
        "primary": "a/old",
        "shadow": {"candidates": [candidate], "max_usd_per_day": 100},
        "gate": {"quality": "off"} | {f"{check}_margin_points": margin_points for check in CHECKS},
        "rollout": {"steps_percent": [100]},
    }


# A decided trial scores no more, so two of these have margins that no test can meet.
ROUTES = {
    "scored": route("b/scored", 0.01),
    "promoted": route("b/promoted", 50),
    "restarted": route("b/restarted", 0.01),
}


class Evaluator:
    def __init__(self, folder, upstream, store_url):
        write_policy(folder, upstream, ROUTES, store=store_url)
        self.log_path, self._port = folder / "evaluator.log", free_port()
        self._http = httpx.Client(timeout=30, verify=False)
        with self.log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "understudy.gateway",
                    "evaluator",
                    f"--admin-port={self._port}",
                ],
                cwd=folder,
                env=environment(),
                stdout=log,
                stderr=log,
            )

    def metric(self, name, **labels):
        return metric(self._http, f"http://127.0.0.1:{self._port}", name, **labels)

    def is_ready(self):
        assert self.process.poll() is None, self.log_path.read_text()
        with suppress(httpx.ConnectError):
            return self.metric("store_read_timestamp_seconds")

    def close(self):
        self._http.close()
        self.process.kill()
        self.process.wait()


@dataclass
class Fleet:
    database: Postgres
    store: Store
    upstream: object
    gateways: list
    evaluators: list

    @property
    def policy_flag(self):
        return f"--policy={self.gateways[0].folder}/understudy.yaml"

    def send(self, route, count):
        def ask(number):
            return self.gateways[number % 2].chat(route, f"Question {number}")

        with ThreadPoolExecutor(4) as threads:
            assert {reply.status_code for reply in threads.map(ask, range(count))} == {200}

    def serving(self, route):
        replies = [
            each.chat(route, headers={"x-understudy-sample": "no"}) for each in self.gateways
        ]
        return {reply.headers["x-understudy-served-by"] for reply in replies}

    def scored_samples(self, route):
        scored = sa.select(pairs.c.sample_id).join(trials).where(pairs.c.state == SCORED)
        with self.store.read() as db:
            return db.scalars(scored.where(trials.c.route == route)).all()

    def scored_by_each(self, route):
        return [each.metric("shadow_pairs_total", route=route) for each in self.evaluators]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """All four start at once on an empty database. It is not the shared one, which must stay up."""
    require(find_postgres(), "PostgreSQL")
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        database = Postgres()
        stack.callback(database.remove)
        url = database.new_database()
        store = Store(url)
        stack.callback(store.close)
        upstream = stack.enter_context(simulate({"*": {"latency_ms": 20}}))
        folders = [tmp_path_factory.mktemp("machine") for _ in range(4)]
        evaluators = [Evaluator(folder, upstream, url) for folder in folders[2:]]
        for evaluator in evaluators:
            stack.callback(evaluator.close)
        starting = [serve(folder, upstream, ROUTES, store=url) for folder in folders[:2]]
        gateways = list(threads.map(stack.enter_context, starting))
        wait_until(lambda: all(each.is_ready() for each in evaluators), 60)
        yield Fleet(database, store, upstream, gateways, evaluators)


def test_starting_together_migrates_and_adopts_once(fleet, understudy):
    changes = json.loads(understudy("history", "--json", fleet.policy_flag).out)

    assert sorted(each["route"] for each in changes if each["kind"] == "adopted") == sorted(ROUTES)
    for each in (*fleet.gateways, *fleet.evaluators):
        assert each.metric("store_failures_total") == 0, each.log_path.read_text()


def test_evaluators_share_the_samples_and_none_is_replayed_or_scored_twice(fleet):
    # Slow enough that one evaluator cannot finish before the other has looked.
    fleet.upstream.set_model("b/scored", {"latency_ms": 100})

    fleet.send("scored", 100)
    wait_until(lambda: sum(fleet.scored_by_each("scored")) >= 100, 60)

    scored, by_each = fleet.scored_samples("scored"), fleet.scored_by_each("scored")
    assert len(scored) == len(set(scored)) == sum(by_each) == 100
    assert min(by_each) > 0
    replayed = [call.body["messages"][0]["content"] for call in fleet.upstream.calls_to("b/scored")]
    assert Counter(replayed) == Counter(f"Question {n}" for n in range(100))


def test_a_promotion_reaches_both_gateways_within_two_seconds(fleet, understudy):
    candidate = ("promoted", "b/promoted", fleet.policy_flag)
    fleet.send("promoted", 40)
    wait_until(lambda: fleet.scored_samples("promoted"), 60)
    assert understudy("gate", *candidate, "--timeout=60").code == 0
    assert fleet.serving("promoted") == {"a/old"}

    assert understudy("promote", *candidate).code == 0

    wait_until(lambda: fleet.serving("promoted") == {"b/promoted"}, 2)


def test_a_rollback_in_one_console_is_served_and_shown_by_the_other_replica(fleet, understudy):
    force = ("--force", "--reason", "an outage", fleet.policy_flag)
    assert understudy("promote", "promoted", "b/forced", *force).code == 0
    wait_until(lambda: fleet.serving("promoted") == {"b/forced"})
    first, second = (each.admin_url for each in fleet.gateways)

    with httpx.Client() as browser:
        browser.post(f"{first}/sign-in", data={"token": ADMIN_TOKEN})
        page = browser.get(f"{second}/rollback?route=promoted").text
        form = dict(reversed(re.findall(r'<input [^>]*name="(.*?)" value="(.*?)"', page)))
        replies = [browser.post(f"{url}/rollback", data=form) for url in (first, second)]
        [recorded] = {reply.headers["location"] for reply in replies}
        wait_until(lambda: len(now := fleet.serving("promoted")) == 1 and now != {"b/forced"})
        [serving] = fleet.serving("promoted")
        assert f"Rolled back from b/forced to {serving}." in browser.get(second + recorded).text

    assert len(history(fleet.store, "promoted", kinds=["rolled_back"])) == 1


@contextmanager
def load(fleet, route):
    """Gives a list that grows by each reply's status."""
    statuses, is_done = [], threading.Event()

    def keep_asking(caller):
        while not is_done.wait(0.05):
            reply = fleet.gateways[caller % 2].chat(route, f"Question {len(statuses)} of {caller}")
            statuses.append(reply.status_code)

    with ThreadPoolExecutor(4) as threads:
        callers = threads.map(keep_asking, range(4))
        try:
            yield statuses
        finally:
            is_done.set()
        list(callers)


def test_a_database_restart_under_load_fails_no_request_and_loses_no_work(fleet, understudy):
    def wait_for_more_requests():
        so_far = len(statuses)
        wait_until(lambda: len(statuses) > so_far + 30, 30)

    def recorded():
        status = json.loads(understudy("status", "restarted", "--json", fleet.policy_flag).out)
        return status["routes"][0]["total"]["requests"]

    everyone = (*fleet.gateways, *fleet.evaluators)
    with load(fleet, "restarted") as statuses:
        wait_until(lambda: fleet.scored_samples("restarted"), 30)
        fleet.database.stop()
        try:
            wait_until(lambda: all(each.metric("store_failures_total") for each in everyone), 30)
            wait_for_more_requests()
            assert all(each.http.get(f"{each.url}/readyz").is_success for each in fleet.gateways)
        finally:
            fleet.database.start()
        wait_for_more_requests()
    sent = len(statuses)

    assert set(statuses) == {200}
    wait_until(lambda: len(fleet.scored_samples("restarted")) >= sent and recorded() >= sent, 60)
    scored = fleet.scored_samples("restarted")
    assert len(scored) == len(set(scored)) == recorded() == sent

    forced = ("restarted", "b/restarted", "--force", "--reason=a test", fleet.policy_flag)
    assert understudy("promote", *forced).code == 0
    wait_until(lambda: fleet.serving("restarted") == {"b/restarted"})
    promoted_at = time.time()
    beat = "evaluator_seen_timestamp_seconds"
    wait_until(lambda: all(each.metric(beat) > promoted_at for each in everyone), 30)
    for each in everyone:
        assert "Traceback" not in each.log_path.read_text()
