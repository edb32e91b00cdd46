"""Builds the status report from rollups and the ledger, never from a scan of all requests."""

from collections.abc import Collection

from understudy.evaluation.ledger.storage import load_ledgers
from understudy.evaluation.samples.reading import SampleTotals, sample_totals
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.figures import figures_of
from understudy.evaluation.status.report import (
    Evaluator,
    GuardStatus,
    HeldStatus,
    RolloutStatus,
    RouteStatus,
    Status,
)
from understudy.evaluation.status.shadowing import list_candidates, shadow_spend
from understudy.evaluation.status.variants import list_variants, read_shares
from understudy.evaluation.store.database import Store
from understudy.evaluation.traffic.rollups import Period, read_total
from understudy.evaluation.traffic.tally import Tally
from understudy.evaluation.watch.alerts import read_alerts
from understudy.evaluation.watch.heartbeat import STALLED_AFTER_S, read_heartbeat
from understudy.evaluation.watch.moves import requests_needed
from understudy.evaluation.watch.state import RouteState, read_state
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing, standing_of
from understudy.policies.ledger.state import Guard, Ledger, Phase


def read_status(
    store: Store,
    policy: Policy,
    now: float,
    period: Period = Period.DAY,
    only: Collection[str] = (),
) -> Status:
    """`only` names routes of the policy. By default all are reported."""
    names = list(only or policy.routes)
    with store.read() as db:
        ledgers, seen_at = load_ledgers(db, names), read_heartbeat(db)
    routes = [
        _route_status(store, name, policy.routes[name], ledgers[name], period, now)
        if name in ledgers
        else _unseen(name)
        for name in names
    ]
    is_running = seen_at is not None and seen_at > now - STALLED_AFTER_S
    return Status(at=now, period=period, evaluator=Evaluator(seen_at, is_running), routes=routes)


def _route_status(
    store: Store, name: str, route: Route, ledger: Ledger, period: Period, now: float
) -> RouteStatus:
    standing = standing_of(ledger, name, route)
    with store.read() as db:
        traffic = read_total(db, name, period, now)
        state, alerts = read_state(db, name), read_alerts(db, [name])
    state.follow(standing, route, now)
    guards = [_guard_status(guard, standing, route, state) for guard in standing.guards]
    rollout = None
    if walk := standing.rollout:
        guard = guards.pop(standing.guards.index(walk.guard))
        rollout = RolloutStatus(
            guard, walk.steps_percent, walk.percent, walk.phase is Phase.WATCHING
        )
    shares = read_shares(store, name, route, standing.lineup, period.starts(now).start)
    quiet = (
        f'No requests in the last {period}. Send one through the gateway with "model": "{name}".'
    )
    return RouteStatus(
        name=name,
        primary=standing.lineup.primary.name,
        next_step=None if traffic.variants else quiet,
        alerts=alerts,
        rollout=rollout,
        guarded_arms=guards,
        held=[HeldStatus(it.variant.name, it.asked_in, it.missing) for it in standing.held],
        replaced_primary=standing.replaced_primary.name if standing.replaced_primary else None,
        total=figures_of(traffic.total()),
        variants=list_variants(store, name, ledger, standing, shares, traffic),
        candidates=list_candidates(store, name, route, standing, now),
        samples=sample_totals(store, name),
        shadow=shadow_spend(store, name, route, now),
        unwatched=traffic.unwatched,
    )


def _guard_status(guard: Guard, standing: Standing, route: Route, state: RouteState) -> GuardStatus:
    guarding = state.guardings[guard.variant.fingerprint]
    return GuardStatus(
        guard.variant.name,
        guard.against.name,
        guard.since,
        Count(guarding.requests, requests_needed(guard, standing, route)),
        guard.waived,
        in_doubt=not guarding.may_advance,
    )


def _unseen(name: str) -> RouteStatus:
    return RouteStatus(
        name=name,
        primary=None,
        next_step="No gateway has loaded this route yet. Start one with `understudy serve`.",
        alerts=[],
        rollout=None,
        guarded_arms=[],
        held=[],
        replaced_primary=None,
        total=figures_of(Tally()),
        variants=[],
        candidates=[],
        samples=SampleTotals(0, 0, {}),
        shadow=None,
        unwatched=0,
    )
