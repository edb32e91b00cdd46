"""Erases samples with their replays' answers and judges' reasoning. Scores hold no text, and stay
until a route has too many.

Deleting a row is not enough: its bytes live on in free pages and in the write-ahead log.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import sqlalchemy as sa
import structlog
from msgspec import Struct

from understudy.evaluation.live import requests
from understudy.evaluation.live.observations import unlink_in_backlog, waiting_routes
from understudy.evaluation.live.state import lock_state, save_state
from understudy.evaluation.samples.sample import SkipReason
from understudy.evaluation.samples.storage import (
    DAY_S,
    ONLY_SITES,
    SAMPLE_BYTES,
    add_sizes,
    read_sizes,
    recount,
)
from understudy.evaluation.store.database import Store, StoreError, store_problem
from understudy.evaluation.store.loop import StoreLoop, in_thread
from understudy.evaluation.store.tables import (
    PAIRS_LOCK,
    WAITING,
    judge_reasoning,
    judgements,
    pair_answers,
    pairs,
    samples,
    suite_conversations,
    suite_runs,
    trials,
    watch_states,
)
from understudy.evaluation.trials.supply import Supply, read_supplies
from understudy.evaluation.trials.trial import end_trial
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route

# Short transactions leave room for the gateways' writes.
_SAMPLES_PER_TRANSACTION = 1000
_BYTES_PER_TRANSACTION = 2**20
# Past the first share of `sample.max_mb`, a route's samples are brought down to the second.
_ERASE_ABOVE, _ERASE_TO = 0.8, 0.75
# It leaves the route full, so that only essential samples displace those that a trial has scored.
_THIN_TO = 0.87
_RECOUNT_EVERY_S = 3600
_MOST_SCORE_BYTES = 200 * 2**20
# A pair's hashes, a judgement of it, and their entries in the indexes.
_PAIR_BYTES = 500

log = structlog.get_logger()


class Purged(Struct, frozen=True):
    samples: int
    # False where another program's transaction, or a lack of space, left the old bytes in place.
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
    # A purge is what one runs when the disk is full.
    store.backend.release_reserve()
    erased = _delete(store, sa.and_(sa.true(), *conditions), saves_space=True)
    if user is not None:
        _unlink_scores(store, store.keyed_hash(user))
        forget_user(store, store.keyed_hash(user))
    _erase_in_runs(store)
    texts = [samples, pair_answers, judge_reasoning, suite_runs, suite_conversations]
    try:
        return Purged(erased, store.backend.rewrite(texts))
    except StoreError as error:
        log.warning("store_not_rewritten", cause=store_problem(error))
        return Purged(erased, overwritten=False)


def _erase_in_runs(store: Store, runs_before: float = math.inf) -> None:
    with store.read() as db:
        has_runs = db.scalar(sa.select(sa.exists().where(suite_runs.c.started_at < runs_before)))
    if has_runs:
        # Slow to import, and large for an evaluator to hold.
        from understudy.evaluation.suites.saved_runs import erase_copies_of_samples

        erase_copies_of_samples(store, runs_before)


def expire(store: Store, policy: Policy, now: float) -> int:
    """A lowered `keep_days` applies to samples already kept. A raised one does not."""
    erased = _delete(store, samples.c.expires_at <= now)
    with store.read() as db:
        sizes = read_sizes(db)
    for name, route in policy.routes.items():
        too_old = samples.c.at <= now - route.sample.keep_days * DAY_S
        erased += _delete(store, (samples.c.route == name) & too_old)
        if sizes[name] > _ERASE_ABOVE * route.sample.max_bytes:
            erased += make_space(store, name, route)
    if erased:
        store.backend.empty_log()
    return erased


def make_space(store: Store, name: str, route: Route) -> int:
    """Never erases what an open trial has yet to use. It knows nothing of outcomes, and so biases
    no trial. A small call site's samples go last, since no others could take their place."""

    def bytes_above(share: float) -> float:
        with store.read() as db:
            return read_sizes(db, name)[name] - share * route.sample.max_bytes

    supplies, its = read_supplies(store, name, route), samples.c.route == name
    is_needed = sa.or_(sa.false(), *(each.has_yet_to_use() for each in supplies))
    # The gate's report quotes scored pairs, and a judge that is added later reads them.
    is_scored = sa.or_(sa.false(), *(each.has_scored() for each in supplies))
    with store.read() as db:
        counts = sa.select(sa.func.count(), sa.func.count(samples.c.site_rank)).where(its)
        stored, ranked = db.execute(counts).one()
    is_short = any(each.wants and each.ahead <= stored * (1 - _ERASE_TO) for each in supplies)
    in_use = [] if is_short else [it.has_scored() for it in supplies if it.needs.is_open]
    unneeded, is_unranked = its & ~is_needed, samples.c.site_rank.is_(None)
    spare = unneeded & is_unranked if ranked < stored / 2 else unneeded
    order = samples.c.site_rank.desc().nulls_first(), samples.c.id

    def erase(which: sa.ColumnElement[bool], down_to: float) -> int:
        return _delete(store, which, *order, enough_bytes=bytes_above(down_to))

    erased = erase(unneeded & ~is_scored & is_unranked, _ERASE_TO)
    erased += erase(spare & ~sa.or_(sa.false(), *in_use), _ERASE_TO)
    if bytes_above(ONLY_SITES) < 0:
        return erased
    erased += erase(unneeded & (is_unranked | is_scored), _THIN_TO)
    _erase_answers(store, name, supplies, bytes_above(_THIN_TO))
    return erased + erase(unneeded, 1)


