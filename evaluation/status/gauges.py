"""What /metrics takes from the store, so that every replica reports the same. It is read each
second, and so touches only small tables and index ranges."""

from collections.abc import Iterable

import sqlalchemy as sa
from msgspec import Struct

from understudy.evaluation.ledger.storage import read_standings
from understudy.evaluation.live.alerts import Alert, AlertKind, read_alerts, read_heartbeat
from understudy.evaluation.status.report import ShadowSpend
from understudy.evaluation.status.routes import shadow_spend
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import WAITING, ledger_changes, pairs, samples, trials
from understudy.evaluation.trials.trial import current_trials
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import ChangeKind


class Occurrences(Struct, frozen=True):
    count: int = 0
    last_at: float | None = None


class RouteGauges(Struct, frozen=True):
    """Variants are given by name."""

    # Every variant that is assigned requests, so that a quiet one reports 0.
    empty_spike: dict[str, bool]
    # Every kind, likewise.
    alerts: dict[AlertKind, int]
    held: list[str]
    # One entry during a rollout and its watch.
    rollout_percent: dict[str, int]
    rollbacks: Occurrences
    refused_promotions: Occurrences
    # By candidate. It goes on rising for a trial that is decided, which replays no more.
    waiting_samples: dict[str, int]
    shadow: ShadowSpend | None


class Gauges(Struct, frozen=True):
    evaluator_seen_at: float | None
    # Routes that no gateway has loaded are left out.
    routes: dict[str, RouteGauges]


def read_gauges(store: Store, policy: Policy, now: float) -> Gauges:
    standings = read_standings(store, policy)
    with store.read() as db:
        seen_at, alerts = read_heartbeat(db), read_alerts(db, standings)
        events = {(route, kind): Occurrences(*rest) for route, kind, *rest in db.execute(_EVENTS)}
    routes = {}
    for name, standing in standings.items():
        route, rollout = policy.routes[name], standing.rollout
        live = [alert for alert in alerts if alert.route == name]
        routes[name] = RouteGauges(
            empty_spike=_spikes(standing, live),
            alerts={kind: sum(alert.kind is kind for alert in live) for kind in AlertKind},
            held=sorted({held.variant.name for held in standing.held}),
            rollout_percent={rollout.variant.name: rollout.percent} if rollout else {},
            rollbacks=events.get((name, ChangeKind.ROLLED_BACK), Occurrences()),
            refused_promotions=events.get((name, ChangeKind.REFUSED), Occurrences()),
            waiting_samples=_waiting(store, name, route, standing),
            shadow=shadow_spend(store, name, route, now),
        )
    return Gauges(seen_at, routes)


def _spikes(standing: Standing, alerts: Iterable[Alert]) -> dict[str, bool]:
    firing = {alert.fingerprint for alert in alerts if alert.kind is AlertKind.EMPTY_SPIKE}
    variants = [arm.variant for arm in standing.lineup.shares()]
    # An edited variant shares its name with the version that it is replacing.
    names = {variant.name for variant in variants if variant.fingerprint in firing}
    return {variant.name: variant.name in names for variant in variants}


def _waiting(store: Store, name: str, route: Route, standing: Standing) -> dict[str, int]:
    current = current_trials(store, name, route, standing)
    begun = {variant.name: trial.id for variant, trial in current if trial}
    if not begun:
        return {}
    with store.read() as db:
        return {variant: db.scalar(_WAITING, {"id": id_}) or 0 for variant, id_ in begun.items()}


_change = ledger_changes.c
_EVENTS = (
    sa.select(_change.route, _change.kind, sa.func.count(), sa.func.max(_change.at))
    .where(_change.kind.in_([ChangeKind.ROLLED_BACK, ChangeKind.REFUSED]))
    .group_by(_change.route, _change.kind)
)
_PLACED = sa.select(sa.func.count()).where(
    pairs.c.trial_id == trials.c.id, pairs.c.state == WAITING
)
_UNSEEN = sa.select(sa.func.count()).where(
    samples.c.route == trials.c.route, samples.c.id > trials.c.last_sample_id
)
_WAITING = sa.select(_PLACED.scalar_subquery() + _UNSEEN.scalar_subquery()).where(
    trials.c.id == sa.bindparam("id")
)
