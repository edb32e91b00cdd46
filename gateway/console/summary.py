"""What the overview and a route's page both say: is production healthy, and may I switch?"""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum

from msgspec import Struct

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.ledger.storage import history
from understudy.evaluation.live.alerts import AlertKind
from understudy.evaluation.reports.gate import needed_text
from understudy.evaluation.reports.status import evaluator_line, store_line
from understudy.evaluation.statistics.summaries import wilson_interval
from understudy.evaluation.statistics.verdict import Count, Verdict
from understudy.evaluation.status.figures import Series
from understudy.evaluation.status.report import Figures, Projection, RouteStatus, Status
from understudy.evaluation.units import count_text
from understudy.gateway.console.charts import assign_colours
from understudy.gateway.console.context import PageContext
from understudy.policies.errors import ConfigError
from understudy.policies.ledger.state import ChangeKind

# Alerts need an evaluator, and none watches for a route that has always been empty. So the latest
# minutes that hold this many requests must not prove either rate to be above its limit.
_RECENT_REQUESTS = 20
_RECENT_LIMITS: dict[str, tuple[Callable[[Figures], Count], float]] = {
    "failed": (lambda figures: figures.users_failed, 0.05),
    "came back empty": (lambda figures: figures.users_empty, 0.5),
}
_FEWEST_TO_BE_SURE = 3
_ALERT_TITLES = {
    AlertKind.EMPTY_SPIKE: "Empty answers are spiking",
    AlertKind.REQUESTS_FAILING: "Users are not getting answers",
    AlertKind.FALLBACKS_SERVING: "Fallbacks are carrying the traffic",
    AlertKind.ROLLBACK_BLOCKED: "A rollback is blocked",
}
_LETS_IN = (
    ChangeKind.ADOPTED,
    ChangeKind.OVERRIDDEN,
    ChangeKind.ADMITTED,
    ChangeKind.PROMOTED,
    ChangeKind.FORCED,
)


class Tone(StrEnum):
    """Each has its own icon as well as its own colour."""

    BAD = "bad"
    WARN = "warn"
    GOOD = "good"
    BUSY = "busy"
    IDLE = "idle"


class Assessment(Struct, frozen=True):
    tone: Tone
    headline: str
    detail: str
    route: str | None = None
    candidate: str | None = None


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


def summarize(
    context: PageContext, status: Status, route: RouteStatus, last_hour: Series
) -> RouteSummary:
    names = [it.name for it in route.candidates] + [it.name for it in route.held]
    names += context.scouted_passes(route.name)
    candidates = [_candidate(context, route, name) for name in dict.fromkeys(names)]
    let_in = [change.fingerprint for change in history(context.store, route.name, kinds=_LETS_IN)]
    return RouteSummary(
        route,
        health(status, route, last_hour),
        switch(route, candidates),
        candidates,
        assign_colours([variant.fingerprint for variant in route.variants], let_in),
    )


def _candidate(context: PageContext, route: RouteStatus, name: str) -> CandidateSummary:
    monthly = next((each.monthly for each in route.candidates if each.name == name), None)
    is_rolling_out = route.rollout is not None and route.rollout.guard.variant == name
    try:
        report = context.gate_report(route.name, name)
    except ConfigError as error:
        return CandidateSummary(name, None, str(error), monthly, is_rolling_out)
    return CandidateSummary(name, report, "", monthly, is_rolling_out)


def health(status: Status, route: RouteStatus, last_hour: Series) -> Assessment:
    def answer(tone: Tone, headline: str, detail: str) -> Assessment:
        return Assessment(tone, headline, detail, route.name)

    # Whatever else the store says may be long out of date.
    if stall := _stall(status):
        return answer(*stall, store_line(status))
    minutes = [figures for figures in reversed(last_hour.total) if figures]
    doubt = None
    for what, (count_of, limit) in _RECENT_LIMITS.items():
        recent = _latest(map(count_of, minutes))
        if wilson_interval(recent.count, recent.of)[0] > limit:
            detail = f"Of the latest requests, {count_text(recent)} {what} after every rescue."
            if recent.count >= _FEWEST_TO_BE_SURE:
                return answer(Tone.BAD, "Users are not getting answers", detail)
            doubt = answer(Tone.WARN, "Too few requests to be sure", detail)
    for alert in route.alerts:
        if alert.kind in _ALERT_TITLES:
            return answer(Tone.BAD, _ALERT_TITLES[alert.kind], alert.message)
    if doubt:
        return doubt
    if route.next_step:
        return answer(Tone.IDLE, "No traffic", route.next_step)
    if not status.evaluator.is_running:
        return answer(Tone.WARN, "Nothing is watching", evaluator_line(status))
    if not minutes:
        return answer(Tone.IDLE, "Quiet", "No alerts, and no requests in the last hour.")
    failed = _pooled(figures.users_failed for figures in minutes)
    detail = f"In the last hour, {failed.count:,} of {failed.of:,} requests failed for users."
    return answer(Tone.GOOD, _healthy_headline(route), detail)


