"""Matches feedback to the variant that served. It may come before its request, twice, or for
no request at all."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.traffic.rollups import add_rollups
from understudy.evaluation.traffic.tables import feedback_inbox, recent_requests
from understudy.evaluation.traffic.tally import Rollup

# The nth try waits n squared seconds, so an unknown id is looked for for about an hour.
_MAX_TRIES = 23
_TAKE = 2000

_inbox, _request = feedback_inbox.c, recent_requests.c
_MATCHED = feedback_inbox.join(recent_requests, _request.id == _inbox.request_id)


class MatchedFeedback(Struct, frozen=True):
    """Feedback, with what is known of its request."""

    name: str
    value: bool
    at: float
    served_by: str
    was_rescue: bool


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
        MatchedFeedback(row.name, row.value, row.at, row.served_by, row.served_by != row.assigned)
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