def _erase_answers(store: Store, name: str, supplies: list[Supply], enough_bytes: float) -> None:
    """Those that one trial is done with, of samples that a slower one has yet to use."""
    is_needed = ((pair_answers.c.trial_id == it.trial_id) & it.has_yet_to_use() for it in supplies)
    size = sa.func.length(pair_answers.c.answers)
    done_with = (
        sa.select(*pair_answers.c["sample_id", "trial_id"], size)
        .join_from(pair_answers, samples)
        .where(samples.c.route == name, ~sa.or_(sa.false(), *is_needed))
    )
    with store.read() as db:
        found = db.execute(done_with).all() if enough_bytes > 0 else []
    for step in _in_steps((((row[0], row[1]), row[2]) for row in found), enough_bytes):
        which = pair_answers.delete().where(sa.tuple_(*pair_answers.primary_key).in_(step))
        with store.write(lock=PAIRS_LOCK) as db:
            add_sizes(db, [(name, -sum(db.scalars(which.returning(size))))])


def _delete(
    store: Store,
    which: sa.ColumnElement[bool],
    *order: sa.ColumnElement[Any],
    enough_bytes: float = math.inf,
    saves_space: bool = False,
) -> int:
    ids = sa.select(samples.c.id).where(which).order_by(*order).limit(_SAMPLES_PER_TRANSACTION)
    some = (
        sa.select(samples.c.id, SAMPLE_BYTES)
        .where(samples.c.id.in_(ids.correlate(None)))
        .order_by(*order)
    )
    erased = 0
    while enough_bytes > 0:
        with store.read() as db:
            found = db.execute(some).all()
        if not found:
            break
        sizes = [(row[0], row[1]) for row in found]
        for step in _in_steps(sizes, enough_bytes):
            if saves_space:
                # What is deleted goes through the log, which would otherwise take the reserve.
                saves_space = store.backend.empty_log()
            erased += _erase(store, samples.c.id.in_(step))
        enough_bytes -= sum(size_bytes for _, size_bytes in sizes)
    return erased


def _in_steps(sizes: Iterable[tuple[Any, int]], enough_bytes: float) -> Iterator[list[Any]]:
    ids, step_bytes = list[Any](), 0
    for key, size_bytes in sizes:
        ids.append(key)
        step_bytes += size_bytes
        if (enough_bytes := enough_bytes - size_bytes) <= 0:
            break
        if step_bytes >= _BYTES_PER_TRANSACTION or len(ids) == _SAMPLES_PER_TRANSACTION:
            yield ids
            ids, step_bytes = [], 0
    if ids:
        yield ids


