"""What the overview and a route's page both say: who serves, how well, and may I switch?"""

from collections.abc import Sequence

from msgspec import Struct

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.ledger.storage import history
from understudy.evaluation.live.alerts import Alert
from understudy.evaluation.reports.gate import needed_text
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.evaluation.status.figures import LastHour
from understudy.evaluation.status.report import (
    Position,
    Projection,
    RouteStatus,
    Status,
    VariantStatus,
)
from understudy.gateway.console.charts import assign_colours
from understudy.gateway.console.context import PageContext
from understudy.gateway.console.health import (
    MANY_REQUESTS,
    RECENT_REQUESTS,
    Assessment,
    Tone,
    alert_now,
    period_text,
    route_health,
)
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

    @property
    def serving(self) -> list[VariantStatus]:
        """Those that gave a good part of the latest answers. With no answers, the primary."""
        variants, none = self.route.variants, Count(0, 0)
        shares = [(self.answered.get(it.fingerprint, none), it) for it in variants]
        busiest = sorted(shares, key=lambda each: -each[0].count)
        found = [it for share, it in busiest if share.count > share.of / 20]
        return found or [it for it in variants if it.part is Position.PRIMARY]


def summarize(context: PageContext, status: Status, route: RouteStatus) -> RouteSummary:
    last_hour, now = LastHour(context.store, route.name, context.now), context.now
    latest, longer = last_hour.latest(RECENT_REQUESTS), last_hour.latest(MANY_REQUESTS)
    by_variant = longer.variants if longer else {}
    requests = longer.total.requests if longer else 0
    names = [it.name for it in route.candidates] + [it.name for it in route.held]
    names += context.scouted_passes(route.name)
    candidates = [_candidate(context, route, name) for name in dict.fromkeys(names)]
    let_in = [change.fingerprint for change in history(context.store, route.name, kinds=_LETS_IN)]
    return RouteSummary(
        route,
        route_health(context, status, route, last_hour),
        switch(route, candidates),
        candidates,
        assign_colours([variant.fingerprint for variant in route.variants], let_in),
        [(alert, alert_now(alert, latest, now)) for alert in route.alerts],
        {key: Count(figures.served, requests) for key, figures in by_variant.items()},
        period_text(longer, now) if longer else "",
    )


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
