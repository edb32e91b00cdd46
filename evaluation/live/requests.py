"""A row for each recent request: how it went, who sent it, for shares, and who served it, for
feedback. That may come before its request, twice, or for no request at all."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.live.observations import Observation
from understudy.evaluation.live.rollups import Rollup, add_rollups
from understudy.evaluation.store.database import upsert
from understudy.evaluation.store.tables import feedback_inbox, recent_requests

MAX_PER_ROUTE = 100_000
# Where feedback can roll a variant back, a busy route's must still find its request.
MAX_WITH_GUARDED_FEEDBACK = 1_000_000
KEEP_S = 7 * 86_400
# Shares by people are counted over this many of the latest requests.
PEOPLE_AMONG = 20_000
# No index serves a filter, since each would slow every write.
SEARCHED = 100_000
# One transaction's worth, so that gateways do not wait on a large erasure.
_PRUNE_ROWS = 10_000

_request = recent_requests.c


# The nth try waits n squared seconds, so an unknown id is looked for for about an hour.
_MAX_TRIES = 23
_TAKE = 2000

_inbox = feedback_inbox.c
_MATCHED = feedback_inbox.join(recent_requests, _request.id == _inbox.request_id)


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
        | _how_it_went(each)
        for each in observations
        if not each.is_open
    ]
    if rows:
        db.execute(upsert(db, recent_requests).on_conflict_do_nothing(), rows)


def _how_it_went(request: Observation) -> dict[str, object]:
    rescuer = next((it for it in request.rescuers if it.fingerprint == request.served_by), None)
    return {
        "outcome": request.outcome and request.outcome.value,
        "failure": request.failure or None,
        # PostgreSQL refuses a NUL, and an upstream chooses these names.
        "provider": (rescuer or request.own).provider.replace("\0", "") or None,
        "own_outcome": request.own_outcome.value if rescuer and request.own_outcome else None,
        "own_provider": request.own.provider.replace("\0", "") if rescuer else None,
        "site": request.kind.site or None,
        "latency_ms": round(request.latency_ms),
    }


class RequestFilter(Struct, frozen=True):
    """Each is blank for all. The first two also match what a rescue hid."""

    outcome: str = ""
    provider: str = ""
    site: str = ""


def find_requests(
    db: sa.Connection, route: str, wanted: RequestFilter, most: int
) -> Sequence[sa.Row[Any]]:
    """The newest first, among the latest `SEARCHED`."""
    newest = sa.select(recent_requests).filter_by(route=route).order_by(_request.at.desc())
    oldest_at = db.scalar(newest.with_only_columns(_request.at).offset(SEARCHED - 1).limit(1))
    query = newest.where(_request.at >= (oldest_at or 0)).limit(most)
    for value, columns in (
        (wanted.outcome, [_request.outcome, _request.own_outcome]),
        (wanted.provider, [_request.provider, _request.own_provider]),
        (wanted.site, [_request.site]),
    ):
        if value:
            query = query.where(sa.or_(*(it == value.replace("\0", "") for it in columns)))
    return db.execute(query).all()


def has_expired(db: sa.Connection, route: str, now: float) -> bool:
    expired = sa.exists().where(_request.route == route, _request.at < now - KEEP_S)
    return bool(db.scalar(sa.select(expired)))


def prune_requests(
    db: sa.Connection, route: str, kept: int, now: float, guards_feedback: bool = False
) -> int:
    """Erases the oldest past the limits, given how many are `kept`. Returns how many went."""
    oldest = sa.select(_request.id).where(_request.route == route).order_by(_request.at)
    if (excess := kept - (MAX_WITH_GUARDED_FEEDBACK if guards_feedback else MAX_PER_ROUTE)) > 0:
        oldest = oldest.limit(min(excess, _PRUNE_ROWS))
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


class MatchedFeedback(Struct, frozen=True):
    """Feedback, with what is known of its request."""

    name: str
    value: bool
    at: float
    served_by: str
    was_rescue: bool
    person: str | None


def routes_with_feedback(db: sa.Connection, now: float) -> set[str]:
    route = sa.select(_request.route).where(_request.id == _inbox.request_id).scalar_subquery()
    routes = sa.select(route).select_from(feedback_inbox).where(_inbox.due_at <= now).distinct()
    return set(db.scalars(routes)) - {None}


def take_feedback(db: sa.Connection, route: str, now: float) -> list[MatchedFeedback]:
    """Removes it from the inbox. Only the first under each name counts for a request."""
    rows = db.execute(
        sa.select(_inbox.name, _inbox.value, recent_requests)
        .select_from(_MATCHED)
        # Concatenation keeps the planner from starting at the route's million requests.
        .where(_request.route + "" == route, _inbox.due_at <= now)
        .order_by(_inbox.due_at)
        .limit(_TAKE)
    ).all()
    if not rows:
        return []
    db.execute(
        feedback_inbox.delete().where(
            _inbox.request_id == sa.bindparam("request"), _inbox.name == sa.bindparam("key")
        ),
        [{"request": row.id, "key": row.name} for row in rows],
    )
    fresh = [row for row in rows if row.served_by and row.name not in (row.feedback_names or ())]
    names = {row.id: list(row.feedback_names or ()) for row in fresh}
    for row in fresh:
        names[row.id].append(row.name)
    if names:
        db.execute(
            recent_requests.update().where(_request.id == sa.bindparam("request")),
            [{"request": key, "feedback_names": counted} for key, counted in names.items()],
        )
    return [
        MatchedFeedback(
            row.name, row.value, row.at, row.served_by, row.served_by != row.assigned, row.person
        )
        # In the order of the requests, since people are quicker to complain than to approve.
        for row in sorted(fresh, key=lambda row: row.at)
    ]


def count_feedback(db: sa.Connection, route: str, matched: Iterable[MatchedFeedback]) -> None:
    """At the time of its request, so that a response rate compares like with like."""
    by_minute: defaultdict[int, Rollup] = defaultdict(Rollup)
    for feedback in matched:
        tally = by_minute[int(feedback.at // 60)].of(feedback.served_by)
        tally.feedback_given[feedback.name] = tally.feedback_given.get(feedback.name, 0) + 1
        tally.feedback_yes[feedback.name] = (
            tally.feedback_yes.get(feedback.name, 0) + feedback.value
        )
    if by_minute:
        add_rollups(db, route, by_minute)


def postpone_unmatched(db: sa.Connection, routes: Collection[str], now: float) -> int:
    """Returns how many were given up."""
    route = sa.select(_request.route).where(_request.id == _inbox.request_id).scalar_subquery()
    unmatched = (_inbox.due_at <= now, sa.func.coalesce(route, "").not_in(list(routes)))
    given_up = db.execute(feedback_inbox.delete().where(*unmatched, _inbox.tries >= _MAX_TRIES))
    db.execute(
        feedback_inbox.update()
        .where(*unmatched)
        .values(tries=_inbox.tries + 1, due_at=_inbox.tries * _inbox.tries + sa.literal(now))
    )
    return given_up.rowcount
