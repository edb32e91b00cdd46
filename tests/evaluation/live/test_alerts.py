import pytest
from structlog.testing import CapturingLogger

from tests.support.traffic import NEW, OLD, SPARE, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.ledger.moves import rollback
from understudy.evaluation.live import alerts
from understudy.evaluation.live.intake import record_requests

SPIKE, FALLBACKS = ("empty_spike", OLD.name), ("fallbacks_serving", OLD.name)


def deliver_all(scene):
    sent = []
    while claims := alerts.claim(scene.store, scene.now):
        sent += [(claim.notice.alert.kind, claim.notice.firing) for claim in claims]
        alerts.settle(scene.store, claims[0], True, scene.now)
    return sent


def spiking(store):
    scene = Scene(store, alerts={"normal_empty_percent": 2})
    scene.behave(OLD, empty=1)
    scene.send(20)
    return scene


@pytest.mark.parametrize("per_s", [650 / 86_400, 1000])
def test_a_spike_is_raised_once_lasts_and_clears_at_any_volume(sqlite_store, monkeypatch, per_s):
    scene, log = Scene(sqlite_store), CapturingLogger()
    monkeypatch.setattr("understudy.evaluation.live.watch.log", log)

    def alerts_after(count, empty):
        scene.behave(OLD, empty=empty)
        scene.send(count, per_tick=500, per_s=per_s)
        scene.settle()
        return scene.alerts

    assert alerts_after(300, 0.02) == []
    assert alerts_after(15, 0.8) == [SPIKE]
    assert alerts_after(2500, 0.8) == [SPIKE]
    assert alerts_after(150, 0.02) == []

    assert [call.args[0] for call in log.calls] == ["alert_raised", "alert_cleared"]
    assert deliver_all(scene) == [("empty_spike", True), ("empty_spike", False)]


@pytest.mark.parametrize("fields", [{"user": "u1"}, {"body": 7}])
def test_one_users_run_or_one_repeated_request_is_no_spike(sqlite_store, fields):
    scene = Scene(sqlite_store, alerts={"normal_empty_percent": 2})
    scene.behave(OLD, empty=1)

    scene.send(50, **fields)

    assert scene.alerts == []


def test_a_burst_whose_empty_answers_finish_first_is_no_spike(sqlite_store):
    scene = Scene(sqlite_store)
    scene.behave(OLD, empty=0.24, ms=7000)
    scene.send(300, per_tick=300, per_s=0.01)
    burst = [
        request(OLD, attempt(OLD, outcome, ms=ms), at=scene.now + 1 + number / 1000)
        for number, (outcome, ms) in enumerate([("empty", 1000), *[("ok", 7000)] * 3] * 100)
    ]

    for after_s, outcome in ((2.5, "empty"), (5.5, "ok")):
        record_requests(sqlite_store, [record for record in burst if record.outcome == outcome])
        scene.tick(after_s)
        assert scene.alerts == []
    scene.settle()

    assert scene.variant(OLD).share.by_requests.count == 700
    assert deliver_all(scene) == []


def test_an_arms_spike_shows_though_every_user_was_rescued(sqlite_store):
    route = {"split": {NEW.name: 50}, "override": {NEW.name: "tried in staging"}}
    scene = Scene(sqlite_store, rollout={"watch_requests": 0}, **route)
    scene.send(200)
    scene.behave(NEW, empty=1)

    scene.send(60)

    # The primary rescued them, and it is no mere fallback.
    assert scene.alerts == [("empty_spike", NEW.name)]
    assert scene.status.total.users_empty.count == 0

    scene.deploy()
    scene.settle()
    assert scene.alerts == []


def test_fallbacks_that_serve_over_a_quarter_raise_an_alert(sqlite_store):
    scene = Scene(sqlite_store, fallback=[SPARE.name])

    def alerts_after(count, error):
        scene.behave(OLD, error=error)
        scene.send(count, per_tick=500, per_s=0.01)
        return scene.alerts

    assert alerts_after(2000, 0.15) == []
    assert alerts_after(12, 1) == [FALLBACKS]
    assert alerts_after(100, 0) == []
    assert alerts_after(1000, 0.35) == [FALLBACKS]


def test_a_blink_on_a_busy_route_raises_no_fallback_alert(sqlite_store):
    scene = Scene(sqlite_store, fallback=[SPARE.name])
    scene.send(1000, per_tick=1000, per_s=1000)
    scene.behave(OLD, error=1)

    scene.send(50, per_s=1000)
    scene.settle()

    assert scene.alerts == []


def test_a_rollback_by_hand_is_announced_and_shown_for_a_day(sqlite_store):
    scene = Scene(sqlite_store)
    scene.promote(force=True)
    rollback(sqlite_store, scene.policy, "books", who="ci", reason="Bad titles.", now=scene.now)

    scene.settle()
    assert scene.status.alerts[0].message == "lab/new was rolled back to lab/old by ci. Bad titles."

    scene.tick(after_s=86_400)
    assert scene.alerts == []
    assert deliver_all(scene) == [("rolled_back", True)]


def test_a_notice_is_retried_in_order_and_never_sent_by_two_at_once(store):
    scene = spiking(store)
    scene.behave(OLD)
    scene.send(200, per_tick=200)

    (first,) = alerts.claim(store, scene.now)
    assert alerts.claim(store, scene.now) == []
    alerts.settle(store, first, False, scene.now)
    assert alerts.claim(store, scene.now) == []
    (second,) = alerts.claim(store, scene.now + 1)
    # Its evaluator dies here.
    scene.now += 1 + alerts.LEASE_S

    assert first.notice == second.notice
    assert deliver_all(scene) == [("empty_spike", True), ("empty_spike", False)]


def test_the_outbox_is_bounded_in_tries_and_in_size(store, monkeypatch):
    monkeypatch.setattr("understudy.evaluation.live.alerts.MAX_WAITING", 1)
    monkeypatch.setattr("understudy.evaluation.live.alerts.MAX_TRIES", 3)
    scene = spiking(store)
    scene.behave(OLD)
    scene.send(200, per_tick=200)

    tried = []
    while claims := alerts.claim(store, scene.now):
        tried += [claim.notice.firing for claim in claims]
        alerts.settle(store, claims[0], False, scene.now)
        scene.now += 600

    assert tried == [False] * 3
