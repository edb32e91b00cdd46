"""Begins trials, and gives each sample its place in them before anything is known of its pair.

The gate takes pairs for independent draws. So a repeated request or a long conversation gives one
pair, and no one user gives many. A conversation's pair is its turn with the lowest draw, since
first turns say nothing of long contexts or tool results. Samples wait until their conversations are
likely to be over, and a pair that a later turn outdraws all the same is withdrawn.

What these rules skip is spare. It enters no rate over the route, but `sites` may call on it for a
segment of the traffic that they would hide.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import sqlalchemy as sa

from understudy.evaluation.samples.sample import KEPT, SkipReason, decode_exchange
from understudy.evaluation.samples.sites import sample_signature
from understudy.evaluation.statistics.summaries import percentile
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import (
    PAIRS_LOCK,
    SCORED,
    WAITING,
    pairs,
    sample_counts,
    samples,
    trial_cutoffs,
    trials,
    tuned_requests,
)
from understudy.evaluation.trials.trial import SPARE, Trial, select_trial, trial_of
from understudy.policies import jsonio
from understudy.policies.routing import Variant
from understudy.policies.wire import FORMATS

MAX_PAIRS_PER_USER = 20
# A backlog is enrolled as it is needed, so that a trial that is decided early leaves few rows.
_SAMPLES_AT_A_TIME = 500
# The latest samples show how long this route's conversations go on.
_SAMPLES_TIMED = 200
_LONGEST_WAIT_S = 1800
_TUNED_KEPT_S = 366 * 86_400
_MENDABLE = (
    SkipReason.OVER_CAP,
    SkipReason.CANNOT_SERVE,
    SkipReason.NO_CREDIT,
    SkipReason.INTERNAL_ERROR,
)
_other = samples.alias("other")
_IS_ANOTHER_TURN = _other.c.conversation_hash == samples.c.conversation_hash


def open_trial(
    store: Store,
    route: str,
    incumbent: Variant,
    candidate: Variant,
    rule: str,
    now: float,
    *,
    retry_stopped_before: float = 0,
) -> Trial:
    """The current trial, begun now if there is none. One that stopped earlier is begun again."""
    current = select_trial(route, incumbent, candidate, rule)
    is_stale = trials.c.stopped_at < retry_stopped_before
    with store.read() as db:
        if row := db.execute(current.where(is_stale.is_not(True))).first():
            return trial_of(row)
    with store.write(lock=PAIRS_LOCK) as db:
        if stale := db.execute(current.where(is_stale)).first():
            db.execute(trials.update().filter_by(id=stale.id).values(ended_at=now))
        if not db.execute(current).first():
            _begin(db, route, incumbent, candidate, rule, now)
            if stale and stale.scouted_at is not None:
                _set_share(db, [db.execute(current).one().id], stale.risk_share, stale.scouted_at)
        return trial_of(db.execute(current).one())


def _begin(
    db: sa.Connection, route: str, incumbent: Variant, candidate: Variant, rule: str, now: float
) -> None:
    key = {"route": route, "candidate_fingerprint": candidate.fingerprint}
    since = db.scalar(sa.select(trial_cutoffs.c.at).filter_by(**key)) or 0
    of_route = samples.c.route == route
    first_newer = sa.select(sa.func.min(samples.c.id)).where(of_route, samples.c.at > since)
    newest = sa.select(sa.func.max(samples.c.id)).where(of_route)
    last_id = db.scalar(
        sa.select(sa.func.coalesce(first_newer.scalar_subquery() - 1, newest.scalar_subquery(), 0))
    )
    ever_kept = sa.select(sample_counts.c.requests).filter_by(route=route, result=KEPT)
    ahead = sa.select(sa.func.count()).where(of_route, samples.c.id > last_id)
    db.execute(
        trials.insert().values(
            **key,
            incumbent_fingerprint=incumbent.fingerprint,
            rule=rule,
            incumbent=jsonio.encode(incumbent),
            candidate=jsonio.encode(candidate),
            started_at=now,
            samples_since=since,
            samples_before=sa.func.coalesce(ever_kept.scalar_subquery(), 0)
            - ahead.scalar_subquery(),
            last_sample_id=last_id,
            next_position=0,
        )
    )


def count_searches(store: Store, route: str, incumbent: Variant, since: float) -> int:
    query = sa.select(sa.func.count(trials.c.scouted_at.distinct())).where(
        trials.c.route == route,
        trials.c.incumbent_fingerprint == incumbent.fingerprint,
        trials.c.scouted_at > since,
    )
    with store.read() as db:
        return db.scalar(query) or 0


def join_search(store: Store, trial_ids: Collection[int], risk_share: float, now: float) -> None:
    with store.write(lock=PAIRS_LOCK) as db:
        _set_share(db, trial_ids, risk_share, now)


def _set_share(db: sa.Connection, trial_ids: Collection[int], share: float, at: float) -> None:
    theirs = trials.update().where(trials.c.id.in_(trial_ids), trials.c.scouted_at.is_(None))
    db.execute(theirs.values(risk_share=share, scouted_at=at))


def count_usable(store: Store, route: str, now: float, per_user: float = MAX_PAIRS_PER_USER) -> int:
    """The most pairs that a trial could get from the route's samples."""
    kept = samples.c.route == route, samples.c.expires_at > now
    counts = [sa.func.count(samples.c[name].distinct()) for name in _HASHES[:2]]
    by_user = sa.select(samples.c.user_hash, *counts).where(*kept).group_by(samples.c.user_hash)
    with store.read() as db:
        from_users = sum(
            min(*own, per_user) if user else min(own) for user, *own in db.execute(by_user)
        )
        return int(min(from_users, *db.execute(sa.select(*counts).where(*kept)).one()))


