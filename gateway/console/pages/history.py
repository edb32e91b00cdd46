"""Every change to who serves, newest first."""

from understudy.evaluation.ledger.storage import history
from understudy.gateway.console.visit import Page, Visit

_FIRST_CHANGES, _MOST_CHANGES = 50, 1250


def show(visit: Visit) -> Page:
    route = visit.route if visit.field("route") else None
    limit = visit.number("limit", _FIRST_CHANGES, _MOST_CHANGES)
    changes = history(visit.store, route, limit=limit + 1)[::-1]
    return Page(
        "history",
        {
            "route": route,
            "routes": list(visit.policy.routes),
            "changes": changes[:limit],
            "has_older": len(changes) > limit,
            "next_limit": limit * 5 if limit < _MOST_CHANGES else None,
        },
    )
