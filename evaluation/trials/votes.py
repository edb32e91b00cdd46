"""People's votes on pairs: which pair to offer next, and the votes as labelled examples."""

import zlib
from collections import Counter
from collections.abc import Iterator
from enum import Enum

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.scoring.judges.verdicts import ASSISTANT, request_passages, turn_passages
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import (
    SCORED,
    judgements,
    pairs,
    samples,
    trials,
    votes,
)
from understudy.evaluation.trials.marks import MarkState, plain_mark
from understudy.evaluation.trials.trial import Pair, PairText, Trial, load_texts, load_trial
from understudy.policies.answers import Answer
from understudy.policies.jsonio import JsonObject
from understudy.policies.wire import FORMATS

# One step of a five-point scale. A smaller difference of grades is a tie.
_LEAST_LEAN = 0.25
# Only a trial's latest are offered, so that a long one is as quick as a short one.
_MOST_CONSIDERED = 5000
_LABELS = {-1: "win", 0: "tie", 1: "loss"}


class JudgedVote(Struct, frozen=True):
    """Above 0, the candidate's answer is the worse."""

    trial_id: int
    vote: int
    judged: int


class _Pile(Enum):
    """By what the judge said, with the votes that each pile gets in a round. A bad answer that the
    judge cleared is what would let a bad model through, so that pile gets the most."""

    CLEARED = 4
    ACCUSED = 2
    UNREAD = 1


def lean(difference: float) -> int:
    return (difference >= _LEAST_LEAN) - (difference <= -_LEAST_LEAN)


def cast_vote(store: Store, trial: Trial, sample_id: int, vote: int | None, now: float) -> bool:
    """Replaces any earlier vote on the pair, and None withdraws it. False for no such pair."""
    its = sa.select(pairs.c.position).filter_by(
        trial_id=trial.id, sample_id=sample_id, state=SCORED
    )
    with store.write() as db:
        if (position := db.scalar(its)) is None:
            return False
        key = {"trial_id": trial.id, "position": position}
        if vote is None:
            db.execute(votes.delete().filter_by(**key))
        else:
            insert = upsert(db, votes).values(**key, difference=vote, at=now)
            db.execute(
                insert.on_conflict_do_update(index_elements=list(key), set_={"difference": vote})
            )
    return True


def load_votes(store: Store, trial: Trial) -> dict[int, int]:
    """By sample id, in the order cast."""
    query = sa.select(pairs.c.sample_id, votes.c.difference).join_from(votes, pairs, _on(pairs))
    with store.read() as db:
        found = db.execute(query.where(votes.c.trial_id == trial.id).order_by(votes.c.at))
        return {row.sample_id: row.difference for row in found}


def load_judged_votes(store: Store, route: str, fingerprint: str) -> list[JudgedVote]:
    """Of all the route's trials, on pairs that one judge has read, in the order cast."""
    query = (
        sa.select(votes.c.trial_id, votes.c.difference, judgements.c.difference)
        .select_from(votes.join(trials).join(judgements, _on(judgements)))
        .where(trials.c.route == route, judgements.c.fingerprint == fingerprint)
        .where(judgements.c.state == MarkState.JUDGED.value)
        .order_by(votes.c.at, votes.c.position)
    )
    with store.read() as db:
        return [JudgedVote(id_, vote, lean(judged)) for id_, vote, judged in db.execute(query)]


def pairs_to_vote_on(store: Store, trial: Trial, now: float) -> list[int]:
    """Sample ids, those that teach most first. Two answers that are the same teach nothing, and
    nor does a pair that one side left unanswered.

    Those that the judge cleared come in an order that knows nothing of their text, so that votes on
    them are a fair test of it. Of those that it accused, the ones it was least sure of lead.
    """
    worst_marks = (
        sa.select(judgements.c.position, sa.func.max(judgements.c.difference))
        .filter_by(trial_id=trial.id, state=MarkState.JUDGED.value)
        .group_by(judgements.c.position)
    )
    latest = (
        sa.select(pairs.c.sample_id, pairs.c.scores, pairs.c.position, votes.c.difference)
        .join_from(pairs, samples, samples.c.id == pairs.c.sample_id)
        .outerjoin(votes, _on(pairs))
        .where(pairs.c.trial_id == trial.id, pairs.c.state == SCORED, samples.c.expires_at > now)
        .order_by(pairs.c.position.desc())
        .limit(_MOST_CONSIDERED)
    )
    with store.read() as db:
        rows = db.execute(latest).all()
        marks = {row[0]: row[1] for row in db.execute(worst_marks)}
    turns: Counter[_Pile] = Counter()
    waiting = []
    for sample_id, scores, position, vote in rows:
        mark = marks.get(position)
        pile = _Pile.UNREAD if mark is None else _Pile.ACCUSED if lean(mark) > 0 else _Pile.CLEARED
        if vote is not None:
            turns[pile] += 1
        elif not plain_mark(msgspec.msgpack.decode(scores, type=Pair)):
            sureness = mark if pile is _Pile.ACCUSED else 0
            waiting.append((sureness, zlib.crc32(b"%d" % sample_id), sample_id, pile))
    ranked = []
    for *_, sample_id, pile in sorted(waiting, key=lambda each: each[:2]):
        turns[pile] += 1
        ranked.append((turns[pile] / pile.value, -pile.value, sample_id))
    return [sample_id for *_, sample_id in sorted(ranked)]


def voted_examples(store: Store, route: str, now: float) -> Iterator[JsonObject]:
    """Lines of a pairwise judge's calibration file, the latest first. The candidate's is the
    `answer`. Votes whose text has been erased are left out."""
    with store.read() as db:
        rows = db.execute(_with_text(route, now).order_by(votes.c.at.desc())).all()
    for trial_id, sample_id, vote in rows:
        trial = load_trial(store, trial_id)
        text = trial and load_texts(store, trial, [sample_id], now).get(sample_id)
        if text and all((example := _example(text)).values()):
            yield {"id": f"{trial_id}-{sample_id}", **example, "label": _LABELS[vote]}


def has_voted_text(store: Store, route: str, now: float) -> bool:
    with store.read() as db:
        return db.execute(_with_text(route, now).limit(1)).first() is not None


def _with_text(route: str, now: float) -> sa.Select[int, int, int]:
    return (
        sa.select(votes.c.trial_id, pairs.c.sample_id, votes.c.difference)
        .select_from(votes.join(trials).join(pairs, _on(pairs)))
        .join(samples, samples.c.id == pairs.c.sample_id)
        .where(trials.c.route == route, samples.c.expires_at > now)
    )


def _example(text: PairText) -> JsonObject:
    """In the words in which a judge is shown the live pair."""

    def written(answer: Answer) -> str:
        passages = turn_passages(ASSISTANT, answer.text, answer.tool_calls)
        return "\n".join(passage.text for passage in passages).strip()

    request = request_passages(FORMATS[text.format], text.request)
    return {
        "input": [{"role": role, "content": content} for role, content in request],
        "answer": written(text.candidate),
        "reference": written(text.incumbent),
    }


def _on(table: sa.Table) -> sa.ColumnElement[bool]:
    return (table.c.trial_id == votes.c.trial_id) & (table.c.position == votes.c.position)
