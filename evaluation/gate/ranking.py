"""All of a route's candidates side by side, each as the gate judges it alone. It writes nothing."""

import math
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.ledger.moves import plan
from understudy.evaluation.live.rollups import Period, usual_rate
from understudy.evaluation.samples.lookup import FromLogs
from understudy.evaluation.samples.volume import logged_rate
from understudy.evaluation.scoring.judges.quality import QUALITY
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.evaluation.store.database import Store
from understudy.evaluation.trials.trial import Stop, answer_rule, trials_against
from understudy.policies.config.policy import Policy
from understudy.policies.ledger.standing import shadowed_variants

_BEST_FIRST = (Verdict.PASS, Verdict.INCONCLUSIVE, Verdict.FAIL)


class Ranked(Struct, frozen=True, kw_only=True):
    name: str
    lab: str
    verdict: Verdict
    summary: str
    pairs: int
    # 1, less the share of requests on which it was empty, failed or was judged worse, net of those
    # on which the incumbent was. So 1 is the incumbent's level.
    score: float | None
    # Without a judge, the score says only that it answers.
    is_judged: bool
    empty: Count | None
    p95_ms: float | None
    cost_per_request_usd: float | None
    # Its cost as a multiple of the incumbent's, on its own pairs.
    cost_ratio: float | None
    saving_per_month_usd: float | None
    stop: Stop | None
    # An evaluator is asked for the pairs that could decide it.
    is_awaited: bool
    at_spend_cap: bool


class RouteRanking(Struct, frozen=True, kw_only=True):
    version: int = 1
    route: str
    at: float
    # A pass if any candidate has one, and a fail if they all have.
    verdict: Verdict
    incumbent: str
    # These three are from the trial with the most pairs.
    incumbent_empty: Count | None
    incumbent_p95_ms: float | None
    incumbent_cost_per_request_usd: float | None
    requests_per_month: int | None
    # Of the trial with the most pairs.
    imported: FromLogs | None
    # Passes, the cheapest first. Then the undecided and then the failed, the highest score first.
    candidates: list[Ranked]


def rank(
    store: Store,
    policy: Policy,
    route_name: str,
    now: float,
    report_of: Callable[[str], GateReport] | None = None,
) -> RouteRanking:
    """Those that the policy shadows, and any other that has evidence against the incumbent.
    `report_of` takes a candidate's name, for a caller that may have assessed it already."""
    report_of = report_of or partial(assess, store, policy, route_name, now=now, most_offenders=0)
    route = policy.routes[route_name]
    standing = plan(store, policy, only=route_name).standings[route_name]
    variants = {
        trial.candidate.fingerprint: trial.candidate
        for trial in trials_against(store, route_name, standing.incumbent, answer_rule(route))
        if route.variant(trial.candidate.name).fingerprint == trial.candidate.fingerprint
    } | shadowed_variants(standing, route)
    reports = [report_of(variant.name) for variant in variants.values()]
    longest = max(reports, key=lambda report: report.pairs, default=None)
    usual_usd = longest.incumbent.cost_per_request_usd if longest else None
    requests = _requests_per_month(store, route_name, now)
    month_usd = usual_usd * requests if usual_usd and requests else None
    rows = [
        _ranked(report, variant.lab, usual_usd, month_usd)
        for report, variant in zip(reports, variants.values(), strict=True)
    ]
    rows.sort(key=_place)
    timing = longest and longest.incumbent.latency
    return RouteRanking(
        route=route_name,
        at=now,
        verdict=rows[0].verdict if rows else Verdict.INCONCLUSIVE,
        incumbent=standing.incumbent.name,
        incumbent_empty=longest.checks[0].incumbent if longest else None,
        incumbent_p95_ms=timing.p95_ms if timing else None,
        incumbent_cost_per_request_usd=usual_usd,
        requests_per_month=requests,
        imported=longest.imported if longest else None,
        candidates=rows,
    )


def cost_ratio(report: GateReport) -> float | None:
    ours, theirs = report.candidate.cost_per_request_usd, report.incumbent.cost_per_request_usd
    return ours / theirs if ours is not None and theirs else None


def _ranked(
    report: GateReport, lab: str, usual_usd: float | None, month_usd: float | None
) -> Ranked:
    """Trials differ in length, so costs are compared through each one's ratio to the incumbent."""
    ratio, latency = cost_ratio(report), report.candidate.latency
    score, is_judged = _score(report)
    is_open = report.verdict is Verdict.INCONCLUSIVE and not report.stop
    own_usd = report.candidate.cost_per_request_usd
    return Ranked(
        name=report.candidate.name,
        lab=lab,
        verdict=report.verdict,
        summary=report.summary,
        pairs=report.pairs,
        score=score,
        is_judged=is_judged,
        empty=report.checks[0].candidate,
        p95_ms=latency.p95_ms if latency else None,
        cost_per_request_usd=ratio * usual_usd if ratio and usual_usd else own_usd,
        cost_ratio=ratio,
        saving_per_month_usd=(1 - ratio) * month_usd if month_usd and ratio is not None else None,
        stop=report.stop,
        is_awaited=is_open and report.is_shadowed and report.awaits_pairs,
        at_spend_cap=report.at_spend_cap,
    )


def _score(report: GateReport) -> tuple[float | None, bool]:
    """A judge reads only the pairs that both answered, so alone it would flatter a silent model."""
    known = {
        check.name: (estimate, check.candidate)
        for check in report.checks
        if check.interval and (estimate := check.interval.estimate) is not None
        if check.name not in report.blocked
    }
    unanswered = [known[name] for name in ("empty", "failure") if name in known]
    if not unanswered:
        return None, False
    answered = max(1 - sum(bad.count / bad.of for _, bad in unanswered if bad and bad.of), 0)
    judged = [it[0] for name, it in known.items() if name.partition(":")[0] in (QUALITY, "judge")]
    worse = sum(estimate for estimate, _ in unanswered) + answered * max(judged, default=0)
    return max(1 - worse, 0), bool(judged)


def _place(row: Ranked) -> tuple[int, float, float, str]:
    score = 0 if row.verdict is Verdict.PASS else -1 if row.score is None else min(row.score, 1)
    cost = math.inf if row.cost_per_request_usd is None else row.cost_per_request_usd
    return _BEST_FIRST.index(row.verdict), -score, cost, row.name


def _requests_per_month(store: Store, route_name: str, now: float) -> int | None:
    """At the rate of live traffic, or else of the imported logs."""
    with store.read() as db:
        per_s = usual_rate(db, route_name, now)[0] or logged_rate(db, route_name, now)
    return round(per_s * Period.MONTH.length_s) or None