def set_aside(store: Store, request_ids: Collection[str], now: float) -> None:
    """Keeps these samples, their repeats and their conversations from every trial of a new prompt.

    It is not tied to the tuned variant, which the smallest edit would turn into another.
    """
    theirs = sa.select(*samples.c["request_hash", "conversation_hash"])
    with store.write(lock=PAIRS_LOCK) as db:
        db.execute(tuned_requests.delete().where(tuned_requests.c.at < now - _TUNED_KEPT_S))
        rows = db.execute(theirs.where(samples.c.request_id.in_(request_ids)))
        if hashes := {each for row in rows for each in row}:
            adding = upsert(db, tuned_requests).values(at=now).on_conflict_do_nothing()
            db.execute(adding, [{"hash": each} for each in hashes])


def enrol(store: Store, trial_ids: Collection[int], now: float, *, further: bool = False) -> bool:
    """Tops up each trial's waiting pairs, or goes `further` in search of a call site's. Says
    whether any of the trials has work left."""
    has_work = False
    with store.read() as db:
        needs = db.execute(_NEEDS, {"ids": list(trial_ids)}).all()
    for trial_id, waiting, has_unseen in needs:
        has_work |= bool(waiting or has_unseen)
        if has_unseen and (further or waiting < _SAMPLES_AT_A_TIME):
            _enrol_next(store, trial_id, now)
    return has_work


def withdraw_outdrawn(store: Store, trial_id: int) -> None:
    """The draw knows nothing of answers, so this favours neither side."""
    # A session that lasts for days must not keep taking a verdict back.
    soon_after = _other.c.at.between(samples.c.at, samples.c.at + 2 * _LONGEST_WAIT_S)
    outdrawn = sa.exists().where(
        samples.c.id == pairs.c.sample_id,
        _IS_ANOTHER_TURN,
        _other.c.draw < samples.c.draw,
        soon_after,
        ~pairs.c.is_for_site,
    )
    which = (pairs.c.trial_id == trial_id, pairs.c.state.in_([WAITING, SCORED]), outdrawn)
    with store.read() as db:
        positions = db.scalars(sa.select(pairs.c.position).where(*which)).all()
    if positions:
        with store.write(lock=PAIRS_LOCK) as db:
            withdrawn = dict.fromkeys(_HASHES) | {"state": SkipReason.SAME_CONVERSATION.value}
            theirs = pairs.update().where(*which[:2], pairs.c.position.in_(positions))
            db.execute(theirs.values(withdrawn))


def retry_skipped(store: Store, trial_id: int) -> None:
    """Those that a new policy or more credit may let through. Left as they are, they would keep
    `coverage` from a pass long after the remedy."""
    which = (
        pairs.c.trial_id == trial_id,
        pairs.c.state.in_([it.value for it in _MENDABLE]),
        sa.exists().where(samples.c.id == pairs.c.sample_id),
    )
    with store.write(lock=PAIRS_LOCK) as db:
        db.execute(
            pairs.update().where(*which).values(state=WAITING, outages=0, obstacle_hash=None)
        )


def call_on_spares(store: Store, trial_id: int, sample_ids: Collection[int]) -> None:
    its_sample = samples.c.id == pairs.c.sample_id
    which = (
        pairs.c.trial_id == trial_id,
        pairs.c.sample_id.in_(sample_ids),
        pairs.c.state.in_(SPARE),
        sa.exists().where(its_sample),
    )
    with store.read() as db:
        if not db.execute(sa.select(pairs.c.position).where(*which)).first():
            return
    copied = {
        name: sa.select(samples.c[name]).where(its_sample).scalar_subquery()
        for name in ("signature", "request_hash", "conversation_hash")
    }
    # One that was withdrawn may have its scores already.
    state = sa.case((pairs.c.scores.is_(None), WAITING), else_=SCORED)
    with store.write(lock=PAIRS_LOCK) as db:
        db.execute(pairs.update().where(*which).values(**copied, state=state, is_for_site=True))


_NEEDS = sa.select(
    trials.c.id,
    sa.select(sa.func.count())
    .where(pairs.c.trial_id == trials.c.id, pairs.c.state == WAITING)
    .scalar_subquery(),
    sa.exists().where(samples.c.route == trials.c.route, samples.c.id > trials.c.last_sample_id),
).where(trials.c.id.in_(sa.bindparam("ids", expanding=True)))

_HASHES = ("request_hash", "conversation_hash", "user_hash")


