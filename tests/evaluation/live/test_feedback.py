import sqlalchemy as sa

from tests.support.traffic import NEW, OLD, attempt, request
from tests.support.watching import Scene
from understudy.evaluation.live.intake import record_feedback
from understudy.evaluation.live.state import MAX_FEEDBACK_NAMES
from understudy.evaluation.records import Feedback
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.report import FeedbackRate
from understudy.evaluation.store.tables import feedback_inbox


def waiting(store):
    with store.read() as db:
        return db.scalars(sa.select(feedback_inbox.c.request_id).order_by("request_id")).all()


def test_feedback_belongs_to_the_variant_that_served_and_counts_once(store):
    scene = Scene(store)
    rescued = request(NEW, attempt(NEW, "empty"), attempt(OLD, "ok", "fallback"))
    scene.report([rescued, *(request(OLD, attempt(OLD)) for _ in range(3))])

    for value in (True, False):
        scene.give_feedback([rescued, rescued], "none of these match", value)
        scene.give_feedback(scene.sent[1:2], "none of these match", not value)
        scene.settle()
        scene.settle()

    assert scene.variant(OLD).figures.feedback == [
        FeedbackRate("none of these match", yes=Count(1, 2), responses=Count(2, 4))
    ]
    assert scene.variant(NEW).figures.feedback == []
    assert waiting(store) == []


def test_feedback_may_arrive_before_its_request(store):
    scene = Scene(store)
    late = request(OLD, attempt(OLD))
    scene.give_feedback([late], "liked", True)
    for _ in range(3):
        scene.tick(after_s=10)

    scene.report([late])
    scene.settle()
    scene.settle()

    assert scene.status.total.feedback == [FeedbackRate("liked", Count(1, 1), Count(1, 1))]


def test_an_unknown_id_is_given_up(store):
    scene = Scene(store)
    record_feedback(store, [Feedback("nobody", "liked", True, scene.now)])

    for _ in range(24):
        assert waiting(store) == ["nobody"]
        scene.tick(after_s=600)

    assert waiting(store) == []


def test_malformed_or_excess_feedback_is_dropped_and_spoils_nothing(store, monkeypatch):
    monkeypatch.setattr("understudy.evaluation.live.intake.MAX_WAITING_FEEDBACK", 2)
    names = {"a\0": "liked", "b": "x" * 65, "c": "<b>", "d": "liked", "e": "gefällt", "f": "liked"}

    record_feedback(store, [Feedback(key, name, True, 0) for key, name in names.items()])

    assert waiting(store) == ["d", "e"]


def test_names_are_bounded_but_those_in_the_policy_always_count(sqlite_store):
    scene = Scene(sqlite_store, rollout={"feedback": {"none_match": {"bad": True}}})
    scene.send(1)
    scene.settle()
    for number in range(MAX_FEEDBACK_NAMES + 10):
        scene.give_feedback(scene.sent, f"junk {number}", True)
    scene.settle()

    scene.give_feedback(scene.sent, "none_match", True)
    scene.settle()

    names = [feedback.name for feedback in scene.status.total.feedback]
    assert len(names) == MAX_FEEDBACK_NAMES + 1
    assert "none_match" in names
