"""What each trial's latest review found that it needs, kept where gateways and retention can read
it. They could not run a review: it takes NumPy, and every pair."""

from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.ledger.storage import read_standing
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import SCORED, WAITING, judgements, pairs, samples, trials
from understudy.evaluation.trials.trial import current_trials
from understudy.policies.config.route import Route

# A trial is kept this far ahead in samples, so that its replays never wait for one.
_SAMPLES_AHEAD = 1000
# Where nearly all samples are repeats or one user's, more of them would not help.
_FREE_PLACES, _PLACES_PER_PAIR = 20_000, 50


class Appetite(Struct, frozen=True):
    """A trial that has had no review yet needs everything."""

    pairs: bool = True
    # Those of call sites that are in doubt. Where there are none, it is looking for some.
    sample_ids: frozenset[int] | None = None
    # Their fingerprints.
    judges: frozenset[str] = frozenset()

    @property
    def is_open(self) -> bool:
        return self.pairs or self.sample_ids is not None or bool(self.judges)


class Hunger(Struct, frozen=True):
    """A route's current trial, and how it stands for samples."""

    trial_id: int
    appetite: Appetite
    last_sample_id: int
    # The samples that it has yet to use.
    ahead: int
    wants: int

    def needs(self) -> sa.ColumnElement[bool]:
        """True of a sample that it has yet to place, replay or judge."""
        appetite = self.appetite
        if not appetite.is_open:
            return sa.false()
        to_replay = pairs.c.state == WAITING
        if appetite.sample_ids is not None and not appetite.pairs:
            to_replay &= pairs.c.sample_id.in_(appetite.sample_ids)
        to_judge = [
            (pairs.c.state == SCORED)
            & ~sa.exists().where(
                judgements.c.trial_id == self.trial_id,
                judgements.c.fingerprint == judge,
                judgements.c.position == pairs.c.position,
                judgements.c.state != WAITING,
            )
            for judge in appetite.judges
        ]
        return (samples.c.id > self.last_sample_id) | self._has_pair(sa.or_(to_replay, *to_judge))

    def has_scored(self) -> sa.ColumnElement[bool]:
        return self._has_pair(pairs.c.state == SCORED)

    def _has_pair(self, which: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        ours = sa.select(pairs.c.sample_id).where(pairs.c.trial_id == self.trial_id, which)
        return samples.c.id.in_(ours)


def note_appetite(store: Store, trial_id: int, appetite: Appetite) -> None:
    with store.read() as db:
        stored = db.scalar(sa.select(trials.c.appetite).filter_by(id=trial_id))
    if _decoded(stored) != appetite:
        with store.write() as db:
            noting = trials.update().filter_by(id=trial_id)
            db.execute(noting.values(appetite=msgspec.json.encode(appetite)))


def read_hungers(store: Store, name: str, route: Route) -> list[Hunger]:
    standing = read_standing(store, name, route) if route.shadow else None
    current = current_trials(store, name, route, standing) if standing else []
    running = [trial.id for _, trial in current if trial and not trial.stop]
    with store.read() as db:
        return [_hunger(row) for row in db.execute(_COUNTS.where(trials.c.id.in_(running)))]


def _hunger(row: Any) -> Hunger:
    appetite = _decoded(row.appetite)
    # Pairs that wait are of no use to a trial that is looking for a small call site's.
    is_searching = appetite.sample_ids == frozenset() and not appetite.pairs
    ahead = row.unseen + (0 if is_searching else row.waiting)
    is_fruitful = row.next_position < _FREE_PLACES + _PLACES_PER_PAIR * row.scored
    wants = max(0, _SAMPLES_AHEAD - ahead) if appetite.is_open and is_fruitful else 0
    return Hunger(row.id, appetite, row.last_sample_id, ahead, wants)


def _decoded(stored: bytes | None) -> Appetite:
    return msgspec.json.decode(stored, type=Appetite) if stored else Appetite()


def _count(label: str, *which: sa.ColumnElement[bool]) -> sa.Label[int]:
    return sa.select(sa.func.count()).where(*which).scalar_subquery().label(label)


_COUNTS = sa.select(
    *trials.c["id", "appetite", "last_sample_id", "next_position"],
    _count("waiting", pairs.c.trial_id == trials.c.id, pairs.c.state == WAITING),
    _count("scored", pairs.c.trial_id == trials.c.id, pairs.c.state == SCORED),
    _count("unseen", samples.c.route == trials.c.route, samples.c.id > trials.c.last_sample_id),
)
