"""What judges made of a trial's pairs, and how evaluators share those pairs for judging: in the
order sampled, once each."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.samples.sites import Aspect, Trait, traits_of
from understudy.evaluation.samples.storage import add_sizes
from understudy.evaluation.scoring.judges.judge import CALL_TIMEOUT_MS, Judge
from understudy.evaluation.scoring.judges.quality import Control
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.leases import Leases
from understudy.evaluation.store.tables import (
    PAIRS_LOCK,
    SCORED,
    judge_reasoning,
    judgements,
    pair_answers,
    pairs,
    samples,
    trial_judges,
)
from understudy.evaluation.trials.trial import Pair, PairText, Trial, load_texts
from understudy.policies.answers import Answer, Outcome
from understudy.policies.config.policy import Policy

_OTHERS = 60
# Looking it up would be most of the cost of marking a long trial's pairs.
_OK = Outcome.OK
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
    SAME = "same"
    # These two go by the request alone, so leaving them out favours neither side.
    ERASED = "erased"
    CANNOT_SERVE = "cannot_serve"


class Mark(Struct, frozen=True, gc=False):
    state: MarkState
    # From -1 to 1. Above 0, the candidate's answer is the worse.
    difference: float | None = None
    problem: str = ""
    cost_usd: float = 0
    control: Control | None = None
    # 1 where it found the spoiled answer the worse in both orders, and -1 for the reverse.
    caught: float | None = None


_SAME = Mark(MarkState.SAME, 0)


def load_marks(store: Store, trial: Trial, fingerprint: str) -> dict[int, Mark]:
    """By sample id, in the order sampled. Some may still be waiting."""
    column = judgements.c
    is_its_pair = (pairs.c.trial_id == column.trial_id) & (pairs.c.position == column.position)
    query = (
        sa.select(pairs.c.sample_id, *column["state", "control", "difference", "problem"])
        .add_columns(*column["cost_usd", "caught"])
        .join(judgements, is_its_pair)
        .where(column.trial_id == trial.id, column.fingerprint == fingerprint)
        .order_by(column.position)
    )
    with store.read() as db:
        return {
            id_: Mark(
                MarkState(state), difference, problem, usd, control and Control(control), caught
            )
            for id_, state, control, difference, problem, usd, caught in db.execute(query).all()
        }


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
    # The incumbent's answers to other requests, by the control that they are for.
    others: dict[Control, list[Answer]] = {}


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

    def take(self, count: int, now: float, *, with_others: bool = False) -> list[LeasedPair]:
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
        others = self._other_answers() if with_others else {}
        return [
            LeasedPair(
                at,
                msgspec.msgpack.decode(scores, type=Pair),
                texts.get(sample_id),
                outages[at],
                others,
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
                    control=mark.control and mark.control.value,
                    caught=mark.caught,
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
        # Those scored out of turn too: a small call site's pairs are.
        later = sa.select(pairs.c.position).where(
            pairs.c.trial_id == self._trial.id,
            pairs.c.state == SCORED,
            ~sa.exists().where(self._rows, judgements.c.position == pairs.c.position),
        )
        return again, list(db.scalars(later.order_by(pairs.c.position).limit(count - len(again))))

    def _other_answers(self) -> dict[Control, list[Answer]]:
        its_pair = (pairs.c.trial_id == pair_answers.c.trial_id) & (
            pairs.c.sample_id == pair_answers.c.sample_id
        )
        latest = (
            sa.select(pair_answers.c.answers, pairs.c.signature)
            .join(pairs, its_pair)
            .where(pair_answers.c.trial_id == self._trial.id)
            .order_by(pair_answers.c.sample_id.desc())
        )
        others: dict[Control, list[Answer]] = defaultdict(list)
        with self._store.read() as db:
            for both, signature in db.execute(latest.limit(_OTHERS)):
                answer, _ = msgspec.json.decode(both, type=tuple[Answer, Answer])
                if not (answer.failure or answer.is_blank):
                    others[Control.ANOTHER_ANSWER].append(answer)
                    if Trait(Aspect.MEDIA) in traits_of(signature or b""):
                        others[Control.ANOTHER_MEDIA_ANSWER].append(answer)
        return others

    def _keep_reasoning(self, db: sa.Connection, sample_id: int, reasoning: str) -> None:
        # The sample may have been erased while the judge was reading it.
        if db.scalar(sa.select(samples.c.id).filter_by(id=sample_id)):
            text = reasoning.encode(errors="replace")
            db.execute(
                judge_reasoning.insert().values(**self._key, sample_id=sample_id, reasoning=text)
            )
            add_sizes(db, [(self._trial.route, len(text))])


class JudgeTask(Struct, frozen=True):
    """A judge on which a trial's verdict still hangs."""

    name: str
    judge: Judge
    # The kinds of control that it has yet to prove itself on, the least tried first.
    controls: tuple[Control, ...] = ()


class Needs(Struct, frozen=True):
    """What a trial still needs of the evaluator."""

    # Any pair, in the order sampled.
    pairs: bool = False
    # Those of call sites that are in doubt. They go first, and none waiting means: look further.
    sample_ids: frozenset[int] | None = None
    judges: tuple[JudgeTask, ...] = ()
    # Even one that needs nothing, as it waits for a person.
    is_undecided: bool = False


Review = Callable[[Store, Policy, Trial, float], Needs]


def unanswered_mark(pair: Pair) -> Mark | None:
    if pair.incumbent.cut_by_our_limit or pair.candidate.cut_by_our_limit:
        return Mark(MarkState.CUT)
    incumbent = pair.incumbent.outcome is _OK or pair.is_against_live
    candidate = pair.candidate.outcome is _OK
    if incumbent != candidate:
        return Mark(MarkState.FORFEIT, incumbent - candidate)
    return None if candidate else Mark(MarkState.UNANSWERED)


def plain_mark(pair: Pair) -> Mark | None:
    """The built-in judge's mark, where it needs no reading."""
    return unanswered_mark(pair) or (_SAME if pair.is_same else None)
