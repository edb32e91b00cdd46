"""Judges a candidate against the incumbent of the moment: how its checks add up, and how long
that verdict stands. It writes nothing."""

import math
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from understudy.evaluation.calls.spend import spend_today
from understudy.evaluation.gate import notes
from understudy.evaluation.gate.checks import run_checks
from understudy.evaluation.gate.evidence import Columns, Evidence, Finding
from understudy.evaluation.gate.forecast import still_needed
from understudy.evaluation.gate.notes import described_sites
from understudy.evaluation.gate.pairs import TrialPairs
from understudy.evaluation.gate.providers import provider_notes, providers_of
from understudy.evaluation.gate.report import Check, GateReport, Percentiles, VariantSummary
from understudy.evaluation.ledger.moves import plan
from understudy.evaluation.ledger.storage import names_of
from understudy.evaluation.samples.storage import DAY_S
from understudy.evaluation.statistics.betting import Floats
from understudy.evaluation.statistics.verdict import Verdict, combine
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.counts import count_samples, why_dry
from understudy.evaluation.trials.enrolment import conversation_wait_s
from understudy.evaluation.trials.trial import (
    Trial,
    answer_rule,
    count_trials,
    find_trial,
    load_pairs,
)
from understudy.evaluation.units import duration_text, utc_text
from understudy.policies.answers import COMPLETED, Outcome
from understudy.policies.config.documents import suggestion
from understudy.policies.config.policy import Policy
from understudy.policies.config.route import Route
from understudy.policies.config.trials import GateSettings
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.standing import Standing, shadowed_variants
from understudy.policies.routing import Variant


class Conclusion(Struct, frozen=True):
    # As the checks have it, whatever its age.
    verdict: Verdict
    expires_at: float | None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at


def conclude(checks: Iterable[Check], accepted: Collection[str], gate: GateSettings) -> Conclusion:
    """A verdict's age runs from the pair that decided it, so later pairs do not renew it."""
    counted = [check for check in checks if check.name not in accepted]
    verdict = combine(check.verdict for check in counted)
    times = [
        check.decided_at
        for check in counted
        if check.verdict is verdict and check.decided_at is not None
    ]
    if not times:
        # A suite alone says nothing of live requests, and its pass would outlast a rollback.
        return Conclusion(Verdict.INCONCLUSIVE if verdict is Verdict.PASS else verdict, None)
    decided_at = min(times) if verdict is Verdict.FAIL else max(times)
    return Conclusion(verdict, decided_at + gate.verdict_days * DAY_S)


def is_outdated(trial: Trial, standing: Standing) -> bool:
    """Live traffic has since contradicted it, or one of its variants is now another model."""
    events = [standing.rolled_back_at.get(trial.candidate.fingerprint)]
    events += [
        standing.alias_moved_at.get(it.fingerprint) for it in (trial.incumbent, trial.candidate)
    ]
    return any(at is not None and trial.started_at <= at for at in events)


def assess(
    store: Store,
    policy: Policy,
    route_name: str,
    candidate_name: str,
    *,
    now: float,
    accept: tuple[str, ...] = (),
    most_offenders: int = 5,
) -> GateReport:
    """Raises ConfigError for an unknown candidate or check, and for the incumbent itself."""
    route = policy.routes[route_name]
    planned = plan(store, policy, only=route_name)
    standing = planned.standings[route_name]
    evidence = _gather(store, route_name, policy, standing, candidate_name)
    trial, findings = evidence.trial, run_checks(evidence)
    counted = _without_accepted(findings, accept)
    conclusion = conclude((finding.check for finding in findings), accept, route.gate)
    stop = trial.stop if trial else None
    verdict = Verdict.INCONCLUSIVE if stop or conclusion.has_expired(now) else conclusion.verdict

    buckets = count_samples(store, trial) if trial else None
    incumbent_usd, candidate_usd = _mean_costs_usd(evidence, "cost_usd")
    pair_usd = None if incumbent_usd is None else incumbent_usd + (candidate_usd or 0)
    if pair_usd is not None:
        pair_usd += sum(finding.judging.pair_usd for finding in counted if finding.judging)
    needed = still_needed(
        evidence, counted, standing, buckets.waiting if buckets else 0, pair_usd, now
    )
    dry = why_dry(store, trial) if trial else None
    if needed and dry:
        needed = replace(needed, days=None)
    serving_usd = _mean_costs_usd(evidence, "serving_cost_usd")
    pairs = TrialPairs(evidence, findings)
    imported = notes.imported_pairs(evidence)
    providers = providers_of(evidence)
    is_shadowed = evidence.candidate_variant.fingerprint in shadowed_variants(standing, route)
    is_open = verdict is Verdict.INCONCLUSIVE and not stop
    at_cap = is_open and is_shadowed and spend_today(store, route_name, now).at_cap
    return GateReport(
        route=route_name,
        verdict=verdict,
        summary=_summary(evidence, counted, conclusion, now),
        pairs=len(evidence.pairs),
        confidence=route.gate.confidence,
        candidate=_contender(evidence.candidate_variant, evidence.candidate, serving_usd[1]),
        incumbent=_contender(evidence.incumbent_variant, evidence.incumbent, serving_usd[0]),
        checks=[finding.check for finding in findings],
        accepted=accept,
        needed=needed if is_open else None,
        offenders=pairs.quoted(pairs.worst_first[:most_offenders], now),
        offending_pairs=len(pairs.worst_first),
        not_measured=notes.not_measured(evidence, findings, buckets),
        notes=[
            *notes.past_rollback(evidence, standing),
            *notes.from_logs(evidence, imported, now),
            *notes.moved_goalposts(evidence, planned.changes),
            *(_obstacles(evidence, is_shadowed, at_cap) if is_open else ()),
            *notes.shared_risk(evidence),
            *notes.cut_pairs(evidence),
            *(notes.lost_samples(buckets, dry) if is_open else ()),
            *(note for finding in findings for note in finding.notes),
            *provider_notes(evidence, providers),
        ],
        trial_id=trial.id if trial else None,
        trials=sum(count_trials(store, name) for name in names_of(store, route_name)),
        buckets=buckets,
        expires_at=conclusion.expires_at,
        stop=stop,
        is_shadowed=is_shadowed,
        at_spend_cap=at_cap,
        blocked=tuple(finding.check.name for finding in counted if finding.is_blocked),
        measures_quality=_measures_quality(counted),
        judge=next(
            (it.judging.report for it in findings if it.judging and it.judging.report), None
        ),
        sites=described_sites(evidence, findings, now, with_text=most_offenders > 0),
        providers=providers,
        differences=evidence.candidate_variant.differences_from(evidence.incumbent_variant),
        votes=[finding.votes for finding in findings if finding.votes],
        imported=imported,
    )


