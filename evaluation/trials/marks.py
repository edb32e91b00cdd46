"""What judges made of a trial's pairs, and how evaluators share those pairs for judging: in the
order sampled, once each."""

from collections.abc import Collection, Sequence
from enum import StrEnum

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.scoring.judges.judge import CALL_TIMEOUT_MS
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.leases import Leases
from understudy.evaluation.store.tables import (
    PAIRS_LOCK,
    judge_reasoning,
    judgements,
    pairs,
    samples,
    trial_judges,
)
from understudy.evaluation.trials.trial import Pair, PairText, Trial, is_shown, load_texts

# Longer than any call, so that it needs no renewing.
_LEASE_S = CALL_TIMEOUT_MS / 1000 + 30


class MarkState(StrEnum):
    WAITING = "waiting"
    JUDGED = "judged"
    ERROR = "error"
    # Only one side answered.
    FORFEIT = "forfeit"
    UNANSWERED = "unanswered"
    CUT = "cut"
    # These two go by the request alone, so leaving them out favours neither side.
    ERASED = "erased"
    CANNOT_SERVE = "cannot_serve"


class Mark(Struct, frozen=True, gc=False):
    state: MarkState
    # From -1 to 1. Above 0, the candidate's answer is the worse.
    difference: float | None = None
    problem: str = ""
    cost_usd: float = 0


def load_marks(store: Store, trial: Trial, fingerprint: str) -> list[Mark]:
    """One for each of the trial's first pairs, in their order. Some may still be waiting."""
    query = (
        sa.select(*judgements.c["state", "difference", "problem", "cost_usd"])
        .filter_by(trial_id=trial.id, fingerprint=fingerprint)
        .order_by(judgements.c.position)
    )
    with store.read() as db:
        return [Mark(MarkState(state), *rest) for state, *rest in db.execute(query).all()]


def count_other_versions(store: Store, trial: Trial, name: str, fingerprint: str) -> int:
    others = sa.select(trial_judges.c.fingerprint).filter_by(trial_id=trial.id, name=name)
    with store.read() as db:
        return len(set(db.scalars(others)) - {fingerprint})


def load_reasoning(
    store: Store, trial: Trial, fingerprint: str, sample_ids: Collection[int]
) -> dict[int, str]:
    """By sample id. It is erased with its sample."""
    query = (
        sa.select(*judge_reasoning.c["sample_id", "reasoning"])
        .filter_by(trial_id=trial.id, fingerprint=fingerprint)
        .where(judge_reasoning.c.sample_id.in_(sample_ids))
    )
    with store.read() as db:
        return {sample_id: text.decode() for sample_id, text in db.execute(query)}


class LeasedPair(Struct, frozen=True):
    position: int
    pair: Pair
    # None once the sample is erased.
    text: PairText | None
    outages: int


class Marked(Struct, frozen=True):
    claim: LeasedPair
    mark: Mark
    # Sanitized.
    reasoning: str = ""
    is_outage: bool = False


class JudgeQueue:
    """Of one judge on one trial."""

    def __init__(self, store: Store, trial: Trial, name: str, fingerprint: str) -> None:
        self._store = store
        self._trial = trial
        self._name = name
        self._key = {"trial_id": trial.id, "fingerprint": fingerprint}
        self._rows = sa.and_(*(judgements.c[key] == value for key, value in self._key.items()))
        self._leases = Leases(judgements.c.leased_until, _LEASE_S)

    def take(self, count: int, now: float) -> list[LeasedPair]:
        """The first pairs that are unjudged, and that no one else holds."""
        with self._store.read() as db:
            if not any(self._due(db, 1, now)):
                return []
        with self._store.write(lock=PAIRS_LOCK) as db:
            again, new = self._due(db, count, now)
            if new:
                version = upsert(db, trial_judges).values(**self._key, name=self._name)
                db.execute(version.on_conflict_do_nothing())
                waiting = judgements.insert().values(**self._key, state=MarkState.WAITING.value)
                db.execute(waiting, [{"position": position} for position in new])
            leasing = self._leases.take(self._rows & judgements.c.position.in_([*again, *new]), now)
            leased = db.execute(leasing.returning(*judgements.c["position", "outages"]))
            outages = {row.position: row.outages for row in leased}
            rows = db.execute(
                sa.select(*pairs.c["position", "sample_id", "scores"])
                .where(pairs.c.trial_id == self._trial.id, pairs.c.position.in_(outages))
                .order_by(pairs.c.position)
            ).all()
        texts = load_texts(self._store, self._trial, [row.sample_id for row in rows], now)
        return [
            LeasedPair(
                at, msgspec.msgpack.decode(scores, type=Pair), texts.get(sample_id), outages[at]
            )
            for at, sample_id, scores in rows
        ]

    def settle(self, results: Sequence[Marked]) -> None:
        """A mark that is still `waiting` gives its pair back."""
        with self._store.write(lock=PAIRS_LOCK) as db:
            for each in results:
                claim, mark = each.claim, each.mark
                settling = self._leases.settle(
                    self._rows & (judgements.c.position == claim.position)
                ).values(
                    state=mark.state.value,
                    difference=mark.difference,
                    problem=mark.problem,
                    cost_usd=judgements.c.cost_usd + mark.cost_usd,
                    outages=claim.outages + each.is_outage,
                )
                if db.execute(settling).rowcount and each.reasoning:
                    self._keep_reasoning(db, claim.pair.sample_id, each.reasoning)

    def _due(self, db: sa.Connection, count: int, now: float) -> tuple[list[int], list[int]]:
        """The positions that were given back or abandoned, and those never taken."""
        ours = sa.select(judgements.c.position).filter_by(**self._key)
        free = ours.filter_by(state=MarkState.WAITING.value).where(self._leases.is_free(now))
        again = sorted(db.scalars(free))[:count]
        last = db.scalar(ours.order_by(judgements.c.position.desc()).limit(1))
        later = sa.select(pairs.c.position).where(
            is_shown(self._trial), pairs.c.position > (-1 if last is None else last)
        )
        return again, list(db.scalars(later.order_by(pairs.c.position).limit(count - len(again))))

    def _keep_reasoning(self, db: sa.Connection, sample_id: int, reasoning: str) -> None:
        # The sample may have been erased while the judge was reading it.
        if db.scalar(sa.select(samples.c.id).filter_by(id=sample_id)):
            row = {"sample_id": sample_id, "reasoning": reasoning.encode(errors="replace")}
            db.execute(judge_reasoning.insert().values(**self._key, **row))
