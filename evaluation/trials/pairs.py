"""The queue of pairs that wait for their replays. An evaluator leases all of a sample's pairs,
and renews the lease while it works."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import msgspec
import sqlalchemy as sa
import structlog
from msgspec import Struct

from understudy.evaluation.calls.retries import MAX_OUTAGES
from understudy.evaluation.samples.storage import add_sizes
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.leases import Leases
from understudy.evaluation.store.tables import (
    PAIRS_LOCK,
    SCORED,
    WAITING,
    pair_answers,
    pairs,
    samples,
    trials,
)
from understudy.evaluation.trials.faults import Obstacle, Ruling
from understudy.evaluation.trials.trial import Pair, Side, Trial
from understudy.policies import jsonio
from understudy.policies.answers import Answer

log = structlog.get_logger()


class Demand(Struct, frozen=True):
    """The pairs that a running trial asks for."""

    trial: Trial
    takes_any: bool = True
    # These go first. Their positions stay, so the other checks see them only in their turn.
    first: frozenset[int] = frozenset()


class LeasedSample(Struct, frozen=True):
    """One sample, and the trials that wait for a pair on it. They have one incumbent."""

    sample_id: int
    sampled_at: float
    # An `Exchange` as JSON.
    exchange: bytes
    trials: list[Trial]
    logged_at: float | None = None
    # A replay of it that has been paid for already.
    incumbent: tuple[Side, Answer] | None = None


class Settlement(Struct, frozen=True):
    trial_id: int
    sample_id: int
    ruling: Ruling
    # Both are set where it is scored. The answers are sanitized, the incumbent's first.
    pair: Pair | None = None
    answers: tuple[Answer, Answer] | None = None


def put_back(job: LeasedSample) -> list[Settlement]:
    return [Settlement(trial.id, job.sample_id, Ruling(WAITING)) for trial in job.trials]


class PairQueue:
    def __init__(self, store: Store, route: str, holder: str, length_s: float) -> None:
        self._store = store
        self._route = route
        self._leases = Leases(pairs.c.leased_until, length_s, holder)

    def claim(
        self, running: Sequence[Demand], count: int, now: float, *, held: Collection[int] = ()
    ) -> list[LeasedSample]:
        """The oldest samples that wait, other than those already `held`."""
        by_id = {each.trial.id: each.trial for each in running}
        first = {sample_id for each in running for sample_id in each.first}
        is_asked_for = sa.or_(
            pairs.c.trial_id.in_([each.trial.id for each in running if each.takes_any]),
            *(
                (pairs.c.trial_id == it.trial.id) & pairs.c.sample_id.in_(it.first)
                for it in running
                if it.first
            ),
        )
        with self._store.write() as db:
            is_running = sa.select(trials.c.id).where(
                trials.c.id.in_(by_id), trials.c.ended_at.is_(None), trials.c.stopped_at.is_(None)
            )
            is_due = (
                pairs.c.trial_id.in_(db.scalars(is_running).all())
                & is_asked_for
                & (pairs.c.state == WAITING)
                & self._leases.is_free(now)
            )
            due = sa.select(pairs.c.sample_id).where(is_due, pairs.c.sample_id.not_in(held))
            ids = db.scalars(
                sa.select(samples.c.id)
                .where(samples.c.id.in_(due), samples.c.expires_at > now)
                .order_by(samples.c.id.not_in(first), samples.c.at, samples.c.id)
                .limit(count)
                .with_for_update(skip_locked=True, key_share=True)
            ).all()
            if not ids:
                return []
            leased = db.execute(
                self._leases.take(is_due & pairs.c.sample_id.in_(ids), now).returning(
                    pairs.c.sample_id, pairs.c.trial_id
                )
            ).all()
            texts = sa.select(*samples.c["id", "at", "exchange", "logged_at"]).where(
                samples.c.id.in_(ids)
            )
            jobs = {
                row.id: LeasedSample(row.id, row.at, row.exchange, [], row.logged_at)
                for row in db.execute(texts)
            }
        for sample_id, trial_id in sorted(leased):
            jobs[sample_id].trials.append(by_id[trial_id])
        return [jobs[sample_id] for sample_id in ids if jobs[sample_id].trials]

    def renew(self, sample_ids: Collection[int], now: float) -> None:
        with self._store.write() as db:
            db.execute(self._leases.renew(_waits(sample_ids), now))

    def settle(self, settlements: Sequence[Settlement], now: float) -> list[Settlement]:
        """Gives those that took effect: the rest were erased, or taken over by another."""
        ours = sa.select(*pairs.c["trial_id", "sample_id", "position", "outages"]).where(
            self._leases.is_ours, _waits({each.sample_id for each in settlements})
        )
        with self._store.write(lock=PAIRS_LOCK) as db:
            rows = {(r.trial_id, r.sample_id): r for r in db.execute(ours.with_for_update())}
            settled = [
                (each, row)
                for each in settlements
                if (row := rows.pop((each.trial_id, each.sample_id), None))
            ]
            if settled:
                db.execute(
                    self._leases.settle(_THE_PAIR), [_columns(each, row) for each, row in settled]
                )
            if answers := [_answer_columns(each) for each, _ in settled if each.answers]:
                db.execute(pair_answers.insert(), answers)
                add_sizes(db, ((self._route, len(each["answers"])) for each in answers))
            for each, row in settled:
                if each.ruling.obstacle:
                    _stop_if_blocked(db, each.trial_id, row.position, each.ruling.obstacle, now)
        return [each for each, _ in settled]


def _waits(sample_ids: Collection[int]) -> sa.ColumnElement[bool]:
    return pairs.c.sample_id.in_(sample_ids) & (pairs.c.state == WAITING)


_THE_PAIR = sa.and_(
    pairs.c.trial_id == sa.bindparam("the_trial"), pairs.c.position == sa.bindparam("the_position")
)


def _columns(settlement: Settlement, row: sa.Row[Any]) -> dict[str, Any]:
    ruling, pair = settlement.ruling, settlement.pair
    outages = row.outages + ruling.is_outage
    return {
        "the_trial": row.trial_id,
        "the_position": row.position,
        "state": str(ruling.skipped_as if outages >= MAX_OUTAGES else ruling.state),
        "outages": outages,
        "obstacle_hash": ruling.obstacle and ruling.obstacle.hash,
        "scores": pair and msgspec.msgpack.encode(pair),
        "incumbent_cost_usd": pair and pair.incumbent.serving_cost_usd,
        "candidate_cost_usd": pair and pair.candidate.serving_cost_usd,
    }


def _answer_columns(settlement: Settlement) -> dict[str, Any]:
    return {
        "sample_id": settlement.sample_id,
        "trial_id": settlement.trial_id,
        "answers": jsonio.encode(settlement.answers),
    }


def _stop_if_blocked(
    db: sa.Connection, trial_id: int, position: int, obstacle: Obstacle, now: float
) -> None:
    """Neighbours are those by position: rejections come back first, and would bunch by time."""
    replayed = pairs.c.state.in_([WAITING, SCORED]) | pairs.c.obstacle_hash.is_not(None)
    neighbours = (
        sa.select(pairs.c.obstacle_hash)
        .where(pairs.c.trial_id == trial_id, replayed)
        .limit(obstacle.pairs_to_stop)
    )
    before = neighbours.where(pairs.c.position < position).order_by(pairs.c.position.desc())
    onwards = neighbours.where(pairs.c.position >= position).order_by(pairs.c.position)
    run = sum(
        len(list(takewhile(lambda met: met == obstacle.hash, db.scalars(side).all())))
        for side in (before, onwards)
    )
    if run >= obstacle.pairs_to_stop:
        stop = obstacle.stop
        running = trials.update().filter_by(id=trial_id, stopped_at=None)
        stopping = running.values(stopped_at=now, stop_cause=stop.cause, stop_fix=stop.fix)
        if route := db.scalar(stopping.returning(trials.c.route)):
            log.warning("trial_stopped", route=route, trial=trial_id, fix=stop.fix)