def candidate_named(route_name: str, route: Route, name: str) -> Variant:
    if not route.knows(name):
        known = {*route.variants, *(mentioned for _, mentioned in route.mentions())}
        raise ConfigError(
            f"{name!r} is neither a variant of route {route_name} nor a model id. "
            + suggestion(name, known)
        )
    return route.variant(name)


def _gather(
    store: Store, route_name: str, policy: Policy, standing: Standing, name: str
) -> Evidence:
    route = policy.routes[route_name]
    incumbent, candidate = standing.incumbent, candidate_named(route_name, route, name)
    if candidate.fingerprint == incumbent.fingerprint:
        raise ConfigError(f"{name} is the incumbent of route {route_name}. Name a candidate.")
    trial = find_trial(store, route_name, incumbent, candidate, answer_rule(route))
    if trial and is_outdated(trial, standing):
        trial = None
    pairs = load_pairs(store, trial) if trial else []
    return Evidence(store, route_name, policy, incumbent, candidate, trial, pairs)


def _without_accepted(findings: list[Finding], accept: tuple[str, ...]) -> list[Finding]:
    names = [finding.check.name for finding in findings]
    for name in accept:
        if name not in names:
            raise ConfigError(f"--accept {name}: there is no such check. {suggestion(name, names)}")
    return [finding for finding in findings if finding.check.name not in accept]


def _summary(evidence: Evidence, counted: list[Finding], conclusion: Conclusion, now: float) -> str:
    if evidence.trial and (stop := evidence.trial.stop):
        return f"The trial has stopped. {stop.cause} {stop.fix}"
    if conclusion.expires_at and conclusion.has_expired(now):
        when = utc_text(conclusion.expires_at)
        return f"Its {conclusion.verdict} expired on {when}, so it needs a new trial."
    if not any(finding.comparison for finding in counted):
        return "Every check on pairs is waived, which leaves no evidence. It can only be forced."
    if conclusion.verdict is Verdict.PASS:
        if _measures_quality(counted):
            return "On every check, it is proven to be no worse than the policy allows."
        return "It answers as reliably as it must. Whether its answers are right was not measured."
    deciding = [each.check for each in counted if each.check.verdict is conclusion.verdict]
    if conclusion.verdict is Verdict.FAIL:
        return " ".join(map(notes.failure_text, deciding))
    return notes.doubt_text(deciding) if evidence.pairs else "No pairs have been scored yet."


def _measures_quality(counted: list[Finding]) -> bool:
    return any(finding.measures_correctness for finding in counted)


def _obstacles(evidence: Evidence, is_shadowed: bool, at_cap: bool) -> Iterator[str]:
    candidate, place = evidence.candidate_variant, f"routes.{evidence.route_name}"
    if not is_shadowed:
        yield f"Nothing is scoring {candidate.name}. Add it to {place}.shadow.candidates."
        if evidence.trial is None and (shadow := evidence.route.shadow):
            yield from (
                f"Did you mean {close}?"
                for close in get_close_matches(candidate.name, shadow.candidates, 1, cutoff=0.75)
            )
    elif at_cap:
        yield (
            "Scoring has reached today's spend cap, and resumes at 00:00 UTC. To go faster, raise "
            f"{place}.shadow.max_usd_per_day."
        )
    elif wait_s := conversation_wait_s(evidence.store, evidence.route_name):
        yield (
            f"Samples wait {duration_text(math.ceil(wait_s))} for their conversations to end, "
            "so that any turn can be the one that is scored."
        )
    if is_shadowed and not at_cap and evidence.trial is None:
        yield (
            "No trial has begun for these two variants as they now are. One needs an evaluator "
            "that runs this policy (`understudy serve` has one), and requests to sample."
        )


def _mean_costs_usd(evidence: Evidence, field: str) -> tuple[float, float] | tuple[None, None]:
    incumbent, candidate = evidence.incumbent[field], evidence.candidate[field]
    priced = ~np.isnan(incumbent + candidate)
    if not priced.any():
        return None, None
    return float(incumbent[priced].mean()), float(candidate[priced].mean())


def _contender(variant: Variant, side: Columns, cost_usd: float | None) -> VariantSummary:
    waited_for = side.ended_in({*COMPLETED, Outcome.TIMEOUT})
    return VariantSummary(
        variant.name,
        variant.model,
        variant.fingerprint,
        _timing(side["latency_ms"][waited_for]),
        _timing(side["first_output_ms"][waited_for]),
        cost_usd,
    )


def _timing(times_ms: Floats) -> Percentiles | None:
    known = times_ms[~np.isnan(times_ms)]
    if not len(known):
        return None
    return Percentiles(*np.percentile(known, [50, 95], method="inverted_cdf").tolist())