def _erase(store: Store, which: sa.ColumnElement[bool]) -> int:
    with store.write(lock=PAIRS_LOCK) as db:
        gone = db.execute(sa.select(samples.c.id, samples.c.route, SAMPLE_BYTES).where(which)).all()
        ids = [row.id for row in gone]
        db.execute(samples.delete().where(samples.c.id.in_(ids)))
        unscored = pairs.update().where(pairs.c.sample_id.in_(ids), pairs.c.state == WAITING)
        db.execute(unscored.values(state=SkipReason.ERASED.value))
        add_sizes(db, ((route, -size_bytes) for _, route, size_bytes in gone))
    return len(gone)


def limit_scores(
    store: Store, policy: Policy, now: float, most_bytes: int = _MOST_SCORE_BYTES
) -> None:
    """A verdict rests on all of a trial's pairs, so they go together and the trial ends. Current
    trials go last, and of those the largest first."""
    size = _PAIR_BYTES + sum(
        sa.func.coalesce(sa.func.length(column), 0) for column in pairs.c["scores", "signature"]
    )
    sizes = sa.select(*trials.c["id", "route", "candidate_fingerprint"], sa.func.sum(size))
    by_route: defaultdict[str, list[tuple[int, str, int]]] = defaultdict(list)
    with store.read() as db:
        for row in db.execute(sizes.join(pairs).group_by(trials.c.id)):
            by_route[row.route].append((row.id, row.candidate_fingerprint, int(row[-1])))
    for name, its in by_route.items():
        if (excess := sum(size_bytes for _, _, size_bytes in its) - most_bytes) <= 0:
            continue
        route = policy.routes.get(name)
        current = {each.trial_id for each in read_supplies(store, name, route)} if route else set()
        its.sort(key=lambda it: (1, -it[2]) if it[0] in current else (0, it[0]))
        for trial_id, candidate, size_bytes in its:
            if excess <= 0:
                break
            if trial_id in current:
                # Or its successor would score the same samples again.
                end_trial(store, name, candidate, now)
            _erase_scores(store, trial_id, now)
            log.info("scores_erased", route=name, trial=trial_id)
            excess -= size_bytes


def _erase_scores(store: Store, trial_id: int, now: float) -> None:
    with store.write(lock=PAIRS_LOCK) as db:
        db.execute(trials.update().filter_by(id=trial_id, ended_at=None).values(ended_at=now))
        positions = db.scalars(sa.select(trials.c.next_position).filter_by(id=trial_id)).one()
    for start in range(0, positions, _SAMPLES_PER_TRANSACTION):
        end = start + _SAMPLES_PER_TRANSACTION
        with store.write(lock=PAIRS_LOCK) as db:
            for table in (judgements, pairs):
                db.execute(
                    table.delete().filter_by(trial_id=trial_id).where(table.c.position < end)
                )


def _unlink_scores(store: Store, user_hash: str) -> None:
    """Scores outlive their samples, but need not say whose they were."""
    orphaned = ~sa.exists().where(samples.c.id == pairs.c.sample_id)
    with store.write(lock=PAIRS_LOCK) as db:
        theirs = pairs.update().where(pairs.c.user_hash == user_hash, orphaned)
        db.execute(theirs.values(user_hash=None, request_hash=None, conversation_hash=None))


async def run_expiry(
    store: Store, current_policy: Callable[[], Policy], every_s: float = 10
) -> None:
    """Runs until cancelled, whether or not any route still has `shadow`."""

    recount_at = 0.0

    def step() -> None:
        nonlocal recount_at
        if time.monotonic() >= recount_at:
            for route in current_policy().routes:
                recount(store, route)
            limit_scores(store, current_policy(), time.time())
            # A run's copy of a sample is kept as long as a sample of that day.
            days = (route.sample.keep_days for route in current_policy().routes.values())
            _erase_in_runs(store, time.time() - min(days, default=0) * DAY_S)
            recount_at = time.monotonic() + _RECOUNT_EVERY_S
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
            state.forget_user(user_hash)
            save_state(db, route, state)
