"""What became of a trial's samples, and what its pairs cost."""

from collections import Counter

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.samples.sample import KEPT, SkipReason
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import (
    SCORED,
    WAITING,
    judgements,
    pairs,
    sample_counts,
    samples,
    trials,
)
from understudy.evaluation.trials.trial import SPARE, Trial

_DRY_PLACES = 100


class SampleCounts(Struct, frozen=True):
    scored: int
    waiting: int
    # By `SkipReason`. Requests that never reached the store are counted over the route's life.
    skipped: dict[str, int]


class MeanCost(Struct, frozen=True):
    """Per request, over the pairs in which both sides' costs are known."""

    pairs: int
    incumbent_usd: float
    candidate_usd: float


def count_samples(store: Store, trial: Trial) -> SampleCounts:
    """Each sampled request is in exactly one."""
    this, count = trials.c.id == trial.id, sa.func.count()
    unseen = samples.join(
        trials,
        this & (samples.c.route == trials.c.route) & (samples.c.id > trials.c.last_sample_id),
    )
    # One statement, so that a sample that moves meanwhile is not counted twice.
    query = sa.union_all(
        sa.select(pairs.c.state, count).filter_by(trial_id=trial.id).group_by(pairs.c.state),
        sa.select(sa.literal(WAITING), count).select_from(unseen),
        sa.select(sample_counts.c.result, sample_counts.c.requests).filter_by(route=trial.route),
        sa.select(sa.literal(KEPT), -trials.c.samples_before - trials.c.next_position).where(this),
        sa.select(sa.literal(KEPT), -count).select_from(unseen),
    )
    counts: Counter[str] = Counter()
    with store.read() as db:
        for bucket, requests in db.execute(query):
            counts[bucket] += requests
    # What is left of `kept` was erased before the trial came to it.
    counts[SkipReason.ERASED.value] += counts.pop(KEPT)
    return SampleCounts(counts.pop(SCORED, 0), counts.pop(WAITING), dict((+counts).most_common()))


def count_unplayed(store: Store, trial: Trial) -> Counter[str]:
    """Skipped pairs by reason. A caller's own bad request fails whoever serves it."""
    is_callers = (pairs.c.state == SkipReason.BAD_REQUEST.value) & pairs.c.obstacle_hash.is_(None)
    query = sa.select(pairs.c.state, sa.func.count()).where(
        pairs.c.trial_id == trial.id,
        pairs.c.state.in_([it.value for it in SkipReason]),
        ~is_callers,
        ~pairs.c.is_for_site,
    )
    with store.read() as db:
        return Counter({row[0]: row[1] for row in db.execute(query.group_by(pairs.c.state))})


def why_dry(store: Store, trial: Trial) -> SkipReason | None:
    """The usual reason, where none of its latest samples gave a pair since all were spare."""
    latest = sa.select(pairs.c.state).where(pairs.c.trial_id == trial.id, ~pairs.c.is_for_site)
    with store.read() as db:
        states = Counter(db.scalars(latest.order_by(pairs.c.position.desc()).limit(_DRY_PLACES)))
    is_dry = sum(states[each] for each in SPARE) == _DRY_PLACES
    return SkipReason(states.most_common(1)[0][0]) if is_dry else None


def mean_cost(store: Store, trial: Trial) -> MeanCost | None:
    incumbent, candidate = pairs.c.incumbent_cost_usd, pairs.c.candidate_cost_usd
    query = sa.select(sa.func.count(), sa.func.avg(incumbent), sa.func.avg(candidate)).where(
        pairs.c.trial_id == trial.id, ~pairs.c.is_for_site, (incumbent + candidate).is_not(None)
    )
    with store.read() as db:
        cost = MeanCost(*db.execute(query).one())
    return cost if cost.pairs else None


def added_cost_usd(store: Store, trial: Trial, since_sample_id: int) -> float:
    """Per pair, for the candidate and its judges. 0 if it has had no pair from that sample on."""
    its = (pairs.c.trial_id == trial.id, pairs.c.state == SCORED)
    with store.read() as db:
        if not db.scalar(sa.select(sa.exists().where(*its, pairs.c.sample_id >= since_sample_id))):
            return 0
        replay_usd = db.scalar(sa.select(sa.func.avg(pairs.c.candidate_cost_usd)).where(*its))
        judged = sa.select(sa.func.avg(judgements.c.cost_usd)).filter_by(trial_id=trial.id)
        return float((replay_usd or 0) + (db.scalar(judged) or 0))
