"""The gate's verdict on one candidate, with its evidence."""

from understudy.evaluation.gate.report import GateReport
from understudy.evaluation.gate.verdict import assess
from understudy.evaluation.ledger.storage import read_standing
from understudy.evaluation.status.report import Projection
from understudy.evaluation.status.routes import project_month
from understudy.evaluation.trials.trial import answer_rule, find_trial
from understudy.gateway.console.intervals import place
from understudy.gateway.console.visit import Page, Visit
from understudy.policies.ledger.standing import Standing

MOST_PAIRS = 1000
_FIRST_PAIRS = 10


def show(visit: Visit) -> Page:
    shown = visit.number("pairs", _FIRST_PAIRS, MOST_PAIRS)
    report = report_on(visit, shown)
    standing = read_standing(visit.store, report.route, visit.policy.routes[report.route])
    rollout = standing and standing.rollout
    is_rolling_out = rollout and rollout.variant.fingerprint == report.candidate.fingerprint
    has_more = shown < min(report.offending_pairs, MOST_PAIRS)
    return Page(
        "candidate",
        {
            "report": report,
            "place": place,
            "rollout": rollout if is_rolling_out else None,
            "monthly": standing and _monthly(visit, report, standing),
            "more_pairs": min(shown * 5, MOST_PAIRS) if has_more else None,
        },
    )


def report_on(visit: Visit, most_pairs: int) -> GateReport:
    store, name = visit.store, visit.field("candidate")
    return assess(store, visit.policy, visit.route, name, now=visit.now, most_offenders=most_pairs)


def _monthly(visit: Visit, report: GateReport, standing: Standing) -> Projection | None:
    route = visit.policy.routes[report.route]
    variants = standing.incumbent, route.variant(visit.field("candidate"))
    trial = find_trial(visit.store, report.route, *variants, answer_rule(route))
    return project_month(visit.store, trial, visit.now) if trial else None
