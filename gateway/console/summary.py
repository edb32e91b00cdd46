"""What the overview and a route's page both say: who serves, how well, and may I switch?"""

from collections.abc import Sequence

from msgspec import Struct

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.ledger.storage import history
from understudy.evaluation.live.alerts import Alert
from understudy.evaluation.reports.gate import needed_text
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.evaluation.status.figures import LastHour, Minutes
from understudy.evaluation.status.health import (
    MANY_REQUESTS,
    RECENT_REQUESTS,
    alert_now,
    period_text,
)
from understudy.evaluation.status.report import (
    Assessment,
    Projection,
    RouteStatus,
    Tone,
    VariantStatus,
)
from understudy.gateway.console.charts import assign_colours
from understudy.gateway.console.context import PageContext
from understudy.gateway.console.health import as_seen_here
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.state import ChangeKind

_LETS_IN = (
    ChangeKind.ADOPTED,
    ChangeKind.OVERRIDDEN,
    ChangeKind.ADMITTED,
    ChangeKind.PROMOTED,
    ChangeKind.FORCED,
)


class CandidateSummary(Struct, frozen=True):
    name: str
    # None where the gate cannot judge it, and `problem` says why.
    report: GateReport | None
    problem: str
    monthly: Projection | None
    is_rolling_out: bool


class RouteSummary(Struct, frozen=True):
    route: RouteStatus
    health: Assessment
    switch: Assessment
    candidates: list[CandidateSummary]
    # By fingerprint.
    colours: dict[str, int]
    # Each with what the latest requests say of it.
    alerts: list[tuple[Alert, str]]
    # Who answered the latest requests, by fingerprint, and when those were.
    answered: dict[str, Count]
    answered_when: str
    serving: list[VariantStatus]


def summarize(context: PageContext, route: RouteStatus) -> RouteSummary:
    last_hour, now = LastHour(context.store, route.name, context.now), context.now
    latest = last_hour.latest(RECENT_REQUESTS)
    # Answers from before a promotion or a rollback say nothing of who serves after it.
    since_change = last_hour.latest(MANY_REQUESTS, since=route.shares_changed_at or 0)
    longer = since_change or last_hour.latest(MANY_REQUESTS)
    names = [it.name for it in route.candidates] + [it.name for it in route.held]
    names += context.scouted_passes(route.name)
    candidates = [_candidate(context, route, name) for name in dict.fromkeys(names)]
    let_in = [change.fingerprint for change in history(context.store, route.name, kinds=_LETS_IN)]
    return RouteSummary(
        route,
        as_seen_here(route.health, context.gateway),
        switch(route, candidates),
        candidates,
        assign_colours([variant.fingerprint for variant in route.variants], let_in),
        [(alert, alert_now(alert, latest, now)) for alert in route.alerts],
        _answered(longer),
        period_text(longer, now) if longer else "",
        _serving(route, _answered(since_change)),
    )


def _answered(minutes: Minutes | None) -> dict[str, Count]:
    if minutes is None:
        return {}
    return {key: Count(it.served, minutes.total.requests) for key, it in minutes.variants.items()}


def _serving(route: RouteStatus, answered: dict[str, Count]) -> list[VariantStatus]:
    """Those that gave a good part of the answers, or with no answers those that are asked first."""
    shares = [(answered.get(it.fingerprint, Count(0, 0)), it) for it in route.variants]
    busiest = sorted(shares, key=lambda each: -each[0].count)
    found = [it for share, it in busiest if share.count > share.of / 20]
    return found or [it for it in route.variants if it.share and it.share.intended_percent != 0]


def _candidate(context: PageContext, route: RouteStatus, name: str) -> CandidateSummary:
    monthly = next((each.monthly for each in route.candidates if each.name == name), None)
    is_rolling_out = route.rollout is not None and route.rollout.guard.variant == name
    try:
        report = context.gate_report(route.name, name)
    except ConfigError as error:
        return CandidateSummary(name, None, str(error), monthly, is_rolling_out)
    return CandidateSummary(name, report, "", monthly, is_rolling_out)


def switch(route: RouteStatus, candidates: Sequence[CandidateSummary]) -> Assessment:
    if (rollout := route.rollout) and rollout.percent < 100:
        guard = rollout.guard
        detail = f"{guard.variant_label} is replacing {guard.against_label}."
        return Assessment(Tone.BUSY, f"Switching now, at {rollout.percent}%", detail, route.name)
    if not candidates:
        detail = f"Name a model under `routes.{route.name}.shadow.candidates` to try it unseen."
        return Assessment(Tone.IDLE, "No candidate on trial", detail)
    return best_switch([_candidate_answer(route.name, candidate) for candidate in candidates])


def best_switch(answers: Sequence[Assessment]) -> Assessment:
    if not answers:
        return Assessment(Tone.IDLE, "No candidate on trial", "Candidates are tried on a route.")
    order = (Tone.GOOD, Tone.BUSY, Tone.WARN, Tone.IDLE)
    return min(answers, key=lambda answer: (order.index(answer.tone), not answer.candidate))


def _candidate_answer(route: str, candidate: CandidateSummary) -> Assessment:
    name, report = candidate.name, candidate.report
    if report is None:
        return Assessment(Tone.WARN, f"{name} cannot be judged", candidate.problem, route)
    label = report.candidate.label
    if report.verdict is Verdict.PASS and not report.measures_quality:
        return Assessment(Tone.WARN, f"{label} answers", report.summary, route, name)
    if report.verdict is Verdict.PASS:
        return Assessment(Tone.GOOD, f"Yes, to {label}", report.summary, route, name)
    if report.verdict is Verdict.FAIL:
        # No user saw it, so it must not look like an incident.
        return Assessment(Tone.IDLE, f"No: {label} failed its trial", report.summary, route, name)
    needed = f" {needed_text(report.needed)}" if report.needed else ""
    return Assessment(Tone.WARN, "Not yet", f"{label}: {report.summary}{needed}", route, name)
