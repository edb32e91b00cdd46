"""Builds the status report from rollups and the ledger, never from a scan of all requests."""

from collections.abc import Collection

import sqlalchemy as sa
from msgspec.structs import replace

from understudy.evaluation.calls.spend import spend_today
from understudy.evaluation.ledger.storage import DECISIONS, history, load_ledgers
from understudy.evaluation.live.alerts import read_alerts
from understudy.evaluation.live.requests import count_assigned
from understudy.evaluation.live.rollups import Period, Rollup, Tally, read_total, usual_rate
from understudy.evaluation.live.state import RouteState, read_state
from understudy.evaluation.live.watch import requests_needed
from understudy.evaluation.samples.lookup import SampleTotals, sample_totals
from understudy.evaluation.samples.storage import read_sizes
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.figures import LastHour, figures_of, list_slices
from understudy.evaluation.status.health import NO_TRAFFIC, route_health
from understudy.evaluation.status.progress import read_progress
from understudy.evaluation.status.report import (
    Assessment,
    CandidateStatus,
    FallbackEvidence,
    GuardStatus,
    HeldStatus,
    Position,
    Projection,
    RolloutStatus,
    RouteStatus,
    ShadowSpend,
    Share,
    Spend,
    Status,
    Tone,
    VariantStatus,
)
from understudy.evaluation.store.database import Store
from understudy.evaluation.store.tables import SCORED, flag_shares, pairs, trials
from understudy.evaluation.trials.counts import count_samples, mean_cost
from understudy.evaluation.trials.supply import is_replaying
from understudy.evaluation.trials.trial import Trial, current_trials
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.config.services import FlagAssignment
from understudy.policies.ledger.standing import Standing, standing_of
from understudy.policies.ledger.state import ChangeKind, Guard, Ledger, Phase
from understudy.policies.routing import Lineup, Variant

_MOVES_SHARES = (
    ChangeKind.OVERRIDDEN,
    ChangeKind.ADMITTED,
    ChangeKind.PROMOTED,
    ChangeKind.FORCED,
    ChangeKind.STEPPED,
    ChangeKind.COMPARISON_BEGAN,
    ChangeKind.COMPARISON_ENDED,
    ChangeKind.ROLLED_BACK,
    ChangeKind.ALIAS_MOVED,
    ChangeKind.SETTINGS_CHANGED,
)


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
        ledgers = load_ledgers(db, names)
    evaluator, kept = read_progress(store, now)
    status = Status(at=now, period=period, evaluator=evaluator, store=kept, routes=[])
    routes = [
        _route_status(store, name, policy.routes[name], ledgers[name], status)
        if name in ledgers
        else _unseen(name)
        for name in names
    ]
    return replace(status, routes=routes)


def _route_status(
    store: Store, name: str, route: Route, ledger: Ledger, status: Status
) -> RouteStatus:
    standing, period, now = standing_of(ledger, name, route), status.period, status.at
    with store.read() as db:
        traffic = read_total(db, name, period, now)
        state, alerts = read_state(db, name), read_alerts(db, [name])
        sample_bytes = read_sizes(db, name)[name]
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
    next_step = None if traffic.variants else quiet
    health = route_health(
        name,
        LastHour(store, name, now),
        alerts,
        usual_empty=(route.alerts.normal_empty_percent or 0) / 100,
        next_step=next_step,
        is_watched=status.evaluator.is_running,
        is_current=status.store.is_current,
    )
    return RouteStatus(
        name=name,
        health=health,
        primary=standing.incumbent.name,
        next_step=next_step,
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
        sample_bytes=sample_bytes,
        providers=[
            provider
            for key, providers in traffic.providers.items()
            for provider in list_slices(providers, traffic.variants[key].name)
        ],
        sites=list_slices(traffic.sites),
        avoided=[it for it in standing.lineup.avoided if it.until > now],
        shares_changed_at=_shares_changed_at(store, name),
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
        is_compared=guard.is_compared,
        variant_label=guard.variant.label_beside(guard.against),
        against_label=guard.against.label,
    )


