import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import sqlalchemy as sa

from tests.support.shadow import until
from tests.support.traffic import NEW, OLD, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.live import loop
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.routes import read_status
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import watch_states
from understudy.policies.config.policy import Policy


def test_evaluators_side_by_side_count_each_request_and_remark_once(store, store_url):
    scene = Scene(store, rollout={"steps_percent": [100], "min_requests": 10_000})
    scene.promote()
    replicas = [Store(store_url) for _ in range(3)]

    def serve_and_watch(replica):
        for _ in range(8):
            records = [request(NEW, attempt(NEW), at=scene.now + 1) for _ in range(25)]
            scene.give_feedback(records, "liked", True)
            record_requests(replica, records)
            loop.tick(replica, scene.policy, scene.now + 10)
        replica.close()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(serve_and_watch, replicas))
    scene.tick(after_s=1000)

    assert scene.status.rollout.guard.requests == Count(600, 10_000)
    assert scene.status.total.feedback[0].responses == Count(600, 600)


def test_a_broken_route_stops_the_heartbeat_but_not_the_other_routes(sqlite_store):
    scene = Scene(sqlite_store)
    scene.policy = Policy.model_validate({"routes": {"a": {"primary": OLD.name}}})
    scene.policy.routes["books"] = scene.route
    with sqlite_store.write() as db:
        db.execute(watch_states.insert().values(route="a", state=b"not a state"))
    scene.promote(force=True)
    scene.behave(NEW, empty=1)

    scene.send(60, per_tick=10)

    assert scene.changes("rolled_back")
    assert not read_status(sqlite_store, scene.policy, scene.now).evaluator.is_running


@pytest.mark.anyio
async def test_a_hung_webhook_delays_no_rollback(sqlite_store):
    scene = Scene(sqlite_store, now=time.time() - 100, alerts={"normal_empty_percent": 0})
    scene.report([request(OLD, attempt(OLD, "empty")) for _ in range(10)])
    scene.report([request(OLD, attempt(OLD)) for _ in range(3)])
    scene.promote(force=True)
    hung = []

    async def notify(notice):
        hung.append(notice)
        await anyio.sleep_forever()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(loop.run_watch, sqlite_store, lambda: scene.policy, notify)
        await until(lambda: hung)
        failures = [attempt(NEW, "error"), attempt(OLD, "ok", "fallback")]
        turns = [(NEW, *failures), (OLD, attempt(OLD))] * 40
        record_requests(sqlite_store, [request(*turn, at=time.time()) for turn in turns])
        await until(lambda: scene.changes("rolled_back"))
        tasks.cancel_scope.cancel()

    assert hung[0].alert.kind == "empty_spike"


@pytest.mark.anyio
async def test_the_watch_outlives_a_store_outage_and_a_notifier_that_raises(
    sqlite_store, monkeypatch
):
    monkeypatch.setattr(loop, "_FAILING_S", 0.01)
    scene = Scene(sqlite_store, alerts={"normal_empty_percent": 2}, now=time.time() - 10)
    empties = [request(OLD, attempt(OLD, "empty"), at=scene.now) for _ in range(20)]
    record_requests(sqlite_store, empties)
    outage, offered = [1, 2], []

    @sa.event.listens_for(sqlite_store.engine, "before_cursor_execute")
    def fail_at_first(*_):
        if outage and outage.pop():
            raise sa.exc.OperationalError("", None, OSError("the store is away"))

    async def notify(notice):
        offered.append(notice)
        return 1 / (len(offered) - 1) > 0

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(loop.run_watch, sqlite_store, lambda: scene.policy, notify)
        await until(lambda: len(offered) == 2)
        tasks.cancel_scope.cancel()

    assert offered[0] == offered[1]
    assert read_status(sqlite_store, scene.policy, time.time()).evaluator.last_seen_at
