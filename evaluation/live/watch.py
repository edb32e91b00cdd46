"""One pass of the watch over one route. Taking observations, counting them, and raising what they
show are one transaction, so each counts once however many evaluators run or crash."""

from collections.abc import Collection

import sqlalchemy as sa
import structlog

from understudy.evaluation.ledger.moves import (
    advance_rollout,
    end_guard,
    follow_alias,
    roll_back_guarded,
    set_compared,
)
from understudy.evaluation.ledger.storage import history, load_ledgers, names_of
from understudy.evaluation.live import requests, rollups
from understudy.evaluation.live.alert_rules import ROLLBACK_SHOWN_S, describe_blame, due_alerts
from understudy.evaluation.live.alerts import AlertKind, Notice, enqueue, replace_alerts
from understudy.evaluation.live.avoiding import ListProviders, may_avoid, mend_providers
from understudy.evaluation.live.gateways import read_open_since
from understudy.evaluation.live.observations import (
    FULL_TAKE,
    peek_observations,
    take_observations,
    trim_backlog,
)
from understudy.evaluation.live.requests import count_feedback, take_feedback
from understudy.evaluation.live.state import RouteState, inherit_state, lock_state, save_state
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import watch_states
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing, standing_of
from understudy.policies.ledger.state import Change, ChangeKind, Guard

_ROLLBACKS_SHOWN = 10
# A rollback waits for the proof against a provider for this many more faults.
_MOST_FAULTS_UNPROVEN = 60

log = structlog.get_logger()


def watch_route(
    store: Store,
    name: str,
    route: Route,
    list_providers: ListProviders,
    now: float,
    has_feedback: bool,
) -> bool:
    """Returns whether there may be more to do at once."""
    with store.write(lock=rollups.TRAFFIC_LOCK if has_feedback else None) as db:
        state = lock_state(db, name)
        # Read under the state's lock, so that no evaluator follows an older ledger than the last.
        ledger = load_ledgers(db, [name]).get(name)
        if ledger is None:
            return False
        if not state.last_at:
            state = inherit_state(db, state, names_of(store, name) - {name})
        standing = standing_of(ledger, name, route)
        state.follow(standing, route, now)
        nearly_all_by, half_by = state.reported_by(now, read_open_since(db, name, now))
        observations = take_observations(db, name, arrived_by=nearly_all_by)
        state.absorb(observations, standing, route)
        if len(observations) < FULL_TAKE:
            for guarding in state.guardings.values():
                guarding.note_caught_up(now)
        if state.guardings:
            young = peek_observations(db, name, arrived_by=half_by)
            state.look_ahead(young, standing, route)
        requests.add_requests(db, name, observations)
        if has_feedback:
            _observe_feedback(db, name, route, state, now)
        state.requests_kept -= requests.prune_requests(
            db, name, state.requests_kept, now, bool(route.rollout.feedback)
        )
        notices = _update_alerts(store, db, name, route, standing, state, now)
        save_state(db, name, state)
    for notice in notices:
        alert = notice.alert
        fields = {"route": name, "kind": alert.kind.value, "variant": alert.variant}
        if notice.firing:
            log.warning("alert_raised", **fields, message=alert.message)
        else:
            log.info("alert_cleared", **fields)
    moved = _follow_aliases(store, name, standing, state, now)
    moved = moved or make_moves(store, name, route, standing, state, list_providers, now)
    moved |= mend_providers(store, name, route, standing, state, list_providers, now)
    return moved or len(observations) >= FULL_TAKE


def tidy_removed_routes(store: Store, routes: Collection[str], now: float) -> None:
    """Their requests expire like any other's. Nothing else goes, since they may come back."""
    with store.read() as db:
        names = db.scalars(sa.select(watch_states.c.route)).all()
        stale = [it for it in names if it not in routes and requests.has_expired(db, it, now)]
    for name in stale:
        with store.write() as db:
            state = lock_state(db, name)
            state.requests_kept -= requests.prune_requests(db, name, state.requests_kept, now)
            save_state(db, name, state)
            trim_backlog(db, name, now)


