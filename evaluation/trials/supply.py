"""What each trial's latest review found that it needs, kept where gateways and retention can read
it. They could not run a review: it takes NumPy, and every pair."""

from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.ledger.storage import read_standing
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import SCORED, WAITING, judgements, pairs, samples, trials
from understudy.evaluation.trials.trial import Trial, current_trials
from understudy.policies.config.route import Route

# A trial is kept this far ahead in samples, so that its replays never wait for one.
_SAMPLES_AHEAD = 1000
# Where nearly all samples are repeats or one user's, more of them would not help.
_FREE_PLACES, _PLACES_PER_PAIR = 20_000, 50


class StoredNeeds(Struct, frozen=True):
    """A trial that has had no review yet needs everything."""

    pairs: bool = True
    # Those of call sites that are in doubt. Where there are none, it is looking for some.
    sample_ids: frozenset[int] | None = None
    # Their fingerprints.
    judges: frozenset[str] = frozenset()

    @property
    def is_open(self) -> bool:
        return self.pairs or self.sample_ids is not None or bool(self.judges)


class Supply(Struct, frozen=True):
    """A route's current trial, and how it stands for samples."""

    trial_id: int
    needs: StoredNeeds
    last_sample_id: int
    # The samples that it has yet to use.
    ahead: int
    wants: int

    def has_yet_to_use(self) -> sa.ColumnElement[bool]:
        """True of a sample that it has yet to place, replay or judge."""
        needs = self.needs
        if not needs.is_open:
            return sa.false()
        to_replay = pairs.c.state == WAITING
        if needs.sample_ids is not None and not needs.pairs:
            to_replay &= pairs.c.sample_id.in_(needs.sample_ids)
        to_judge = [
            (pairs.c.state == SCORED)
            & ~sa.exists().where(
                judgements.c.trial_id == self.trial_id,
                judgements.c.fingerprint == judge,
                judgements.c.position == pairs.c.position,
                judgements.c.state != WAITING,
            )
            for judge in needs.judges
        ]
        return (samples.c.id > self.last_sample_id) | self._has_pair(sa.or_(to_replay, *to_judge))

    def has_scored(self) -> sa.ColumnElement[bool]:
        return self._has_pair(pairs.c.state == SCORED)

    def _has_pair(self, which: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
        ours = sa.select(pairs.c.sample_id).where(pairs.c.trial_id == self.trial_id, which)
        return samples.c.id.in_(ours)


def note_needs(store: Store, trial_id: int, needs: StoredNeeds) -> None:
    with store.read() as db:
        stored = db.scalar(sa.select(trials.c.needs).filter_by(id=trial_id))
    if _decoded(stored) != needs:
        with store.write() as db:
            noting = trials.update().filter_by(id=trial_id)
            db.execute(noting.values(needs=msgspec.json.encode(needs)))


def read_supplies(store: Store, name: str, route: Route) -> list[Supply]:
    standing = read_standing(store, name, route) if route.shadow else None
    current = current_trials(store, name, route, standing) if standing else []
    running = [trial.id for _, trial in current if trial and not trial.stop]
    with store.read() as db:
        return [_supply(row) for row in db.execute(_COUNTS.where(trials.c.id.in_(running)))]


def is_replaying(store: Store, trial: Trial) -> bool:
    with store.read() as db:
        stored = db.scalar(sa.select(trials.c.needs).filter_by(id=trial.id))
    return not trial.stop and _decoded(stored).is_open


def newest_trials(store: Store) -> dict[str, int]:
    newest = sa.select(trials.c.route, sa.func.max(trials.c.id)).group_by(trials.c.route)
    with store.read() as db:
        return {row[0]: row[1] for row in db.execute(newest)}


def _supply(row: Any) -> Supply:
    needs = _decoded(row.needs)
    # Pairs that wait are of no use to a trial that is looking for a small call site's.
    is_searching = needs.sample_ids == frozenset() and not needs.pairs
    ahead = row.unseen + (0 if is_searching else row.waiting)
    yields_pairs = row.next_position < _FREE_PLACES + _PLACES_PER_PAIR * row.scored
    wants = max(0, _SAMPLES_AHEAD - ahead) if needs.is_open and yields_pairs else 0
    return Supply(row.id, needs, row.last_sample_id, ahead, wants)


def _decoded(stored: bytes | None) -> StoredNeeds:
    return msgspec.json.decode(stored, type=StoredNeeds) if stored else StoredNeeds()


def _count(label: str, *which: sa.ColumnElement[bool]) -> sa.Label[int]:
    return sa.select(sa.func.count()).where(*which).scalar_subquery().label(label)


_COUNTS = sa.select(
    *trials.c["id", "needs", "last_sample_id", "next_position"],
    _count("waiting", pairs.c.trial_id == trials.c.id, pairs.c.state == WAITING),
    _count("scored", pairs.c.trial_id == trials.c.id, pairs.c.state == SCORED),
    _count("unseen", samples.c.route == trials.c.route, samples.c.id > trials.c.last_sample_id),
)
