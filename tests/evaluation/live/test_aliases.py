import pytest

from tests.support.traffic import NEW, attempt, request
from tests.support.trials import add_trial
from tests.support.watching import Scene
from understudy.evaluation.gate.verdict import assess
from understudy.policies.routing import Variant

ALIAS = Variant("~lab/latest:nitro", "~lab/latest:nitro")


@pytest.fixture
def scene(sqlite_store):
    scene = Scene(sqlite_store, primary=ALIAS.name, rollout={"watch_requests": 50})
    answer(scene, "lab/small-1", 200)
    return scene


def answer(scene, model, count, outcome="ok"):
    records = [request(ALIAS, attempt(ALIAS, outcome)) for _ in range(count)]
    for record in records:
        record.attempts[0].answering_model = model
    scene.report(records)
    scene.settle()


def test_another_spelling_or_one_odd_answer_is_no_move(scene):
    answer(scene, "lab/1-small-20260101", 10)
    answer(scene, "lab/small-2", 1)
    answer(scene, "lab/small-1", 10)

    assert scene.changes("alias_moved") == []


def test_a_move_is_recorded_once_and_a_sound_model_stays(scene):
    answer(scene, "lab/small-2", 5)
    assert scene.standing.rollout.against.model == "lab/small-1:nitro"
    answer(scene, "lab/small-2", 60)

    [moved] = scene.changes("alias_moved")
    assert (moved.evidence["before"], moved.evidence["after"]) == ("lab/small-1", "lab/small-2")
    assert (scene.standing.lineup.primary, scene.standing.rollout) == (ALIAS, None)


def test_a_move_to_a_worse_model_is_rolled_back_to_the_one_before(scene):
    answer(scene, "lab/small-2", 3, "empty")
    scene.behave(ALIAS, empty=1)
    scene.send(40, per_tick=10)

    assert scene.standing.lineup.primary.model == "lab/small-1:nitro"
    assert [held.variant for held in scene.standing.held] == [ALIAS]


def test_a_trial_against_the_old_model_no_longer_counts(scene):
    def pairs():
        return assess(scene.store, scene.policy, "books", NEW.name, now=scene.now).pairs

    add_trial(scene.store, scene.policy, at=scene.now, name=NEW.name)
    assert pairs() == 200

    answer(scene, "lab/small-2", 3)

    assert pairs() == 0
