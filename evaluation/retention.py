"""Erases samples with their replays' answers and judges' reasoning. Scores hold no text, and stay.

Deleting a row is not enough: its bytes live on in free pages and in the write-ahead log.
"""

import time
from collections.abc import Callable

import sqlalchemy as sa
import structlog
from msgspec import Struct

from understudy.evaluation.live import requests
from understudy.evaluation.live.observations import unlink_in_backlog, waiting_routes
from understudy.evaluation.live.state import lock_state, save_state
from understudy.evaluation.samples.sample import SkipReason
from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.loop import StoreLoop, in_thread
from understudy.evaluation.store.tables import (
    PAIRS_LOCK,
    WAITING,
    judge_reasoning,
    pair_answers,
    pairs,
    samples,
    watch_states,
)
from understudy.policies.config.policy import Policy

# Short transactions leave room for the gateways' writes.
_SAMPLES_PER_TRANSACTION = 1000


log = structlog.get_logger()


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


async def run_expiry(
    store: Store, current_policy: Callable[[], Policy], every_s: float = 10
) -> None:
    """Runs until cancelled, whether or not any route still has `shadow`."""

    def step() -> None:
        if erased := expire(store, current_policy(), time.time()):
            log.info("samples_expired", samples=erased)

    await StoreLoop("expiry", in_thread(step)).repeat(every_s)


def forget_user(store: Store, user_hash: str) -> None:
    """On every route, removed ones too."""
    with store.read() as db:
        routes = waiting_routes(db) | set(db.scalars(sa.select(watch_states.c.route)))
    for route in routes:
        with store.write() as db:
            # Under this lock no evaluator moves the hash from one of these places to the next.
            state = lock_state(db, route)
            unlink_in_backlog(db, route, user_hash)
            requests.unlink_in_requests(db, route, user_hash)
            for history in state.histories.values():
                history.spike.empty_users.pop(user_hash, None)
            save_state(db, route, state)
