from itertools import cycle, islice

import pytest
from structlog.testing import CapturingLogger

from tests.support.traffic import NEW, OLD, SPARE, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.ledger.moves import rollback
from understudy.evaluation.live import alerts
from understudy.evaluation.live.intake import record_requests
from understudy.evaluation.records import RequestKind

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
    scene.send(10)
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
    assert "lab/new was rolled back to lab/old by ci. Bad titles." in scene.status.alerts[0].message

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


def of_kind(kind, outcome="ok", **fields):
    record = request(OLD, attempt(OLD, outcome, **fields))
    record.kind = RequestKind(*kind)
    return record


USUAL = ("search", "p1", "under 4 kB")


@pytest.mark.parametrize(
    ("faulty", "said"),
    [
        (("summary", "p2", "under 4 kB"), "came from call site summary, with 5"),
        (("search", "p1", "over 256 kB"), "came from requests of over 256 kB"),
        (USUAL, "No cause is proven yet. Their provider is not known."),
    ],
)
def test_a_spike_says_where_it_is_concentrated(sqlite_store, faulty, said):
    scene = Scene(sqlite_store)

    for outcome, count in (("ok", 60), ("empty", 20)):
        scene.report(
            [it for _ in range(count) for it in (of_kind(faulty, outcome), of_kind(USUAL))]
        )
        scene.settle()

    assert said in scene.status.alerts[0].message


@pytest.mark.parametrize(
    ("prompt", "model", "said"),
    [("p2", "m1", "system prompt (p2) at 12:00 UTC"), ("p1", "m2", "answering model (m2)")],
)
def test_a_spike_says_what_was_new_when_it_began(sqlite_store, prompt, model, said):
    scene = Scene(sqlite_store)
    scene.report([of_kind(USUAL, answering_model="m1") for _ in range(100)])

    changed = ("search", prompt, "under 4 kB")
    scene.report([of_kind(changed, "empty", answering_model=model) for _ in range(8)])
    scene.settle()

    assert f"It began with a new {said}" in scene.status.alerts[0].message


def test_a_cause_that_is_proven_later_is_announced_once(sqlite_store):
    scene = Scene(sqlite_store, alerts={"normal_empty_percent": 2})
    scene.report([of_kind(USUAL, "empty", provider="A") for _ in range(8)])
    (first,) = scene.status.alerts
    assert "Only provider A has served" in first.message

    for _ in range(3):
        turns = [("ok", "B"), ("empty", "A")] * 5
        scene.report([of_kind(USUAL, outcome, provider=name) for outcome, name in turns])

    (later,) = scene.status.alerts
    assert (later.since, later.causes) == (first.since, ("provider A",))
    assert deliver_all(scene) == [("empty_spike", True)] * 2


@pytest.mark.parametrize(
    ("failed", "fields", "cause"),
    [
        (attempt(OLD, "error", cause="account", status=402), {"body": 7}, "402: no credit"),
        (attempt(OLD, "error", status=429), {}, "429: rate limited"),
        (attempt(OLD, "cancelled", ms=5000), {}, "the caller gave up waiting"),
    ],
)
def test_failing_requests_alert_with_their_cause_and_are_kept_once_cleared(
    store, failed, fields, cause
):
    scene = Scene(store)
    records = [request(OLD, failed, **fields) for _ in range(6)]
    for record in records:
        record.gave_up = failed.outcome == "cancelled"

    scene.report(records)
    scene.settle()
    (alert,) = scene.status.alerts
    assert (alert.kind, alert.model, alert.causes) == ("requests_failing", OLD.model, (cause,))
    assert scene.status.total.users_failed.count == 6

    scene.send(60, per_tick=60)
    with store.read() as db:
        assert [past.alert for past in alerts.read_past_alerts(db, ["books"], 9)] == [alert]
    assert scene.alerts == []


@pytest.mark.parametrize(
    ("attempts", "fields"),
    [
        ([attempt(OLD, "error", cause="request", status=400)], {}),
        ([attempt(OLD, "cancelled")], {}),
        ([attempt(OLD, "invalid")], {"body": 7}),
        ([attempt(OLD, "invalid"), attempt(SPARE, "ok", "fallback")], {"user": "u1"}),
    ],
)
def test_mistakes_changes_of_mind_and_repeats_raise_nothing(sqlite_store, attempts, fields):
    scene = Scene(sqlite_store, fallback=[SPARE.name])
    scene.send(10 if fields else 0)

    scene.report([request(OLD, *attempts, **fields) for _ in range(50)])
    scene.settle()

    assert scene.alerts == []
    assert fields or scene.status.total.users_failed.of == 0


@pytest.mark.parametrize(("users", "before"), [("ab", 70), ("a", 40), ("a", 0)])
@pytest.mark.parametrize(("fault", "kind"), [("error", "requests_failing"), ("empty", SPIKE[0])])
def test_a_route_of_one_or_two_users_is_not_down_in_silence(
    sqlite_store, users, before, fault, kind
):
    scene = Scene(sqlite_store, alerts={"normal_empty_percent": 2})

    for outcome, count in (("ok", before), (fault, 10)):
        turns = islice(cycle(users), count)
        scene.report([request(OLD, attempt(OLD, outcome), user=user) for user in turns])
    scene.settle()

    assert scene.alerts == [(kind, OLD.name)]