def _observe_feedback(
    db: sa.Connection, name: str, route: Route, state: RouteState, now: float
) -> None:
    matched = take_feedback(db, name, now)
    heard = [feedback for feedback in matched if state.observe_feedback(feedback, route)]
    count_feedback(db, name, heard)
    if dropped := len(matched) - len(heard):
        log.warning("feedback_dropped", reason="too_many_names", route=name, count=dropped)


def _update_alerts(
    store: Store,
    db: sa.Connection,
    name: str,
    route: Route,
    standing: Standing,
    state: RouteState,
    now: float,
) -> list[Notice]:
    rollbacks = []
    if any(at > now - ROLLBACK_SHOWN_S for at in standing.rolled_back_at.values()):
        rollbacks = history(store, name, kinds=[ChangeKind.ROLLED_BACK], limit=_ROLLBACKS_SHOWN)
    due = list(due_alerts(name, route, standing, state, rollbacks, now))
    raised, cleared = replace_alerts(db, name, due, state.told, now)
    notices = [Notice(alert, firing=True, at=now) for alert in raised]
    # A rollback is an event. That it is no longer shown is no news.
    notices += [
        Notice(alert, firing=False, at=now)
        for alert in cleared
        if alert.kind is not AlertKind.ROLLED_BACK
    ]
    for notice in notices:
        enqueue(db, notice)
    return notices


def _follow_aliases(
    store: Store, name: str, standing: Standing, state: RouteState, now: float
) -> bool:
    """Returns whether the ledger changed."""
    moved = False
    for alias in standing.lineup.variants():
        target = state.aliases.get(alias.fingerprint)
        if target and target.moved_at > standing.alias_moved_at.get(alias.fingerprint, 0):
            models = target.before, target.model
            if follow_alias(store, name, alias, *models, at=target.moved_at, now=now):
                log.warning("alias_moved", route=name, variant=alias.name, model=target.model)
                moved = True
    return moved


def requests_needed(guard: Guard, standing: Standing, route: Route) -> int:
    if standing.rollout and standing.rollout.guard == guard:
        return standing.rollout.requests_needed(route.rollout)
    return route.rollout.watch_requests


def make_moves(
    store: Store,
    name: str,
    route: Route,
    standing: Standing,
    state: RouteState,
    list_providers: ListProviders,
    now: float,
) -> bool:
    """Returns whether the ledger changed. The state stays as it is until the ledger has moved, so
    a move that a crash prevented is made on the next pass."""
    changes = [
        _move(store, name, route, standing, state, guard, now)
        for guard in standing.guards
        if not _awaits_avoidance(route, standing, state, guard, list_providers, now)
    ]
    for change in filter(None, changes):
        log.info(
            "rollout_moved", route=name, variant=change.variant, move=change.kind, why=change.why
        )
    return any(changes)


def _awaits_avoidance(
    route: Route,
    standing: Standing,
    state: RouteState,
    guard: Guard,
    list_providers: ListProviders,
    now: float,
) -> bool:
    """A model is not blamed for one of its providers, where avoiding that would mend it."""
    variant = guard.variant
    guarding, recent = state.guardings[variant.fingerprint], state.recent.get(variant.fingerprint)
    if route.avoid_providers == "off" or not (guarding.blamed and recent):
        return False
    suspects = [it.provider for it in recent.proven]
    if guarding.faults_since_blame < _MOST_FAULTS_UNPROVEN:
        suspects += [it.provider for it in recent.likely_culprits(guarding.blamed.check)]
    avoided = standing.lineup.avoided
    return any(
        may_avoid(avoided, variant.model, it, list_providers(variant), now) for it in suspects
    )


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
        why = describe_blame(trip, guard, state.recent.get(guard.variant.fingerprint))
        return roll_back_guarded(
            store, name, guard, why=why, evidence=trip, failing=failing, now=now
        )
    should_share = guarding.should_share(guard.is_compared, state.history(guarding.against))
    if should_share != guard.is_compared:
        return set_compared(store, name, guard, should_share, now=now)
    if guarding.requests < requests_needed(guard, standing, route) or not guarding.may_advance:
        return None
    evidence = {"requests": guarding.requests}
    if standing.rollout and standing.rollout.guard == guard:
        return advance_rollout(store, name, standing.rollout, evidence=evidence, now=now)
    return end_guard(store, name, guard, evidence=evidence, now=now)
