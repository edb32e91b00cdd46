"""Which pairs are offered for a vote, what votes prove of a judge, and their export."""

import json
import time
from random import Random

import pytest

from tests.support.judges import FAIR, JUDGE, write_judge
from tests.support.simulator import simulate
from tests.support.trials import (
    NEW,
    OTHER,
    SHADOW,
    add_trial,
    asking,
    judge_pairs,
    mixed,
    policy_of,
    side,
)
from understudy.evaluation.gate.judges import disproof
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.retention import purge
from understudy.evaluation.scoring.judges.judge import load_judge
from understudy.evaluation.trials.marks import JudgeQueue, Mark, Marked, MarkState
from understudy.evaluation.trials.trial import load_pairs
from understudy.evaluation.trials.votes import (
    JudgedVote,
    cast_vote,
    load_votes,
    pairs_to_vote_on,
    voted_examples,
)
from understudy.policies.answers import Answer, Outcome, ToolCall

POLICY = policy_of(shadow=SHADOW | {"candidates": [NEW, OTHER]})


def judged_trial(store, differences, name=NEW):
    sides = [side()] * len(differences)
    trial = add_trial(store, POLICY, sides, at=time.time(), name=name, text="Hi", same=False)
    judge_pairs(store, POLICY, trial, differences, at=time.time())
    return trial


def vote(store, trial, votes):
    for sample_id, each in zip(pairs_to_vote_on(store, trial, time.time()), votes, strict=False):
        assert cast_vote(store, trial, sample_id, each, time.time())


def report(store, name=NEW, policy=POLICY):
    return assess(store, policy, "books", name, now=time.time())


def test_a_judge_that_votes_prove_wrong_gives_no_pass_on_any_trial_even_after_a_purge(store):
    trial = judged_trial(store, [0] * 200)
    judged_trial(store, [0] * 200, OTHER)
    vote(store, trial, [0, 0, 0, 1])
    assert (report(store).verdict, report(store).votes[0].agreed.count) == ("pass", 3)

    vote(store, trial, [1, 0] * 12)
    purge(store)
    for name in (NEW, OTHER):
        refused = report(store, name)
        assert (refused.verdict, refused.blocked) == ("inconclusive", ("quality",))
        assert "votes then found worse, 13 of 28 times, so it can give no pass" in refused.notes[0]
    assert list(voted_examples(store, "books", time.time())) == []

    for sample_id in load_votes(store, trial):
        cast_vote(store, trial, sample_id, None, time.time())
    assert report(store).verdict == "pass"


def test_a_calibrated_judge_loses_its_say_too(sqlite_store, tmp_path):
    store, path = sqlite_store, write_judge(tmp_path)
    policy = policy_of(shadow=SHADOW, gate={"judges": str(path)})
    trial = add_trial(store, policy, at=time.time(), text="Hi", same=False)
    queue = JudgeQueue(store, trial, "judge:helpful", load_judge(path).fingerprint)
    queue.settle([Marked(it, Mark(MarkState.JUDGED, 0.1)) for it in queue.take(200, time.time())])
    assert report(store, policy=policy).blocked == ()

    vote(store, trial, [-1] * 20)
    refused = report(store, policy=policy)
    assert refused.blocked == ("judge:helpful",) and "disagrees with 20 of 20" in refused.notes[0]


@pytest.mark.parametrize(
    ("worse", "better", "least", "most"),
    [(0.1, 0.1, 0, 2), (0.4, 0, 38, 40)],
    ids=["noise", "blind"],
)
def test_how_often_a_hundred_votes_prove_a_judge_wrong(worse, better, least, most):
    gate, proven = POLICY.routes["books"].gate, 0
    for seed in range(40):
        votes = Random(seed).choices([1, -1, 0], [worse, better, 1 - worse - better], k=100)
        proven += bool(disproof([JudgedVote(1, each, 0) for each in votes], gate))
    assert least <= proven <= most


def test_cleared_pairs_lead_and_then_the_judges_doubts_and_no_pair_that_teaches_nothing(store):
    now = time.time()
    trial = judged_trial(store, [0] * 20 + [1, 0.5, 1])
    add_trial(store, POLICY, [side()] * 3, at=now, text="the same")
    add_trial(store, POLICY, mixed(2, 2, side(Outcome.EMPTY)), at=now, text="Hi", same=False)
    add_trial(store, POLICY, [side()], at=now, same=False)
    positions = {pair.sample_id: at for at, pair in enumerate(load_pairs(store, trial))}

    offered = [positions[it] for it in pairs_to_vote_on(store, trial, now)]
    assert sorted(offered) == [*range(23), 26]
    assert [it if it >= 20 else "cleared" for it in offered[:3]] == ["cleared", "cleared", 21]
    vote(store, trial, [0, 0])
    assert [positions[it] for it in pairs_to_vote_on(store, trial, now)] == offered[2:]


def test_calibrate_takes_the_export_as_it_is(sqlite_store, understudy, tmp_path, monkeypatch):
    good, bad = Answer("GOOD", tool_calls=(ToolCall("c", "find", "{}"),)), Answer("BAD")
    texts = [(asking(f"ask {n}"), *[(good, bad), (bad, good)][n % 2]) for n in range(12)]
    trial = add_trial(sqlite_store, POLICY, [side()] * 12, at=1, texts=texts, same=False)
    for number, pair in enumerate(load_pairs(sqlite_store, trial)):
        cast_vote(sqlite_store, trial, pair.sample_id, [1, -1][number % 2], 1)

    examples = list(voted_examples(sqlite_store, "books", 1))
    path = write_judge(tmp_path, "pairwise", examples=examples, calibrated=False)
    monkeypatch.setenv("OPENROUTER_API_KEY", "simulated")
    with simulate({JUDGE: FAIR["pairwise"]}) as upstream:
        policy = {"upstreams": {"openrouter": {"base_url": upstream.base_url}}, "routes": {}}
        (tmp_path / "understudy.yaml").write_text(json.dumps(policy))
        ran = understudy("calibrate", path, "--max-cost", 1, "--json")

    assert (ran.code, json.loads(ran.out)["models"][0]["score"]) == (0, 1)
