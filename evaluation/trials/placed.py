"""The samples among which `sites` looks for call sites: a bounded choice of a trial's, scored or
not. It goes by the requests alone, so it favours neither side."""

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.samples.sample import SkipReason
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import SCORED, WAITING, pairs, samples, trials
from understudy.evaluation.trials.trial import SPARE, Pair, Trial, decode_pair

_MOST_PLACED = 2000


class Placed(Struct, frozen=True, gc=False):
    """A sample that a trial has scored, or has yet to."""

    sample_id: int
    signature: bytes
    # None until it is scored.
    pair: Pair | None
    # None until it is enrolled.
    state: str | None
    request_hash: str | None
    conversation_hash: str | None


def load_placed(store: Store, trial: Trial) -> list[Placed]:
    """The latest that are scored, out of turn too, that wait, and that found no credit. Of the
    spare ones and those yet to be enrolled, the first of each call site, the latest, and some from
    all along."""
    hashes = "request_hash", "conversation_hash"
    query = sa.select(*pairs.c["position", "state", "sample_id", "signature", "scores", *hashes])
    query = query.filter_by(trial_id=trial.id).order_by(pairs.c.position.desc()).limit(_MOST_PLACED)
    is_early = sa.exists().where(samples.c.id == pairs.c.sample_id, samples.c.site_rank > 0)
    wanted = [pairs.c.state == it for it in (SCORED, WAITING, SkipReason.NO_CREDIT.value)]
    with store.read() as db:
        rows = {row.position: row for it in wanted for row in db.execute(query.where(it))}
        if len(rows) >= _MOST_PLACED:
            # A long trial must not forget a small call site that looked broken.
            of_sites = query.where(pairs.c.state == SCORED, pairs.c.is_for_site | is_early)
            rows |= {row.position: row for row in db.execute(of_sites)}
        placed = [
            Placed(id_, signature or b"", decode_pair(scores) if scores else None, state, *keys)
            for _, state, id_, signature, scores, *keys in map(rows.__getitem__, sorted(rows))
        ]
        seen = db.scalar(sa.select(trials.c.last_sample_id).filter_by(id=trial.id))
        spare = sa.select(*pairs.c["sample_id", "state"]).filter_by(trial_id=trial.id)
        states = {row[0]: row[1] for row in db.execute(spare.where(pairs.c.state.in_(SPARE)))}
        kept = sa.select(samples.c.id).where(samples.c.route == trial.route)
        unseen = db.scalars(kept.where(samples.c.id > seen)).all()
        ids, half = sorted([*states, *unseen]), _MOST_PLACED // 2
        ranked = kept.where(samples.c.site_rank > 0, samples.c.at > trial.samples_since)
        ranked = ranked.where(samples.c.id >= min(ids, default=2**62)).order_by(samples.c.site_rank)
        firsts = set(db.scalars(ranked.limit(_MOST_PLACED))).intersection(ids)
        chosen = sa.select(*samples.c["id", "signature", *hashes]).where(
            samples.c.id.in_({*firsts, *ids[:: len(ids) // half + 1], *ids[-half:]}),
            samples.c.at > trial.samples_since,
            samples.c.signature.is_not(None),
        )
        return placed + [
            Placed(id_, signature, None, states.get(id_), *keys)
            for id_, signature, *keys in db.execute(chosen)
        ]
