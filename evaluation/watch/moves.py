"""Moves the ledger as the guards' state asks. The state stays as it is until the ledger has moved,
so a move that a crash prevented is made on the next pass."""

import structlog

from understudy.evaluation.ledger.stepping import advance_rollout, end_guard, roll_back_guarded
from understudy.evaluation.store.database import Store
from understudy.evaluation.watch.alerts import describe
from understudy.evaluation.watch.state import RouteState
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import Change, Guard

log = structlog.get_logger()


def requests_needed(guard: Guard, standing: Standing, route: Route) -> int:
    if standing.rollout and standing.rollout.guard == guard:
        return standing.rollout.requests_needed(route.rollout)
    return route.rollout.watch_requests


def make_moves(
    store: Store, name: str, route: Route, standing: Standing, state: RouteState, now: float
) -> bool:
    """Returns whether the ledger changed."""
    changes = [_move(store, name, route, standing, state, guard, now) for guard in standing.guards]
    for change in filter(None, changes):
        log.info(
            "rollout_moved", route=name, variant=change.variant, move=change.kind, why=change.why
        )
    return any(changes)


def _move(
    store: Store,
    name: str,
    route: Route,
    standing: Standing,
    state: RouteState,
    guard: Guard,
    now: float,
) -> Change | None:
    guarding = state.guardings[guard.variant.fingerprint]
    if trip := guarding.blamed:
        failing = [key for key, history in state.histories.items() if history.is_failing]
        why = describe(trip, guard)
        return roll_back_guarded(
            store, name, guard, why=why, evidence=trip, failing=failing, now=now
        )
    if guarding.requests < requests_needed(guard, standing, route) or not guarding.may_advance:
        return None
    evidence = {"requests": guarding.requests}
    if standing.rollout and standing.rollout.guard == guard:
        return advance_rollout(store, name, standing.rollout, evidence=evidence, now=now)
    return end_guard(store, name, guard, evidence=evidence, now=now)
