"""A row for each recent request: who served it, for feedback, and who sent it, for shares."""

from collections.abc import Sequence

import sqlalchemy as sa

from understudy.evaluation.store.database import upsert
from understudy.evaluation.traffic.observation import Observation
from understudy.evaluation.traffic.tables import recent_requests

MAX_PER_ROUTE = 1_000_000
KEEP_S = 7 * 86_400
# Shares by people are counted over this many of the latest requests.
PEOPLE_AMONG = 20_000
# One transaction's worth, so that gateways do not wait on a large erasure.
_PRUNE_ROWS = 10_000

_request = recent_requests.c


def add_requests(db: sa.Connection, route: str, observations: Sequence[Observation]) -> None:
    rows = [
        {
            "id": each.request_id,
            "route": route,
            "at": each.at,
            "assigned": each.own.fingerprint,
            "served_by": each.served_by,
            "person": each.person,
        }
        for each in observations
    ]
    if rows:
        db.execute(upsert(db, recent_requests).on_conflict_do_nothing(), rows)


def has_expired(db: sa.Connection, route: str, now: float) -> bool:
    expired = sa.exists().where(_request.route == route, _request.at < now - KEEP_S)
    return bool(db.scalar(sa.select(expired)))


def prune_requests(db: sa.Connection, route: str, kept: int, now: float) -> int:
    """Erases the oldest past the limits, given how many are `kept`. Returns how many went."""
    oldest = sa.select(_request.id).where(_request.route == route).order_by(_request.at)
    if kept > MAX_PER_ROUTE:
        oldest = oldest.limit(min(kept - MAX_PER_ROUTE, _PRUNE_ROWS))
    else:
        oldest = oldest.where(_request.at < now - KEEP_S).limit(_PRUNE_ROWS)
    return db.execute(recent_requests.delete().where(_request.id.in_(oldest))).rowcount


def unlink_in_requests(db: sa.Connection, route: str, person: str) -> None:
    db.execute(recent_requests.update().filter_by(route=route, person=person).values(person=None))


def count_assigned(db: sa.Connection, route: str, since: float) -> dict[str, tuple[int, int]]:
    """Requests and distinct people by fingerprint, among the latest requests."""
    latest = (
        sa.select(_request.assigned, _request.person)
        .where(_request.route == route, _request.at >= since)
        .order_by(_request.at.desc())
        .limit(PEOPLE_AMONG)
        .subquery()
    )
    counts = sa.select(
        latest.c.assigned, sa.func.count(), sa.func.count(latest.c.person.distinct())
    )
    rows = db.execute(counts.group_by(latest.c.assigned))
    return {fingerprint: (requests, people) for fingerprint, requests, people in rows}