def _healthy_headline(route: RouteStatus) -> str:
    if any(alert.kind is AlertKind.ROLLED_BACK for alert in route.alerts):
        return "Healthy, after a rollback"
    return "Healthy, avoiding a provider" if route.avoided else "Healthy"


def _stall(status: Status) -> tuple[Tone, str] | None:
    if status.store.problem:
        return Tone.BAD, "The store takes no writes"
    if status.store.written_at and not status.store.is_written:
        return Tone.WARN, "Requests are not being recorded"
    if status.store.stalled:
        return Tone.WARN, "Some requests are not being recorded"
    return None


def overall_health(routes: Sequence[Assessment]) -> Assessment:
    if not routes:
        detail = "Add one to the policy under `routes`, with its `primary`."
        return Assessment(Tone.IDLE, "No routes yet", detail)
    worst = _first(routes, (Tone.BAD, Tone.WARN, Tone.GOOD, Tone.IDLE))
    if worst.tone is not Tone.GOOD or len(routes) == 1:
        return worst
    busy = sum(route.tone is Tone.GOOD for route in routes)
    detail = f"{busy} of {len(routes)} routes had traffic in the last hour, and none is in trouble."
    return Assessment(Tone.GOOD, "Healthy", detail)


def switch(route: RouteStatus, candidates: Sequence[CandidateSummary]) -> Assessment:
    if (rollout := route.rollout) and rollout.percent < 100:
        guard = rollout.guard
        detail = f"{guard.variant} is replacing {guard.against}, and rolls back if it proves worse."
        return Assessment(Tone.BUSY, f"Switching now, at {rollout.percent}%", detail, route.name)
    if not candidates:
        detail = f"Name a model under `routes.{route.name}.shadow.candidates` to try it unseen."
        return Assessment(Tone.IDLE, "No candidate on trial", detail)
    return best_switch([_candidate_answer(route.name, candidate) for candidate in candidates])


def best_switch(answers: Sequence[Assessment]) -> Assessment:
    if not answers:
        return Assessment(Tone.IDLE, "No candidate on trial", "Candidates are tried on a route.")
    return _first(answers, (Tone.GOOD, Tone.BUSY, Tone.WARN, Tone.BAD, Tone.IDLE))


def _candidate_answer(route: str, candidate: CandidateSummary) -> Assessment:
    name, report = candidate.name, candidate.report
    if report is None:
        return Assessment(Tone.WARN, f"{name} cannot be judged", candidate.problem, route)
    if report.verdict is Verdict.PASS and not report.measures_quality:
        return Assessment(Tone.WARN, f"{name} answers", report.summary, route, name)
    if report.verdict is Verdict.PASS:
        return Assessment(Tone.GOOD, f"Yes, to {name}", report.summary, route, name)
    if report.verdict is Verdict.FAIL:
        return Assessment(Tone.BAD, f"No: {name} failed", report.summary, route, name)
    needed = f" {needed_text(report.needed)}" if report.needed else ""
    return Assessment(Tone.WARN, "Not yet", f"{name}: {report.summary}{needed}", route, name)


def _first(answers: Sequence[Assessment], order: tuple[Tone, ...]) -> Assessment:
    return min(answers, key=lambda answer: order.index(answer.tone))


def _latest(newest_first: Iterable[Count]) -> Count:
    total = Count(0, 0)
    for count in newest_first:
        if (total := _pooled([total, count])).of >= _RECENT_REQUESTS:
            break
    return total


def _pooled(counts: Iterable[Count]) -> Count:
    listed = list(counts)
    return Count(sum(each.count for each in listed), sum(each.of for each in listed))
