"""Erases samples with their replays' answers and judges' reasoning. Scores hold no text, and stay.

Deleting a row is not enough: its bytes live on in free pages and in the write-ahead log.
"""

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.judges.tables import judge_reasoning
from understudy.evaluation.samples.keeping import DAY_S
from understudy.evaluation.samples.sample import SkipReason
from understudy.evaluation.samples.tables import samples
from understudy.evaluation.shadow.tables import PAIRS_LOCK, WAITING, pair_answers, pairs
from understudy.evaluation.store.database import Store
from understudy.evaluation.watch.forgetting import forget_user
from understudy.policies.config.policy import Policy

# Short transactions leave room for the gateways' writes.
_SAMPLES_PER_TRANSACTION = 1000


class Purged(Struct, frozen=True):
    samples: int
    # False where another program's open transaction kept the old bytes in SQLite's files.
    overwritten: bool


def purge(
    store: Store, *, route: str | None = None, user: str | None = None, before: float | None = None
) -> Purged:
    """Erases the samples that meet every condition given: with none, all of them."""
    conditions = []
    if route is not None:
        conditions.append(samples.c.route == route)
    if before is not None:
        conditions.append(samples.c.at < before)
    if user is not None:
        conditions.append(samples.c.user_hash == store.keyed_hash(user))
    erased = _delete(store, sa.and_(sa.true(), *conditions))
    if user is not None:
        _unlink_scores(store, store.keyed_hash(user))
        forget_user(store, store.keyed_hash(user))
    with store.read() as db:
        # Rewrites the tables, which drops the stale copies that moving rows leaves in live pages.
        texts = f"{samples}, {pair_answers}, {judge_reasoning}"
        rewrite = "VACUUM" if store.is_sqlite else f"VACUUM FULL {texts}"
        if not store.is_sqlite:
            db.execution_options(isolation_level="AUTOCOMMIT")
        db.exec_driver_sql(rewrite)
    return Purged(erased, _empty_log(store))


def expire(store: Store, policy: Policy, now: float) -> int:
    """A lowered `keep_days` applies to samples already kept. A raised one does not."""
    erased = _delete(store, samples.c.expires_at <= now)
    for name, route in policy.routes.items():
        too_old = samples.c.at <= now - route.sample.keep_days * DAY_S
        erased += _delete(store, (samples.c.route == name) & too_old)
    if erased:
        _empty_log(store)
    return erased


def _delete(store: Store, which: sa.ColumnElement[bool]) -> int:
    some = sa.select(samples.c.id).where(which).limit(_SAMPLES_PER_TRANSACTION)
    erased = 0
    while True:
        with store.read() as db:
            ids = db.scalars(some).all()
        if not ids:
            return erased
        with store.write(lock=PAIRS_LOCK) as db:
            erased += db.execute(samples.delete().where(samples.c.id.in_(ids))).rowcount
            unscored = pairs.update().where(pairs.c.sample_id.in_(ids), pairs.c.state == WAITING)
            db.execute(unscored.values(state=SkipReason.ERASED.value))


def _unlink_scores(store: Store, user_hash: str) -> None:
    """Scores outlive their samples, but need not say whose they were."""
    orphaned = ~sa.exists().where(samples.c.id == pairs.c.sample_id)
    with store.write(lock=PAIRS_LOCK) as db:
        theirs = pairs.update().where(pairs.c.user_hash == user_hash, orphaned)
        db.execute(theirs.values(user_hash=None, request_hash=None, conversation_hash=None))


def _empty_log(store: Store) -> bool:
    if not store.is_sqlite:
        return True
    with store.read() as db:
        is_busy = db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
    return not is_busy
