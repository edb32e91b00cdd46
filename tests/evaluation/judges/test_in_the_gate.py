"""How a judge's marks become a verdict."""

import time

import pytest

from tests.support.judges import write_judge
from tests.support.trials import NEW, SHADOW, add_trial, mixed, policy_of, side
from understudy.evaluation.gate.review import review
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.evaluation.trials.marks import JudgeQueue, Mark, Marked, MarkState, load_marks

LEVEL, WORSE = Mark(MarkState.JUDGED, 0), Mark(MarkState.JUDGED, 0.6)
ERROR = Mark(MarkState.ERROR, problem="the judge's reply has no `score`")
LOST, WON = Mark(MarkState.FORFEIT, 1), Mark(MarkState.FORFEIT, -1)


class Judged:
    """A trial that passes every other check."""

    def __init__(self, store, folder, pairs=200):
        self.store, self.path = store, write_judge(folder)
        self.policy = policy_of(shadow=SHADOW, gate={"judges": str(self.path)})
        self.trial = add_trial(store, self.policy, [side()] * pairs, at=time.time())

    def claims(self):
        return JudgeQueue(
            self.store, self.trial, "judge:helpful", load_judge(self.path).fingerprint
        )

    def mark(self, marks):
        claims = self.claims()
        claims.settle(list(map(Marked, claims.take(len(marks), time.time()), marks)))
        return self.report()

    def report(self):
        return assess(self.store, self.policy, "books", NEW, now=time.time())

    def needs(self):
        """Whether the evaluator would replay, and whether it would judge."""
        needs = review(self.store, self.policy, self.trial, time.time())
        return needs.pairs, bool(needs.judges)


@pytest.fixture
def judged(sqlite_store, tmp_path):
    return Judged(sqlite_store, tmp_path)


@pytest.mark.parametrize(
    ("marks", "verdict"),
    [
        pytest.param([LEVEL] * 200, "pass", id="level"),
        pytest.param(mixed(200, 2, WORSE, LEVEL), "fail", id="worse"),
        pytest.param(mixed(200, 50, ERROR, LEVEL), "pass", id="few errors"),
        pytest.param(
            mixed(200, 16, ERROR, Mark(MarkState.JUDGED, -1)), "inconclusive", id="errors"
        ),
        pytest.param(mixed(200, 16, ERROR, WORSE), "inconclusive", id="errors and worse"),
        pytest.param(mixed(200, 5, Mark(MarkState.CUT), LEVEL), "inconclusive", id="cut"),
        pytest.param(mixed(200, 3, LOST, LEVEL), "fail", id="dodges hard requests"),
        pytest.param(mixed(200, 2, WON, WORSE), "fail", id="is worse and guesses"),
        pytest.param([WON] * 200, "inconclusive", id="only guesses"),
        pytest.param(mixed(200, 8, WORSE, Mark(MarkState.UNANSWERED)), "fail", id="both empty"),
        pytest.param([LOST, WON, *[LEVEL] * 18] * 10, "pass", id="as often empty"),
        pytest.param([Mark(MarkState.ERASED)] * 200, "inconclusive", id="erased"),
    ],
)
def test_marks_give_a_verdict(judged, marks, verdict):
    assert judged.mark(marks).verdict == verdict


def test_not_measured_follows_what_the_judge_has_read(judged):
    gaps = " ".join(judged.mark([Mark(MarkState.ERASED)] * 3).not_measured)
    assert "Correctness: a wrong answer" in gaps
    assert "3 of the pairs, whose text was erased" in gaps
    gaps = " ".join(judged.mark([LEVEL]).not_measured)
    assert "Correctness: a wrong answer" not in gaps
    assert "beyond the rubric of judge:helpful" in gaps


def test_replays_wait_for_a_judge_that_is_behind_and_all_rests_at_a_verdict(sqlite_store, tmp_path):
    judged = Judged(sqlite_store, tmp_path, pairs=60)
    assert judged.needs() == (False, True)
    judged.mark([LEVEL] * 10 + [Mark(MarkState.UNANSWERED)] * 40)
    assert judged.needs() == (True, True)
    add_trial(sqlite_store, judged.policy, at=time.time())
    judged.mark([LEVEL] * 100)
    assert judged.needs() == (False, False)


def test_a_judge_that_keeps_erring_is_asked_no_more(judged):
    report = judged.mark([ERROR] * 10)
    assert (report.verdict, report.blocked) == ("inconclusive", ("judge:helpful",))
    assert "no verdict on 10 of 10 pairs" in report.notes[0]
    assert judged.needs() == (False, False)


def test_a_changed_judge_needs_calibrating_then_starts_again_on_the_record(judged, tmp_path):
    assert judged.mark([LEVEL] * 200).verdict == "pass"

    write_judge(tmp_path, calibrated=False, rubric="Be brief.")
    report = judged.report()
    assert (report.verdict, report.awaits_pairs) == ("inconclusive", False)
    assert "understudy calibrate" in report.notes[0]
    assert judged.needs() == (False, False)

    write_judge(tmp_path, rubric="Be brief.")
    assert judged.report().checks[-1].pairs == 0
    assert "another rubric or model" in " ".join(judged.mark([LEVEL] * 200).notes)

    judged.path.unlink()
    assert judged.report().verdict == "inconclusive"


def test_evaluators_share_pairs_and_the_gate_reads_them_in_order(store, tmp_path):
    judged, now = Judged(store, tmp_path, pairs=6), time.time()
    slow, quick = judged.claims(), judged.claims()
    first, second = slow.take(2, now), quick.take(10, now)
    quick.settle([Marked(claim, WORSE) for claim in second])
    assert (len(second), quick.take(10, now), judged.report().checks[-1].pairs) == (4, [], 0)

    taken_over = quick.take(10, now + 600)
    quick.settle([Marked(claim, LEVEL, "Its sample is gone.") for claim in taken_over])
    slow.settle([Marked(claim, ERROR) for claim in first])

    fingerprint = load_judge(judged.path).fingerprint
    assert [*load_marks(store, judged.trial, fingerprint).values()] == [LEVEL] * 2 + [WORSE] * 4
