"""What a gateway writes about its traffic: a few statements for each batch, none per request."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import sqlalchemy as sa
import structlog

from understudy.evaluation.live import rollups
from understudy.evaluation.live.gateways import is_new_batch
from understudy.evaluation.live.observations import (
    Observation,
    observe,
    push_observations,
    trim_backlog,
)
from understudy.evaluation.live.rollups import Rollup
from understudy.evaluation.records import Feedback, RequestRecord
from understudy.evaluation.store.database import Store, upsert
from understudy.evaluation.store.tables import feedback_inbox, flag_shares, hedge_timings
from understudy.policies.config.rollouts import FEEDBACK_NAME
from understudy.policies.hedge import StoredTiming

MAX_WAITING_FEEDBACK = 100_000
_REQUEST_ID = re.compile(r"[!-~]{1,128}")

log = structlog.get_logger()


# A route, a variant's fingerprint, and whether the requests were streamed.
TimingKey = tuple[str, str, bool]


def record_requests(store: Store, records: Sequence[RequestRecord], gateway: str = "") -> None:
    """A batch that raised `StoreError` can be offered again. From a `gateway`, it counts once."""
    if not records:
        return
    observed: defaultdict[str, list[Observation]] = defaultdict(list)
    counted: defaultdict[str, defaultdict[int, Rollup]] = defaultdict(lambda: defaultdict(Rollup))
    for record in records:
        observation = observe(record, store.keyed_hash)
        observed[record.route].append(observation)
        if not record.is_open:
            counted[record.route][int(record.at // 60)].count(record, observation)
    with store.write(lock=rollups.TRAFFIC_LOCK) as db:
        last = records[-1]
        batch = f"{len(records)} to {last.id}{' while open' * last.is_open}"
        if gateway and not is_new_batch(db, gateway, batch, last.at):
            return
        begun = {}
        for route, observations in observed.items():
            push_observations(db, route, observations)
        for route, by_minute in counted.items():
            if rollups.add_rollups(db, route, by_minute):
                begun[route] = max(by_minute)
        # A bucket begins about once a minute, which is often enough to tidy up.
        for route, minute in begun.items():
            _trim(db, route, minute)
        if begun:
            rollups.prune_rollups(db, min(begun.values()) * 60)


def _trim(db: sa.Connection, route: str, minute: int) -> None:
    if dropped := trim_backlog(db, route, minute * 60):
        rollups.add_rollups(db, route, {minute: Rollup(unwatched=dropped)})
        log.warning("observations_dropped", route=route, count=dropped)


def is_well_formed(item: Feedback) -> bool:
    return bool(_REQUEST_ID.fullmatch(item.request_id) and FEEDBACK_NAME.fullmatch(item.name))


def record_feedback(store: Store, items: Sequence[Feedback]) -> None:
    """Leaves it for an evaluator, which matches it to its request when that has been recorded."""
    if not items:
        return
    # In key order, or two gateways with the same repeats could deadlock.
    usable = sorted(filter(is_well_formed, items), key=lambda item: (item.request_id, item.name))
    with store.write() as db:
        waiting = db.scalar(sa.select(sa.func.count()).select_from(feedback_inbox)) or 0
        rows = [
            {"request_id": it.request_id, "name": it.name, "value": it.value, "due_at": it.at}
            for it in usable[: max(0, MAX_WAITING_FEEDBACK - waiting)]
        ]
        if rows:
            db.execute(upsert(db, feedback_inbox).values(tries=0).on_conflict_do_nothing(), rows)
    if len(rows) < len(items):
        log.warning(
            "feedback_dropped", reason="malformed_or_inbox_full", count=len(items) - len(rows)
        )


def record_flag_shares(store: Store, route: str, percents: Mapping[str, float]) -> None:
    """What the route's PostHog flag means each variant to get, by name. Empty if unknown."""
    with store.write() as db:
        insert = upsert(db, flag_shares).values(route=route, percents=dict(percents))
        db.execute(
            insert.on_conflict_do_update(
                index_elements=["route"], set_={"percents": insert.excluded.percents}
            )
        )


def load_timings(store: Store) -> dict[TimingKey, list[StoredTiming]]:
    with store.read() as db:
        rows = db.execute(sa.select(hedge_timings))
        return {(row.route, row.fingerprint, row.streamed): row.recent_ms for row in rows}


def save_timings(store: Store, timings: Mapping[TimingKey, list[StoredTiming]]) -> None:
    """Replicas see the same traffic, so the last one's window serves all."""
    with store.write() as db:
        for (route, fingerprint, streamed), recent_ms in sorted(timings.items()):
            row = upsert(db, hedge_timings).values(
                route=route, fingerprint=fingerprint, streamed=streamed, recent_ms=recent_ms
            )
            key = list(hedge_timings.primary_key)
            db.execute(row.on_conflict_do_update(index_elements=key, set_={"recent_ms": recent_ms}))