def _unseen(name: str) -> RouteStatus:
    next_step = "No gateway has loaded this route yet. Start one with `understudy serve`."
    return RouteStatus(
        name=name,
        health=Assessment(Tone.IDLE, NO_TRAFFIC, next_step, name),
        primary=None,
        next_step=next_step,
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


def _shares_changed_at(store: Store, name: str) -> float | None:
    return next((it.at for it in history(store, name, kinds=_MOVES_SHARES, limit=1)), None)


def read_shares(
    store: Store, name: str, route: Route, lineup: Lineup, since: float
) -> dict[str, Share]:
    """By fingerprint, the primary first."""
    since = max(since, _shares_changed_at(store, name) or 0)
    with store.read() as db:
        counts = count_assigned(db, name, since)
        flagged = db.scalar(sa.select(flag_shares.c.percents).filter_by(route=name))
    all_requests = sum(requests for requests, _ in counts.values())
    all_people = sum(people for _, people in counts.values())
    intended = _intended(route, lineup, flagged)
    shares = {}
    for arm in lineup.shares():
        key = arm.variant.fingerprint
        requests, people = counts.get(key, (0, 0))
        shares[key] = Share(
            intended.get(key), Count(requests, all_requests), Count(people, all_people)
        )
    return shares


def _intended(route: Route, lineup: Lineup, flagged: dict[str, float] | None) -> dict[str, float]:
    percents = {arm.variant.fingerprint: float(arm.percent) for arm in lineup.shares()}
    if not isinstance(route.assign, FlagAssignment):
        return percents
    if not flagged:
        return {}
    # The flag places its arms' people. The rest, a held variant's too, are shared as usual.
    placed = dict.fromkeys((arm.variant.fingerprint for arm in lineup.arms), 0.0)
    for name, percent in flagged.items():
        if (key := route.variant(name).fingerprint) in placed:
            placed[key] += percent
    rest = 1 - sum(placed.values()) / 100
    return {key: round(placed.get(key, 0) + rest * it, 6) for key, it in percents.items()}


def list_variants(
    store: Store,
    name: str,
    ledger: Ledger,
    standing: Standing,
    shares: dict[str, Share],
    traffic: Rollup,
) -> list[VariantStatus]:
    lineup = standing.lineup
    parts = [(lineup.primary, Position.PRIMARY)]
    parts += [
        (arm.variant, Position.CANARY if ledger.is_rolling_out(arm.variant) else Position.ARM)
        for arm in lineup.arms
    ]
    parts += [(it, Position.FALLBACK) for it in lineup.fallbacks if it.fingerprint not in shares]
    tallies = dict(traffic.variants)
    present = [
        VariantStatus(
            variant.name,
            variant.fingerprint,
            variant.model,
            part,
            figures_of(tallies.pop(variant.fingerprint, Tally())),
            shares.get(variant.fingerprint),
            _evidence(store, name, ledger, variant) if part is Position.FALLBACK else None,
        )
        for variant, part in parts
    ]
    decisions = history(store, name, kinds=DECISIONS) if tallies else []
    models = {change.fingerprint: change.evidence.get("model") for change in decisions}
    return present + [
        VariantStatus(
            tally.name, key, models.get(key), Position.FORMER, figures_of(tally), None, None
        )
        for key, tally in tallies.items()
    ]


def _evidence(store: Store, route_name: str, ledger: Ledger, variant: Variant) -> FallbackEvidence:
    if variant.fingerprint in ledger.admitted:
        return FallbackEvidence.ADMITTED
    if variant.fingerprint in ledger.rolled_back_at:
        return FallbackEvidence.ROLLED_BACK
    scored = (
        sa.select(pairs.c.position)
        .join(trials)
        .where(trials.c.route == route_name, pairs.c.state == SCORED)
        .where(trials.c.candidate_fingerprint == variant.fingerprint)
    )
    with store.read() as db:
        return (
            FallbackEvidence.SHADOWED
            if db.scalar(sa.select(scored.exists()))
            else FallbackEvidence.NONE
        )


def list_candidates(
    store: Store, name: str, route: Route, standing: Standing, now: float
) -> list[CandidateStatus]:
    return [
        CandidateStatus(
            variant.name,
            count_samples(store, trial),
            trial.stop,
            project_month(store, trial, now),
            is_replaying(store, trial),
        )
        if trial
        else CandidateStatus(variant.name, None, None, None)
        for variant, trial in current_trials(store, name, route, standing)
    ]


def project_month(store: Store, trial: Trial, now: float) -> Projection | None:
    cost = mean_cost(store, trial)
    with store.read() as db:
        per_s, basis_s = usual_rate(db, trial.route, now)
    if not (cost and per_s):
        return None
    requests = round(per_s * Period.MONTH.length_s)
    return Projection(
        requests, basis_s, cost.pairs, requests * cost.candidate_usd, requests * cost.incumbent_usd
    )


def shadow_spend(store: Store, name: str, route: Route, now: float) -> ShadowSpend | None:
    if not route.shadow:
        return None
    today = spend_today(store, name, now)
    spend = Spend(today.settled_usd, today.reserved_usd)
    return ShadowSpend(spend, route.shadow.max_usd_per_day, today.at_cap)