def _enrol_next(store: Store, trial_id: int, now: float) -> None:
    with store.read() as db:
        trial = db.execute(sa.select(trials).filter_by(id=trial_id)).one()
    until = now - conversation_wait_s(store, trial.route)
    with store.read() as db:
        if not _unseen(db, trial, until, limit=1):
            return
    withdraw_outdrawn(store, trial_id)
    with store.write(lock=PAIRS_LOCK) as db:
        trial = db.execute(sa.select(trials).filter_by(id=trial_id)).one()
        if unseen := _unseen(db, trial, until, _SAMPLES_AT_A_TIME):
            _place(db, trial, unseen)


def conversation_wait_s(store: Store, route: str) -> float:
    """Twice as long as most of its conversations have gone on. A route without any has no wait."""
    began = sa.select(sa.func.min(_other.c.at)).where(_IS_ANOTHER_TURN).scalar_subquery()
    latest = sa.select(samples.c.at - began).where(samples.c.route == route)
    with store.read() as db:
        ages_s = db.scalars(latest.order_by(samples.c.id.desc()).limit(_SAMPLES_TIMED)).all()
    return min(2 * (percentile(ages_s, 97) or 0), _LONGEST_WAIT_S)


def _unseen(db: sa.Connection, trial: sa.Row[Any], until: float, limit: int) -> list[sa.Row[Any]]:
    is_outdrawn = sa.exists().where(
        _IS_ANOTHER_TURN, _other.c.draw < samples.c.draw, _other.c.at > trial.samples_since
    )
    variants = trial_of(trial)
    is_tuned_on = sa.exists().where(
        tuned_requests.c.hash.in_([samples.c.request_hash, samples.c.conversation_hash]),
        sa.literal(
            variants.candidate.system_prompt not in (None, variants.incumbent.system_prompt)
        ),
    )
    rows: Sequence[Any] = db.execute(
        sa.select(
            *samples.c["id", "at", "logged_at", "signature", "stands_for", *_HASHES],
            is_outdrawn.label("is_outdrawn"),
            is_tuned_on.label("is_tuned_on"),
        )
        .where(samples.c.route == trial.route, samples.c.id > trial.last_sample_id)
        .order_by(samples.c.id)
        .limit(limit)
    ).all()
    return list(takewhile(lambda sample: sample.at <= until, rows))


def _place(db: sa.Connection, trial: sa.Row[Any], unseen: list[sa.Row[Any]]) -> None:
    trial_id = trial.id
    taken = {name: _times_taken(db, trial_id, name, unseen) for name in _HASHES}
    rows = []
    for position, sample in enumerate(sorted(unseen, key=lambda s: s.at), trial.next_position):
        state = str(_reason_to_skip(sample, trial.samples_since, taken) or WAITING)
        hashes = {name: getattr(sample, name) if state == WAITING else None for name in _HASHES}
        for name, value in hashes.items():
            taken[name][value] += value is not None and sample.stands_for > 0
        place = {"trial_id": trial_id, "position": position, "sample_id": sample.id}
        place["is_for_site"] = not sample.stands_for
        signature = _signature(db, sample) if state == WAITING else None
        rows.append({**place, **hashes, "state": state, "signature": signature})
    db.execute(pairs.insert(), rows)
    db.execute(
        trials.update()
        .filter_by(id=trial_id)
        .values(last_sample_id=unseen[-1].id, next_position=trial.next_position + len(rows))
    )


def _signature(db: sa.Connection, sample: sa.Row[Any]) -> bytes:
    if sample.signature is not None:
        return bytes(sample.signature)
    # Release 0.1.0 stored none.
    exchange = decode_exchange(
        db.scalars(sa.select(samples.c.exchange).filter_by(id=sample.id)).one()
    )
    return sample_signature(FORMATS[exchange.format], exchange.request, exchange.answer)


def _times_taken(
    db: sa.Connection, trial_id: int, name: str, unseen: Sequence[sa.Row[Any]]
) -> Counter[str | None]:
    values = {getattr(sample, name) for sample in unseen} - {None}
    # The trial is matched here and not in SQL, where SQLite would scan all its pairs instead.
    query = sa.select(*pairs.c[name, "trial_id", "is_for_site"]).where(pairs.c[name].in_(values))
    return Counter(it for it, trial, aside in db.execute(query) if trial == trial_id and not aside)


def _reason_to_skip(
    sample: sa.Row[Any], since: float, taken: dict[str, Counter[str | None]]
) -> SkipReason | None:
    # Importing a log again must not make its requests new.
    if (sample.logged_at or sample.at) <= since:
        return SkipReason.OLDER_THAN_TRIAL
    if sample.is_tuned_on:
        return SkipReason.USED_FOR_TUNING
    if taken["request_hash"][sample.request_hash]:
        return SkipReason.REPEAT
    if sample.is_outdrawn or taken["conversation_hash"][sample.conversation_hash]:
        return SkipReason.SAME_CONVERSATION
    if taken["user_hash"][sample.user_hash] >= MAX_PAIRS_PER_USER:
        return SkipReason.USER_LIMIT
    return None
