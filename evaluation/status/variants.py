"""Who serves a route, with the share that each is meant to get beside the share that it gets."""

import sqlalchemy as sa

from understudy.evaluation.ledger.reading import history
from understudy.evaluation.shadow.tables import SCORED, pairs, trials
from understudy.evaluation.statistics.verdict import Count
from understudy.evaluation.status.figures import figures_of
from understudy.evaluation.status.report import FallbackEvidence, Position, Share, VariantStatus
from understudy.evaluation.store.database import Store
from understudy.evaluation.traffic.recent import count_assigned
from understudy.evaluation.traffic.tables import flag_shares
from understudy.evaluation.traffic.tally import Rollup, Tally
from understudy.policies.config.route import Route
from understudy.policies.config.services import FlagAssignment
from understudy.policies.ledger.standing import Standing
from understudy.policies.ledger.state import ChangeKind, Ledger
from understudy.policies.routing import Lineup, Variant

_MOVES_SHARES = (
    ChangeKind.OVERRIDDEN,
    ChangeKind.ADMITTED,
    ChangeKind.PROMOTED,
    ChangeKind.FORCED,
    ChangeKind.STEPPED,
    ChangeKind.ROLLED_BACK,
    ChangeKind.SETTINGS_CHANGED,
)


def read_shares(
    store: Store, name: str, route: Route, lineup: Lineup, since: float
) -> dict[str, Share]:
    """By fingerprint, the primary first."""
    changes = history(store, name, kinds=_MOVES_SHARES, limit=1)
    with store.read() as db:
        counts = count_assigned(db, name, max([since, *(change.at for change in changes)]))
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
    return present + [
        VariantStatus(tally.name, key, None, Position.FORMER, figures_of(tally), None, None)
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
