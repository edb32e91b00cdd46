"""Erases a user's keyed hash from what is kept of live traffic. Their requests still count."""

import sqlalchemy as sa

from understudy.evaluation.store.database import Store
from understudy.evaluation.traffic import backlog, recent
from understudy.evaluation.watch.state import lock_state, save_state
from understudy.evaluation.watch.tables import watch_states


def forget_user(store: Store, user_hash: str) -> None:
    """On every route, removed ones too."""
    with store.read() as db:
        routes = backlog.waiting_routes(db) | set(db.scalars(sa.select(watch_states.c.route)))
    for route in routes:
        with store.write() as db:
            # Under this lock no evaluator moves the hash from one of these places to the next.
            state = lock_state(db, route)
            backlog.unlink_in_backlog(db, route, user_hash)
            recent.unlink_in_requests(db, route, user_hash)
            for history in state.histories.values():
                history.spike.empty_users.pop(user_hash, None)
            save_state(db, route, state)