def test_errors_in_a_row_alert_though_only_one_user_is_awake(sqlite_store):
    scene = Scene(sqlite_store)
    scene.send(30)
    scene.behave(OLD, error=1)

    scene.send(10, user="u1")
    scene.settle()

    assert scene.alerts == [("requests_failing", OLD.name)]


def test_an_alert_is_sent_again_once_users_are_affected(sqlite_store):
    scene = Scene(sqlite_store, fallback=[SPARE.name], alerts={"normal_empty_percent": 2})

    for rescue, said in (("ok", "Users are not affected"), ("empty", "Users are affected")):
        scene.script(OLD, attempt(OLD, "empty"), attempt(SPARE, rescue, "fallback"))
        scene.send(30, per_tick=10)
        messages = {it.kind: it.message for it in scene.status.alerts}
        assert said in messages["empty_spike"]
        assert ("Users get answers" in messages["fallbacks_serving"]) == (rescue == "ok")
        assert sorted(deliver_all(scene)) == [("empty_spike", True), ("fallbacks_serving", True)]


def test_two_call_sites_of_five_are_both_named(sqlite_store):
    scene = Scene(sqlite_store, alerts={"normal_empty_percent": 2})

    turns = zip("abcde" * 6, cycle("AB"))
    scene.report([of_kind([it], "empty" if it < "c" else "ok", provider=by) for it, by in turns])

    (alert,) = scene.status.alerts
    assert alert.causes == ("call site a, b",)


@pytest.mark.parametrize("first", [["A"], ["A", "B"]], ids=["the only one", "proven"])
def test_a_provider_that_was_named_is_cleared_when_the_others_are_as_bad(sqlite_store, first):
    scene = Scene(sqlite_store, alerts={"normal_empty_percent": 2})
    scene.report([of_kind(USUAL, "ok" if it == "B" else "empty", provider=it) for it in first * 9])
    assert "avoid books A" in scene.status.alerts[0].message

    for _ in range(4):
        scene.report([of_kind(USUAL, "empty", provider=it) for it in "AB" * 20])

    (alert,) = scene.status.alerts
    assert (alert.causes, "avoid" in alert.message) == ((), False)
    assert "spread evenly over providers" in alert.message
    assert deliver_all(scene) == [("empty_spike", True)] * 2


def test_a_primary_that_hangs_on_half_behind_a_fallback_alerts(sqlite_store):
    scene = Scene(sqlite_store, fallback=[SPARE.name])
    scene.send(40)
    hung = [attempt(OLD, "lost", ms=1900), attempt(SPARE, "ok", "hedge")]

    turns = [hung, [attempt(OLD, provider="B")]] * 25
    scene.report([request(OLD, *attempts) for attempts in turns])
    scene.settle()

    (alert,) = scene.status.alerts
    assert "hung or was too slow on" in alert.message
    assert "provider is not known; the other requests went to B." in alert.message


def test_callers_who_gave_up_are_counted_among_those_who_arrived_with_them(sqlite_store):
    scene = Scene(sqlite_store)
    left = [
        request(OLD, attempt(OLD, "cancelled", ms=5000), at=scene.now + 0.1 + number / 5)
        for number in range(12)
    ]
    for record in left:
        record.gave_up = True
    scene.send(12)
    scene.settle()

    record_requests(sqlite_store, left)
    scene.settle()

    assert "12 of the last 24 requests" in scene.status.alerts[0].message


def test_past_alerts_are_bounded(sqlite_store, monkeypatch):
    monkeypatch.setattr("understudy.evaluation.live.alerts.MAX_PAST", 2)
    scene = Scene(sqlite_store)

    for error in (1, 0) * 3:
        scene.behave(OLD, error=error)
        scene.send(100, per_tick=100)

    with sqlite_store.read() as db:
        assert len(alerts.read_past_alerts(db, ["books"], 9)) == 2


def test_a_provider_with_half_of_the_faults_and_a_fifth_of_the_requests_is_named(sqlite_store):
    scene = Scene(sqlite_store, alerts={"normal_empty_percent": 2})

    turns = [("empty", "B"), ("empty", "A"), *[("ok", "A")] * 3] * 20
    scene.report([of_kind(USUAL, outcome, provider=name) for outcome, name in turns])

    assert scene.status.alerts[0].causes == ("provider B",)


def test_hangs_that_name_no_provider_are_not_called_even(sqlite_store):
    scene = Scene(sqlite_store)

    turns = [(site, did) for site in "ab" for did in ({"outcome": "timeout"}, {"provider": "A"})]
    scene.report([of_kind([site], **did) for site, did in turns * 10])

    assert "No cause is proven yet. Their provider is not known" in scene.status.alerts[0].message
